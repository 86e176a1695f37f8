"""Building, loading and asking about engines."""

import ctypes as c
import functools
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from . import _c
from ._arrays import ON_HOST, TensorInfo, host_array, info_of, to_numpy
from ._c import encode, lib
from ._calibration import CalibrationOptions, Names, calibration
from ._context import Context, Tensors
from ._monitor import Log, Progress, monitor, watching
from ._network import Bytes, Network, Path, byte_array, parse

if TYPE_CHECKING:
    from typing_extensions import Unpack

Range = Sequence[int] | Sequence[Sequence[int]]  # a shape, or the least, the usual and the greatest
PRECISIONS = [name.decode() for number in range(16) if (name := lib.precision_name(number))]


class LoadOptions(TypedDict, total=False):
    device: str | None
    threads: int
    log: Log | None
    progress: Progress | bool | None


class BuildOptions(LoadOptions, CalibrationOptions, total=False):
    precision: str
    pins: Mapping[str, str]
    shapes: Mapping[str, Range] | Iterable[tuple[str, Range]]
    outputs: Sequence[str]
    max_batch: int
    effort: int
    workspace: int
    arch: str | None


def shape_range(name: str, given: Any) -> Any:
    bounds = given if len(given) and np.iterable(given[0]) else [given] * 3
    if len(bounds) != 3 or not all(np.iterable(s) and all(hasattr(n, "__index__") for n in s) for s in bounds):
        raise ValueError(f"input '{name}' needs a shape of integers, or three: the least, the usual and the greatest")
    return _c.ShapeRange(encode(name), *map(_c.shape, bounds))


def _precision(name: str) -> int:
    if name not in PRECISIONS:
        raise ValueError(f"the precision {name!r} is not supported; {', '.join(PRECISIONS)} are")
    return PRECISIONS.index(name)


def _options(given: Mapping[str, Any], callbacks: Any, names: Names) -> Any:
    device = re.fullmatch(r"(default|cpu|cuda|none)(?:(?<=cuda):(\d+)|:0)?", str(given.get("device", "default")))
    if not device:
        raise ValueError(f"the device {given['device']!r} is not 'cpu', 'cuda', 'cuda:N' or 'none'")
    pins = [(encode(layers), _precision(precision)) for layers, precision in given.get("pins", {}).items()]
    shapes, outputs = given.get("shapes", ()), given.get("outputs", ())
    outputs = [outputs] if isinstance(outputs, str) else outputs
    ranges = [shape_range(*pair) for pair in (shapes.items() if isinstance(shapes, Mapping) else shapes)]
    return _c.Options(
        size=c.sizeof(_c.Options),
        device=_c.DEVICES.index(device[1]),
        device_index=int(device[2] or 0),
        arch=encode(given["arch"]) if given.get("arch") else None,
        threads=given.get("threads", 0),
        monitor=callbacks,
        precision=_precision(given.get("precision", "fp32")),
        effort=given.get("effort", 2),
        workspace=int(min(given.get("workspace", 2**63), 2**63 - 1)),
        shapes=_c.listed(_c.ShapeRange, ranges),
        shape_count=len(ranges),
        outputs=_c.texts(outputs),
        output_count=len(outputs),
        max_batch=given.get("max_batch", 0),
        pins=_c.listed(_c.Pin, pins),
        pin_count=len(pins),
        calibration=calibration(given, names),
    )


class Engine(_c.Owner):
    """A network that is tuned for one device. Threads may share it: each gets a context of its own."""

    def __init__(self, create: Callable[..., None], given: Mapping[str, Any], known: type, model: Any = None) -> None:
        """Use build(), load() or load_or_build()."""
        if unknown := given.keys() - known.__annotations__.keys():
            raise TypeError(f"unknown options {sorted(unknown)}; there are {list(known.__annotations__)}")
        given = {name: value for name, value in given.items() if value is not None}
        self._monitor = monitor(given.get("log"), given.get("progress"))
        with watching():
            wanted = _options(given, self._monitor, lambda: [info.name for info in parse(model).inputs])
            handle = _c.result(_c.Pointer, create, c.byref(wanted))
            super().__init__(handle, lib.engine_destroy, self._monitor)
        options = lib.engine_options(handle).contents
        kind = _c.DEVICES[options.device]
        self._gpu: int = options.device_index if kind == "cuda" else ON_HOST
        self._threads = threading.local()
        self.device: str = f"cuda:{self._gpu}" if kind == "cuda" else kind
        self.device_name: str = _c.decode(lib.engine_device_name(handle))
        self.precision: str = PRECISIONS[options.precision]
        self.inputs = self._list(lib.engine_input_count, lib.engine_input)
        self.outputs = self._list(lib.engine_output_count, lib.engine_output)

    def _list(self, count: Any, get: Any) -> tuple[TensorInfo, ...]:
        return tuple(info_of(_c.result(_c.TensorInfo, get, self._handle, i)) for i in range(count(self._handle)))

    def __repr__(self) -> str:
        return f"<braze.Engine on {self.device} in {self.precision}: {self.inputs} -> {self.outputs}>"

    @property
    def context(self) -> Context:
        """This thread's context."""
        try:
            context: Context = self._threads.context
        except AttributeError:
            context = self._threads.context = Context(self)
        return context

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Runs on inputs in order or by name. Returns the only output, or a tuple of them."""
        return self.context(*inputs, **named)

    def run(self, inputs: Tensors, out: Tensors | None = None, stream: int | None = None) -> list[Any]:
        """See Context.run()."""
        return self.context.run(inputs, out, stream)

    def profile(self, inputs: Tensors, iterations: int = 100) -> dict[str, Any]:
        """See Context.profile()."""
        return self.context.profile(inputs, iterations)

    def inspect(self) -> dict[str, Any]:
        """The JSON of `braze inspect`."""
        return _c.report(lib.engine_inspect, self._handle)

    def calibration_cache(self) -> bytes:
        """The ranges that calibration ended with, as TensorRT writes them. The option `ranges` takes this."""
        return encode(_c.owned_text(lib.engine_calibration_cache, self._handle))

    def save(self, path: Path) -> None:
        lib.engine_save(self._handle, _c.path(path))

    def __bytes__(self) -> bytes:
        data = _c.Pointer()
        size = _c.result(_c.Size, lib.engine_serialise, self._handle, c.byref(data)).value
        try:
            return bytes((c.c_char * size).from_address(data.value or 0))
        finally:
            lib.free(data)

    def weights(self) -> dict[str, np.ndarray]:
        """Copies of the network's weights."""
        tensors = c.POINTER(_c.Tensor)()
        count = _c.result(_c.Int, lib.engine_weights, self._handle, c.byref(tensors)).value
        return {_c.decode(tensor.name): to_numpy(tensor.array).copy() for tensor in tensors[:count]}

    def refit(self, weights: Mapping[str, Any] | Network) -> None:
        """Replaces weights by name, or all from a network of the same structure. Nothing may be running meanwhile."""
        if isinstance(weights, Network):
            with weights._lock, watching():
                lib.engine_refit_from(self._handle, weights._handle)
            return
        arrays = {encode(name): host_array(values, name) for name, values in weights.items()}
        with watching():
            lib.engine_refit(self._handle, (_c.Tensor * len(arrays))(*arrays.items()), len(arrays))


def build(model: Any, **options: "Unpack[BuildOptions]") -> Engine:
    """Builds an engine from a Network, or from what parse() takes."""
    network = parse(model)
    return Engine(lambda *rest: network._call(lib.engine_build, *rest), options, BuildOptions, network)


def load(engine: Path | Bytes, **options: "Unpack[LoadOptions]") -> Engine:
    """Loads an engine's file or bytes. It holds machine code, so load only what you would run as a program."""
    if isinstance(engine, str | os.PathLike):
        return Engine(lambda *rest: lib.engine_load_file(_c.path(engine), *rest), options, LoadOptions)
    data = byte_array(engine)
    return Engine(lambda *rest: lib.engine_load(data.ctypes.data, data.size, *rest), options, LoadOptions)


def load_or_build(model: Any, engine: Path, **options: "Unpack[BuildOptions]") -> Engine:
    """Loads `engine` if it was built from this model with these options. Otherwise builds it and saves it there."""
    if isinstance(model, str | os.PathLike):
        create = functools.partial(lib.engine_load_or_build, _c.path(model), _c.path(engine))
    else:
        model = parse(model)
        create = functools.partial(model._call, lib.engine_load_or_build_network, _c.path(engine))
    return Engine(create, options, BuildOptions, model)
