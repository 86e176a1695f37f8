"""The ONNX and Caffe parsers."""

import os
from collections.abc import Callable
from typing import Any

from .. import Error, Network, parse
from .._c import lib
from . import _enums as e
from ._basics import ILogger, Scoped, reporting, unsupported
from ._network import INetworkDefinition


class ParserError:
    """braze's message names the layer, so there is no separate position."""

    def __init__(self, code: Any, text: str) -> None:
        self.code, self.desc = lambda: code, lambda: text
        self.file = self.func = self.node_name = self.node_operator = lambda: ""
        self.line = self.node = lambda: -1

    def __repr__(self) -> str:
        return f"{self.code().name}: {self.desc()}"


class OnnxParser(Scoped):
    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self._definition, self.logger, self.flags = network, logger, 0
        self._errors: list[ParserError] = []

    @reporting(False)
    def _read(self, read: Callable[[], Network]) -> bool:
        code = e.ErrorCode.MODEL_DESERIALIZE_FAILED
        try:
            if self._definition.has_implicit_batch_dimension:
                raise Error("an ONNX model needs a network with the flag EXPLICIT_BATCH")
            network = read()
            code = e.ErrorCode.UNSUPPORTED_NODE
            network._call(lib.tensorrt_check_operators)
            self._definition._adopt(network)
        except Error as error:
            self._errors.append(ParserError(code, str(error)))
            raise
        return True

    def parse(self, model: Any, path: str | None = None) -> bool:
        """With the `path` of a file of these bytes, weights are looked for beside it."""
        same = path and os.path.isfile(path) and os.path.getsize(path) == len(model)
        if same:
            with open(str(path), "rb") as file:
                same = file.read() == model
        return bool(self._read(lambda: parse(path if same else model)))

    def parse_from_file(self, model: str) -> bool:
        return bool(self._read(lambda: parse(os.fspath(model))))

    num_errors = property(lambda self: len(self._errors))

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors.clear()

    def supports_operator(self, op_name: str) -> bool:
        network = Network()
        network.mark_output(network.add(op_name))
        try:
            network._call(lib.tensorrt_check_operators)
        except Error:
            return False
        return True

    def set_flag(self, flag: Any) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: Any) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> flag & 1)

    def get_used_vc_plugin_libraries(self) -> list[str]:
        return []


class IBlobNameToTensor:
    def __init__(self, network: INetworkDefinition) -> None:
        self._definition = network

    def find(self, name: str) -> Any:
        return self._definition._tensor([name]) if name in self._definition._network else None


class CaffeParser(Scoped):
    def parse(self, deploy: str, model: str | None, network: INetworkDefinition, dtype: Any) -> Any:
        """Without a `model`, weights are random. The builder's flags decide the precision, whatever `dtype` is."""
        if dtype not in (e.DataType.FLOAT, e.DataType.HALF):
            raise unsupported(f"Caffe weights of {dtype}")
        self.logger = network.logger
        return self._read(deploy, model, network)

    @reporting(None)
    def _read(self, deploy: str, model: str | None, network: INetworkDefinition) -> IBlobNameToTensor:
        parsed = parse(os.fspath(deploy), weights=model or None, random_weights=not model)
        for name in parsed.output_names:
            parsed.unmark_output(name)
        for name, dtype, shape in parsed.inputs if network.has_implicit_batch_dimension else ():
            parsed.set_input(name, dtype, shape and (-1, *shape[1:]))
        network._adopt(parsed)
        return IBlobNameToTensor(network)
