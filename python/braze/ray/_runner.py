"""What a replica does with an engine: it runs several requests as one, where that changes nobody's answer."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from .. import _c
from .._arrays import TensorInfo, numpy_type, type_number
from .._c import Error, Status
from .._context import Context
from .._engine import Engine

Arrays = list[np.ndarray]

CLIENT_FAULTS = (Status.INVALID_ARGUMENT, Status.INVALID_MODEL, Status.UNSUPPORTED, Status.RUN_ERROR)
TRIAL_ROWS = 4
# The relative error that another number of rows, and so other kernels, may cause.
FP32_TOLERANCE, NARROW_TOLERANCE = 1e-4, 3e-2


class Refusal(Exception):
    """A request's failure, with its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message


@dataclasses.dataclass(frozen=True)
class Model:
    """What the endpoint knows of an engine."""

    name: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    max_batch: int  # the rows that requests may have together; 0 if they run apart
    why_apart: str = ""


def _is_close(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    if a.shape != b.shape or a.dtype.kind in "biu":
        return np.array_equal(a, b)
    a, b = (np.nan_to_num(x.astype(np.float64), posinf=1e30, neginf=-1e30) for x in (a, b))
    return bool(np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b))


class Runner:
    def __init__(self, name: str, engine: Engine, max_batch: int) -> None:
        self._engine, self._context = engine, Context(engine)
        self.failure: Error | None = None  # of the device, after which the process is of no more use
        bound = engine.inspect()["max_batch"]
        most = max_batch if bound < 0 else min(max_batch, bound)
        why = self._why_apart(most)
        self.model = Model(name, engine.inputs, engine.outputs, 0 if why else most, why)

    def run(self, requests: Sequence[Arrays]) -> list[Arrays | Refusal]:
        """A result for each. If they fail together they run apart, so that only the culprit is refused."""
        if len(requests) > 1:
            try:
                return list(self._together(requests))
            except (Error, MemoryError) as error:
                if isinstance(error, Error) and error.status == Status.CANCELLED:
                    raise
        return [self._alone(inputs) for inputs in requests]

    def cancel(self) -> None:
        """From another thread: if run() is in a loop of the model, it raises Error."""
        self._context.cancel()

    def _alone(self, inputs: Arrays) -> Arrays | Refusal:
        try:
            return self._context.run([np.require(x, requirements=["C", "A"]) for x in inputs])
        except (Error, MemoryError) as error:
            return self._refusal(error)

    def _refusal(self, error: Error | MemoryError) -> Refusal:
        if isinstance(error, MemoryError) or error.status == Status.OUT_OF_MEMORY:
            return Refusal(413, f"the request needs more memory than there is: {error}")
        if error.status == Status.CANCELLED:
            raise error
        if error.status == Status.DEVICE_ERROR:
            self.failure = error
        return Refusal(400 if error.status in CLIENT_FAULTS else 500, str(error))

    def _together(self, requests: Sequence[Arrays]) -> list[Arrays]:
        ends = np.cumsum([len(inputs[0]) for inputs in requests])
        outputs = self._context.run([np.concatenate(parts) for parts in zip(*requests)])
        for port, y in zip(self._engine.outputs, outputs):
            if y.shape[:1] != (ends[-1],):
                raise Error(f"the output '{port.name}' does not have a row for each row of the inputs")
        return [list(parts) for parts in zip(*(np.split(y, ends[:-1]) for y in outputs))]

    def _why_apart(self, most: int) -> str:
        """Why requests may not share a run, or nothing if they may."""
        for port in self._engine.inputs:
            if not port.shape or port.shape[0] >= 0:
                return f"the input '{port.name}' has no first size that may vary"
        if most < 2 or not self._engine.inputs:
            return "a batch may have only one row"
        try:
            mixes = self._mixes_rows(*self._trial_requests(min(TRIAL_ROWS, most // 2)))
        except Error as error:
            return f"a trial on generated inputs failed: {error}"
        return "a row's result depends on the other rows" if mixes else ""

    def _trial_requests(self, rows: int) -> tuple[Arrays, Arrays]:
        """Two that differ in every element, and in the range of their reals."""
        random = np.random.default_rng(0)
        first, second = [], []
        for index, port in enumerate(self._engine.inputs):
            shape = (rows, *_c.sizes(_c.result(_c.Shape, _c.lib.engine_tuned_shape, self._engine._handle, index))[1:])
            if min(shape) < 0:
                raise Error(f"the engine is tuned for no shape of '{port.name}'")
            dtype, x = numpy_type(type_number(port.dtype)), random.random(shape)
            a, b = (x < 0.5, x >= 0.5) if dtype.kind in "biu" else (x, random.uniform(-2, 3, shape))
            first.append(a.astype(dtype))
            second.append(b.astype(dtype))
        return first, second

    def _mixes_rows(self, a: Arrays, b: Arrays) -> bool:
        """Another neighbour must change no bit of a result, and having none must change only its rounding."""
        loose = FP32_TOLERANCE if self._engine.precision == "fp32" else NARROW_TOLERANCE
        for place, (request, result) in enumerate(zip((a, b), self._together([a, b]))):
            beside_itself, alone = self._together([request, request])[place], self._context.run(request)
            for y, same, near in zip(result, beside_itself, alone):
                if not (_is_close(y, same, 0) and _is_close(y, near, loose if y.itemsize > 2 else NARROW_TOLERANCE)):
                    return True
        return False
