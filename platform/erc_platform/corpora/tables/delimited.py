"""Text tables whose cells are separated by commas, semicolons, tabs or bars."""

from __future__ import annotations

import csv
import io
import re

from erc_platform.corpora.tables.formula_guard import without_guards
from erc_platform.corpora.tables.grid import HEADER_SEARCH_ROWS, Grid, Header, stripped
from erc_platform.corpora.text_file import read_text
from erc_platform.errors import UserError

DELIMITERS = ",;\t|"
OFTEN_UNQUOTED = "\t|"
"""Many programs write these tables with no quoting, so a quotation mark in them may be part of the speech."""
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
LONGEST_HEADER = 100_000

Rows = list[tuple[int, list[str]]]


def read_delimited(header: Header, encoding: str | None) -> Grid:
    text = read_text(header.path, encoding)
    lines = text.content.split("\n")
    place = header.find([line.split(each) for line in lines[:HEADER_SEARCH_ROWS] for each in DELIMITERS])
    above, delimiter = place // len(DELIMITERS), DELIMITERS[place % len(DELIMITERS)]
    titles = stripped(next(csv.reader([lines[above][:LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True)))
    header.find([titles])
    rows = _rows(header, lines[above + 1 :], above + 1, delimiter, titles)
    _check_widths(header, titles, rows, ends_its_line=not lines[-1].strip())
    unguarded = [(line, without_guards(cells)) for line, cells in rows]
    return Grid(above + 1, without_guards(titles), unguarded, text.remarks)


def _rows(header: Header, lines: list[str], above: int, delimiter: str, titles: list[str]) -> Rows:
    plain: Rows = []
    if delimiter in OFTEN_UNQUOTED:
        split = ((number, stripped(line.split(delimiter))) for number, line in enumerate(lines, start=above + 1))
        plain = [(number, cells) for number, cells in split if any(cells)]
    stray = any('"' in cell and not QUOTED_CELL.fullmatch(cell) for _, cells in plain for cell in cells)
    fewest = _fewest_cells(header, titles)
    may_be_unquoted = stray and all(len(cells) >= fewest and not any(cells[len(titles) :]) for _, cells in plain)

    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        quoted = [(above + reader.line_num, cells) for cells in map(stripped, reader) if any(cells)]
    except csv.Error as error:
        if may_be_unquoted:
            return plain
        raise UserError(
            f"{header.path}, line {above + reader.line_num}: {error}. Look for a stray quotation mark at or above it."
        ) from error
    if not may_be_unquoted:
        return quoted
    # Quoting either holds a line break or a delimiter in a cell, or has swallowed whole rows, which have both.
    held = [("\n" in cell) + (delimiter in cell) for _, cells in quoted for cell in cells]
    return quoted if max(held) == 1 else plain


def _fewest_cells(header: Header, titles: list[str]) -> int:
    places = header.places(titles)
    return max(places.get(column, 0) for column in header.required) + 1


def _check_widths(header: Header, titles: list[str], rows: Rows, ends_its_line: bool) -> None:
    """Some programs leave out a row's last empty cells, and some add one to every row. A lone odd row is broken."""
    fewest, width = _fewest_cells(header, titles), max(place for place, title in enumerate(titles) if title) + 1
    short = [line for line, cells in rows if len(cells) < width]
    long = {line for line, cells in rows if len(cells) > len(titles)}
    for line, cells in rows:
        shifted = line in long and (any(cells[len(titles) :]) or len(long) < len(rows) / 2)
        cut_short = short == [line] and line == rows[-1][0] != rows[0][0] and not ends_its_line
        if len(cells) < fewest or shifted or cut_short:
            raise UserError(
                f"{header.path}, line {line}: {len(cells)} cells under a header of {width}. "
                "Mend or delete the row; a quotation mark may be missing, or the file cut short."
            )
