"""Reads a table as people and programs save it: delimited text, a workbook or JSON Lines. Every cell is text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from erc_platform.corpora.manifest import MAX_FOLDS
from erc_platform.corpora.tables.delimited import read_delimited
from erc_platform.corpora.tables.grid import Header, plain_name
from erc_platform.corpora.tables.in_memory import InMemory, read_in_memory
from erc_platform.corpora.tables.json_lines import read_json_lines
from erc_platform.corpora.tables.workbook import read_workbook
from erc_platform.errors import UserError
from erc_platform.io.locations import Location

READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), read_workbook),
    **dict.fromkeys((".jsonl", ".ndjson"), read_json_lines),
    InMemory.suffix: read_in_memory,
}


@dataclass(frozen=True)
class Table:
    rows: dict[int, dict[str, str]]
    """By line number, the stripped cells of the wanted columns that the file has."""
    headers: dict[str, str]
    """By column, the header that it has in the file."""
    unused: list[str]
    """The headers of the other columns."""
    remarks: tuple[str, ...]
    extra: dict[str, dict[int, str]]
    """By header and line, the cells of those other columns that have few values."""


def read_table(
    path: Location,
    required: Sequence[str],
    optional: Sequence[str] = (),
    spellings: Mapping[str, Sequence[str]] | None = None,
    encoding: str | None = None,
    remedy: str = "",
    sufficient: Sequence[str] = (),
    may_list: str = "",
) -> Table:
    """The header is the first row that holds every required column, whatever their case, spacing and punctuation.

    `spellings` has the headers that a column may have, best first, if not just its name. `remedy` is for a file with no
    such row. `Header` explains the last two.
    """
    wanted = {name: (spellings or {}).get(name, [name]) for name in (*required, *optional)}
    header = Header(path, wanted, required, remedy, sufficient, may_list)
    grid = READERS.get(path.suffix.lower(), read_delimited)(header, encoding)
    places, titles = header.places(grid.titles), list(map(plain_name, grid.titles))
    if twice := [grid.titles[place] for place in places.values() if titles.count(titles[place]) > 1]:
        raise UserError(f"{path}, line {grid.line}: two columns are named {twice[0]}. Keep one.")
    rows = {
        line: {name: cells[place] if place < len(cells) else "" for name, place in places.items()}
        for line, cells in grid.rows
        if cells != grid.titles  # Where files were joined.
    }
    if not rows:
        raise UserError(f"{path} has a header and no rows. Download or export it again.")
    unused = {place: title for place, title in enumerate(grid.titles) if title and place not in places.values()}
    extra = {
        title: {line: cells[place] for line, cells in grid.rows if line in rows and any(cells[place : place + 1])}
        for place, title in unused.items()
        if len({cells[place] for _, cells in grid.rows if place < len(cells)} - {"", title}) <= MAX_FOLDS
    }
    headers = {name: grid.titles[place] for name, place in places.items()}
    return Table(rows, headers, list(unused.values()), grid.remarks, extra)
