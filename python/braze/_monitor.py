"""The log, the progress bar and Ctrl-C."""

import contextlib
import functools
import logging
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any

from . import _c

Log = Callable[[int, str], object]  # a level of `logging`, and the message
Progress = Callable[[str, int, int], object]  # the phase, and its steps done and in all; False cancels

LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)  # by bz_severity
BAR_WIDTH = 30


def draw_bar(phase: str, done: int, total: int) -> None:
    text = f"[{'#' * (done * BAR_WIDTH // total):.<{BAR_WIDTH}}] {done / total:4.0%} {phase}" if done < total else ""
    print(f"\r{text}\033[K", end="", file=sys.stderr, flush=True)


def guarded(function: Callable[..., Any], *arguments: object) -> Any:
    """An exception cannot pass through C, so one in a callback is kept until C has returned. That gives None."""
    try:
        return function(*arguments)
    except BaseException as error:
        _c.pending.errors.append(error)
        return None


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """For calls with callbacks, on entering which Python would otherwise raise KeyboardInterrupt, before any `try`."""
    handler: Any = signal.getsignal(signal.SIGINT)
    replaces = callable(handler) and threading.current_thread() is threading.main_thread()
    if replaces:
        signal.signal(signal.SIGINT, functools.partial(guarded, handler))
    try:
        yield
    finally:
        if replaces:
            signal.signal(signal.SIGINT, handler)
        _c.pending.throw()


def allow_interrupts(context: Any) -> Any:
    """Lets signal handlers run during a run's loops and builds. Returns what the context then needs kept alive.

    A generator is entered inside its `try`, so runs need not pay for watching().
    """

    def answers() -> Generator[bool, None, None]:
        while True:
            try:
                yield not _c.pending.errors
            except GeneratorExit:
                return
            except BaseException as error:
                _c.pending.errors.append(error)

    next(generator := answers())
    poll = _c.Poll(generator.send)
    _c.lib.context_set_poll(context, poll, None)
    return poll


def monitor(log: Log | None, progress: Progress | bool | None) -> Any:
    """A bz_monitor. An exception in a callback cancels the work."""
    if progress is None:
        progress = sys.stderr is not None and sys.stderr.isatty()
    show = draw_bar if progress is True else progress or (lambda *_: True)
    write = log or logging.getLogger("braze").log

    def advance(_: int, phase: bytes, done: int, total: int) -> bool:
        return guarded(show, _c.decode(phase), done, total) is not False and not _c.pending.errors

    return _c.Monitor(
        _c.Log(lambda _, severity, text: guarded(write, LEVELS[severity], text.decode(errors="replace"))),
        _c.Progress(advance),
    )
