/* TensorRT's C++ API over braze: the ONNX parser. */
#ifndef BRAZE_NV_ONNX_PARSER_H
#define BRAZE_NV_ONNX_PARSER_H

#include "NvInfer.h"

#include <deque>

namespace nvonnxparser {

class IParserError {
  public:
    explicit IParserError(std::string text) : text_(std::move(text)) {}
    const char *desc() const { return text_.c_str(); }

  private:
    std::string text_;
};

class IParser : public nvinfer1::detail::Owned {
  public:
    IParser(nvinfer1::INetworkDefinition &network, nvinfer1::ILogger &logger) : network_(network), log_{&logger} {}

    bool parseFromFile(const char *path, int /* verbosity */) {
        bz_network *parsed;
        bz_network_parse_file(path, &parsed);
        return adopt(parsed);
    }
    bool parse(const void *model, size_t size) {
        bz_network *parsed;
        bz_network_parse(model, size, &parsed);
        return adopt(parsed);
    }
    int getNbErrors() const { return static_cast<int>(errors_.size()); }
    const IParserError *getError(int index) const {
        return index >= 0 && index < getNbErrors() ? &errors_[index] : nullptr;
    }
    void clearErrors() { errors_.clear(); }

  private:
    nvinfer1::INetworkDefinition &network_;
    nvinfer1::detail::Log log_;
    std::deque<IParserError> errors_;

    bool fail(const char *text) {
        errors_.emplace_back(text);
        return log_.fail(text);
    }
    bool adopt(bz_network *parsed) {
        const std::shared_ptr<bz_network> owned(parsed, bz_network_destroy);
        if (!parsed || bz_tensorrt_check_operators(parsed)) return fail(bz_last_error());
        if (network_.hasImplicitBatchDimension()) return fail("an ONNX model needs a network with kEXPLICIT_BATCH");
        if (network_.getNbInputs() || network_.getNbLayers())
            return fail("a model can be parsed only into an empty network");
        network_.d_.network = owned;
        return true;
    }
};

inline IParser *createParser(nvinfer1::INetworkDefinition &network, nvinfer1::ILogger &logger) {
    return new IParser(network, logger);
}

} // namespace nvonnxparser

#endif
