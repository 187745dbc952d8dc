"""The one sheet of an Excel workbook that has the header."""

from __future__ import annotations

import io
from datetime import timedelta
from typing import Any

from erc_platform.corpora.tables.formula_guard import without_guards
from erc_platform.corpora.tables.grid import HEADER_SEARCH_ROWS, Grid, Header
from erc_platform.corpora.text_file import plain, read_bytes
from erc_platform.errors import UserError

MOST_CELLS = 50_000_000


def read_workbook(header: Header, encoding: str | None) -> Grid:
    """A workbook states its own encoding."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(header.path)))
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=True) for name in book.sheet_names}
    except CalamineError as error:
        raise UserError(f"{header.path} does not open as a workbook ({error}). Save it as .xlsx or .csv.") from error
    tops = {name: _cells(sheet, HEADER_SEARCH_ROWS) for name, sheet in sheets.items()}
    header.find([row for rows in tops.values() for row in rows])
    fits = {name: max(map(header.fit, rows), default=0) for name, rows in tops.items()}
    name, *others = (name for name, fit in fits.items() if fit == max(fits.values()))
    if others:
        raise UserError(
            f"{header.path}: the sheets {name!r} and {others[0]!r} both hold a table. Put all in one sheet."
        )
    if sheets[name].height * sheets[name].width > MOST_CELLS:
        raise UserError(f"{header.path} spans over {MOST_CELLS:,} cells. Delete stray cells, or save it as .csv.")
    rows, above = _cells(sheets[name]), header.find(tops[name])
    for (top, left), (bottom, _) in sheets[name].merged_cell_ranges or ():  # The first cell alone holds the value.
        for row in rows[top + 1 : bottom + 1] if top > above else ():
            row[left : left + 1] = rows[top][left : left + 1]
    return Grid(above + 1, rows[above], [(n, row) for n, row in enumerate(rows, start=1) if n > above + 1 and any(row)])


def _cells(sheet: Any, most_rows: int | None = None) -> list[list[str]]:
    """Returns the rows as text. A CSV file that a spreadsheet saved as a workbook still has its formula guards."""
    return [without_guards(map(_text, row)) for row in sheet.to_python(skip_empty_area=False, nrows=most_rows)]


def _text(value: object) -> str:
    """As the cell would be saved in a CSV file."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool):
        return str(value).upper()
    return f"{value:.15g}" if isinstance(value, float) else plain(str(value)).replace("\r\n", "\n")
