"""TensorRT's Python API over braze: `import braze.tensorrt as trt`. See docs/from-tensorrt.md."""

import sys
from typing import Any

from . import _basics, _builder, _calibrators, _context, _enums, _layers, _network, _parsers, _plugins, _refit, _runtime
from ._basics import nptype, volume
from ._enums import DataType
from ._plugins import get_plugin_registry, init_libnvinfer_plugins

__version__ = "8.6.1" if _enums.IS_8 else "10.16.0"

_public: dict[str, Any] = {
    name: value
    for module in (
        _enums,
        _basics,
        _layers,
        _plugins,
        _network,
        _parsers,
        _context,
        _runtime,
        _refit,
        _calibrators,
        _builder,
    )
    for name, value in vars(module).items()
    if isinstance(value, type)
    and value.__module__.startswith(__name__)
    and not name.startswith(("_", "Scoped", "Flagged"))
}
_public |= {function.__name__: function for function in (nptype, volume, get_plugin_registry, init_libnvinfer_plugins)}
_public |= {"get_builder_plugin_registry": lambda _: get_plugin_registry(), "shutdown_protobuf_library": lambda: None}
_public |= zip(
    ["float32", "float16", "int8", "int32", "bool", "uint8", "fp8", "bfloat16", "int64", "int4", "fp4", "e8m0"],
    DataType,
)
globals().update(_public)
__all__ = list(_public)
tensorrt = sys.modules[__name__]  # TensorRT's package has its classes in a module of that name too


def __getattr__(name: str) -> Any:
    raise AttributeError(f"braze's tensorrt module has no '{name}'; docs/from-tensorrt.md lists what it has")
