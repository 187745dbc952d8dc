"""Shows results and progress in a terminal, a log or a notebook. Users' text and paths print as they are."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

import rich.table
from rich import box
from rich.console import Console
from tqdm import tqdm

from erc_platform.progress import Advance, Progress
from erc_platform.results import Result

LOG_INTERVAL_SECONDS = 15
BAR = "{desc} |{bar:20}| {n_fmt}/{total_fmt} {unit}, {remaining} left{postfix}"
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False, force_jupyter=False)
    if not console.is_terminal:
        console.width = 200
    return console


def _printable(text: object, console: Console) -> str:
    """Control codes, and characters that the terminal's encoding lacks, are spelt out."""
    plain = CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", str(text))
    return plain.encode(console.encoding, "backslashreplace").decode(console.encoding)


def say(message: str, stderr: bool = False) -> None:
    console = _console(stderr)
    console.print(_printable(message, console), soft_wrap=True)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    console, grid = _console(), rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in header:
        grid.add_column(_printable(name, console), overflow="fold")
    for row in rows:
        grid.add_row(*(_printable(cell, console) for cell in row))
    say(f"\n{title}")
    console.print(grid)


def show(result: Result) -> None:
    for block in result.blocks():
        if isinstance(block, str):
            say(block)
        else:
            table(block.title, block.header, block.rows)


class ConsoleProgress(Progress):
    """Writes to standard error: bars in a terminal or a notebook, and an occasional line in a log."""

    def note(self, message: str) -> None:
        with tqdm.external_write_mode(sys.stderr):
            say(message, stderr=True)

    @contextmanager
    def task(self, title: str, total: int, unit: str) -> Iterator[Advance]:
        if not (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")):
            yield self._logger(title, total, unit)
            return
        with tqdm(desc=_printable(title, _console(True)), total=total, unit=unit, bar_format=BAR, miniters=0) as bar:

            def advance(count: int, status: str = "") -> None:
                bar.set_postfix_str(status, refresh=False)
                bar.update(count)

            yield advance

    def _logger(self, title: str, total: int, unit: str) -> Advance:
        done, logged = 0, monotonic()

        def advance(count: int, status: str = "") -> None:
            nonlocal done, logged
            done += count
            if (count and done >= total) or ((count or status) and monotonic() - logged > LOG_INTERVAL_SECONDS):
                logged = monotonic()
                self.note(f"{title}: {done}/{total} {unit}{f', {status}' if status else ''}")

        return advance
