"""The messages of the Open Inference Protocol (KServe v2), with the binary tensor and classification extensions."""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import TensorInfo, numpy_type, type_number
from .._c import MAX_RANK
from ._runner import Arrays, Model, Refusal

VERSION = "1"  # of every model
EXTENSIONS = ["binary_tensor_data", "classification", "model_configuration"]
DATATYPES = {"bool": "BOOL", "bfloat16": "BF16", "float16": "FP16", "float32": "FP32", "float64": "FP64"} | {
    f"{sign}int{bits}": f"{sign}int{bits}".upper() for sign in ("", "u") for bits in (8, 16, 32, 64)
}
JSON_NAMES = {dict: "an object", list: "an array", str: "a string", int: "an integer", bool: "true or false"}
MOST_EMPTY_SIZE = 1 << 20  # an empty tensor costs its sender nothing, but its other sizes may become an output's


@dataclasses.dataclass(frozen=True)
class Wanted:
    """An output that a request asks for."""

    index: int
    binary: bool
    classes: int = 0


@dataclasses.dataclass(frozen=True)
class Request:
    id: str
    inputs: Arrays  # in the model's order
    outputs: list[Wanted]


def _require(condition: object, message: str) -> None:
    if not condition:
        raise Refusal(400, message)


def _member(owner: Any, where: str, key: str, kind: type, required: bool = False) -> Any:
    """One that is absent is empty, zero or false."""
    _require(type(owner) is dict, f"{where} is not a JSON object")
    _require(key in owner or not required, f"{where} has no '{key}'")
    value = owner.get(key, kind())
    _require(type(value) is kind, f"'{key}' of {where} is not {JSON_NAMES[kind]}")
    return value


def _named(entries: list[Any], ports: Sequence[TensorInfo], what: str) -> dict[int, Any]:
    """The entries in their order, by the indexes of their ports."""
    names, found = [port.name for port in ports], {}
    for entry in entries:
        name = _member(entry, f"an {what}", "name", str, required=True)
        _require(name in names, f"the model has no {what} {name[:100]!r}, only {names}")
        _require(names.index(name) not in found, f"the {what} '{name}' is named twice")
        parameters = _member(entry, f"{what} '{name}'", "parameters", dict)
        _require("shared_memory_region" not in parameters, f"the {what} '{name}' is in shared memory, which is refused")
        found[names.index(name)] = entry | {"parameters": parameters}
    return found


def _shape(entry: Any, port: TensorInfo, where: str) -> tuple[int, ...]:
    shape = _member(entry, where, "shape", list, required=True)
    _require(len(shape) <= MAX_RANK, f"{where} has more than {MAX_RANK} axes")
    _require(all(type(n) is int and 0 <= n < 2**63 for n in shape), f"the shape of {where} is not a list of sizes")
    if port.shape is not None:
        fits = len(shape) == len(port.shape) and all(known in (-1, n) for known, n in zip(port.shape, shape))
        _require(fits, f"{where} has the shape {shape}, but the model takes {list(port.shape)}")
    _require(all(shape) or math.prod(filter(None, shape)) <= MOST_EMPTY_SIZE, f"{where} is empty, but has huge sizes")
    return tuple(shape)


def _from_json(data: list[Any], dtype: np.dtype[Any], where: str) -> np.ndarray:
    """Lists may be nested. Nothing is converted but a number to the nearest float."""
    while (kinds := set(map(type, data))) == {list}:
        data = [x for row in data for x in row]
    allowed = {bool} if dtype.kind == "b" else {int} if dtype.kind in "iu" else {int, float}
    problem = f"the data of {where} holds what is not {DATATYPES[dtype.name]}"
    _require(kinds <= allowed, problem)
    if dtype.kind in "iu" and data:
        _require(np.iinfo(dtype).min <= min(data) and max(data) <= np.iinfo(dtype).max, problem)
    try:
        with np.errstate(over="raise"):
            return np.array(data, np.float64 if float in allowed else dtype).astype(dtype, copy=False)
    except ArithmeticError:
        raise Refusal(400, problem) from None


def _tensor(entry: Any, port: TensorInfo, binary: memoryview) -> tuple[np.ndarray, memoryview]:
    """Returns the rest of `binary` too."""
    where, dtype, expected = f"input '{port.name}'", numpy_type(type_number(port.dtype)), DATATYPES[port.dtype]
    datatype = _member(entry, where, "datatype", str, required=True)
    _require(datatype == expected, f"{where} is {datatype[:100]}, but the model takes {expected}")
    shape = _shape(entry, port, where)
    count = math.prod(shape)
    if "binary_data_size" not in entry["parameters"]:
        values = _from_json(_member(entry, where, "data", list, required=True), dtype, where)
        _require(values.size == count, f"{where} has {values.size} elements, but its shape needs {count}")
        return values.reshape(shape), binary
    size, needed = _member(entry["parameters"], where, "binary_data_size", int), count * dtype.itemsize
    _require("data" not in entry, f"{where} has both JSON and binary data")
    _require(size == needed, f"{where} has {size} bytes, but its shape needs {needed}")
    _require(size <= len(binary), f"{where} has {size} bytes, but the body has only {len(binary)} left")
    values = np.frombuffer(binary[:size], np.uint8)
    return (values != 0 if dtype.kind == "b" else values.view(dtype)).reshape(shape), binary[size:]


def _wanted(message: Any, model: Model) -> list[Wanted]:
    parameters = _member(message, "the request", "parameters", dict)
    _require(not parameters.get("sequence_id"), "sequences are not supported, as models keep no state")
    all_binary = _member(parameters, "the request", "binary_data_output", bool)
    wanted = []
    for index, entry in _named(_member(message, "the request", "outputs", list), model.outputs, "output").items():
        given, where = {"binary_data": all_binary} | entry["parameters"], f"output '{entry['name']}'"
        classes = _member(given, where, "classification", int)
        _require(classes >= 0, f"'classification' of {where} is negative")
        wanted.append(Wanted(index, _member(given, where, "binary_data", bool), classes))
    return wanted or [Wanted(index, all_binary) for index in range(len(model.outputs))]


def decode_request(model: Model, body: bytes, json_size: int | None) -> Request:
    """`json_size` says where binary tensors start, if there are any. They are not copied."""
    json_size = len(body) if json_size is None else json_size
    _require(json_size <= len(body), f"the JSON is said to have {json_size} bytes, but the body has {len(body)}")
    try:
        message = json.loads(body[:json_size])
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"the request is not JSON: {error}") from None
    inputs, binary = {}, memoryview(body)[json_size:]
    entries = _member(message, "the request", "inputs", list, required=True)
    for index, entry in _named(entries, model.inputs, "input").items():
        inputs[index], binary = _tensor(entry, model.inputs[index], binary)
    for index, port in enumerate(model.inputs):
        _require(index in inputs, f"the input '{port.name}' is missing")
    _require(not binary, f"the body has {len(binary)} bytes after its last tensor")
    name = _member(message, "the request", "id", str)
    return Request(name, [inputs[index] for index in sorted(inputs)], _wanted(message, model))


def _best_classes(scores: np.ndarray, count: int, batched: bool) -> np.ndarray:
    """Strings "SCORE:INDEX", for each row or for the whole tensor."""
    rows = scores.reshape(len(scores), math.prod(scores.shape[1:])) if batched else scores.reshape(1, scores.size)
    order = np.argsort(-rows.astype(np.float64), kind="stable")[:, :count]
    texts = np.array([f"{row[i]!s}:{i}" for row, best in zip(rows, order) for i in best], object)
    return texts.reshape(order.shape if batched else -1)


def _to_bytes(y: np.ndarray) -> bytes:
    if y.dtype != object:
        return y.tobytes()
    return b"".join(len(text).to_bytes(4, "little") + text.encode() for text in y.flat)


def encode_response(model: Model, request: Request, outputs: Arrays) -> list[bytes]:
    """The JSON, and then each binary tensor."""
    entries, tensors = [], []
    for wanted in request.outputs:
        y = outputs[wanted.index]
        if wanted.classes:
            y = _best_classes(y, wanted.classes, model.max_batch > 0)
        datatype = "BYTES" if wanted.classes else DATATYPES[y.dtype.name]
        entry: dict[str, Any] = {"name": model.outputs[wanted.index].name, "datatype": datatype, "shape": y.shape}
        if wanted.binary:
            tensors.append(_to_bytes(y))
            entry["parameters"] = {"binary_data_size": len(tensors[-1])}
        else:
            entry["data"] = y.ravel().tolist()
        entries.append(entry)
    message = {"model_name": model.name, "model_version": VERSION, "outputs": entries}
    return [json.dumps(message | ({"id": request.id} if request.id else {})).encode(), *tensors]


def check_servable(model: Model) -> None:
    for port in model.inputs + model.outputs:
        if port.dtype:  # an output's may be unknown until the first run
            if port.dtype not in DATATYPES:
                raise ValueError(f"'{port.name}' of '{model.name}' is {port.dtype}, which the protocol cannot carry")
            numpy_type(type_number(port.dtype))


def _sizes(port: TensorInfo) -> tuple[int, ...]:
    """The protocol has no way to leave a rank open."""
    return (-1,) if port.shape is None else port.shape


def metadata(model: Model) -> dict[str, Any]:
    def tensors(ports: Sequence[TensorInfo]) -> list[dict[str, Any]]:
        return [{"name": p.name, "datatype": DATATYPES.get(p.dtype, "INVALID"), "shape": _sizes(p)} for p in ports]

    ports = {"inputs": tensors(model.inputs), "outputs": tensors(model.outputs)}
    return {"name": model.name, "versions": [VERSION], "platform": "braze"} | ports


def configuration(model: Model) -> dict[str, Any]:
    """The part of Triton's that its clients read. A batched model's dims leave out the batch."""

    def tensor(entry: dict[str, Any]) -> dict[str, Any]:
        dims = entry["shape"][1:] if model.max_batch else entry["shape"]
        return {"name": entry["name"], "data_type": "TYPE_" + entry["datatype"], "dims": dims}

    ports = metadata(model)
    return {
        "name": model.name,
        "platform": "braze",
        "max_batch_size": model.max_batch,
        "input": [tensor(entry) | {"format": "FORMAT_NONE"} for entry in ports["inputs"]],
        "output": [tensor(entry) for entry in ports["outputs"]],
    }
