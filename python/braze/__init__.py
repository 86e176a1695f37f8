"""Builds neural networks into engines that are tuned for one GPU or CPU, and runs them. See docs/python.md."""

from . import _c
from ._arrays import TensorInfo
from ._c import Error, Status
from ._context import Context
from ._engine import BuildOptions, Engine, LoadOptions, build, load, load_or_build
from ._network import Layer, Network, parse
from ._plugins import (
    DeviceArray,
    Operand,
    Plugin,
    PluginField,
    PluginInfo,
    Size,
    load_plugins,
    plugins,
    register_plugin,
)
from ._pytorch import compile

__version__: str = _c.decode(_c.lib.version())
__all__ = [
    "BuildOptions",
    "Context",
    "DeviceArray",
    "Engine",
    "Error",
    "Layer",
    "LoadOptions",
    "Network",
    "Operand",
    "Plugin",
    "PluginField",
    "PluginInfo",
    "Size",
    "Status",
    "TensorInfo",
    "build",
    "compile",
    "load",
    "load_or_build",
    "load_plugins",
    "parse",
    "plugins",
    "register_plugin",
]
