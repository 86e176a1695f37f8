"""Batch jobs on Ray Data."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._engine import Engine
from ._cluster import Shipment, log, node_resources, place, ship

Columns = dict[str, np.ndarray]
BATCH_SIZE = 32
WORKERS_PER_NODE = 8  # few threads each stall less beside other tasks, but each worker holds the weights


def _converted(values: np.ndarray, dtype: str, column: str) -> np.ndarray:
    """Tables seldom have a model's types. Only floats may be rounded."""
    with np.errstate(all="ignore"):
        result = np.require(values, dtype, ["C", "A"])
    if result.dtype != values.dtype:
        rounded = values.dtype.kind == "f" and "float" in dtype
        if not np.all(np.isfinite(result) == np.isfinite(values) if rounded else result == values):
            raise ValueError(f"the column '{column}' has {values.dtype} values that the engine's {dtype} cannot hold")
    return result


def _column(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Rows of several shapes become an array of objects, as Ray Data has them."""
    if len({row.shape for row in rows}) == 1:
        return np.stack(rows)
    column = np.empty(len(rows), object)
    for i, row in enumerate(rows):
        column[i] = row
    return column


class Predictor:
    """For Dataset.map_batches(). Replaces the columns that are the engine's inputs by its outputs, and keeps the rest.

    `columns` gives an input's column, where that has another name."""

    def __init__(self, engine: Shipment | Engine, columns: Mapping[str, str] | None = None, threads: int = 1) -> None:
        self._engine = engine.load(threads) if isinstance(engine, Shipment) else engine
        columns, names = columns or {}, [port.name for port in self._engine.inputs]
        if unknown := columns.keys() - names:
            raise ValueError(f"the engine has the inputs {names}, not {sorted(unknown)}")
        self._columns = [columns.get(name, name) for name in names]
        report = self._engine.inspect()
        self._most: int = report["max_batch"]  # -1 without a bound
        bounded = [profile[0] for profile in report["profiles"] if profile and profile[0]["min"]]
        self._ranges = [(r["min"][0], r["max"][0]) for r in bounded] or [(self._most, self._most)]

    def __call__(self, batch: Mapping[str, np.ndarray]) -> Columns:
        if missing := [column for column in self._columns if column not in batch]:
            raise ValueError(f"the engine needs the columns {missing}, but there are only {list(batch)}")
        kept = {name: values for name, values in batch.items() if name not in self._columns}
        if taken := [port.name for port in self._engine.outputs if port.name in kept]:
            raise ValueError(f"the engine's outputs would replace the columns {taken}")
        inputs = [batch[column] for column in self._columns]
        if not len(inputs[0]):
            return kept
        outputs = self._run_ragged(inputs) if any(x.dtype == object for x in inputs) else self._run_rows(inputs)
        return kept | {port.name: y for port, y in zip(self._engine.outputs, outputs)}

    def _run_ragged(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Rows of the same shapes run together."""
        groups = collections.defaultdict(list)
        for i, row in enumerate(zip(*inputs)):
            groups[tuple(map(np.shape, row))].append(i)
        results: dict[int, Sequence[np.ndarray]] = {}
        for members in groups.values():
            results.update(zip(members, zip(*self._run_rows([np.stack(list(x[members])) for x in inputs]))))
        return [_column(rows) for rows in zip(*(results[i] for i in sorted(results)))]

    def _run_rows(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        inputs = [_converted(x, port.dtype, name) for x, port, name in zip(inputs, self._engine.inputs, self._columns)]
        rows = len(inputs[0])
        step = self._most if self._most > 0 else rows
        parts = [self._run_part([x[first : first + step] for x in inputs]) for first in range(0, rows, step)]
        return parts[0] if len(parts) == 1 else [np.concatenate(pieces) for pieces in zip(*parts)]

    def _run_part(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Repeats the last row, if the engine does not take so few."""
        rows = len(inputs[0])
        size = min((max(rows, least) for least, most in self._ranges if rows <= most), default=rows)
        outputs = self._engine.run([x if size == rows else x.take(range(size), 0, mode="clip") for x in inputs])
        for port, y in zip(self._engine.outputs, outputs):
            if y.shape[:1] != (size,):
                raise ValueError(f"the output '{port.name}' has the shape {y.shape}, not a row for each of {size}")
        return [y[:rows] for y in outputs]


def predict(
    dataset: Any,
    engine: Any,
    *,
    columns: Mapping[str, str] | None = None,
    batch_size: int = BATCH_SIZE,
    device: str | None = None,
    workers: int = 0,
    threads: int = 0,
) -> Any:
    """The ray.data.Dataset with a Predictor applied. `engine` is a Shipment, or what ship() takes."""
    import ray.data

    shipment = engine if isinstance(engine, Shipment) else ship(engine)
    placement = place(node_resources(), device, workers, threads, WORKERS_PER_NODE)
    log.info("workers: %s", placement)
    coreless = [node["NodeID"] for node in ray.nodes() if not node["Resources"].get("CPU")]  # as head nodes often are
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(shipment, columns, placement.threads),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(size=placement.count),
        udf_modifying_row_count=False,
        num_gpus=placement.gpus,
        num_cpus=0,  # workers that held every core would keep the tasks that feed them from starting
        memory=1,  # Ray takes nodes in turn only for workers that ask for something; others it places at random
        label_selector={"ray.io/node-id": f"!in({','.join(coreless)})"} if coreless and not placement.gpus else None,
    )
