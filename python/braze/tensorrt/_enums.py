"""TensorRT's enumerations, with the numbers of release 10."""

import enum
import os
from typing import Any

API = os.environ.get("BRAZE_TENSORRT_API") or "10"
if API not in ("8", "10"):
    raise ImportError(f"BRAZE_TENSORRT_API is {API!r}, but must be 8 or 10")
IS_8 = API == "8"


class _Enum(enum.IntEnum):
    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, specification: str) -> str:
        return format(str(self), specification)

    def __bool__(self) -> bool:
        return True


def _enum(name: str, members: str, base: Any = _Enum, **older_names: int) -> Any:
    numbered = {member: number for number, member in enumerate(members.split())}
    return base(name, numbered | older_names, module="braze.tensorrt")


class _DataType(_Enum):
    @property
    def itemsize(self) -> float:
        return (4, 2, 1, 4, 1, 1, 1, 2, 8, 0.5, 0.5, 1)[self]


DataType = _enum("DataType", "FLOAT HALF INT8 INT32 BOOL UINT8 FP8 BF16 INT64 INT4 FP4 E8M0", _DataType)
_TYPES = "float32 float16 int8 int32 bool uint8 float8_e4m3fn bfloat16 int64 int4 float4_e2m1fn float8_e8m0fnu"
TYPE_NAMES = dict(zip(DataType, _TYPES.split()))

ActivationType = _enum(
    "ActivationType",
    "RELU SIGMOID TANH LEAKY_RELU ELU SELU SOFTSIGN SOFTPLUS CLIP HARD_SIGMOID SCALED_TANH THRESHOLDED_RELU GELU_ERF "
    "GELU_TANH",
)
BoundingBoxFormat = _enum("BoundingBoxFormat", "CORNER_PAIRS CENTER_SIZES")
BuilderFlag = _enum(
    "BuilderFlag",
    "FP16 INT8 DEBUG GPU_FALLBACK REFIT DISABLE_TIMING_CACHE TF32 SPARSE_WEIGHTS SAFETY_SCOPE "
    "OBEY_PRECISION_CONSTRAINTS PREFER_PRECISION_CONSTRAINTS DIRECT_IO REJECT_EMPTY_ALGORITHMS VERSION_COMPATIBLE "
    "EXCLUDE_LEAN_RUNTIME FP8 ERROR_ON_TIMING_CACHE_MISS BF16 DISABLE_COMPILATION_CACHE STRIP_PLAN REFIT_IDENTICAL "
    "WEIGHT_STREAMING INT4 REFIT_INDIVIDUAL STRICT_NANS MONITOR_MEMORY FP4 EDITABLE_TIMING_CACHE STRICT_TYPES "
    "ENABLE_TACTIC_HEURISTIC",
)
CalibrationAlgoType = _enum(
    "CalibrationAlgoType", "LEGACY_CALIBRATION ENTROPY_CALIBRATION ENTROPY_CALIBRATION_2 MINMAX_CALIBRATION"
)
CumulativeOperation = _enum("CumulativeOperation", "SUM")
DeviceType = _enum("DeviceType", "GPU DLA")
ElementWiseOperation = _enum(
    "ElementWiseOperation", "SUM PROD MAX MIN SUB DIV POW FLOOR_DIV AND OR XOR EQUAL GREATER LESS"
)
EngineCapability = _enum("EngineCapability", "STANDARD SAFETY DLA_STANDALONE", DEFAULT=0)
ErrorCode = _enum(
    "ErrorCode",
    "SUCCESS INTERNAL_ERROR MEM_ALLOC_FAILED MODEL_DESERIALIZE_FAILED INVALID_VALUE INVALID_GRAPH INVALID_NODE "
    "UNSUPPORTED_GRAPH UNSUPPORTED_NODE",
)
ExecutionContextAllocationStrategy = _enum(
    "ExecutionContextAllocationStrategy", "STATIC ON_PROFILE_CHANGE USER_MANAGED"
)
FillOperation = _enum("FillOperation", "LINSPACE RANDOM_UNIFORM RANDOM_NORMAL")
GatherMode = _enum("GatherMode", "DEFAULT ELEMENT ND")
HardwareCompatibilityLevel = _enum("HardwareCompatibilityLevel", "NONE AMPERE_PLUS SAME_COMPUTE_CAPABILITY")
InterpolationMode = ResizeMode = _enum("InterpolationMode", "NEAREST LINEAR CUBIC")
LayerInformationFormat = _enum("LayerInformationFormat", "ONELINE JSON")
LayerType = _enum(
    "LayerType",
    "CONVOLUTION CAST ACTIVATION POOLING LRN SCALE SOFTMAX DECONVOLUTION CONCATENATION ELEMENTWISE PLUGIN UNARY "
    "PADDING SHUFFLE REDUCE TOPK GATHER MATRIX_MULTIPLY RAGGED_SOFTMAX CONSTANT IDENTITY PLUGIN_V2 SLICE SHAPE "
    "PARAMETRIC_RELU RESIZE TRIP_LIMIT RECURRENCE ITERATOR LOOP_OUTPUT SELECT FILL QUANTIZE DEQUANTIZE CONDITION "
    "CONDITIONAL_INPUT CONDITIONAL_OUTPUT SCATTER EINSUM ASSERTION ONE_HOT NON_ZERO GRID_SAMPLE NMS REVERSE_SEQUENCE "
    "NORMALIZATION PLUGIN_V3 SQUEEZE UNSQUEEZE CUMULATIVE FULLY_CONNECTED",
)
MatrixOperation = _enum("MatrixOperation", "NONE TRANSPOSE VECTOR")
MemoryPoolType = _enum(
    "MemoryPoolType", "WORKSPACE DLA_MANAGED_SRAM DLA_LOCAL_DRAM DLA_GLOBAL_DRAM TACTIC_DRAM TACTIC_SHARED_MEMORY"
)
NetworkDefinitionCreationFlag = _enum(
    "NetworkDefinitionCreationFlag", "EXPLICIT_BATCH STRONGLY_TYPED", EXPLICIT_PRECISION=1
)
OnnxParserFlag = _enum("OnnxParserFlag", "NATIVE_INSTANCENORM")
PaddingMode = _enum("PaddingMode", "EXPLICIT_ROUND_DOWN EXPLICIT_ROUND_UP SAME_UPPER SAME_LOWER")
PluginFieldType = _enum(
    "PluginFieldType", "FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 CHAR DIMS UNKNOWN BF16 INT64 FP8 INT4 FP4"
)
PoolingType = _enum("PoolingType", "MAX AVERAGE MAX_AVERAGE_BLEND")
PreviewFeature = _enum(
    "PreviewFeature",
    "PROFILE_SHARING_0806 ALIASED_PLUGIN_IO_10_03 RUNTIME_ACTIVATION_RESIZE_10_10 FASTER_DYNAMIC_SHAPES_0805 "
    "DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805",
)
ProfilingVerbosity = _enum("ProfilingVerbosity", "LAYER_NAMES_ONLY NONE DETAILED", DEFAULT=0, VERBOSE=2)
QuantizationFlag = _enum("QuantizationFlag", "CALIBRATE_BEFORE_FUSION")
ReduceOperation = _enum("ReduceOperation", "SUM PROD MAX MIN AVG")
ResizeCoordinateTransformation = _enum("ResizeCoordinateTransformation", "ALIGN_CORNERS ASYMMETRIC HALF_PIXEL")
ResizeRoundMode = _enum("ResizeRoundMode", "HALF_UP HALF_DOWN FLOOR CEIL")
ResizeSelector = _enum("ResizeSelector", "FORMULA UPPER")
SampleMode = SliceMode = _enum("SampleMode", "STRICT_BOUNDS WRAP CLAMP FILL REFLECT", DEFAULT=0)
ScaleMode = _enum("ScaleMode", "UNIFORM CHANNEL ELEMENTWISE")
ScatterMode = _enum("ScatterMode", "ELEMENT ND")
SeekPosition = _enum("SeekPosition", "SET CUR END")
Severity = _enum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")
TacticSource = _enum("TacticSource", "CUBLAS CUBLAS_LT CUDNN EDGE_MASK_CONVOLUTIONS JIT_CONVOLUTIONS")
TensorFormat = _enum(
    "TensorFormat", "LINEAR CHW2 HWC8 CHW4 CHW16 CHW32 DHWC8 CDHW32 HWC DLA_LINEAR DLA_HWC4 HWC16 DHWC"
)
TensorIOMode = _enum("TensorIOMode", "NONE INPUT OUTPUT")
TensorLocation = _enum("TensorLocation", "DEVICE HOST")
TensorRTPhase = _enum("TensorRTPhase", "BUILD RUNTIME")
TilingOptimizationLevel = _enum("TilingOptimizationLevel", "NONE FAST MODERATE FULL")
TopKOperation = _enum("TopKOperation", "MAX MIN")
UnaryOperation = _enum(
    "UnaryOperation",
    "EXP LOG SQRT RECIP ABS NEG SIN COS TAN SINH COSH ASIN ACOS ATAN ASINH ACOSH ATANH CEIL FLOOR ERF NOT SIGN ROUND "
    "ISINF ISNAN",
)
WeightsRole = _enum("WeightsRole", "KERNEL BIAS SHIFT SCALE CONSTANT ANY")
