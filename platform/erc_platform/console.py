"""Terminal output. Markup is off, so users' text and paths print as they are."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

LOG_INTERVAL_SECONDS = 15
ALIASES: dict[str, str] = {}
"""The names that users know some paths by."""
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


def aliased(text: str) -> str:
    for path, name in ALIASES.items():
        text = text.replace(path, name)
    return text


def _printable(text: object, console: Console) -> str:
    """Control codes, and characters that the terminal's encoding lacks, are spelt out."""
    plain = CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", aliased(str(text)))
    return plain.encode(console.encoding, "backslashreplace").decode(console.encoding)


def say(message: str, stderr: bool = False) -> None:
    console = _console(stderr)
    console.print(_printable(message, console), soft_wrap=True)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    console, grid = _console(), Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in header:
        grid.add_column(_printable(name, console), overflow="fold")
    for row in rows:
        grid.add_row(*(_printable(cell, console) for cell in row))
    say(f"\n{title}")
    console.print(grid)


@contextmanager
def progress(title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yields a function that counts finished work: a bar on a terminal, an occasional line in a log."""
    console = _console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), unit
    with Progress(*columns, TimeRemainingColumn(), console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=total)
        logged = monotonic()

        def advance(count: int) -> None:
            nonlocal logged
            bar.advance(task, count)
            if count and not console.is_terminal and (bar.finished or monotonic() - logged > LOG_INTERVAL_SECONDS):
                logged = monotonic()
                say(f"{title}: {bar.tasks[0].completed:.0f}/{total} {unit}", stderr=True)

        yield advance
