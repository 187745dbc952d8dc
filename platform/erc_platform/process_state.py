"""What lasts only as long as a command or a call of the Python API: changes to process-wide settings, and caches."""

from __future__ import annotations

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from threading import current_thread, main_thread
from typing import Any, TypeVar

T = TypeVar("T")
CACHE_SIZE = 1 << 16

_undo: ContextVar[ExitStack | None] = ContextVar("undo", default=None)
in_command = ContextVar("in_command", default=False)
"""Whether the process belongs to a command, and so ends after the work."""
_caches: ContextVar[dict[object, Any] | None] = ContextVar("caches", default=None)
_clear_functions: list[Callable[[], None]] = []


@contextmanager
def restoring() -> Iterator[None]:
    """Undoes the changes made through this module, and those that Ray makes to the signal handlers.

    It is also a `caching` block.
    """
    with caching(), ExitStack() as stack:
        stack.callback(_undo.reset, _undo.set(stack))
        stack.callback(setattr, sys, "excepthook", sys.excepthook)
        for number in (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ():
            if (handler := signal.getsignal(number)) is not None:
                stack.callback(signal.signal, number, handler)
        yield


def on_exit(undo: Callable[..., Any], *arguments: Any) -> None:
    """Calls `undo` when the innermost `restoring` ends. Outside one, as in a Ray worker, it is never called."""
    if stack := _undo.get():
        stack.callback(undo, *arguments)


@contextmanager
def caching() -> Iterator[None]:
    """Keeps caches until the outermost such block ends. The next call then finds no old data in them."""
    if is_caching():
        yield
        return
    token = _caches.set({})
    try:
        yield
    finally:
        _caches.reset(token)
        for clear in _clear_functions:
            clear()


def is_caching() -> bool:
    return _caches.get() is not None


def scoped_cache(owner: object) -> dict[Any, Any]:
    """Returns the dictionary that `owner` has in the open `caching` block. Outside one, it is always a new one."""
    caches = _caches.get()
    return {} if caches is None else caches.setdefault(owner, {})


def scoped_lru_cache(function: Callable[[str], T]) -> Callable[[str], T]:
    """Gives a pure function an `lru_cache` that is emptied whenever an outermost `caching` block ends."""
    cached = lru_cache(CACHE_SIZE)(function)
    _clear_functions.append(cached.cache_clear)
    return cached


def set_log_level(name: str, level: int) -> None:
    logger = logging.getLogger(name)
    on_exit(logger.setLevel, logger.level)
    logger.setLevel(level)


def set_environment(values: Mapping[str, str], overwrite: bool = True) -> None:
    for name, value in values.items():
        if name not in os.environ:
            on_exit(os.environ.pop, name, None)
        elif overwrite:
            on_exit(os.environ.update, {name: os.environ[name]})
        else:
            continue
        os.environ[name] = value


def interrupt_on_sigterm() -> None:
    """`ray job stop` sends SIGTERM. It then ends the work as Ctrl-C does, and not at once."""
    if current_thread() is main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
