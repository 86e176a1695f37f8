"""Execution contexts."""

import ctypes as c
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .. import Error, _c
from .._arrays import TYPE_NAMES
from .._monitor import allow_interrupts, guarded, watching
from . import _enums as e
from ._basics import Dims, Scoped, data_type, reporting, volume
from ._library import ALLOCATED, GIVEN, INTERNAL, Allocate, Binding, lib
from ._network import DEBUG

if TYPE_CHECKING:
    from ._runtime import ICudaEngine

ALIGNMENT = 256
Key = int | str  # a binding's index, or its name
_NO_ALLOCATOR = Allocate()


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


class IDebugListener:
    def process_debug_tensor(self, addr: int, location: Any, type: Any, shape: Dims, name: str, stream: int) -> Any:
        raise NotImplementedError


class IExecutionContext(_c.Owner, Scoped):
    """Like TensorRT's, it trusts the addresses that it is given."""

    name, debug_sync, persistent_cache_limit = "", False, 0
    nvtx_verbosity = e.ProfilingVerbosity.NONE
    profiler: IProfiler | None = None
    enqueue_emits_profile = True

    def __init__(self, engine: "ICudaEngine", lent: bool) -> None:
        core = engine._engine
        create = (lib.context_create_in, core._handle, None, 0) if lent else (lib.context_create, core._handle)
        super().__init__(_c.result(_c.Pointer, *create), lib.context_destroy, core._monitor)
        self._poll = allow_interrupts(self._handle)
        self.engine, self.logger, self.active_optimization_profile = engine, engine.logger, 0
        self._input_count, self._stream, self._consumed, self._lock = len(core.inputs), 0, 0, threading.RLock()
        self._bindings = (Binding * len(core.inputs + core.outputs))()
        self._arrays = [binding.array for binding in self._bindings[: engine.num_io_tensors]]
        self._allocators: dict[int, IOutputAllocator] = {}
        self._listener: IDebugListener | None = None
        self._debugging = {i: False for i, info in enumerate(core.outputs) if info.name.endswith(DEBUG)}
        lib.tensorrt_clear_bindings(core._handle, self._bindings)
        for output in self._debugging:
            self._bindings[self._input_count + output].placement = INTERNAL
        self._set_batch(engine._max_batch if engine.has_implicit_batch_dimension else 1)

    def _set_batch(self, batch: int) -> None:
        engine = self.engine
        lib.tensorrt_set_batch(engine._engine._handle, self._bindings, engine.has_implicit_batch_dimension, batch)

    # Shapes.

    def infer_shapes(self) -> list[str]:
        return [self.engine[i] for i in range(self._input_count) if lib.array_bytes(c.byref(self._arrays[i])) < 0]

    all_binding_shapes_specified = property(lambda self: not self.infer_shapes())
    all_shape_inputs_specified = True

    @reporting(False)
    def set_input_shape(self, name: Key, shape: Any) -> bool:
        engine, position = self.engine, self.engine._find(name)
        whole = _c.shape([engine._max_batch] * engine.has_implicit_batch_dimension + Dims(shape)._sizes)
        lib.tensorrt_check_shape(engine._engine._handle, self.active_optimization_profile, position, c.byref(whole))
        self._arrays[position].shape = whole
        return True

    @reporting(Dims())
    def get_tensor_shape(self, name: Key) -> Any:
        with self._lock:
            shape = _c.result(_c.Shape, lib.tensorrt_shape, self._handle, self._bindings, self.engine._find(name))
        return self.engine._shown(_c.sizes(shape))

    def get_tensor_strides(self, name: Key) -> Dims:
        shape = self.get_tensor_shape(name)
        return Dims(volume(shape[axis + 1 :]) for axis in range(len(shape)))

    def get_max_output_size(self, name: Key) -> int:
        shape = self.get_tensor_shape(name)
        size = int(volume(shape) * self.engine.get_tensor_dtype(name).itemsize)
        return -1 if -1 in shape else -(-size // ALIGNMENT) * ALIGNMENT

    @reporting(False)
    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        """It bounds the shapes, and chooses among the bindings. A run uses whichever profile suits its shapes best."""
        if not 0 <= profile_index < self.engine.num_optimization_profiles:
            raise Error(f"the engine has no profile {profile_index}")
        self.active_optimization_profile = profile_index
        return True

    set_binding_shape, get_binding_shape, get_strides = set_input_shape, get_tensor_shape, get_tensor_strides

    # Memory.

    @reporting(False)
    def set_tensor_address(self, name: Key, memory: int) -> bool:
        self._arrays[self.engine._find(name)].data = int(memory or 0)
        return True

    @reporting(0)
    def get_tensor_address(self, name: Key) -> int:
        return self._arrays[self.engine._find(name)].data or 0

    @reporting(False)
    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator | None) -> bool:
        position = self.engine._find(name)
        if position < self._input_count:
            raise Error(f"'{name}' is not an output")
        self._allocators.pop(position, None)
        if output_allocator is not None:
            self._allocators[position] = output_allocator
        self._bindings[position].placement = GIVEN if output_allocator is None else ALLOCATED
        return True

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(self.engine.get_binding_index(name))

    def set_device_memory(self, memory: int, size: int) -> None:
        with self._lock:
            lib.context_set_memory(self._handle, int(memory), size)

    device_memory = property(None, lambda self, at: self.set_device_memory(at, self.engine.device_memory_size))

    def update_device_memory_size_for_shapes(self) -> int:
        return int(self.engine.device_memory_size)

    # Debug tensors.

    def set_debug_listener(self, listener: IDebugListener) -> bool:
        self._listener = listener
        return True

    def get_debug_listener(self) -> IDebugListener | None:
        return self._listener

    def _debug_output(self, name: str) -> int:
        if not self.engine.is_debug_tensor(name):
            raise Error(f"'{name}' is not a debug tensor")
        return [info.name for info in self.engine._engine.outputs].index(name + DEBUG)

    @reporting(False)
    def set_tensor_debug_state(self, name: str, flag: bool) -> bool:
        self._debugging[self._debug_output(name)] = flag
        return True

    def set_all_tensors_debug_state(self, flag: bool) -> bool:
        self._debugging = dict.fromkeys(self._debugging, flag)
        return True

    @reporting(False)
    def get_debug_state(self, name: str) -> bool:
        return self._debugging[self._debug_output(name)]

    def _tell(self, listener: IDebugListener) -> None:
        for index in (index for index, wanted in self._debugging.items() if wanted):
            lib.context_wait(self._handle, self._stream)
            array = _c.result(_c.Array, lib.context_output, self._handle, index)
            kind, shape = data_type(TYPE_NAMES[array.type]), self.engine._shown(_c.sizes(array.shape))
            name = self.engine._engine.outputs[index].name.removesuffix(DEBUG)
            listener.process_debug_tensor(array.data or 0, e.TensorLocation.DEVICE, kind, shape, name, self._stream)

    # Running.

    def set_aux_streams(self, aux_streams: Sequence[int]) -> None:
        """braze has its own."""

    def set_input_consumed_event(self, event: int) -> bool:
        """It is recorded when the whole run has ended."""
        self._consumed = int(event or 0)
        return True

    def get_input_consumed_event(self) -> int:
        return self._consumed

    def _allocate(self, position: int, output: Any) -> int | None:
        name, allocator, array = self.engine[position], self._allocators[position], self._arrays[position]
        size = lib.array_bytes(output)
        array.data = int(allocator.reallocate_output_async(name, array.data or 0, size, ALIGNMENT, self._stream) or 0)
        allocator.notify_shape(name, self.engine._shown(_c.sizes(output.contents.shape)))
        return array.data or None

    def _enqueue_with_allocators(self) -> None:
        with watching():
            allocate = Allocate(lambda _, position, output: guarded(self._allocate, position, output))
            lib.tensorrt_enqueue(self._handle, self._bindings, allocate, None, self._stream)

    @reporting(False)
    def execute_async_v3(self, stream_handle: int) -> bool:
        with self._lock:
            self._stream = int(stream_handle)
            if self._allocators:
                self._enqueue_with_allocators()
            else:
                lib.tensorrt_enqueue(self._handle, self._bindings, _NO_ALLOCATOR, None, self._stream)
            if self._listener:
                self._tell(self._listener)
            done = self.report_to_profiler() if self.profiler and self.enqueue_emits_profile else True
            if self._consumed:
                lib.tensorrt_record(self._handle, self._consumed, self._stream)
        return bool(done)

    @reporting(False)
    def report_to_profiler(self) -> bool:
        """Runs again on the same inputs, step by step."""
        if not self.profiler:
            raise Error("the context has no profiler")
        times: list[tuple[bytes, float]] = []
        with self._lock:
            lib.context_wait(self._handle, self._stream)
            lib.tensorrt_time_layers(self._handle, 1, _c.Profiler(lambda _, *step: times.append(step)), None)
        for name, ms in times:
            self.profiler.report_layer_time(name.decode(errors="replace"), ms)
        return True

    @reporting(False)
    def execute_async_v2(self, bindings: Sequence[int], stream_handle: int, input_consumed: int | None = None) -> bool:
        count = len(self._arrays)
        first = count * self.active_optimization_profile if len(bindings) > count else 0
        if len(bindings) < first + count:
            raise Error(f"the run needs {first + count} bindings, but got {len(bindings)}")
        for array, address in zip(self._arrays, bindings[first:]):
            array.data = int(address or 0)
        started = self.execute_async_v3(stream_handle)
        if started and input_consumed:
            lib.tensorrt_record(self._handle, int(input_consumed), self._stream)
        return bool(started)

    @reporting(False)
    def execute_v2(self, bindings: Sequence[int]) -> bool:
        with self._lock:
            started = self.execute_async_v2(bindings, 0)
            lib.context_wait(self._handle, 0)
        return bool(started)

    @reporting(False)
    def execute_async(
        self,
        batch_size: int = 1,
        bindings: Sequence[int] = (),
        stream_handle: int = 0,
        input_consumed: int | None = None,
    ) -> bool:
        self._set_batch(batch_size)
        return bool(self.execute_async_v2(bindings, stream_handle, input_consumed))

    @reporting(False)
    def execute(self, batch_size: int = 1, bindings: Sequence[int] = ()) -> bool:
        self._set_batch(batch_size)
        return bool(self.execute_v2(bindings))
