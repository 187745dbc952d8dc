"""How running work tells its caller what it is doing. Nothing here prints.

The caller's `Progress` is held in a context variable, so that a download or a wait deep in a call can report to it.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from threading import Thread
from typing import Protocol


class Advance(Protocol):
    def __call__(self, count: int, status: str = "", /) -> None:
        """Counts `count` more units of finished work. `status` is a few words on the latest."""


class Progress:
    """Receives the messages and the counts of running work. This base class ignores them.

    Pass a subclass as `progress=` to send them elsewhere, such as to a log.
    """

    def note(self, message: str) -> None:
        """One line for the user."""

    @contextmanager
    def task(self, title: str, total: int, unit: str) -> Iterator[Advance]:
        """Around a piece of work of `total` units. Yields the function that counts them."""
        yield lambda count, status="": None


class _Logged(Progress):
    """For a caller that gave none, such as `Predictor`. Python shows a warning unless logging is set up otherwise."""

    def note(self, message: str) -> None:
        logging.getLogger("erc_platform").warning(message)


_LOGGED: Progress = _Logged()
_current = ContextVar("progress", default=_LOGGED)


@contextmanager
def reporting_to(progress: Progress) -> Iterator[None]:
    token = _current.set(progress)
    try:
        yield
    finally:
        _current.reset(token)


def note(message: str) -> None:
    _current.get().note(message)


def task(title: str, total: int, unit: str) -> AbstractContextManager[Advance]:
    return _current.get().task(title, total, unit)


def start_thread(work: Callable[[], None]) -> Thread:
    """A daemon thread that reports to the same `Progress`."""
    thread = Thread(target=copy_context().run, args=(work,), daemon=True)
    thread.start()
    return thread


@contextmanager
def shares(advance: Advance, units: int) -> Iterator[Callable[[float], None]]:
    """For a part of a task with so many units, which tells the share of it that is done. At the end, all count."""
    counted = 0

    def reached(share: float) -> None:
        nonlocal counted
        advance(more := max(int(min(share, 1) * units) - counted, 0))
        counted += more

    yield reached
    reached(1)
