"""The log, the progress bar and Ctrl-C."""

import contextlib
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from . import _c

Log = Callable[[int, str], object]  # a level of `logging`, and the message
Progress = Callable[[str, int, int], object]  # the phase, and its steps done and in all; False cancels

LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)  # by bz_severity
BAR_WIDTH = 30


def draw_bar(phase: str, done: int, total: int) -> None:
    text = f"[{'#' * (done * BAR_WIDTH // total):.<{BAR_WIDTH}}] {done / total:4.0%} {phase}" if done < total else ""
    print(f"\r{text}\033[K", end="", file=sys.stderr, flush=True)


class Guard:
    """An exception cannot pass through C, so one in a callback is kept, and raised when C has returned."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Gives None for an exception."""
        try:
            return function(*arguments)
        except BaseException as error:
            self.errors.append(error)
            return None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # Python would otherwise raise KeyboardInterrupt on entering a callback, before any `try`.
        handler: Any = signal.getsignal(signal.SIGINT)
        guarded = callable(handler) and threading.current_thread() is threading.main_thread()
        if guarded:
            signal.signal(signal.SIGINT, lambda *arguments: self.call(handler, *arguments))
        try:
            yield
        finally:
            if guarded:
                signal.signal(signal.SIGINT, handler)
            if self.errors:
                error = self.errors[0]
                self.errors.clear()
                raise error from None


class Monitor:
    """An exception in a callback cancels the work."""

    def __init__(self, log: Log | None, progress: Progress | bool | None) -> None:
        if progress is None:
            progress = sys.stderr is not None and sys.stderr.isatty()
        show = draw_bar if progress is True else progress or (lambda *_: True)
        write = log or logging.getLogger("braze").log
        self.guard = guard = Guard()

        def advance(_: int, phase: bytes, done: int, total: int) -> bool:
            return guard.call(show, _c.decode(phase), done, total) is not False and not guard.errors

        self.struct = _c.Monitor(
            _c.Log(lambda _, severity, text: guard.call(write, LEVELS[severity], text.decode(errors="replace"))),
            _c.Progress(advance),
        )
