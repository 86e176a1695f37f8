"""Facts about engines and models."""

import dataclasses
import logging
import os
import threading
from pathlib import Path
from typing import Any

from .. import load
from .. import tensorrt as trt
from .._monitor import LEVELS

_Tensor = tuple[str, tuple[int, ...], Any, Any]  # its name, shape, DataType and TensorFormat


class _Logger(threading.local):
    error = ""

    def log(self, severity: Any, msg: str) -> None:
        if severity <= trt.ILogger.ERROR:
            self.error = msg
        logging.getLogger("braze").log(LEVELS[max(severity - 1, 0)], msg)

    def expect(self, result: Any) -> Any:
        if not result:
            raise RuntimeError(self.error)
        return result


_LOGGER = _Logger()


def _existing(path: str | os.PathLike[str]) -> Path:
    """Raises what open() does."""
    with open(path, "rb"):
        return Path(path)


def _parse(onnx: str | os.PathLike[str]) -> tuple[Any, Any]:
    builder = trt.Builder(_LOGGER)
    network = builder.create_network(1 << trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)
    _LOGGER.expect(trt.OnnxParser(network, _LOGGER).parse_from_file(_existing(onnx)))
    return builder, network


def inspect_engine(engine: Any, *, verbose: bool | None = None) -> tuple[int, int, list[_Tensor], list[_Tensor]]:
    """A context's memory in bytes, the batch, the inputs and the outputs, of a file or an ICudaEngine."""
    if not isinstance(engine, trt.ICudaEngine):
        engine = trt.ICudaEngine(load(_existing(engine), device="none"), _LOGGER)
    inputs: list[_Tensor] = []
    outputs: list[_Tensor] = []
    for name in engine:
        facts = (
            name,
            tuple(engine.get_tensor_shape(name)),
            engine.get_tensor_dtype(name),
            engine.get_tensor_format(name),
        )
        (inputs if engine.binding_is_input(name) else outputs).append(facts)
    return engine.device_memory_size_v2, inputs[0][1][0] if inputs and inputs[0][1] else 0, inputs, outputs


def get_engine_names(engine: Any) -> tuple[list[str], list[str]]:
    _, _, inputs, outputs = inspect_engine(engine)
    return [tensor[0] for tensor in inputs], [tensor[0] for tensor in outputs]


@dataclasses.dataclass
class LayerInfo:
    index: int
    name: str
    layer_type: str
    precision: Any
    input_tensor_size: int
    output_tensor_size: int
    dla_compatible: bool


def _bytes(get: Any, count: int) -> int:
    """As trtutils counts them: a size that may vary as 1, and an element of any other type as 4 bytes."""
    sizes = {trt.int8: 1, trt.uint8: 1, trt.bool: 1, trt.float16: 2}
    return sum(abs(trt.volume(t.shape)) * sizes.get(t.dtype, 4) for t in filter(None, map(get, range(count))))


def inspect_onnx_layers(onnx: Any, config: Any = None, *, verbose: bool | None = None) -> list[LayerInfo]:
    """An entry for each of the nodes of a model's file, or of the layers of a network, which needs its `config`."""
    if not isinstance(onnx, trt.INetworkDefinition):
        builder, onnx = _parse(onnx)
        config = builder.create_builder_config()
    elif config is None:
        raise ValueError("a network needs its config")
    return [
        LayerInfo(
            index,
            layer.name,
            layer.type.name,
            layer.precision,
            _bytes(layer.get_input, layer.num_inputs),
            _bytes(layer.get_output, layer.num_outputs),
            config.can_run_on_DLA(layer),
        )
        for index, layer in enumerate(onnx)
    ]
