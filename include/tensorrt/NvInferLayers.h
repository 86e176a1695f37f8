/* TensorRT's C++ API over braze: tensors and layers. What a layer computes is defined in the library. */
#ifndef BRAZE_NV_INFER_LAYERS_H
#define BRAZE_NV_INFER_LAYERS_H

#include "NvInferRuntimeCommon.h"

#include "../braze/network.h"

#include <map>
#include <memory>

namespace nvinfer1 {

/* clang-format off */
enum class ActivationType : int32_t {
    kRELU, kSIGMOID, kTANH, kLEAKY_RELU, kELU, kSELU, kSOFTSIGN, kSOFTPLUS, kCLIP, kHARD_SIGMOID, kSCALED_TANH,
    kTHRESHOLDED_RELU, kGELU_ERF, kGELU_TANH
};
enum class ElementWiseOperation : int32_t {
    kSUM, kPROD, kMAX, kMIN, kSUB, kDIV, kPOW, kFLOOR_DIV, kAND, kOR, kXOR, kEQUAL, kGREATER, kLESS
};
enum class UnaryOperation : int32_t {
    kEXP, kLOG, kSQRT, kRECIP, kABS, kNEG, kSIN, kCOS, kTAN, kSINH, kCOSH, kASIN, kACOS, kATAN, kASINH, kACOSH, kATANH,
    kCEIL, kFLOOR, kERF, kNOT, kSIGN, kROUND, kISINF, kISNAN
};
/* clang-format on */
enum class GatherMode : int32_t { kDEFAULT, kELEMENT, kND };
enum class InterpolationMode : int32_t { kNEAREST, kLINEAR, kCUBIC };
enum class MatrixOperation : int32_t { kNONE, kTRANSPOSE, kVECTOR };
enum class PaddingMode : int32_t { kEXPLICIT_ROUND_DOWN, kEXPLICIT_ROUND_UP, kSAME_UPPER, kSAME_LOWER };
enum class PoolingType : int32_t { kMAX, kAVERAGE, kMAX_AVERAGE_BLEND };
enum class ReduceOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kAVG };
enum class ResizeCoordinateTransformation : int32_t { kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL };
enum class ResizeRoundMode : int32_t { kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL };
enum class SampleMode : int32_t { kSTRICT_BOUNDS, kWRAP, kCLAMP, kFILL, kREFLECT };
enum class ScaleMode : int32_t { kUNIFORM, kCHANNEL, kELEMENTWISE };
enum class TopKOperation : int32_t { kMAX, kMIN };
using ResizeMode = InterpolationMode;
using SliceMode = SampleMode;

struct Permutation {
    int32_t order[Dims::MAX_DIMS];
};

class ITensor;

namespace detail {

struct Definition {
    Log log;
    int hidden;
    std::shared_ptr<bz_network> network;
    std::map<std::string, std::shared_ptr<ITensor>> tensors;
    bool sound; /* after an edit has failed, so does the build */

    bz_network *get() const { return network.get(); }
    bool edit(bz_status status) { return log.ok(status) || (sound = false); }
    ITensor *tensor(const char *name) {
        if (!name || !*name) return nullptr;
        std::shared_ptr<ITensor> &found = tensors[name];
        return (found ? found : found = std::make_shared<ITensor>(*this, name)).get();
    }
};

} // namespace detail

class ITensor {
  public:
    ITensor(detail::Definition &owner, const char *name) : owner_(owner), name_(name) {}
    const char *getName() const { return name_.c_str(); }
    void setName(const char *name) {
        if (!owner_.edit(bz_network_rename_tensor(owner_.get(), getName(), name)) || name_ == name) return;
        owner_.tensors[name] = owner_.tensors[name_];
        owner_.tensors.erase(name_);
        name_ = name;
    }
    Dims getDimensions() const { return detail::dims(info().shape, owner_.hidden); }
    void setDimensions(const Dims &sizes) {
        const bz_shape shape = detail::shape(sizes, owner_.hidden);
        owner_.edit(bz_network_set_input(owner_.get(), getName(), info().type, &shape));
    }
    DataType getType() const { return owner_.log.dataType(info()); }

  private:
    detail::Definition &owner_;
    std::string name_;

    bz_tensor_info info() const {
        bz_tensor_info tensor;
        if (owner_.log.ok(bz_network_tensor(owner_.get(), getName(), &tensor))) return tensor;
        return {nullptr, BZ_NO_TYPE, {-1, {}}};
    }
};

class ILayer {
  public:
    ILayer(detail::Definition &owner, int index) : owner_(owner), index_(index) {}
    virtual ~ILayer() = default;
    const char *getName() const { return info().name; }
    void setName(const char *name) { owner_.edit(bz_network_rename_layer(owner_.get(), index_, name)); }
    int32_t getNbInputs() const { return info().input_count; }
    int32_t getNbOutputs() const { return info().output_count; }
    ITensor *getInput(int32_t i) const {
        return i >= 0 && i < getNbInputs() ? owner_.tensor(info().inputs[i]) : nullptr;
    }
    ITensor *getOutput(int32_t i) const {
        return i >= 0 && i < getNbOutputs() ? owner_.tensor(info().outputs[i]) : nullptr;
    }
    void setInput(int32_t index, ITensor &tensor) {
        for (int i = std::min(index, getNbInputs()); i <= index; i++)
            owner_.edit(bz_network_set_layer_input(owner_.get(), index_, i, i < index ? "" : tensor.getName()));
    }

  protected:
    friend class INetworkDefinition;
    void put(const bz_field &field) { owner_.edit(bz_network_set_attribute(owner_.get(), index_, &field)); }
    void set(const char *name, float value) { put({name, BZ_FIELD_FLOAT, &value, 1}); }
    void set(const char *name, const Permutation &value) { set(name, detail::dims(value.order, Dims::MAX_DIMS)); }
    void set(const char *name, const Dims &value) {
        const bz_shape sizes = detail::shape(value);
        put({name, BZ_FIELD_INTS, sizes.dims, sizes.rank});
    }
    template <typename T, typename = decltype(static_cast<int64_t>(T()))> void set(const char *name, T value) {
        const int64_t number = static_cast<int64_t>(value);
        put({name, BZ_FIELD_INT, &number, 1});
    }

  private:
    detail::Definition &owner_;
    int index_;

    bz_layer_info info() const {
        bz_layer_info layer = {};
        owner_.log.ok(bz_network_layer(owner_.get(), index_, &layer));
        return layer;
    }
};

#define BZ_SETTER(method, Type, attribute) \
    void method(Type value) { set(attribute, value); }
#define BZ_LAYER(Class, Base, ...) \
    class Class : public Base {    \
      public:                      \
        using Base::Base;          \
        __VA_ARGS__                \
    }

/* clang-format off */
BZ_LAYER(IWindowLayer, ILayer,
    BZ_SETTER(setStrideNd, const Dims &, "stride_nd")
    BZ_SETTER(setPrePadding, const Dims &, "pre_padding")
    BZ_SETTER(setPostPadding, const Dims &, "post_padding")
    BZ_SETTER(setPaddingMode, PaddingMode, "padding_mode")
    void setPaddingNd(const Dims &value) { setPrePadding(value), setPostPadding(value); }
    void setPadding(DimsHW value) { setPaddingNd(value); }
    void setStride(DimsHW value) { setStrideNd(value); });
BZ_LAYER(IFilterLayer, IWindowLayer,
    BZ_SETTER(setNbGroups, int64_t, "num_groups")
    BZ_SETTER(setDilationNd, const Dims &, "dilation_nd")
    void setDilation(DimsHW value) { setDilationNd(value); });
BZ_LAYER(IConvolutionLayer, IFilterLayer, );
BZ_LAYER(IDeconvolutionLayer, IFilterLayer, );
BZ_LAYER(IPoolingLayer, IWindowLayer,
    BZ_SETTER(setAverageCountExcludesPadding, bool, "average_count_excludes_padding")
    BZ_SETTER(setBlendFactor, float, "blend_factor"));
BZ_LAYER(IActivationLayer, ILayer,
    BZ_SETTER(setAlpha, float, "alpha")
    BZ_SETTER(setBeta, float, "beta"));
BZ_LAYER(ICastLayer, ILayer,
    void setToType(DataType type) { set("to", detail::type(type)); });
BZ_LAYER(IIdentityLayer, ILayer,
    void setOutputType(int32_t, DataType type) { set("to", detail::type(type)); });
BZ_LAYER(IConcatenationLayer, ILayer, BZ_SETTER(setAxis, int32_t, "axis"));
BZ_LAYER(IGatherLayer, ILayer,
    BZ_SETTER(setGatherAxis, int32_t, "axis")
    BZ_SETTER(setMode, GatherMode, "mode"));
BZ_LAYER(INormalizationLayer, ILayer, BZ_SETTER(setEpsilon, float, "epsilon"));
BZ_LAYER(IResizeLayer, ILayer,
    BZ_SETTER(setOutputDimensions, const Dims &, "shape")
    BZ_SETTER(setResizeMode, InterpolationMode, "resize_mode")
    BZ_SETTER(setCoordinateTransformation, ResizeCoordinateTransformation, "coordinate_transformation")
    BZ_SETTER(setNearestRounding, ResizeRoundMode, "nearest_rounding")
    BZ_SETTER(setCubicCoeff, float, "cubic_coeff")
    BZ_SETTER(setExcludeOutside, bool, "exclude_outside")
    void setAlignCorners(bool align) { set("coordinate_transformation", !align); }
    void setScales(const float *scales, int32_t count) {
        put({"scales", BZ_FIELD_FLOATS, scales, count});
        setOutputDimensions(Dims{});
    });
BZ_LAYER(IScaleLayer, ILayer, BZ_SETTER(setChannelAxis, int32_t, "channel_axis"));
BZ_LAYER(IShuffleLayer, ILayer,
    BZ_SETTER(setFirstTranspose, Permutation, "first_transpose")
    BZ_SETTER(setReshapeDimensions, const Dims &, "reshape_dims")
    BZ_SETTER(setSecondTranspose, Permutation, "second_transpose")
    BZ_SETTER(setZeroIsPlaceholder, bool, "zero_is_placeholder"));
BZ_LAYER(ISliceLayer, ILayer,
    BZ_SETTER(setStart, const Dims &, "start")
    BZ_SETTER(setSize, const Dims &, "shape")
    BZ_SETTER(setStride, const Dims &, "stride")
    BZ_SETTER(setMode, SampleMode, "mode"));
BZ_LAYER(ISoftMaxLayer, ILayer, BZ_SETTER(setAxes, uint32_t, "axes"));
BZ_LAYER(IConstantLayer, ILayer, );
BZ_LAYER(IElementWiseLayer, ILayer, );
BZ_LAYER(IFullyConnectedLayer, ILayer, );
BZ_LAYER(ILRNLayer, ILayer, );
BZ_LAYER(IMatrixMultiplyLayer, ILayer, );
BZ_LAYER(IPaddingLayer, ILayer, );
BZ_LAYER(IParametricReLULayer, ILayer, );
BZ_LAYER(IReduceLayer, ILayer, );
BZ_LAYER(ISelectLayer, ILayer, );
BZ_LAYER(IShapeLayer, ILayer, );
BZ_LAYER(ITopKLayer, ILayer, );
BZ_LAYER(IUnaryLayer, ILayer, );
/* clang-format on */

#undef BZ_LAYER
#undef BZ_SETTER

} // namespace nvinfer1

#endif
