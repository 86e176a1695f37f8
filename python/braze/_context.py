"""Running an engine on other libraries' tensors."""

import contextlib
import ctypes as c
import functools
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _c
from ._arrays import ON_HOST, TYPE_NAMES, address_of, is_torch, is_writable, numpy_type, view
from ._c import DEVICE, HOST, lib
from ._monitor import allow_interrupts, watching
from ._plugins import instances

if TYPE_CHECKING:
    from ._engine import Engine

Tensors = Sequence[Any] | Mapping[str, Any]

MOST_SHAPES = 1024  # that a context remembers having met
UNWATCHED = contextlib.nullcontext()


class _Port:
    """An input's or output's bz_array, which is kept because filling or reading one is slow."""

    def __init__(self, index: int, name: str, array: Any) -> None:
        self.index, self.name, self.array = index, name, array
        self.pointer = c.addressof(self.array)
        self.description = (c.c_char * _c.Array.data.offset).from_buffer(self.array)  # its type and shape
        self.shape: tuple[int, ...] = ()
        self.described, self.size = b"", 0  # for an output: the description that `shape` is of, and its bytes


def in_order(tensors: Tensors, names: Sequence[str], what: str) -> Sequence[Any]:
    if isinstance(tensors, (tuple, list)):
        if len(tensors) == len(names):
            return tensors
    elif not isinstance(tensors, Mapping):
        raise TypeError(f"the {what} must be a list, tuple or mapping, not a {type(tensors).__name__}")
    elif len(tensors) == len(names) and all(name in tensors for name in names):
        return [tensors[name] for name in names]
    given = list(tensors) if isinstance(tensors, Mapping) else len(tensors)
    raise TypeError(f"the engine has the {what} {list(names)}, but got {given}")


class Context(_c.Owner):
    """An engine's working memory. Threads that share one take turns."""

    def __init__(self, engine: "Engine") -> None:
        handle = _c.result(_c.Pointer, lib.context_create, engine._handle)
        super().__init__(handle, lib.context_destroy, engine._monitor)
        self._poll = allow_interrupts(handle)
        self._met: set[tuple[tuple[int, ...], ...]] = set()
        self._arrays = (_c.Array * len(engine.inputs + engine.outputs))()
        arrays = iter(self._arrays)
        self._inputs = [_Port(i, info.name, next(arrays)) for i, info in enumerate(engine.inputs)]
        self._outputs = [_Port(i, info.name, next(arrays)) for i, info in enumerate(engine.outputs)]
        self._direct = False  # whether the latest run copied nothing
        self._input_names = [port.name for port in self._inputs]
        self._output_names = [port.name for port in self._outputs]
        self._device = engine._gpu
        self._own_stream: int = lib.context_stream(handle) or 0
        self._busy_stream: int | None = None  # of a run that was not waited for
        self._bound: list[object] = []  # keeps the memory of the latest run's tensors alive
        self._lock = threading.RLock()
        self._running = False
        self._answer = (c.c_bool * 1)()

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Runs on inputs in order or by name. Returns the only output, or a tuple of them."""
        if named and inputs:
            if len(inputs) + len(named) != len(self._inputs):
                raise TypeError(f"the engine has {len(self._inputs)} inputs, but got {len(inputs) + len(named)}")
            named.update((port.name, x) for port, x in zip(self._inputs, inputs))
        outputs = self.run(named or inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Tensors, out: Tensors | None = None, stream: int | None = None) -> list[Any]:
        """Returns all the outputs, which are written to `out` if that is given.

        If the first input is PyTorch's, so are new outputs, and they are on its device. Otherwise they are NumPy's.
        A run whose tensors are all on the GPU is not waited for if it has a `stream`, which is by default PyTorch's
        current one if the first input is a CUDA tensor of PyTorch's.
        """
        inputs = in_order(inputs, self._input_names, "inputs")
        targets = None if out is None else in_order(out, self._output_names, "outputs")
        like = inputs[0] if inputs and type(inputs[0]) is not np.ndarray and is_torch(inputs[0]) else None
        if stream is None and like is not None and like.is_cuda:
            stream = _torch_stream(like.get_device())
        waits = stream is None
        if waits and self._device != ON_HOST and any(is_torch(x) and x.is_cuda for x in (*inputs, *(targets or ()))):
            stream = _torch_stream(self._device)  # which may still be at work on that tensor
        with self._lock:
            if self._running:
                raise _c.Error("a plugin, callback or signal handler cannot use the context whose run it is inside")
            try:
                self._running = True
                return self._run_on(inputs, targets, like, self._own_stream if stream is None else stream, waits)
            finally:
                self._running = False

    def _run_on(self, inputs: Sequence[Any], targets: Any, like: Any, stream: int, waits: bool) -> list[Any]:
        if self._busy_stream not in (None, stream) and not _is_capturing():
            self.wait()
        if self._direct and targets is None and (results := self._repeat(inputs, like, stream)):
            self._settle(stream, waits)
            return results
        if stream == self._own_stream:
            return self._run(inputs, targets, like, stream, waits)
        lib.context_set_stream(self._handle, stream)  # on which inputs that decide shapes are read
        try:
            return self._run(inputs, targets, like, stream, waits)
        finally:
            lib.context_set_stream(self._handle, self._own_stream)

    def _repeat(self, inputs: Sequence[Any], like: Any, stream: int) -> list[Any] | None:
        """Starts a run in one call of the library, if its shapes are those of the latest."""
        bound, results = [], []
        for port, x in zip(self._inputs, inputs):
            port.array.type, shape, port.array.data, gpu, owner = view(x, port.name, stream, self._device)
            if gpu != self._device or shape != port.shape:
                return None
            bound.append(owner)
        for port in self._outputs:
            result, port.array.data, gpu = _new_output(port, like)
            if gpu != self._device:
                return None
            results.append(result)
        self._bound = bound
        lib.context_try_enqueue(self._handle, self._arrays, stream, self._answer)
        return results if self._answer[0] else None

    def _run(self, inputs: Sequence[Any], targets: Any, like: Any, stream: int, waits: bool) -> list[Any]:
        self._direct = False
        waits |= self._bind_inputs(inputs, stream)
        with watching() if self._may_call_back() else UNWATCHED:
            results, late = self._bind_outputs(targets, like, stream)
            self._direct = not late and not instances
            self._busy_stream = stream
            lib.context_enqueue(self._handle, stream)
        for port in late:
            results[port.index], address, gpu = self._target(port, targets, like, stream)
            lib.context_read_output(
                self._handle, port.index, address, port.size, HOST if gpu == ON_HOST else DEVICE, stream
            )
        self._settle(stream, waits or bool(late))
        return results

    def _may_call_back(self) -> bool:
        """New shapes may need a build, and plugins may be Python's."""
        shapes = tuple([port.shape for port in self._inputs])
        if shapes in self._met:
            return bool(instances)
        if len(self._met) == MOST_SHAPES:
            self._met.clear()
        self._met.add(shapes)
        return True

    def _settle(self, stream: int, waits: bool) -> None:
        if waits or self._device == ON_HOST:
            self._busy_stream = None
            lib.context_wait(self._handle, stream)
        else:
            self._busy_stream = stream

    def wait(self) -> None:
        """Waits for the latest run, and raises Error if its data was bad."""
        with self._lock:
            stream, self._busy_stream = self._busy_stream, None
            if stream is not None:
                lib.context_wait(self._handle, stream)

    def cancel(self) -> None:
        """From another thread: makes a run that is in a loop of the model raise Error."""
        lib.context_cancel(self._handle)

    def time(self, inputs: Tensors, iterations: int = 100) -> np.ndarray:
        """The device's time, in microseconds, for each of some runs back to back."""
        times = np.empty(iterations)
        with self._lock:
            self._warm_up(inputs)
            lib.context_time(self._handle, iterations, times.ctypes.data)
        return times

    def profile(self, inputs: Tensors, iterations: int = 100) -> dict[str, Any]:
        """Each step's median time, as in the JSON of `braze profile`."""
        with self._lock:
            self._warm_up(inputs)
            return _c.report(lib.context_profile, self._handle, iterations)

    def _warm_up(self, inputs: Tensors) -> None:
        self.run(inputs)
        self.wait()
        for port in self._outputs:
            lib.context_bind_output(self._handle, port.index, None, 0)

    def _check_device(self, name: str, gpu: int) -> None:
        if gpu != ON_HOST:
            where = "the CPU" if self._device == ON_HOST else f"cuda:{self._device}"
            raise ValueError(f"'{name}' is on cuda:{gpu}, but the engine is on {where}")

    def _bind_inputs(self, inputs: Sequence[Any], stream: int) -> bool:
        """Returns whether any is being copied from the host."""
        copied, self._bound = False, []
        for port, x in zip(self._inputs, inputs):
            array = port.array
            array.type, shape, array.data, gpu, owner = view(x, port.name, stream, self._device)
            if shape != port.shape:
                array.shape, port.shape = _c.shape(shape), shape
            self._bound.append(owner)
            if gpu == self._device:
                lib.context_bind_input(self._handle, port.index, port.pointer)
            else:
                self._check_device(port.name, gpu)
                lib.context_write_input(self._handle, port.index, port.pointer, HOST, stream)
                copied = True
        return copied

    def _bind_outputs(self, targets: Any, like: Any, stream: int) -> tuple[list[Any], list[_Port]]:
        """Returns the outputs, and the ports of those that have to be copied after the run."""
        results, late, spans = [], [], []
        lib.context_knows_shapes(self._handle, self._answer)
        for port in self._outputs:
            result = gpu = None
            if self._answer[0]:
                result, address, gpu = self._target(port, targets, like, stream)
                spans.append((address, port.size, port.name, True))
            if gpu != self._device:
                late.append(port)
                address = 0
            lib.context_bind_output(self._handle, port.index, address, port.size)
            results.append(result)
        if targets is not None:
            _check_apart(spans + [(p.array.data, lib.array_bytes(p.pointer), p.name, False) for p in self._inputs])
        return results, late

    def _target(self, port: _Port, targets: Any, like: Any, stream: int) -> tuple[Any, int, int]:
        """The tensor for an output, its address, and its GPU."""
        lib.context_output(self._handle, port.index, port.pointer)
        if (described := port.description.raw) != port.described:
            port.described, port.size = described, lib.array_bytes(port.pointer)
            port.shape = _c.sizes(port.array.shape)
        if targets is None:
            return _new_output(port, like)
        number, shape = port.array.type, port.shape
        given = targets[port.index]
        given_number, given_shape, address, gpu, owner = view(given, port.name, stream, self._device, written=True)
        if gpu != self._device:
            self._check_device(port.name, gpu)
        if (given_number, given_shape) != (number, shape) or not is_writable(given, owner):
            raise ValueError(f"'{port.name}' needs a writable {TYPE_NAMES[number]} tensor of shape {shape}")
        self._bound.append(owner)
        return given, address, gpu


def _check_apart(spans: list[tuple[int, int, str, bool]]) -> None:
    """Each is a tensor's address, size and name, and whether it is written."""
    reach = {False: (0, ""), True: (0, "")}  # the furthest end so far, of those read and of those written
    for start, size, name, written in sorted(span for span in spans if span[1]):
        end, other = max(reach.values()) if written else reach[True]
        if start < end:
            raise ValueError(f"'{name}' and '{other}' overlap, but an output needs memory of its own")
        reach[written] = max(reach[written], (start + size, name))


@functools.cache
def _torch_type(number: int) -> Any:
    return getattr(sys.modules["torch"], TYPE_NAMES[number])


def _new_output(port: _Port, like: Any) -> tuple[Any, int, int]:
    if like is None:
        array = np.empty(port.shape, numpy_type(port.array.type))
        return array, address_of(array), ON_HOST
    tensor = like.new_empty(port.shape, dtype=_torch_type(port.array.type))
    return tensor, tensor.data_ptr(), tensor.get_device()


def _torch_stream(gpu: int) -> int:
    return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu))


def _is_capturing() -> bool:
    """Waiting for any stream would spoil a capture. PyTorch has waited for them all before it starts one."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
