"""The runtime and its engines."""

import operator
from collections.abc import Sequence
from typing import Any

from .. import Engine, Error, TensorInfo, _c, load
from . import _enums as e
from ._basics import Dims, IHostMemory, ILogger, Scoped, data_type, load_options, reporting
from ._context import IExecutionContext, Key
from ._library import lib
from ._network import DEBUG
from ._plugins import get_plugin_registry


class IStreamReader:
    def read(self, size: int) -> bytes:
        raise NotImplementedError


class IStreamReaderV2:
    def read(self, num_bytes: int, stream: int) -> bytes:
        raise NotImplementedError


class Runtime(Scoped):
    num_DLA_cores, DLA_core, max_threads, engine_host_code_allowed = 0, -1, 1, False
    get_plugin_registry = staticmethod(get_plugin_registry)

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger

    @reporting(None)
    def deserialize_cuda_engine(self, serialized_engine: Any) -> "ICudaEngine":
        source = serialized_engine
        if isinstance(source, IStreamReader | IStreamReaderV2):
            read, stream = source.read, [0] * isinstance(source, IStreamReaderV2)
            source = b"".join(iter(lambda: bytes(read(1 << 20, *stream)), b""))
        return ICudaEngine(load(memoryview(source), **load_options(self.logger)), self.logger)


class ICudaEngine(Scoped):
    name = "Unnamed Network 0"
    refittable, num_aux_streams = True, 0
    streamable_weights_size = weight_streaming_budget_v2 = weight_streaming_scratch_memory_size = 0
    profiling_verbosity = e.ProfilingVerbosity.DETAILED
    engine_capability = e.EngineCapability.STANDARD
    hardware_compatibility_level = e.HardwareCompatibilityLevel.NONE
    tactic_sources = 0

    def __init__(self, engine: Engine, logger: ILogger) -> None:
        self._engine, self.logger = engine, logger
        self._tensors = [info for info in engine.inputs + engine.outputs if not info.name.endswith(DEBUG)]
        self._lines: dict[bool, list[str]] = {}
        self._max_batch: int = lib.engine_options(engine._handle).contents.max_batch
        self.has_implicit_batch_dimension = e.IS_8 and self._max_batch > 0
        suffixes = ["", *(f" [profile {k}]" for k in range(1, self.num_optimization_profiles))]
        self._names = [info.name + suffix for suffix in suffixes for info in self._tensors]  # of the bindings
        self._indices = {name: i for i, name in reversed(list(enumerate(self._names)))}
        if engine.device == "cpu":
            logger.log(e.Severity.WARNING, "braze runs this engine on the CPU, so its addresses are host pointers")

    def _find(self, key: Key) -> int:
        """The position among the inputs and then the outputs."""
        index = self._indices.get(key, -1) if isinstance(key, str) else operator.index(key)
        if not 0 <= index < len(self._names):
            raise Error(f"the engine has no tensor {key!r}")
        return index % len(self._tensors)

    def _info(self, key: Key) -> TensorInfo:
        return self._tensors[self._find(key)]

    def _shown(self, shape: Sequence[int] | None) -> Dims:
        return Dims((shape or ())[self.has_implicit_batch_dimension :])

    def _layers(self, as_json: bool) -> list[str]:
        if as_json not in self._lines:
            text = _c.owned_text(lib.tensorrt_inspect_layers, self._engine._handle, as_json)
            self._lines[as_json] = text.split("\n")[:-1]
        return self._lines[as_json]

    num_io_tensors = property(lambda self: len(self._tensors))
    num_layers = property(lambda self: len(self._layers(True)))
    num_optimization_profiles = property(lambda self: lib.tensorrt_profile_count(self._engine._handle))
    device_memory_size = device_memory_size_v2 = property(
        lambda self: max(lib.engine_memory_size(self._engine._handle), 0)
    )

    def __len__(self) -> int:
        return len(self._names if e.IS_8 else self._tensors)

    def __getitem__(self, key: Key) -> Any:
        return self.get_binding_index(key) if isinstance(key, str) else self._names[range(len(self))[key]]

    @reporting(None)
    def get_tensor_name(self, index: int) -> str:
        return self._info(index).name and self._names[index]

    @reporting(e.TensorIOMode.NONE)
    def get_tensor_mode(self, name: Key) -> Any:
        return e.TensorIOMode.INPUT if self._find(name) < len(self._engine.inputs) else e.TensorIOMode.OUTPUT

    @reporting(e.DataType.FLOAT)
    def get_tensor_dtype(self, name: Key) -> Any:
        return data_type(self._info(name).dtype)

    @reporting(Dims())
    def get_tensor_shape(self, name: Key) -> Dims:
        return self._shown(self._info(name).shape)

    def get_tensor_format(self, name: Key, profile_index: int = 0) -> Any:
        return e.TensorFormat.LINEAR

    def get_tensor_format_desc(self, name: Key, profile_index: int = 0) -> str:
        return f"Row major linear {self.get_tensor_dtype(name).name}"

    def get_tensor_vectorized_dim(self, name: Key, profile_index: int = 0) -> int:
        return -1

    def get_tensor_components_per_element(self, name: Key, profile_index: int = 0) -> int:
        return 1

    def get_tensor_location(self, name: Key) -> Any:
        return e.TensorLocation.DEVICE

    def is_shape_inference_io(self, name: Key) -> bool:
        return False

    def is_execution_binding(self, binding: Key) -> bool:
        return True

    def is_debug_tensor(self, name: str) -> bool:
        return any(info.name == name + DEBUG for info in self._engine.outputs)

    def get_tensor_bytes_per_component(self, name: Key, profile_index: int = 0) -> int:
        return int(self.get_tensor_dtype(name).itemsize)

    def get_device_memory_size_for_profile(self, profile_index: int) -> Any:
        return self.device_memory_size

    get_device_memory_size_for_profile_v2 = get_device_memory_size_for_profile

    def get_weight_streaming_automatic_budget(self) -> int:
        return 0

    @reporting([])
    def get_tensor_profile_shape(self, name: Key, profile_index: int) -> list[Dims]:
        bounds = _c.result(_c.ShapeRange, lib.tensorrt_profile, self._engine._handle, profile_index, self._find(name))
        return [self._shown(_c.sizes(shape)) for shape in (bounds.min, bounds.opt, bounds.max)]

    @reporting(None)
    def create_execution_context(self, strategy: Any = None) -> IExecutionContext:
        return IExecutionContext(self, strategy == e.ExecutionContextAllocationStrategy.USER_MANAGED)

    def create_execution_context_without_device_memory(self) -> Any:
        return self.create_execution_context(e.ExecutionContextAllocationStrategy.USER_MANAGED)

    def create_engine_inspector(self) -> "EngineInspector":
        return EngineInspector(self)

    @reporting(None)
    def serialize(self) -> IHostMemory:
        return IHostMemory(bytes(self._engine))

    get_binding_name, get_binding_shape, get_binding_dtype = get_tensor_name, get_tensor_shape, get_tensor_dtype
    get_binding_format, get_location, is_shape_binding = get_tensor_format, get_tensor_location, is_shape_inference_io
    get_binding_format_desc, get_binding_vectorized_dim = get_tensor_format_desc, get_tensor_vectorized_dim
    get_binding_components_per_element = get_tensor_components_per_element
    get_binding_bytes_per_component = get_tensor_bytes_per_component

    def get_binding_index(self, name: str) -> int:
        return self._indices.get(name, -1)

    def binding_is_input(self, binding: Key) -> bool:
        return bool(self.get_tensor_mode(binding) == e.TensorIOMode.INPUT)

    def get_profile_shape(self, profile_index: int, binding: Key) -> Any:
        return self.get_tensor_profile_shape(binding, profile_index)

    if e.IS_8:
        num_bindings = property(len)
        max_batch_size = property(lambda self: max(self._max_batch, 1))


class EngineInspector:
    def __init__(self, engine: ICudaEngine) -> None:
        self.engine, self.logger, self.execution_context = engine, engine.logger, None

    @reporting(None)
    def get_layer_information(self, layer_index: int, format: Any) -> str:
        layers = self.engine._layers(format == e.LayerInformationFormat.JSON)
        if not 0 <= layer_index < len(layers):
            raise Error(f"the engine has no layer {layer_index}")
        return layers[layer_index]

    @reporting(None)
    def get_engine_information(self, format: Any) -> str:
        return _c.owned_text(lib.tensorrt_inspect, self.engine._engine._handle, format == e.LayerInformationFormat.JSON)
