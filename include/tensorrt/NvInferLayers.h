/* TensorRT's C++ API over braze: tensors and layers. What a layer computes is defined in the library. */
#ifndef BRAZE_NV_INFER_LAYERS_H
#define BRAZE_NV_INFER_LAYERS_H

#include "NvInferRuntimeCommon.h"

#include <cmath>

namespace nvinfer1 {

/* clang-format off */
enum class ActivationType : int32_t {
    kRELU, kSIGMOID, kTANH, kLEAKY_RELU, kELU, kSELU, kSOFTSIGN, kSOFTPLUS, kCLIP, kHARD_SIGMOID, kSCALED_TANH,
    kTHRESHOLDED_RELU, kGELU_ERF, kGELU_TANH
};
enum class ElementWiseOperation : int32_t {
    kSUM, kPROD, kMAX, kMIN, kSUB, kDIV, kPOW, kFLOOR_DIV, kAND, kOR, kXOR, kEQUAL, kGREATER, kLESS
};
enum class LayerType : int32_t {
    kCONVOLUTION, kCAST, kACTIVATION, kPOOLING, kLRN, kSCALE, kSOFTMAX, kDECONVOLUTION, kCONCATENATION, kELEMENTWISE,
    kPLUGIN, kUNARY, kPADDING, kSHUFFLE, kREDUCE, kTOPK, kGATHER, kMATRIX_MULTIPLY, kRAGGED_SOFTMAX, kCONSTANT,
    kIDENTITY, kPLUGIN_V2, kSLICE, kSHAPE, kPARAMETRIC_RELU, kRESIZE, kTRIP_LIMIT, kRECURRENCE, kITERATOR, kLOOP_OUTPUT,
    kSELECT, kFILL, kQUANTIZE, kDEQUANTIZE, kCONDITION, kCONDITIONAL_INPUT, kCONDITIONAL_OUTPUT, kSCATTER, kEINSUM,
    kASSERTION, kONE_HOT, kNON_ZERO, kGRID_SAMPLE, kNMS, kREVERSE_SEQUENCE, kNORMALIZATION, kPLUGIN_V3, kSQUEEZE,
    kUNSQUEEZE, kCUMULATIVE, kFULLY_CONNECTED
};
enum class UnaryOperation : int32_t {
    kEXP, kLOG, kSQRT, kRECIP, kABS, kNEG, kSIN, kCOS, kTAN, kSINH, kCOSH, kASIN, kACOS, kATAN, kASINH, kACOSH, kATANH,
    kCEIL, kFLOOR, kERF, kNOT, kSIGN, kROUND, kISINF, kISNAN
};
/* clang-format on */
enum class BoundingBoxFormat : int32_t { kCORNER_PAIRS, kCENTER_SIZES };
enum class CumulativeOperation : int32_t { kSUM };
enum class FillOperation : int32_t { kLINSPACE, kRANDOM_UNIFORM, kRANDOM_NORMAL };
enum class GatherMode : int32_t { kDEFAULT, kELEMENT, kND };
enum class InterpolationMode : int32_t { kNEAREST, kLINEAR, kCUBIC };
enum class MatrixOperation : int32_t { kNONE, kTRANSPOSE, kVECTOR };
enum class PaddingMode : int32_t { kEXPLICIT_ROUND_DOWN, kEXPLICIT_ROUND_UP, kSAME_UPPER, kSAME_LOWER };
enum class PoolingType : int32_t { kMAX, kAVERAGE, kMAX_AVERAGE_BLEND };
enum class ReduceOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kAVG };
enum class ResizeCoordinateTransformation : int32_t { kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL };
enum class ResizeRoundMode : int32_t { kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL };
enum class ResizeSelector : int32_t { kFORMULA, kUPPER };
enum class SampleMode : int32_t { kSTRICT_BOUNDS, kWRAP, kCLAMP, kFILL, kREFLECT, kDEFAULT = kSTRICT_BOUNDS };
enum class ScaleMode : int32_t { kUNIFORM, kCHANNEL, kELEMENTWISE };
enum class ScatterMode : int32_t { kELEMENT, kND };
enum class TopKOperation : int32_t { kMAX, kMIN };
using ResizeMode = InterpolationMode;
using SliceMode = SampleMode;

struct Permutation {
    int32_t order[Dims::MAX_DIMS];
};

class ITensor;

namespace bz {

struct Definition {
    Log log;
    int hidden;
    std::shared_ptr<bz_network> network;
    std::map<std::string, std::shared_ptr<ITensor>> tensors;
    bool sound; /* after an edit has failed, so does the build */

    bz_network *get() const { return network.get(); }
    bool edit(bz_status status) { return sound = sound && !status, log.ok(status); }
    bool refuse(const std::string &what) { return sound = log.fail("braze does not support " + what); }
    inline ITensor *tensor(const char *name);
};

/* A tensor, or weights, which may be empty. */
struct Operand : bz_tensor {
    inline Operand(const ITensor *tensor);
    Operand(Weights weights) : Operand(weights, dims({weights.count})) {}
    Operand(Weights weights, const Dims &sizes)
        : bz_tensor{nullptr, {type(weights.type), shape(sizes), const_cast<void *>(weights.values)}} {
        if (bz_array_count(&array) != weights.count) array.type = BZ_NO_TYPE; /* which the library refuses */
    }
};

} // namespace bz

class ITensor {
  public:
    ITensor(bz::Definition &owner, const char *name) : owner_(owner), name_(name) {}
    const char *getName() const { return name_.c_str(); }
    void setName(const char *name) {
        if (!owner_.edit(bz_network_rename_tensor(owner_.get(), getName(), name)) || name_ == name) return;
        owner_.tensors[name] = owner_.tensors[name_];
        owner_.tensors.erase(name_);
        name_ = name;
    }
    Dims getDimensions() const { return bz::dims(info().shape, owner_.hidden); }
    void setDimensions(const Dims &sizes) {
        const bz_shape shape = bz::shape(sizes, owner_.hidden);
        owner_.edit(bz_network_set_input(owner_.get(), getName(), info().type, &shape));
    }
    DataType getType() const { return owner_.log.dataType(info()); }
    void setType(DataType type) { owner_.edit(bz_tensorrt_set_type(owner_.get(), getName(), bz::type(type))); }

    bool isNetworkInput() const {
        bz_tensor_info input;
        for (int i = 0; i < bz_network_input_count(owner_.get()); i++)
            if (!bz_network_input(owner_.get(), i, &input) && name_ == input.name) return true;
        return false;
    }
    bool isNetworkOutput() const {
        for (int i = 0; const char *output = bz_network_output_name(owner_.get(), i); i++)
            if (name_ == output) return true;
        return false;
    }
    bool isShapeTensor() const { return false; }
    bool isExecutionTensor() const { return true; }
    TensorLocation getLocation() const { return TensorLocation::kDEVICE; }
    void setLocation(TensorLocation location) {
        if (location != getLocation()) owner_.refuse("tensors on the host");
    }
    TensorFormats getAllowedFormats() const { return bz::bit(TensorFormat::kLINEAR); }
    void setAllowedFormats(TensorFormats formats) {
        if (!(formats & getAllowedFormats())) owner_.refuse("other formats than kLINEAR");
    }
    bool setDynamicRange(float least, float most) { return least <= most && (limit_ = std::max(-least, most), true); }
    void resetDynamicRange() { limit_ = -1; }
    bool dynamicRangeIsSet() const { return limit_ >= 0; }
    float getDynamicRangeMin() const { return -limit_; }
    float getDynamicRangeMax() const { return limit_; }
    void setDimensionName(int32_t, const char *) {}
    const char *getDimensionName(int32_t) const { return nullptr; }

  private:
    bz::Definition &owner_;
    std::string name_;
    float limit_ = -1;

    bz_tensor_info info() const {
        bz_tensor_info tensor;
        if (owner_.log.ok(bz_network_tensor(owner_.get(), getName(), &tensor))) return tensor;
        return {nullptr, BZ_NO_TYPE, {-1, {}}};
    }
};

bz::Operand::Operand(const ITensor *tensor) : bz_tensor{tensor ? tensor->getName() : "", {}} {}

ITensor *bz::Definition::tensor(const char *name) {
    if (!name || !*name) return nullptr;
    std::shared_ptr<ITensor> &found = tensors[name];
    if (!found) found.reset(new ITensor(*this, name));
    return found.get();
}

class ILayer {
  public:
    ILayer(bz::Definition &owner, int index) : owner_(owner), index_(index) {}
    virtual ~ILayer() = default;
    LayerType getType() const { return static_cast<LayerType>(bz_tensorrt_layer_type(info().type)); }
    const char *getName() const { return info().name; }
    void setName(const char *name) { owner_.edit(bz_network_rename_layer(owner_.get(), index_, name)); }
    const char *getMetadata() const { return metadata_.c_str(); }
    void setMetadata(const char *text) { metadata_ = text; }
    int32_t getNbInputs() const { return info().input_count; }
    int32_t getNbOutputs() const { return info().output_count; }
    ITensor *getInput(int32_t i) const {
        return i >= 0 && i < getNbInputs() ? owner_.tensor(info().inputs[i]) : nullptr;
    }
    ITensor *getOutput(int32_t i) const {
        return i >= 0 && i < getNbOutputs() ? owner_.tensor(info().outputs[i]) : nullptr;
    }
    void setInput(int32_t index, ITensor &tensor) { setOperand(index, &tensor); }

    DataType getOutputType(int32_t index) const { return getOutput(index) ? getOutput(index)->getType() : DataType{}; }
    /* Between real types it stands for the precision, and converts nothing. */
    void setOutputType(int32_t index, DataType type) {
        const LayerType kind = getType();
        const bool converts = kind == LayerType::kIDENTITY && type != DataType::kINT8;
        if (added_ && (converts || kind == LayerType::kCAST || kind == LayerType::kFILL))
            return set("to", bz::type(type));
        if (added_ && (kind == LayerType::kQUANTIZE || kind == LayerType::kDEQUANTIZE))
            return set("output_dtype", bz::type(type));
        if (!getOutput(index)) return;
        if (!bz_type_is_real(bz::type(getOutputType(index))) ||
            !(bz_type_is_real(bz::type(type)) || type == DataType::kINT8))
            return getOutput(index)->setType(type);
        outputPrecision_ = bz::type(type);
    }
    bool outputTypeIsSet(int32_t) const { return outputPrecision_; }
    void resetOutputType(int32_t) {
        outputPrecision_ = BZ_NO_TYPE;
        if (added_ && getType() == LayerType::kIDENTITY) set("to", BZ_NO_TYPE);
    }
    void setPrecision(DataType type) { precision_ = bz::type(type); }
    DataType getPrecision() const { return precision_ ? bz::dataType(precision_) : DataType::kFLOAT; }
    bool precisionIsSet() const { return precision_; }
    void resetPrecision() { precision_ = BZ_NO_TYPE; }

  protected:
    friend class INetworkDefinition;

    void put(const bz_field &field) {
        if (added_) owner_.edit(bz_tensorrt_set_attribute(owner_.get(), index_, &field));
        else owner_.refuse("changing the attributes of a parsed layer");
    }
    void set(const char *name, float value) { kept_[name].number = value, put({name, BZ_FIELD_FLOAT, &value, 1}); }
    void set(const char *name, double value) { /* a whole number stays exact */
        if (std::fabs(value) < -static_cast<double>(INT64_MIN) && value == std::floor(value))
            set(name, static_cast<int64_t>(value));
        else set(name, static_cast<float>(value));
    }
    void set(const char *name, const char *value) { put({name, BZ_FIELD_STRING, value, 1}); }
    void set(const char *name, const Permutation &value) { set(name, bz::dims(value.order, Dims::MAX_DIMS)); }
    void set(const char *name, const Dims &value) {
        const bz_shape sizes = bz::shape(kept_[name].sizes = value);
        put({name, BZ_FIELD_INTS, sizes.dims, sizes.rank});
    }
    template <typename T, typename = decltype(static_cast<int64_t>(T()))> void set(const char *name, T value) {
        const int64_t number = static_cast<int64_t>(value);
        kept_[name].number = static_cast<double>(number), put({name, BZ_FIELD_INT, &number, 1});
    }

    double get(const char *name, double otherwise) const { return has(name) ? kept_.at(name).number : otherwise; }
    float get(const char *name, float otherwise) const { return static_cast<float>(get(name, double{otherwise})); }
    Dims get(const char *name, const Dims &otherwise) const { return has(name) ? kept_.at(name).sizes : otherwise; }
    Permutation get(const char *name, Permutation order) const {
        if (has(name)) std::copy_n(kept_.at(name).sizes.d, Dims::MAX_DIMS, order.order);
        return order;
    }
    template <typename T> T get(const char *name, T otherwise) const {
        return has(name) ? static_cast<T>(static_cast<int64_t>(kept_.at(name).number)) : otherwise;
    }

    int channelAxis() const { return std::max(getInput(0)->getDimensions().nbDims - 3, 0); }
    void setOperand(int index, const bz::Operand &operand) {
        if (owner_.edit(bz_tensorrt_set_operand(owner_.get(), index_, index, &operand))) keep(index, operand);
    }
    Weights getOperand(int index) const { return weights_.count(index) ? weights_.at(index) : Weights{}; }

  private:
    struct Setting {
        double number;
        Dims sizes;
    };
    bz::Definition &owner_;
    int index_;
    bool added_ = false; /* and not parsed */
    bz_type precision_ = BZ_NO_TYPE, outputPrecision_ = BZ_NO_TYPE;
    std::string metadata_;
    std::map<std::string, Setting> kept_;
    std::map<int, Weights> weights_;

    bool has(const char *name) const {
        return (added_ || owner_.log.fail("braze does not give the attributes of a parsed layer")) && kept_.count(name);
    }
    void keep(int index, const bz::Operand &x) {
        weights_[index] =
            x.name ? Weights{} : Weights{bz::dataType(x.array.type), x.array.data, bz_array_count(&x.array)};
    }
    bz_layer_info info() const {
        bz_layer_info layer = {};
        owner_.log.ok(bz_network_layer(owner_.get(), index_, &layer));
        return layer;
    }
};

#define BZ_SETTING(Name, Type, attribute, ...)                   \
    void set##Name(const Type &value) { set(attribute, value); } \
    Type get##Name() const { return get(attribute, Type{__VA_ARGS__}); }
#define BZ_SIZES(Name, attribute, otherwise)                     \
    void set##Name(const Dims &value) { set(attribute, value); } \
    Dims get##Name() const { return get(attribute, otherwise); }
/* The names that a setting has for two axes. */
#define BZ_PLANAR(Name)                                    \
    void set##Name(DimsHW value) { set##Name##Nd(value); } \
    DimsHW get##Name() const { return {get##Name##Nd().d[0], get##Name##Nd().d[1]}; }
#define BZ_WEIGHTS(Name, index)                                 \
    void set##Name(Weights value) { setOperand(index, value); } \
    Weights get##Name() const { return getOperand(index); }
#define BZ_LAYER(Class, Base, ...) \
    class Class : public Base {    \
      public:                      \
        using Base::Base;          \
        __VA_ARGS__                \
    }

/* clang-format off */
BZ_LAYER(IWindowLayer, ILayer,
    BZ_SIZES(StrideNd, "stride_nd", filled(1)) BZ_PLANAR(Stride) BZ_PLANAR(Padding)
    BZ_SIZES(PrePadding, "pre_padding", filled(0))
    BZ_SIZES(PostPadding, "post_padding", filled(0))
    BZ_SETTING(PaddingMode, PaddingMode, "padding_mode", )
    void setPaddingNd(const Dims &value) { setPrePadding(value), setPostPadding(value); }
    Dims getPaddingNd() const { return getPrePadding(); }
  protected:
    Dims filled(int value) const {
        Dims sizes = get("kernel_size_nd", get("window_size_nd", Dims{}));
        std::fill_n(sizes.d, bz::rank(sizes), value);
        return sizes;
    });
BZ_LAYER(IFilterLayer, IWindowLayer,
    BZ_SIZES(KernelSizeNd, "kernel_size_nd", Dims{}) BZ_PLANAR(KernelSize)
    BZ_SIZES(DilationNd, "dilation_nd", filled(1)) BZ_PLANAR(Dilation)
    BZ_SETTING(NbOutputMaps, DimType, "num_output_maps", )
    BZ_SETTING(NbGroups, DimType, "num_groups", 1)
    BZ_WEIGHTS(KernelWeights, 1) BZ_WEIGHTS(BiasWeights, 2));
BZ_LAYER(IConvolutionLayer, IFilterLayer, );
BZ_LAYER(IDeconvolutionLayer, IFilterLayer, );
BZ_LAYER(IPoolingLayer, IWindowLayer,
    BZ_SIZES(WindowSizeNd, "window_size_nd", Dims{}) BZ_PLANAR(WindowSize)
    BZ_SETTING(PoolingType, PoolingType, "type", )
    BZ_SETTING(AverageCountExcludesPadding, bool, "average_count_excludes_padding", true)
    BZ_SETTING(BlendFactor, float, "blend_factor", ));
BZ_LAYER(IActivationLayer, ILayer,
    BZ_SETTING(ActivationType, ActivationType, "type", )
    BZ_SETTING(Alpha, float, "alpha", )
    BZ_SETTING(Beta, float, "beta", ));
BZ_LAYER(ICastLayer, ILayer,
    void setToType(DataType type) { setOutputType(0, type); }
    DataType getToType() const { return getOutputType(0); });
BZ_LAYER(IConcatenationLayer, ILayer, BZ_SETTING(Axis, int32_t, "axis", channelAxis()));
BZ_LAYER(IConstantLayer, ILayer,
    Dims getDimensions() const { return getOutput(0)->getDimensions(); }
    void setWeights(Weights value) { setOperand(0, {value, getDimensions()}); }
    Weights getWeights() const { return getOperand(0); });
BZ_LAYER(ICumulativeLayer, ILayer,
    BZ_SETTING(Exclusive, bool, "exclusive", )
    BZ_SETTING(Reverse, bool, "reverse", ));
BZ_LAYER(IElementWiseLayer, ILayer, BZ_SETTING(Operation, ElementWiseOperation, "op", ));
BZ_LAYER(IFillLayer, ICastLayer,
    BZ_SIZES(Dimensions, "shape", Dims{})
    BZ_SETTING(Operation, FillOperation, "operation", )
    BZ_SETTING(Alpha, double, "alpha", )
    BZ_SETTING(Beta, double, "beta", 1));
BZ_LAYER(IFullyConnectedLayer, ILayer,
    BZ_SETTING(NbOutputChannels, int32_t, "num_output_channels", )
    BZ_WEIGHTS(KernelWeights, 1) BZ_WEIGHTS(BiasWeights, 2));
BZ_LAYER(IGatherLayer, ILayer,
    BZ_SETTING(GatherAxis, int32_t, "axis", )
    BZ_SETTING(Mode, GatherMode, "mode", )
    BZ_SETTING(NbElementWiseDims, int32_t, "num_elementwise_dims", ));
BZ_LAYER(IGridSampleLayer, ILayer,
    BZ_SETTING(InterpolationMode, InterpolationMode, "interpolation_mode", InterpolationMode::kLINEAR)
    BZ_SETTING(SampleMode, SampleMode, "sample_mode", SampleMode::kFILL)
    BZ_SETTING(AlignCorners, bool, "align_corners", ));
BZ_LAYER(ILRNLayer, ILayer,
    BZ_SETTING(WindowSize, DimType, "window_size", )
    BZ_SETTING(Alpha, float, "alpha", )
    BZ_SETTING(Beta, float, "beta", )
    BZ_SETTING(K, float, "k", ));
BZ_LAYER(IMatrixMultiplyLayer, ILayer,
    void setOperation(int32_t index, MatrixOperation op) { set(index ? "op1" : "op0", op); }
    MatrixOperation getOperation(int32_t index) const { return get(index ? "op1" : "op0", MatrixOperation{}); });
BZ_LAYER(INMSLayer, ILayer, BZ_SETTING(BoundingBoxFormat, BoundingBoxFormat, "bounding_box_format", ));
BZ_LAYER(INormalizationLayer, ILayer,
    BZ_SETTING(Axes, uint32_t, "axes", )
    BZ_SETTING(Epsilon, float, "epsilon", 1e-5f)
    BZ_SETTING(NbGroups, DimType, "num_groups", 1)
    BZ_REMEMBERED(ComputePrecision, DataType, DataType::kFLOAT););
BZ_LAYER(IOneHotLayer, ILayer, BZ_SETTING(Axis, int32_t, "axis", ));
BZ_LAYER(IPaddingLayer, ILayer,
    BZ_SIZES(PrePaddingNd, "pre_padding_nd", Dims{}) BZ_PLANAR(PrePadding)
    BZ_SIZES(PostPaddingNd, "post_padding_nd", Dims{}) BZ_PLANAR(PostPadding));
BZ_LAYER(IQuantizeLayer, ICastLayer, BZ_SETTING(Axis, int32_t, "axis", -1));
BZ_LAYER(IDequantizeLayer, ICastLayer, BZ_SETTING(Axis, int32_t, "axis", -1));
BZ_LAYER(IReduceLayer, ILayer,
    BZ_SETTING(Operation, ReduceOperation, "op", )
    BZ_SETTING(ReduceAxes, uint32_t, "axes", )
    BZ_SETTING(KeepDimensions, bool, "keep_dims", ));
BZ_LAYER(IResizeLayer, ILayer,
    BZ_SIZES(OutputDimensions, "shape", Dims{})
    BZ_SETTING(ResizeMode, InterpolationMode, "resize_mode", )
    BZ_SETTING(CoordinateTransformation, ResizeCoordinateTransformation, "coordinate_transformation",
               ResizeCoordinateTransformation::kASYMMETRIC)
    BZ_SETTING(SelectorForSinglePixel, ResizeSelector, "selector_for_single_pixel", )
    BZ_SETTING(NearestRounding, ResizeRoundMode, "nearest_rounding", ResizeRoundMode::kFLOOR)
    BZ_SETTING(CubicCoeff, float, "cubic_coeff", -0.75f)
    BZ_SETTING(ExcludeOutside, bool, "exclude_outside", )
    void setAlignCorners(bool align) { set("coordinate_transformation", !align); }
    void setScales(const float *scales, int32_t count) {
        put({"scales", BZ_FIELD_FLOATS, scales, count});
        setOutputDimensions(Dims{});
    });
BZ_LAYER(IReverseSequenceLayer, ILayer,
    BZ_SETTING(BatchAxis, int32_t, "batch_axis", 1)
    BZ_SETTING(SequenceAxis, int32_t, "sequence_axis", ));
BZ_LAYER(IScaleLayer, ILayer,
    BZ_SETTING(Mode, ScaleMode, "mode", )
    BZ_SETTING(ChannelAxis, int32_t, "channel_axis", channelAxis())
    BZ_WEIGHTS(Shift, 1) BZ_WEIGHTS(Scale, 2) BZ_WEIGHTS(Power, 3));
BZ_LAYER(IScatterLayer, ILayer,
    BZ_SETTING(Mode, ScatterMode, "mode", )
    BZ_SETTING(Axis, int32_t, "axis", ));
BZ_LAYER(IShuffleLayer, ILayer,
    BZ_SETTING(FirstTranspose, Permutation, "first_transpose", {0, 1, 2, 3, 4, 5, 6, 7})
    BZ_SETTING(SecondTranspose, Permutation, "second_transpose", {0, 1, 2, 3, 4, 5, 6, 7})
    BZ_SIZES(ReshapeDimensions, "reshape_dims", Dims{})
    BZ_SETTING(ZeroIsPlaceholder, bool, "zero_is_placeholder", true));
BZ_LAYER(ISliceLayer, ILayer,
    BZ_SIZES(Start, "start", Dims{})
    BZ_SIZES(Size, "shape", Dims{})
    BZ_SIZES(Stride, "stride", Dims{})
    BZ_SIZES(Axes, "axes", Dims{})
    BZ_SETTING(Mode, SampleMode, "mode", ));
BZ_LAYER(ISoftMaxLayer, ILayer, BZ_SETTING(Axes, uint32_t, "axes", 1U << channelAxis()));
BZ_LAYER(ITopKLayer, ILayer,
    BZ_SETTING(Operation, TopKOperation, "op", )
    BZ_SETTING(K, int32_t, "k", )
    BZ_SETTING(ReduceAxes, uint32_t, "axes", ));
BZ_LAYER(IUnaryLayer, ILayer, BZ_SETTING(Operation, UnaryOperation, "op", ));
BZ_LAYER(IEinsumLayer, ILayer, );
BZ_LAYER(IIdentityLayer, ILayer, );
BZ_LAYER(INonZeroLayer, ILayer, );
BZ_LAYER(IParametricReLULayer, ILayer, );
BZ_LAYER(IPluginV2Layer, ILayer, );
BZ_LAYER(IPluginV3Layer, ILayer, );
BZ_LAYER(ISelectLayer, ILayer, );
BZ_LAYER(IShapeLayer, ILayer, );
BZ_LAYER(ISqueezeLayer, ILayer, );
BZ_LAYER(IUnsqueezeLayer, ILayer, );
/* clang-format on */

#undef BZ_LAYER
#undef BZ_PLANAR
#undef BZ_SETTING
#undef BZ_SIZES
#undef BZ_WEIGHTS

} // namespace nvinfer1

#endif
