"""Gathers waiting requests into batches. It lies in front of Ray, so that a batch costs one remote call."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable, Sequence

from ._runner import Arrays, Model, Refusal

Run = Callable[[str, list[Arrays]], Awaitable[list[Arrays | Refusal]]]  # a model's name and requests, to results


class _Batch:
    def __init__(self) -> None:
        self.requests: dict[asyncio.Future[Arrays], Arrays] = {}
        self.rows = 0
        self.full = asyncio.Event()
        self.task: asyncio.Task[None]


def _rows(model: Model, inputs: Arrays) -> int:
    """0 for a request that has to run alone."""
    sizes = {x.shape[0] if x.ndim else 0 for x in inputs}
    return sizes.pop() if len(sizes) == 1 and max(sizes) < model.max_batch else 0


class Batcher:
    """A batch is due when it is full or its first request has waited for `delay` seconds. It leaves when one of the
    `slots` is free too, and grows until then."""

    def __init__(self, run: Run, slots: int, delay: float) -> None:
        self._run, self._delay = run, delay
        self._slots = asyncio.Semaphore(slots)
        self._open: dict[Hashable, _Batch] = {}

    async def infer(self, model: Model, inputs: Arrays) -> Arrays:
        rows = _rows(model, inputs)
        key = (model.name, *(x.shape[1:] for x in inputs)) if rows else object()
        batch = self._open.get(key)
        if batch is None or batch.rows + rows > model.max_batch:
            if batch:
                batch.full.set()
            batch = self._open[key] = _Batch()
            batch.task = asyncio.create_task(self._send(model, key, batch))
        answer: asyncio.Future[Arrays] = asyncio.get_running_loop().create_future()
        batch.requests[answer] = inputs
        batch.rows += rows
        if not rows or batch.rows == model.max_batch:
            batch.full.set()
        try:
            return await answer
        finally:  # a request that is given up leaves its batch
            del batch.requests[answer]
            batch.rows -= rows
            if not batch.requests:
                self._close(key, batch)
                batch.task.cancel()

    def _close(self, key: Hashable, batch: _Batch) -> None:
        if self._open.get(key) is batch:
            del self._open[key]

    async def _send(self, model: Model, key: Hashable, batch: _Batch) -> None:
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(batch.full.wait(), self._delay)
        async with self._slots:
            self._close(key, batch)
            answers = list(batch.requests)
            results: Sequence[Arrays | Exception]
            try:
                results = await self._run(model.name, list(batch.requests.values()))
            except Exception as error:
                results = [error] * len(answers)
        for answer, result in zip(answers, results):
            if answer.done():
                continue
            if isinstance(result, Exception):
                answer.set_exception(result)
            else:
                answer.set_result(result)
