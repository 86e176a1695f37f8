"""Engines from PyTorch modules."""

import contextlib
import inspect
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._engine import BuildOptions, Engine, build

if TYPE_CHECKING:
    from typing_extensions import Unpack

OPSET = 18


def _input_names(module: Any, count: int) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"input_{i}" for i in range(len(names), count)]


@contextlib.contextmanager
def _lent(module: Any) -> Iterator[None]:
    """The exporter would pass every default of forward() by position, and leave all layers in the outermost's mode."""
    from unittest import mock

    forward, modes = module.forward, [(layer, layer.training) for layer in module.modules()]
    try:
        with mock.patch.object(module, "forward", lambda *inputs: forward(*inputs)):  # noqa: PLW0108
            yield
    finally:
        for layer, training in modes:
            layer.training = training


def export(module: Any, examples: Sequence[Any], path: Path, **options: Any) -> None:
    """By the exporter that traces, which needs no package but onnx."""
    import torch

    tracing: dict[str, Any] = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    with warnings.catch_warnings(), _lent(module):
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(module, tuple(examples), str(path), **options, **tracing)


def compile(module: Any, example_inputs: Any, **options: "Unpack[BuildOptions]") -> Engine:
    """Traces a torch.nn.Module in evaluation mode on a tensor, or a tuple of them, and builds an engine.

    Inputs are named after the parameters of forward(). Those that `shapes` leaves out keep the examples' shapes. The
    device is by default the examples'.
    """
    import torch

    examples: Sequence[Any] = [example_inputs] if isinstance(example_inputs, torch.Tensor) else example_inputs
    if not (isinstance(examples, list | tuple) and examples and all(isinstance(x, torch.Tensor) for x in examples)):
        raise TypeError("the example inputs must be a torch.Tensor, or a tuple of them in the order of forward()")
    names = _input_names(module, len(examples))
    given: Any = options.get("shapes") or {}
    options["shapes"] = ranges = list(given.items() if hasattr(given, "items") else given)
    options["device"] = options.get("device") or str(examples[0].device)
    varying = {n: {i: f"{n}_{i}" for i in range(x.dim())} for n, x in zip(names, examples) if n in dict(ranges)}
    if options.get("max_batch"):
        varying = {name: {0: "batch"} for name, x in zip(names, examples) if x.dim()} | varying
    with tempfile.TemporaryDirectory() as folder:  # a file lets weights pass 2 GB
        path = Path(folder) / "model.onnx"
        export(
            module,
            examples,
            path,
            input_names=names,
            dynamic_axes=varying,
            opset_version=OPSET,
            keep_initializers_as_inputs=True,  # else equal weights are merged, and a refit of one changes all
        )
        return build(path, **options)
