"""The builder and its configuration."""

import ctypes as c
import functools
from typing import Any

from .. import BuildOptions, Engine, _c
from .._arrays import type_number
from .._calibration import tensor_ranges
from .._monitor import watching
from . import _enums as e
from ._basics import Dims, Flagged, IHostMemory, ILogger, Scoped, load_options, only, reporting
from ._calibrators import IInt8Calibrator, attach
from ._layers import ILayer
from ._library import Config, Pin, lib
from ._network import INetworkDefinition
from ._plugins import get_plugin_registry
from ._runtime import ICudaEngine


class IOptimizationProfile:
    def __init__(self) -> None:
        self._shapes: dict[str, list[Dims]] = {}
        self._values: dict[str, list[Any]] = {}

    def set_shape(self, input: str, min: Any, opt: Any, max: Any) -> None:
        bounds = [Dims(min), Dims(opt), Dims(max)]
        if len({len(shape) for shape in bounds}) != 1 or not all(0 <= a <= b <= z for a, b, z in zip(*bounds)):
            raise RuntimeError(f"the shapes {bounds} of '{input}' must have one rank, and ascend")
        self._shapes[input] = bounds

    def get_shape(self, input: str) -> list[Dims]:
        return self._shapes.get(input, [])

    def set_shape_input(self, input: str, min: Any, opt: Any, max: Any) -> None:
        """An engine takes any values, so these bound nothing."""
        self._values[input] = [min, opt, max]

    def get_shape_input(self, input: str) -> list[Any]:
        return self._values.get(input, [])


class ITimingCache(Scoped):
    """It holds nothing: braze keeps its timings in its own cache on disk."""

    def serialize(self) -> IHostMemory:
        return IHostMemory(b"braze keeps its timings in $BRAZE_CACHE_DIR\n")

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool) -> bool:
        return True

    def reset(self) -> bool:
        return True


class IProgressMonitor:
    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


class _Phases:
    """Tells a monitor of braze's progress."""

    def __init__(self, monitor: IProgressMonitor) -> None:
        self.monitor, self.phase, self.done, self.total = monitor, "", 0, 0

    def __call__(self, phase: str, done: int, total: int) -> bool:
        if (phase, total) != (self.phase, self.total) or done < self.done:
            self.finish()
            self.phase, self.done, self.total = phase, 0, total
            self.monitor.phase_start(phase, None, total)
        steps, self.done = range(self.done, done), done
        return all(self.monitor.step_complete(phase, step) is not False for step in steps)

    def finish(self) -> None:
        if self.phase:
            self.monitor.phase_finish(self.phase)


class IBuilderConfig(Flagged, Scoped):
    algorithm_selector = only("algorithm_selector", None, "algorithm selectors")
    default_device_type = only("default_device_type", e.DeviceType.GPU, "DLA")
    engine_capability = only("engine_capability", e.EngineCapability.STANDARD, "safety or DLA engines")

    flags = 1 << e.BuilderFlag.TF32
    builder_optimization_level = 3
    progress_monitor: IProgressMonitor | None = None
    int8_calibrator: IInt8Calibrator | None = None

    # These cannot change results, and are only remembered.
    profiling_verbosity = e.ProfilingVerbosity.LAYER_NAMES_ONLY
    hardware_compatibility_level = e.HardwareCompatibilityLevel.NONE
    tiling_optimization_level = e.TilingOptimizationLevel.NONE
    avg_timing_iterations, max_aux_streams, l2_limit_for_tiling, DLA_core, profile_stream = 1, -1, -1, -1, 0
    plugins_to_serialize: Any = ()
    quantization_flags = 0

    def __init__(self) -> None:
        self._profiles: list[IOptimizationProfile] = []
        self._limits: dict[Any, int] = {}
        self._previews: dict[Any, bool] = {}
        self._tactic_sources = 0
        self._calibration_profile: IOptimizationProfile | None = None
        self._cache: ITimingCache | None = None

    if e.IS_8:
        max_workspace_size = property(
            lambda self: self.get_memory_pool_limit(e.MemoryPoolType.WORKSPACE),
            lambda self, size: self.set_memory_pool_limit(e.MemoryPoolType.WORKSPACE, size),
        )

    def set_memory_pool_limit(self, pool: Any, pool_size: int) -> None:
        self._limits[pool] = int(pool_size)

    def get_memory_pool_limit(self, pool: Any) -> int:
        return self._limits.get(pool, 2**63 - 1)

    num_optimization_profiles = property(lambda self: len(self._profiles))

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    def set_quantization_flag(self, flag: Any) -> None:
        self.quantization_flags |= 1 << flag

    def get_quantization_flag(self, flag: Any) -> bool:
        return bool(self.quantization_flags >> flag & 1)

    def _for_library(self, network: INetworkDefinition) -> Any:
        layers = map(network.get_layer, list(network._notes))
        asked = [(layer.name, layer._precision or layer._output_precision) for layer in layers]
        pins = [(_c.encode(name), type_number(e.TYPE_NAMES[dtype])) for name, dtype in asked if dtype]
        limits = {name: tensor._limit for name, tensor in network._tensors.items() if tensor._limit is not None}
        config = Config(self.flags, self.builder_optimization_level, _c.listed(Pin, pins), len(pins))
        config.ranges, config.range_count = tensor_ranges(limits), len(limits)
        if self.int8_calibrator is not None and any(map(self.get_flag, (e.BuilderFlag.INT8, e.BuilderFlag.FP8))):
            names = [info.name for info in network._network.inputs]
            attach(
                config,
                self.int8_calibrator,
                names,
                (self._calibration_profile or IOptimizationProfile())._shapes,
            )
        return config

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        self._tactic_sources = tactic_sources
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def set_preview_feature(self, feature: Any, enable: bool) -> None:
        self._previews[feature] = enable

    def get_preview_feature(self, feature: Any) -> bool:
        return self._previews.get(feature, False)

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        return ITimingCache()

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        self._cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._cache

    def can_run_on_DLA(self, layer: ILayer) -> bool:
        """By the DLA's rules, although braze builds nothing for one."""
        return layer._owner._suits_dla(layer._index)

    def is_device_type_set(self, layer: object) -> bool:
        return False

    def get_device_type(self, layer: object) -> Any:
        return e.DeviceType.GPU

    def set_device_type(self, layer: object, device_type: Any) -> None:
        self.default_device_type = device_type


class IStreamWriter:
    def write(self, data: bytes) -> int:
        raise NotImplementedError


class Builder(Scoped):
    platform_has_fast_fp16 = platform_has_fast_int8 = platform_has_tf32 = True
    num_DLA_cores, max_threads = 0, 1
    get_plugin_registry = staticmethod(get_plugin_registry)

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, int(flags))

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig()

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    @reporting(None)
    def build_engine_with_config(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine:
        phases = _Phases(config.progress_monitor or IProgressMonitor())
        options = load_options(self.logger) | {
            "workspace": config.get_memory_pool_limit(e.MemoryPoolType.WORKSPACE),
            "shapes": [pair for profile in config._profiles for pair in profile._shapes.items()],
            "max_batch": self.max_batch_size if network.has_implicit_batch_dimension else 0,
            "progress": phases,
        }
        create = functools.partial(network._network._call, lib.tensorrt_build, c.byref(config._for_library(network)))
        try:
            with watching(), network._with_debug_outputs():
                return ICudaEngine(Engine(create, options, BuildOptions), self.logger)
        finally:
            phases.finish()

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory | None:
        engine = self.build_engine_with_config(network, config)
        return None if engine is None else engine.serialize()

    @reporting(False)
    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        return all(network._network.tensor(name) for name in network._network.output_names)

    def build_serialized_network_to_stream(
        self, network: INetworkDefinition, config: IBuilderConfig, writer: Any
    ) -> bool:
        plan = self.build_serialized_network(network, config)
        return plan is not None and writer.write(plan) == len(plan)

    # Of releases 8 and 7. In the latter, the builder was its own configuration.
    build_engine = build_engine_with_config
    max_batch_size, fp16_mode, int8_mode, int8_calibrator = 1, False, False, None

    def build_cuda_engine(self, network: INetworkDefinition) -> Any:
        config = IBuilderConfig()
        config.flags |= bool(self.fp16_mode) << e.BuilderFlag.FP16 | bool(self.int8_mode) << e.BuilderFlag.INT8
        config.int8_calibrator = self.int8_calibrator
        return self.build_engine(network, config)
