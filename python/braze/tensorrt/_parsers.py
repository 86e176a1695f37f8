"""The ONNX and Caffe parsers."""

from typing import Any

from .. import Error, Network, _c
from .._network import byte_array
from . import _enums as e
from ._basics import Flagged, ILogger, Scoped, only, reporting, unsupported
from ._library import lib
from ._network import INetworkDefinition
from ._refit import Refitter


class ParserError:
    """braze's message names the layer, so there is no separate position."""

    def __init__(self, code: Any, text: str) -> None:
        self.code, self.desc = lambda: code, lambda: text
        self.file = self.func = self.node_name = self.node_operator = lambda: ""
        self.line = self.node = lambda: -1

    def __repr__(self) -> str:
        return f"{self.code().name}: {self.desc()}"


class _Reader(Scoped):
    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        self._errors: list[ParserError] = []

    num_errors = property(lambda self: len(self._errors))

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors.clear()

    def _use(self, network: Network) -> None:
        raise NotImplementedError

    def _read(self, model: Any, path: Any = None) -> bool:
        """With the `path` of a file of these bytes, weights are looked for beside it."""
        data, code = byte_array(b"" if model is None else model), e.ErrorCode.MODEL_DESERIALIZE_FAILED
        try:
            source = (None if model is None else data.ctypes.data, data.size, _c.path(path) if path else None)
            network = Network(_handle=_c.result(_c.Pointer, lib.tensorrt_parse, *source))
            code = e.ErrorCode.UNSUPPORTED_NODE
            network._call(lib.tensorrt_check_operators)
            network._call(lib.tensorrt_narrow_ports, int(e.API))
            code = e.ErrorCode.INVALID_GRAPH
            self._use(network)
        except Error as error:
            self._errors.append(ParserError(code, str(error)))
            self.logger.log(e.Severity.ERROR, str(error))
            return False
        return True


class OnnxParserRefitter(_Reader):
    """It refits at once, so a later refit_cuda_engine() has nothing left to do."""

    def __init__(self, refitter: Refitter, logger: ILogger) -> None:
        super().__init__(logger)
        self._engine = refitter._engine

    def _use(self, network: Network) -> None:
        self._engine.refit(network)

    refit_from_bytes = _Reader._read

    def refit_from_file(self, model: str) -> bool:
        return self._read(None, model)


class OnnxParser(Flagged, _Reader):
    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        super().__init__(logger)
        self._definition = network

    def _use(self, network: Network) -> None:
        if self._definition.has_implicit_batch_dimension:
            raise Error("an ONNX model needs a network with the flag EXPLICIT_BATCH")
        self._definition._adopt(network)

    parse = parse_with_weight_descriptors = _Reader._read

    def parse_from_file(self, model: str) -> bool:
        return self._read(None, model)

    def supports_operator(self, op_name: str) -> bool:
        return bool(lib.tensorrt_has_operator(_c.encode(op_name)))

    def get_used_vc_plugin_libraries(self) -> list[str]:
        return []


class IBlobNameToTensor:
    def __init__(self, network: INetworkDefinition) -> None:
        self._definition = network

    def find(self, name: str) -> Any:
        return self._definition._tensor([name]) if name in self._definition._network else None


class CaffeParser(Scoped):
    plugin_factory = only("plugin_factory", None, "factories of plugins")
    plugin_factory_ext = only("plugin_factory_ext", None, "factories of plugins")
    plugin_factory_v2 = only("plugin_factory_v2", None, "factories of plugins")

    def parse(self, deploy: str, model: str | None, network: INetworkDefinition, dtype: Any) -> Any:
        """Without a `model`, weights are random. The builder's flags decide the precision, whatever `dtype` is."""
        if dtype not in (e.DataType.FLOAT, e.DataType.HALF):
            raise unsupported(f"Caffe weights of {dtype}")
        self.logger = network.logger
        return self._read(deploy, model, network)

    @reporting(None)
    def _read(self, deploy: str, model: str | None, network: INetworkDefinition) -> IBlobNameToTensor:
        source = _c.path(deploy), _c.path(model or ""), network.has_implicit_batch_dimension
        network._adopt(Network(_handle=_c.result(_c.Pointer, lib.tensorrt_parse_caffe, *source)))
        return IBlobNameToTensor(network)
