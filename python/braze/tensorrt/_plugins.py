"""The registry of plugins, seen as TensorRT's."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import PluginInfo, load_plugins, plugins
from ._basics import ILogger, Logger, reporting, unsupported
from ._enums import IS_8, PluginFieldType
from ._library import PLUGIN_STATE, lib

_FIELD_TYPES = {name.lower(): kind for name, kind in PluginFieldType.__members__.items()}
_FIELD_TYPES |= {"str": PluginFieldType.CHAR, "bfloat16": PluginFieldType.BF16}


class PluginField:
    def __init__(self, name: str = "", data: Any = None, type: Any = PluginFieldType.UNKNOWN) -> None:
        self.name, self.data, self.type = name, data, type
        self.size = 0 if data is None else len(data) if isinstance(data, bytes | str) else np.size(data)

    def _value(self) -> Any:
        if isinstance(self.data, str):
            return self.data
        if self.type == PluginFieldType.CHAR:
            return bytes(self.data).rstrip(b"\0").decode()
        raw = isinstance(self.data, bytes | bytearray)
        return (np.frombuffer(self.data, self.type.name.lower()) if raw else np.ravel(self.data)).tolist()


class PluginFieldCollection(list[PluginField]):
    pass


class IPluginV2:
    """A creator's identity and the values of its fields. Set `num_outputs` if a library's plugin has several."""

    def __init__(self, creator: "IPluginCreator", fields: Iterable[PluginField]) -> None:
        self.plugin_type, self.plugin_version = creator.name, creator.plugin_version
        self.plugin_namespace = creator.plugin_namespace
        self.num_outputs = lib.tensorrt_plugin_outputs(creator.name.encode())
        self._fields = {field.name: field._value() for field in fields if field.data is not None}


class IPluginCreator:
    tensorrt_version = 8601 if IS_8 else 101600

    def __init__(self, info: PluginInfo) -> None:
        self.name, self.plugin_version, self.plugin_namespace = info.name, info.version, info.namespace
        self.field_names = PluginFieldCollection()
        for declared in (field for field in info.fields if field.name != PLUGIN_STATE):
            field = PluginField(
                declared.name, declared.default, _FIELD_TYPES.get(declared.dtype, PluginFieldType.UNKNOWN)
            )
            field.size = declared.size
            self.field_names.append(field)

    def create_plugin(self, name: str, field_collection: Iterable[PluginField], phase: Any = None) -> IPluginV2:
        return IPluginV2(self, field_collection)


class IPluginRegistry:
    logger: ILogger = Logger()

    @property
    def all_creators(self) -> list[IPluginCreator]:
        return [IPluginCreator(info) for info in plugins()]

    def get_creator(self, type: str, version: str, plugin_namespace: str = "") -> IPluginCreator | None:
        return next((IPluginCreator(p) for p in plugins() if p[:3] == (type, version, plugin_namespace)), None)

    plugin_creator_list, get_plugin_creator = all_creators, get_creator

    @reporting(None)
    def load_library(self, plugin_path: str) -> str:
        load_plugins(plugin_path)
        return plugin_path

    def register_creator(self, creator: object, plugin_namespace: str = "") -> bool:
        raise unsupported("TensorRT's interface for plugins in Python; subclass braze.Plugin")


_registry = IPluginRegistry()


def get_plugin_registry() -> IPluginRegistry:
    return _registry


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> bool:
    """The standard plugins are always there, in the empty namespace."""
    _registry.logger = logger or _registry.logger
    return True
