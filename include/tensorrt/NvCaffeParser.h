/* TensorRT's C++ API over braze: the Caffe parser of releases up to 8. */
#ifndef BRAZE_NV_CAFFE_PARSER_H
#define BRAZE_NV_CAFFE_PARSER_H

#include "NvInfer.h"

namespace nvcaffeparser1 {

class IBlobNameToTensor {
  public:
    nvinfer1::ITensor *find(const char *name) const {
        return bz_network_has_tensor(definition_->get(), name) ? definition_->tensor(name) : nullptr;
    }

  private:
    friend class ICaffeParser;
    nvinfer1::bz::Definition *definition_ = nullptr;
};

class ICaffeParser : public nvinfer1::bz::Owned {
  public:
    void setProtobufBufferSize(size_t) {}
    /* Without a `model`, weights are random. The builder's flags decide the precision. */
    const IBlobNameToTensor *parse(const char *deploy, const char *model, nvinfer1::INetworkDefinition &network,
                                   nvinfer1::DataType) {
        nvinfer1::bz::Definition &d = network.definition();
        bz_network *parsed;
        if (network.getNbInputs()) return d.log.fail("a model can be parsed only into an empty network"), nullptr;
        if (!d.log.ok(bz_tensorrt_parse_caffe(deploy, model, d.hidden, &parsed))) return nullptr;
        d.network.reset(parsed, bz_network_destroy);
        blobs_.definition_ = &d;
        return &blobs_;
    }

  private:
    IBlobNameToTensor blobs_;
};

inline ICaffeParser *createCaffeParser() { return new ICaffeParser; }
inline void shutdownProtobufLibrary() {}

} // namespace nvcaffeparser1

#endif
