"""New weights in an engine."""

from typing import TYPE_CHECKING, Any

from .. import Error, _c
from . import _enums as e
from ._basics import ILogger, Scoped, Weights, reporting
from ._library import Role, lib

if TYPE_CHECKING:
    from ._runtime import ICudaEngine


class Refitter(Scoped):
    """An engine keeps its weights, so any of them may be replaced alone, and none is ever missing."""

    weights_validation, max_threads = True, 1

    def __init__(self, engine: "ICudaEngine", logger: ILogger) -> None:
        self._engine, self.logger = engine._engine, logger
        self._weights = self._engine.weights()
        self._changed: dict[str, Any] = {}
        uses = (Role * _c.result(_c.Int, lib.tensorrt_roles, self._engine._handle, None, 0).value)()
        _c.result(_c.Int, lib.tensorrt_roles, self._engine._handle, uses, len(uses))
        self._roles = {(_c.decode(use.layer), e.WeightsRole(use.role)): _c.decode(use.weights) for use in uses}

    def get_all_weights(self) -> list[str]:
        return list(self._weights)

    def get_all(self) -> tuple[list[str], list[Any]]:
        return [layer for layer, _ in self._roles], [role for _, role in self._roles]

    def get_missing_weights(self) -> list[str]:
        return []

    def get_missing(self) -> tuple[list[str], list[Any]]:
        return [], []

    def get_weights_prototype(self, weights_name: str) -> Weights:
        return Weights(self._weights.get(weights_name))

    def get_named_weights(self, weights_name: str) -> Any:
        return Weights(self._changed.get(weights_name)).numpy()

    def unset_named_weights(self, weights_name: str) -> bool:
        return self._changed.pop(weights_name, None) is not None

    @reporting(False)
    def set_named_weights(self, name: str, weights: Any, location: Any = e.TensorLocation.HOST) -> bool:
        if location != e.TensorLocation.HOST:
            raise Error("braze refits only from host memory")
        values = Weights(weights).numpy()
        if name not in self._weights or values.size != self._weights[name].size:
            raise Error(f"the engine has no weights '{name}' of {values.size} elements")
        self._changed[name] = values.reshape(self._weights[name].shape)
        return True

    @reporting(False)
    def set_weights(self, layer_name: str, role: Any, weights: Any) -> bool:
        if (layer_name, role) not in self._roles:
            raise Error(f"no layer '{layer_name}' has weights in the role {role}")
        return bool(self.set_named_weights(self._roles[layer_name, role], weights))

    @reporting(False)
    def refit_cuda_engine(self) -> bool:
        if self._changed:
            self._engine.refit(self._changed)
        return True

    def refit_cuda_engine_async(self, stream_handle: int) -> Any:
        return self.refit_cuda_engine()
