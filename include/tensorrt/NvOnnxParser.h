/* TensorRT's C++ API over braze: the ONNX parser. */
#ifndef BRAZE_NV_ONNX_PARSER_H
#define BRAZE_NV_ONNX_PARSER_H

#include "NvInfer.h"

namespace nvonnxparser {

/* clang-format off */
enum class ErrorCode : int {
    kSUCCESS, kINTERNAL_ERROR, kMEM_ALLOC_FAILED, kMODEL_DESERIALIZE_FAILED, kINVALID_VALUE, kINVALID_GRAPH,
    kINVALID_NODE, kUNSUPPORTED_GRAPH, kUNSUPPORTED_NODE
};
/* clang-format on */
enum class OnnxParserFlag : int32_t { kNATIVE_INSTANCENORM };
using OnnxParserFlags = uint32_t;

/* braze's message names the layer, so there is no separate position. */
class IParserError {
  public:
    IParserError(ErrorCode kind, std::string text) : code_(kind), text_(std::move(text)) {}
    ErrorCode code() const { return code_; }
    const char *desc() const { return text_.c_str(); }
    const char *file() const { return ""; }
    const char *func() const { return ""; }
    const char *nodeName() const { return ""; }
    const char *nodeOperator() const { return ""; }
    int line() const { return -1; }
    int node() const { return -1; }

  private:
    ErrorCode code_;
    std::string text_;
};

/* What the parser and its refitter share. */
class IReader : public nvinfer1::bz::Logging {
  public:
    explicit IReader(nvinfer1::ILogger &logger) : Logging({&logger, nullptr, nullptr}) {}
    int getNbErrors() const { return static_cast<int>(errors_.size()); }
    const IParserError *getError(int index) const {
        return index >= 0 && index < getNbErrors() ? &errors_[index] : nullptr;
    }
    void clearErrors() { errors_.clear(); }

  protected:
    using Network = std::shared_ptr<bz_network>;

    bool fail(ErrorCode code, const char *text) {
        errors_.emplace_back(code, text);
        return log_.fail(text);
    }
    /* From the bytes, else from the file. With both, the file counts if it has those bytes, for the weights beside it.
     */
    Network read(const void *bytes, size_t size, const char *path) {
        bz_network *parsed;
        const bz_status status = bz_tensorrt_parse(bytes, size, path, &parsed);
        const Network owned(parsed, bz_network_destroy);
        if (status) return fail(ErrorCode::kMODEL_DESERIALIZE_FAILED, bz_last_error()), nullptr;
        if (bz_tensorrt_check_operators(parsed) || bz_tensorrt_narrow_ports(parsed, NV_TENSORRT_MAJOR))
            return fail(ErrorCode::kUNSUPPORTED_NODE, bz_last_error()), nullptr;
        return owned;
    }

  private:
    std::deque<IParserError> errors_;
};

class IParser : public IReader {
  public:
    IParser(nvinfer1::INetworkDefinition &network, nvinfer1::ILogger &logger) : IReader(logger), network_(network) {}
    bool parseFromFile(const char *path, int /* verbosity */) { return parse(nullptr, 0, path); }
    bool parse(const void *model, size_t size, const char *path = nullptr) {
        const Network parsed = read(model, size, path);
        if (!parsed) return false;
        if (network_.hasImplicitBatchDimension())
            return fail(ErrorCode::kINVALID_VALUE, "an ONNX model needs a network with kEXPLICIT_BATCH");
        if (network_.getNbInputs() || network_.getNbLayers())
            return fail(ErrorCode::kINVALID_VALUE, "a model can be parsed only into an empty network");
        network_.definition().network = parsed;
        return true;
    }
    bool supportsOperator(const char *type) const { return bz_tensorrt_has_operator(type); }

    BZ_REMEMBERED(Flags, OnnxParserFlags, 0);
    void setFlag(OnnxParserFlag flag) { setFlags(getFlags() | nvinfer1::bz::bit(flag)); }
    void clearFlag(OnnxParserFlag flag) { setFlags(getFlags() & ~nvinfer1::bz::bit(flag)); }
    bool getFlag(OnnxParserFlag flag) const { return getFlags() & nvinfer1::bz::bit(flag); }

  private:
    nvinfer1::INetworkDefinition &network_;
};

/* It refits at once, so a later refitCudaEngine() has nothing left to do. */
class IParserRefitter : public IReader {
  public:
    IParserRefitter(nvinfer1::IRefitter &refitter, nvinfer1::ILogger &logger) : IReader(logger), refitter_(refitter) {}
    bool refitFromFile(const char *path) { return refitFromBytes(nullptr, 0, path); }
    bool refitFromBytes(const void *model, size_t size, const char *path = nullptr) {
        const Network parsed = read(model, size, path);
        return parsed && (!bz_engine_refit_from(refitter_.core(), parsed.get()) ||
                          fail(ErrorCode::kINVALID_GRAPH, bz_last_error()));
    }

  private:
    nvinfer1::IRefitter &refitter_;
};

inline IParser *createParser(nvinfer1::INetworkDefinition &network, nvinfer1::ILogger &logger) {
    return new IParser(network, logger);
}
inline IParserRefitter *createParserRefitter(nvinfer1::IRefitter &refitter, nvinfer1::ILogger &logger) {
    return new IParserRefitter(refitter, logger);
}

} // namespace nvonnxparser

#endif
