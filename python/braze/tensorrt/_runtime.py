"""Engines and execution contexts."""

import json
import threading
from collections.abc import Sequence
from typing import Any

from .. import Engine, Error, TensorInfo, _c, load
from .._arrays import type_number
from .._c import lib
from .._context import _Port
from . import _enums as e
from ._basics import Dims, IHostMemory, ILogger, Scoped, Weights, data_type, load_options, reporting, volume
from ._plugins import get_plugin_registry

ALIGNMENT, ANY_SIZE = 256, 2**63 - 1
Key = int | str  # a tensor's position among the inputs and then the outputs, or its name


class Runtime(Scoped):
    num_DLA_cores, DLA_core, max_threads, engine_host_code_allowed = 0, -1, 1, False
    get_plugin_registry = staticmethod(get_plugin_registry)

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger

    @reporting(None)
    def deserialize_cuda_engine(self, serialized_engine: Any) -> "ICudaEngine":
        return ICudaEngine(load(memoryview(serialized_engine), **load_options(self.logger)), self.logger)


class ICudaEngine(Scoped):
    name = "Unnamed Network 0"
    refittable, num_aux_streams, streamable_weights_size, weight_streaming_budget_v2 = True, 0, 0, 0
    profiling_verbosity = e.ProfilingVerbosity.DETAILED
    engine_capability = e.EngineCapability.STANDARD

    def __init__(self, engine: Engine, logger: ILogger) -> None:
        self._engine, self.logger, self._report = engine, logger, engine.inspect()
        self._tensors = engine.inputs + engine.outputs
        self._positions = {info.name: i for i, info in reversed(list(enumerate(self._tensors)))}
        self._max_batch: int = lib.engine_options(engine._handle).contents.max_batch
        self.has_implicit_batch_dimension = e.IS_8 and self._max_batch > 0
        if engine.device == "cpu":
            logger.log(e.Severity.WARNING, "braze runs this engine on the CPU, so its addresses are host pointers")

    def _find(self, key: Key) -> int:
        position = self._positions.get(key, -1) if isinstance(key, str) else key
        if not 0 <= position < len(self._tensors):
            raise Error(f"the engine has no tensor {key!r}")
        return position

    def _info(self, key: Key) -> TensorInfo:
        return self._tensors[self._find(key)]

    def _shown(self, shape: Sequence[int] | None) -> Dims:
        return Dims((shape or ())[self.has_implicit_batch_dimension :])

    num_io_tensors = property(lambda self: len(self._tensors))
    num_layers = property(lambda self: len(self._report["steps"]))
    num_optimization_profiles = property(lambda self: max(len(self._report["profiles"]), 1))
    device_memory_size = device_memory_size_v2 = property(lambda self: max(self._report["device_memory_bytes"], 0))

    def __len__(self) -> int:
        return len(self._tensors)

    def __getitem__(self, key: Key) -> Any:
        return self.get_binding_index(key) if isinstance(key, str) else self._tensors[key].name

    @reporting(None)
    def get_tensor_name(self, index: int) -> str:
        return self._info(index).name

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

    @reporting([])
    def get_tensor_profile_shape(self, name: Key, profile_index: int) -> list[Dims]:
        info, profiles = self._info(name), self._report["profiles"] or [[]]
        if not 0 <= profile_index < len(profiles):
            raise Error(f"the engine has no profile {profile_index}")
        bounds: Any = next((entry for entry in profiles[profile_index] if entry["name"] == info.name), {})
        return [self._shown(bounds.get(bound, info.shape)) for bound in ("min", "opt", "max")]

    @reporting(None)
    def create_execution_context(self, strategy: Any = None) -> "IExecutionContext":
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

    def get_binding_index(self, name: str) -> int:
        return self._positions.get(name, -1)

    def binding_is_input(self, binding: Key) -> bool:
        return bool(self.get_tensor_mode(binding) == e.TensorIOMode.INPUT)

    def get_profile_shape(self, profile_index: int, binding: Key) -> Any:
        return self.get_tensor_profile_shape(binding, profile_index)

    if e.IS_8:
        num_bindings = num_io_tensors
        max_batch_size = property(lambda self: max(self._max_batch, 1))


class EngineInspector:
    def __init__(self, engine: ICudaEngine) -> None:
        self.engine, self.execution_context = engine, None
        self._report = _c.report(lib.tensorrt_inspect, engine._engine._handle)

    def get_layer_information(self, layer_index: int, format: Any) -> str:
        layer = self._report["Layers"][layer_index]
        if format == e.LayerInformationFormat.JSON:
            return json.dumps(layer, indent=2)
        return ", ".join(f"{key}: {value}" for key, value in layer.items())

    def get_engine_information(self, format: Any) -> str:
        if format == e.LayerInformationFormat.JSON:
            return json.dumps(self._report, indent=2)
        layers = [self.get_layer_information(i, format) for i in range(self.engine.num_layers)]
        return "\n".join(["Layers:", *layers, "", "Bindings:", *self._report["Bindings"], ""])


class Refitter(Scoped):
    def __init__(self, engine: ICudaEngine, logger: ILogger) -> None:
        self._engine, self.logger = engine._engine, logger
        self._weights = self._engine.weights()
        self._changed: dict[str, Any] = {}

    def get_all_weights(self) -> list[str]:
        return list(self._weights)

    def get_missing_weights(self) -> list[str]:
        """An engine keeps its weights, so any of them may be replaced alone."""
        return []

    def get_weights_prototype(self, weights_name: str) -> Weights:
        return Weights(self._weights.get(weights_name))

    @reporting(False)
    def set_named_weights(self, name: str, weights: Any, location: Any = e.TensorLocation.HOST) -> bool:
        if location != e.TensorLocation.HOST:
            raise Error("braze refits only from host memory")
        values = Weights(weights).numpy()
        if name not in self._weights or values.size != self._weights[name].size:
            raise Error(f"the engine has no weights '{name}' of {values.size} elements")
        self._changed[name] = values.reshape(self._weights[name].shape)
        return True

    @reporting(False)
    def refit_cuda_engine(self) -> bool:
        self._engine.refit(self._changed)
        return True


class IProfiler:
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise NotImplementedError


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IOutputAllocator:
    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int | None:
        raise NotImplementedError

    def reallocate_output_async(self, tensor_name: str, memory: int, size: int, alignment: int, stream: int) -> Any:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IExecutionContext(_c.Owner, Scoped):
    """Like TensorRT's, it trusts the addresses that it is given."""

    name, debug_sync, persistent_cache_limit = "", False, 0
    profiler: IProfiler | None = None
    enqueue_emits_profile = True

    def __init__(self, engine: ICudaEngine, lent: bool) -> None:
        core = engine._engine
        create = (lib.context_create_in, core._handle, None, 0) if lent else (lib.context_create, core._handle)
        super().__init__(_c.result(_c.Pointer, *create), lib.context_destroy, core._monitor)
        self.engine, self.logger, self.active_optimization_profile = engine, engine.logger, 0
        self._input_count, self._stream, self._lock = len(core.inputs), 0, threading.RLock()
        self._ports = [_Port(i, info.name) for i, info in enumerate(core.inputs)]
        self._ports += [_Port(i, info.name) for i, info in enumerate(core.outputs)]
        self._addresses = [0] * len(self._ports)
        self._allocators: dict[int, IOutputAllocator] = {}
        for port, info in zip(self._ports, core.inputs):
            port.array.type, port.array.shape = type_number(info.dtype), _c.shape(info.shape)
        self._set_batch(engine._max_batch)

    def _set_batch(self, batch: int) -> None:
        for port in self._ports[: self._input_count] if self.engine.has_implicit_batch_dimension else ():
            port.array.shape.dims[0] = batch

    def _bind_inputs(self) -> None:
        for port, address in zip(self._ports[: self._input_count], self._addresses):
            port.array.data = address
            lib.context_bind_input(self._handle, port.index, port.pointer)

    def _output(self, port: _Port) -> tuple[Dims, int]:
        """Its shape, and its size in bytes."""
        lib.context_output(self._handle, port.index, port.pointer)
        return self.engine._shown(_c.sizes(port.array.shape)), lib.array_bytes(port.pointer)

    def infer_shapes(self) -> list[str]:
        return [port.name for port in self._ports[: self._input_count] if lib.array_bytes(port.pointer) < 0]

    all_binding_shapes_specified = property(lambda self: not self.infer_shapes())
    all_shape_inputs_specified = True

    @reporting(False)
    def set_input_shape(self, name: Key, shape: Any) -> bool:
        shape, info = list(Dims(shape)), self.engine._info(name)
        if not self.engine.binding_is_input(name):
            raise Error(f"'{info.name}' is not an input")
        least, _, most = self.engine.get_tensor_profile_shape(name, self.active_optimization_profile)
        inside = all(max(a, 0) <= size and (size <= z or z < 0) for a, size, z in zip(least, shape, most))
        if info.shape is not None and not (inside and len(shape) == len(least)):
            raise Error(f"the shape {tuple(shape)} of '{info.name}' is not within {least} to {most}")
        batch = [self.engine._max_batch] * self.engine.has_implicit_batch_dimension
        self._ports[self.engine._find(name)].array.shape = _c.shape(batch + shape)
        return True

    @reporting(Dims())
    def get_tensor_shape(self, name: Key) -> Any:
        position = self.engine._find(name)
        if position < self._input_count:
            return self.engine._shown(_c.sizes(self._ports[position].array.shape))
        if self.infer_shapes():
            return self.engine.get_tensor_shape(name)
        with self._lock:
            self._bind_inputs()
            return self._output(self._ports[position])[0]

    def get_tensor_strides(self, name: Key) -> Dims:
        shape = self.get_tensor_shape(name)
        return Dims(volume(shape[axis + 1 :]) for axis in range(len(shape)))

    def get_max_output_size(self, name: Key) -> int:
        shape = self.get_tensor_shape(name)
        size = int(volume(shape) * self.engine.get_tensor_dtype(name).itemsize)
        return -1 if -1 in shape else -(-size // ALIGNMENT) * ALIGNMENT

    @reporting(False)
    def set_tensor_address(self, name: Key, memory: int) -> bool:
        self._addresses[self.engine._find(name)] = int(memory or 0)
        return True

    @reporting(0)
    def get_tensor_address(self, name: Key) -> int:
        return self._addresses[self.engine._find(name)]

    @reporting(False)
    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator) -> bool:
        if self.engine.get_tensor_mode(name) != e.TensorIOMode.OUTPUT:
            raise Error(f"'{name}' is not an output")
        self._allocators[self.engine._find(name)] = output_allocator
        return True

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(self.engine.get_binding_index(name))

    @reporting(False)
    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        """It only bounds set_input_shape(). A run uses whichever profile suits its shapes best."""
        if not 0 <= profile_index < self.engine.num_optimization_profiles:
            raise Error(f"the engine has no profile {profile_index}")
        self.active_optimization_profile = profile_index
        return True

    def set_device_memory(self, memory: int, size: int) -> None:
        with self._lock:
            lib.context_set_memory(self._handle, int(memory), size)

    device_memory = property(None, lambda self, at: self.set_device_memory(at, self.engine.device_memory_size))

    def update_device_memory_size_for_shapes(self) -> int:
        return int(self.engine.device_memory_size)

    def _allocate(self, position: int) -> int:
        port, allocator = self._ports[position], self._allocators[position]
        shape, size = self._output(port)
        address = allocator.reallocate_output_async(port.name, self._addresses[position], size, ALIGNMENT, self._stream)
        if size and not address:
            raise Error(f"the allocator of '{port.name}' gave no memory")
        allocator.notify_shape(port.name, shape)
        return int(address or 0)

    def _enqueue(self, stream: int) -> None:
        self._stream = stream
        lib.context_set_stream(self._handle, stream)
        self._bind_inputs()
        late = self._allocators and not _c.result(_c.Bool, lib.context_knows_shapes, self._handle)
        for position in range(self._input_count, len(self._ports)):
            port, address = self._ports[position], self._addresses[position]
            if position in self._allocators:
                address = 0 if late else self._allocate(position)
            elif not address and self._output(port)[1]:
                raise Error(f"output '{port.name}' has neither an address nor an allocator")
            lib.context_bind_output(self._handle, port.index, address, ANY_SIZE)
        lib.context_enqueue(self._handle, stream)
        for position in self._allocators if late else ():
            index, address = self._ports[position].index, self._allocate(position)
            lib.context_read_output(self._handle, index, address, ANY_SIZE if address else 0, _c.DEVICE, stream)

    @reporting(False)
    def execute_async_v3(self, stream_handle: int) -> bool:
        with self._lock:
            self._enqueue(int(stream_handle))
        return self.report_to_profiler() if self.profiler and self.enqueue_emits_profile else True

    @reporting(False)
    def report_to_profiler(self) -> bool:
        """Runs again on the same inputs, step by step."""
        if not self.profiler:
            raise Error("the context has no profiler")
        times: list[tuple[bytes, float]] = []
        with self._lock:
            lib.context_profile_steps(self._handle, 1, _c.Profiler(lambda _, *step: times.append(step)), None)
        for name, ms in times:
            self.profiler.report_layer_time(name.decode(errors="replace"), ms)
        return True

    @reporting(False)
    def execute_async_v2(self, bindings: Sequence[int], stream_handle: int, input_consumed: None = None) -> bool:
        if len(bindings) < len(self._ports):
            raise Error(f"the engine has {len(self._ports)} bindings, but got {len(bindings)}")
        self._addresses = [int(address or 0) for address in bindings[: len(self._ports)]]
        return bool(self.execute_async_v3(stream_handle))

    @reporting(False)
    def execute_v2(self, bindings: Sequence[int]) -> bool:
        with self._lock:
            started = self.execute_async_v2(bindings, 0)
            lib.context_wait(self._handle, 0)
        return bool(started)

    def execute_async(self, batch_size: int = 1, bindings: Sequence[int] = (), stream_handle: int = 0) -> bool:
        self._set_batch(batch_size)
        return bool(self.execute_async_v2(bindings, stream_handle))

    def execute(self, batch_size: int = 1, bindings: Sequence[int] = ()) -> bool:
        self._set_batch(batch_size)
        return bool(self.execute_v2(bindings))

    set_binding_shape, get_binding_shape, get_strides = set_input_shape, get_tensor_shape, get_tensor_strides
