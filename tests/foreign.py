"""Writes small Caffe and Paddle files, from the formats' descriptions."""

import json
import struct
from pathlib import Path

import numpy as np


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """Each field is a number and a value, or a list of values: integers, floats, strings or bytes."""
    data = b""
    for number, values in fields:
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, float):
                data += varint(number << 3 | 5) + struct.pack("<f", value)
            elif isinstance(value, int):
                data += varint(number << 3) + varint(value)
            else:
                value = value.encode() if isinstance(value, str) else value
                data += varint(number << 3 | 2) + varint(len(value)) + value
    return data


def caffemodel(blobs, old=False):
    """`blobs` has a list of arrays for each layer's name. The old form pads their shapes to four axes."""

    def blob(array):
        shape = (
            enumerate([1] * (4 - array.ndim) + list(array.shape), 1) if old else [(7, message((1, list(array.shape))))]
        )
        if array.dtype == np.float16:
            return message(*shape, (10, 2), (12, array.tobytes()))
        return message(*shape, (5, array.astype("<f4").tobytes()))

    layers, name, listed = (2, 4, 6) if old else (100, 1, 7)
    return message((layers, [message((name, key), (listed, [*map(blob, arrays)])) for key, arrays in blobs.items()]))


def save_caffe(folder: Path, text: str, blobs=None, old=False) -> Path:
    if blobs:
        (folder / "net.caffemodel").write_bytes(caffemodel(blobs, old))
    (folder / "net.prototxt").write_bytes(text.encode())
    return folder / "net.prototxt"


PADDLE_TYPES = {"bool": (0, "bool"), "int32": (2, "i32"), "int64": (3, "i64"), "float32": (5, "f32")}


def tensor_description(array, dims=None):
    return message((1, PADDLE_TYPES[array.dtype.name][0]), (2, dims or list(array.shape)))


def pdiparams(parameters):
    records = []
    for _, array in sorted(parameters.items()):
        header = tensor_description(array)
        records.append(struct.pack("<IQIi", 0, 0, 0, len(header)) + header + array.tobytes())
    return b"".join(records)


def open_batch(array):
    return [-1, *array.shape[1:]] if array.ndim > 1 else list(array.shape)


def pdmodel(blocks, inputs, parameters, others, outputs):
    """An operator is its type, input slots, output slots and attributes. `others` has samples of the rest."""

    def attribute(name, value):
        first = value[0] if isinstance(value, list) else value
        kinds = {bool: (6, 10, 7, 11), int: (0, 3, 3, 6), float: (1, 4, 4, 7), str: (2, 5, 5, 8)}[type(first)]
        kind, number = (8, 12) if name == "sub_block" else kinds[2:] if isinstance(value, list) else kinds[:2]
        return message((1, name), (2, kind), (number, value))

    def op(kind, reads, writes, attributes):
        slots = [[message((1, k), (2, v.split())) for k, v in side.items()] for side in (reads, writes)]
        return message((1, slots[0]), (2, slots[1]), (3, kind), (4, [attribute(*pair) for pair in attributes.items()]))

    def variable(name, array):
        description = tensor_description(array, None if name in parameters else open_batch(array))
        return message((1, name), (2, message((1, 7), (3, message((1, description))))), (3, int(name in parameters)))

    feeds = [("feed", {"X": "feed"}, {"Out": name}, {"col": i}) for i, name in enumerate(inputs)]
    fetches = [("fetch", {"X": name}, {"Out": "fetch"}, {"col": i}) for i, name in enumerate(outputs)]
    variables = [variable(*pair) for pair in (inputs | parameters | others).items()]
    blocks = [feeds[::-1] + blocks[0] + fetches[::-1], *blocks[1:]]
    return message(
        (
            1,
            [
                message((1, i), (2, -1), (3, [] if i else variables), (4, [op(*o) for o in b]))
                for i, b in enumerate(blocks)
            ],
        )
    )


class Pir:
    """A Paddle 3 program. Its methods return values' ids."""

    def __init__(self):
        self.ops, self.parameters, self.count = [], {}, 0

    def value(self, like, dims=None):
        self.count += 1
        element = {"#": f"0.t_{PADDLE_TYPES[like.dtype.name][1]}"}
        return {"%": self.count, "TT": {"#": "0.t_dtensor", "D": [element, dims or open_batch(like), "NCHW", [], 0]}}

    def parameter(self, name, array):
        self.parameters[name] = array
        self.ops.append({"#": "p", "A": [0, 1, 1, name], "O": self.value(array, list(array.shape))})
        return self.count

    def op(self, kind, operands, like, **attributes):
        """`like` is a sample of the result."""

        def wrap(value):
            kinds = {bool: "a_bool", int: "a_i32", float: "a_f64", str: "a_str", list: "a_array"}
            return {"#": f"0.{kinds[type(value)]}", "D": [*map(wrap, value)] if isinstance(value, list) else value}

        listed = [{"N": name, "AT": wrap(value)} for name, value in attributes.items()]
        self.ops.append({"#": kind, "A": listed, "I": [{"%": i} for i in operands], "O": [self.value(like)]})
        return self.count

    def ints(self, *values):
        return self.op("1.full_int_array", [], np.int64(values), value=list(values))

    def save(self, folder: Path) -> Path:
        program = {"regions": [{"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": self.ops}]}]}
        (folder / "net.json").write_text(json.dumps({"base_code": {"magic": "pir", "version": 1}, "program": program}))
        (folder / "net.pdiparams").write_bytes(pdiparams(self.parameters))
        return folder / "net.json"
