/* TensorRT's C++ API over braze: the vocabulary. See docs/from-tensorrt.md. It needs C++11.
 * -DNV_TENSORRT_MAJOR=8 selects the version, the 32-bit sizes and the implicit batch of release 8. */
#ifndef BRAZE_NV_INFER_RUNTIME_COMMON_H
#define BRAZE_NV_INFER_RUNTIME_COMMON_H

#include "NvInferVersion.h"

#include "../braze/tensorrt.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>

typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;

inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }

namespace nvinfer1 {

using AsciiChar = char;
enum class DataType : int32_t { kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64, kINT4 };
enum class TensorFormat : int32_t { kLINEAR };
enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };
enum class ProfilingVerbosity : int32_t { kLAYER_NAMES_ONLY, kNONE, kDETAILED };

struct Dims {
    enum : int32_t { MAX_DIMS = 8 };
    int32_t nbDims;
#if NV_TENSORRT_MAJOR >= 10
    int64_t d[MAX_DIMS];
#else
    int32_t d[MAX_DIMS];
#endif
};

namespace detail {

template <typename T> Dims dims(const T *sizes, int rank) {
    Dims result = {rank <= Dims::MAX_DIMS ? std::max(rank, -1) : -1, {}};
    std::copy(sizes, sizes + std::max(result.nbDims, 0), result.d);
    return result;
}
inline Dims dims(std::initializer_list<int64_t> sizes) { return dims(sizes.begin(), static_cast<int>(sizes.size())); }
/* `hidden` is 1 with an implicit batch, whose axis programs do not see. */
inline Dims dims(const bz_shape &shape, int hidden) { return dims(shape.dims + hidden, shape.rank - hidden); }
inline int rank(const Dims &sizes) { return sizes.nbDims < 0 || sizes.nbDims > Dims::MAX_DIMS ? 0 : sizes.nbDims; }

inline bz_shape shape(const Dims &sizes, int hidden = 0, int64_t batch = -1) {
    bz_shape result = {rank(sizes) == sizes.nbDims ? sizes.nbDims + hidden : -2, {batch}};
    std::copy(sizes.d, sizes.d + rank(sizes), result.dims + hidden);
    return result;
}

inline bz_type type(DataType of) {
    static const bz_type types[] = {BZ_F32, BZ_F16, BZ_I8, BZ_I32, BZ_BOOL, BZ_U8, BZ_F8E4M3FN, BZ_BF16, BZ_I64};
    return of >= DataType::kFLOAT && of < DataType::kINT4 ? types[static_cast<int>(of)] : BZ_NO_TYPE;
}

} // namespace detail

struct Dims2 : Dims {
    Dims2(int64_t d0 = 0, int64_t d1 = 0) : Dims(detail::dims({d0, d1})) {}
};
struct Dims3 : Dims {
    Dims3(int64_t d0 = 0, int64_t d1 = 0, int64_t d2 = 0) : Dims(detail::dims({d0, d1, d2})) {}
};
struct Dims4 : Dims {
    Dims4(int64_t d0 = 0, int64_t d1 = 0, int64_t d2 = 0, int64_t d3 = 0) : Dims(detail::dims({d0, d1, d2, d3})) {}
};
struct DimsHW : Dims2 {
    DimsHW(int64_t height = 0, int64_t width = 0) : Dims2(height, width) {}
    int64_t h() const { return d[0]; }
    int64_t w() const { return d[1]; }
};

struct Weights {
    DataType type;
    const void *values;
    int64_t count;
};

class ILogger {
  public:
    enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };
    virtual ~ILogger() = default;
    virtual void log(Severity severity, const AsciiChar *message) = 0;
};

namespace detail {

/* What a program owns, and ends with `delete` or destroy(). */
class Owned {
  public:
    Owned() = default;
    Owned(const Owned &) = delete;
    Owned &operator=(const Owned &) = delete;
    virtual ~Owned() = default;
    void destroy() noexcept { delete this; }
};

/* Failures go to the program's logger, which must outlast everything that was made with it. */
struct Log {
    ILogger *logger;

    bool fail(const std::string &message) const {
        logger->log(ILogger::Severity::kERROR, message.c_str());
        return false;
    }
    bool ok(bz_status status) const { return !status || fail(bz_last_error()); }

    bool start(bz_options *options) const {
        options->monitor.user = logger;
        options->monitor.log = [](void *user, bz_severity severity, const char *message) {
            static_cast<ILogger *>(user)->log(static_cast<ILogger::Severity>(severity + 1), message);
        };
        return ok(bz_tensorrt_choose_device(options));
    }

    DataType dataType(const bz_tensor_info &tensor) const {
        for (int i = 0; i < static_cast<int>(DataType::kINT4); i++)
            if (type(static_cast<DataType>(i)) == tensor.type) return static_cast<DataType>(i);
        if (tensor.name) fail(std::string("tensor '") + tensor.name + "' has a type that TensorRT's API lacks");
        return DataType::kFLOAT;
    }
};

} // namespace detail
} // namespace nvinfer1

#endif
