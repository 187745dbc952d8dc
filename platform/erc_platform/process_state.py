"""Changes to process-wide settings, which a call of the Python API undoes before it returns."""

from __future__ import annotations

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from threading import current_thread, main_thread
from typing import Any

_undo: ContextVar[ExitStack | None] = ContextVar("undo", default=None)
in_command = ContextVar("in_command", default=False)
"""Whether the process belongs to a command, and so ends after the work."""


@contextmanager
def restoring() -> Iterator[None]:
    """Undoes the changes made through this module, and those that Ray makes to the signal handlers."""
    with ExitStack() as stack:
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
