"""Calibrators, which programs subclass."""

import ctypes as c
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _c
from .._engine import shape_range
from .._monitor import guarded
from ._enums import CalibrationAlgoType
from ._library import Calibrator, NextBatch, WriteCache


class IInt8Calibrator:
    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION_2
    _on_host = False  # where its batches are

    def get_algorithm(self) -> Any:
        return self._algorithm

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: list[str]) -> Sequence[int] | None:
        raise NotImplementedError

    def read_calibration_cache(self) -> Any:
        return None

    def write_calibration_cache(self, cache: Any) -> None:
        pass


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8EntropyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8MinMaxCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    """braze takes its own percentile, and asks for neither a quantile nor a histogram."""

    _algorithm = CalibrationAlgoType.LEGACY_CALIBRATION


def attach(config: Any, source: IInt8Calibrator, names: list[str], profile: Mapping[str, Any]) -> None:
    """Gives a bz_tensorrt_config the calibrator and its cache."""

    def fill(addresses: Any, found: Any) -> bool:
        try:
            batch = source.get_batch(list(names)) or ()
        except StopIteration:  # of a generator inside
            batch = ()
        found[0] = len(batch) > 0
        for i, address in enumerate(batch[: len(names)]):
            addresses[i] = int(address or 0)
        return True

    config.cache = cache = bytes(source.read_calibration_cache() or b"")
    config.cache_size = len(cache)
    calibrator = Calibrator(
        next_batch=NextBatch(lambda _, *rest: 0 if guarded(fill, *rest) else _c.Status.CANCELLED),
        write_cache=WriteCache(lambda _, text: guarded(source.write_calibration_cache, memoryview(text))),
        algorithm=source.get_algorithm(),
        batch=source.get_batch_size(),
        shapes=_c.listed(_c.ShapeRange, [shape_range(*pair) for pair in profile.items()]),
        shape_count=len(profile),
        on_host=source._on_host,
    )
    config.calibrator = c.pointer(calibrator)
