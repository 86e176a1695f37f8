/* TensorRT's C++ API over braze: the vocabulary. See docs/from-tensorrt.md. It needs C++11.
 * -DNV_TENSORRT_MAJOR=8 selects the version, the 32-bit sizes and the implicit batch of release 8.
 * Methods that programs override are not noexcept here, so that those of any release do. `bz` is not for programs. */
#ifndef BRAZE_NV_INFER_RUNTIME_BASE_H
#define BRAZE_NV_INFER_RUNTIME_BASE_H

#include "NvInferVersion.h"

#include "../braze/tensorrt.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#endif
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;

#define TENSORRTAPI
#define TRT_DEPRECATED
#define TRT_NODISCARD

inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
inline int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
inline int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
inline int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
inline int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }

namespace nvinfer1 {

using AsciiChar = char;
using char_t = char;
using TensorFormats = uint32_t;
using AllocatorFlags = uint32_t;

/* clang-format off */
enum class DataType : int32_t {
    kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8,
#if NV_TENSORRT_MAJOR >= 10
    kBF16, kINT64, kINT4, kFP4, kE8M0
#endif
};
enum class TensorFormat : int32_t {
    kLINEAR, kCHW2, kHWC8, kCHW4, kCHW16, kCHW32, kDHWC8, kCDHW32, kHWC, kDLA_LINEAR, kDLA_HWC4, kHWC16, kDHWC,
    kNCHW = kLINEAR, kNC2HW2 = kCHW2, kNHWC8 = kHWC8
};
enum class ErrorCode : int32_t {
    kSUCCESS, kUNSPECIFIED_ERROR, kINTERNAL_ERROR, kINVALID_ARGUMENT, kINVALID_CONFIG, kFAILED_ALLOCATION,
    kFAILED_INITIALIZATION, kFAILED_EXECUTION, kFAILED_COMPUTATION, kINVALID_STATE, kUNSUPPORTED_STATE
};
/* clang-format on */
enum class DeviceType : int32_t { kGPU, kDLA };
enum class EngineCapability : int32_t { kSTANDARD, kSAFETY, kDLA_STANDALONE, kDEFAULT = kSTANDARD };
enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };
enum class ProfilingVerbosity : int32_t { kLAYER_NAMES_ONLY, kNONE, kDETAILED, kDEFAULT = 0, kVERBOSE = kDETAILED };
enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
enum class TensorLocation : int32_t { kDEVICE, kHOST };

template <typename Enumeration> constexpr int32_t EnumMax();
template <> constexpr int32_t EnumMax<OptProfileSelector>() { return 3; }

#if NV_TENSORRT_MAJOR >= 10
using DimType = int64_t;
#else
using DimType = int32_t;
#endif

struct Dims {
    enum : int32_t { MAX_DIMS = 8 };
    int32_t nbDims;
    DimType d[MAX_DIMS];
};
#if NV_TENSORRT_MAJOR >= 10
using Dims64 = Dims;
#else
using Dims32 = Dims;
#endif

namespace bz {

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

inline const bz_shape &bound(const bz_shape_range &range, OptProfileSelector select) {
    return select == OptProfileSelector::kMIN ? range.min : select == OptProfileSelector::kOPT ? range.opt : range.max;
}

enum { TYPE_COUNT = 9 };

inline bz_type type(DataType of) {
    static const bz_type types[] = {BZ_F32, BZ_F16, BZ_I8, BZ_I32, BZ_BOOL, BZ_U8, BZ_F8E4M3FN, BZ_BF16, BZ_I64};
    return static_cast<unsigned>(of) < TYPE_COUNT ? types[static_cast<int>(of)] : BZ_NO_TYPE;
}

/* For a type that TensorRT's API lacks, one that type() does not take back. */
inline DataType dataType(bz_type of) {
    int i = 0;
    while (i < TYPE_COUNT && type(static_cast<DataType>(i)) != of) i++;
    return static_cast<DataType>(i);
}

template <typename Flag> uint32_t bit(Flag flag) { return 1U << static_cast<int>(flag); }

} // namespace bz

#define BZ_AXIS(name, axis)             \
    DimType &name() { return d[axis]; } \
    DimType name() const { return d[axis]; }

struct Dims2 : Dims {
    Dims2(int64_t d0 = 0, int64_t d1 = 0) : Dims(bz::dims({d0, d1})) {}
};
struct Dims3 : Dims {
    Dims3(int64_t d0 = 0, int64_t d1 = 0, int64_t d2 = 0) : Dims(bz::dims({d0, d1, d2})) {}
};
struct Dims4 : Dims {
    Dims4(int64_t d0 = 0, int64_t d1 = 0, int64_t d2 = 0, int64_t d3 = 0) : Dims(bz::dims({d0, d1, d2, d3})) {}
};
/* clang-format off */
struct DimsHW : Dims2 { using Dims2::Dims2; BZ_AXIS(h, 0) BZ_AXIS(w, 1) };
struct DimsCHW : Dims3 { using Dims3::Dims3; BZ_AXIS(c, 0) BZ_AXIS(h, 1) BZ_AXIS(w, 2) };
struct DimsNCHW : Dims4 { using Dims4::Dims4; BZ_AXIS(n, 0) BZ_AXIS(c, 1) BZ_AXIS(h, 2) BZ_AXIS(w, 3) };
/* clang-format on */

#undef BZ_AXIS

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

class IErrorRecorder {
  public:
    using ErrorDesc = const char *;
    using RefCount = int32_t;
    enum : size_t { kMAX_DESC_LENGTH = 127 };
    virtual ~IErrorRecorder() = default;
    virtual int32_t getNbErrors() const = 0;
    virtual ErrorCode getErrorCode(int32_t index) const = 0;
    virtual ErrorDesc getErrorDesc(int32_t index) const = 0;
    virtual bool hasOverflowed() const = 0;
    virtual void clear() = 0;
    virtual bool reportError(ErrorCode code, ErrorDesc description) = 0;
    virtual RefCount incRefCount() = 0;
    virtual RefCount decRefCount() = 0;
};

class IGpuAllocator {
  public:
    virtual ~IGpuAllocator() = default;
    virtual void *allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) = 0;
    virtual void *reallocate(void *, uint64_t, uint64_t) { return nullptr; }
    virtual void free(void *) {}
    virtual bool deallocate(void *memory) { return free(memory), true; }
};

namespace bz {

enum { ALIGNMENT = 256 };

/* What an object takes over from the one that made it. The program keeps these alive. */
struct Log {
    ILogger *logger;
    IErrorRecorder *recorder;
    IGpuAllocator *allocator;

    bool fail(const std::string &message) const {
        if (recorder) recorder->reportError(ErrorCode::kUNSPECIFIED_ERROR, message.c_str());
        else logger->log(ILogger::Severity::kERROR, message.c_str());
        return false;
    }
    bool ok(bz_status status) const { return !status || fail(bz_last_error()); }

    bool start(bz_options *options) const {
        options->monitor.user = logger;
        options->monitor.log = [](void *user, bz_severity severity, const char *message) {
            static_cast<ILogger *>(user)->log(static_cast<ILogger::Severity>(severity + 1), message);
        };
        if (allocator)
            options->allocator = {
                [](void *user, size_t bytes) {
                    return static_cast<IGpuAllocator *>(user)->allocate(bytes, ALIGNMENT, 0);
                },
                [](void *user, void *memory) { static_cast<IGpuAllocator *>(user)->deallocate(memory); }, allocator};
        return ok(bz_tensorrt_choose_device(options));
    }

    DataType dataType(const bz_tensor_info &tensor) const {
        if (type(bz::dataType(tensor.type))) return bz::dataType(tensor.type);
        if (tensor.name) fail(std::string("tensor '") + tensor.name + "' has a type that TensorRT's API lacks");
        return DataType::kFLOAT;
    }
};

/* What a program owns, and ends with `delete` or destroy(). */
class Owned {
  public:
    Owned() = default;
    Owned(const Owned &) = delete;
    Owned &operator=(const Owned &) = delete;
    virtual ~Owned() = default;
    void destroy() noexcept { delete this; }
};

class Logging : public Owned {
  public:
    explicit Logging(Log log) : log_(log) {}
    ILogger *getLogger() const { return log_.logger; }
    void setErrorRecorder(IErrorRecorder *recorder) { log_.recorder = recorder; }
    IErrorRecorder *getErrorRecorder() const { return log_.recorder; }

  protected:
    Log log_;
};

} // namespace bz

/* A setting that cannot change results, and is only remembered. */
#define BZ_REMEMBERED(Name, Type, initial)                       \
    bool set##Name(Type value) { return Name##_ = value, true; } \
    Type get##Name() const { return Name##_; }                   \
    Type Name##_ = initial

} // namespace nvinfer1

#endif
