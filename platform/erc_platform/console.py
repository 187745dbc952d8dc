"""Terminal output. Markup is off, so users' text and paths print as they are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

LOG_INTERVAL_SECONDS = 15


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


def say(message: str, stderr: bool = False) -> None:
    _console(stderr).print(message, soft_wrap=True)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in header:
        grid.add_column(name, overflow="fold")
    for row in rows:
        grid.add_row(*map(str, row))
    say(f"\n{title}")
    _console().print(grid)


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
            if not console.is_terminal and (bar.finished or monotonic() - logged > LOG_INTERVAL_SECONDS):
                logged = monotonic()
                say(f"{title}: {bar.tasks[0].completed:.0f}/{total} {unit}", stderr=True)

        yield advance
