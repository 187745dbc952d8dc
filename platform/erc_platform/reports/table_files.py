"""An Arrow table as the bytes of a file. Users' text stays text in each format."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping

import pyarrow as pa

from erc_platform.corpora.tables.formula_guard import escape_guard
from erc_platform.errors import UserError
from erc_platform.io.records import parquet_bytes
from erc_platform.reports.formats import csv_text

SUFFIXES = (".csv", ".xlsx", ".json", ".parquet")
SHEET_ROWS, CELL_CHARACTERS = 1_048_575, 32_767


def table_bytes(sheets: Mapping[str, pa.Table], suffix: str) -> bytes:
    """Only a workbook holds more than the first."""
    table = next(iter(sheets.values()))
    if suffix == ".xlsx":
        return _workbook(sheets)
    if suffix == ".parquet":
        return parquet_bytes(table)
    if suffix == ".json":
        return json.dumps(table.to_pylist(), indent=1, ensure_ascii=False).encode()
    # Without the byte-order mark, Excel reads UTF-8 as Windows-1252.
    return csv_text([table.column_names, *(row.values() for row in table.to_pylist())]).encode("utf-8-sig")


def _workbook(sheets: Mapping[str, pa.Table]) -> bytes:
    from xlsxwriter import Workbook

    with Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        bold = book.add_format({"bold": True})
        for title, table in sheets.items():
            sheet = book.add_worksheet(title)
            for column, name in enumerate(table.column_names):
                cells = [escape_guard(cell) if isinstance(cell, str) else cell for cell in table[column].to_pylist()]
                widest = max(len(cell) for cell in (name, *cells) if isinstance(cell, str))
                if len(cells) > SHEET_ROWS or widest > CELL_CHARACTERS:
                    raise UserError("The table has more rows, or a longer text, than Excel allows. Write a .csv file.")
                sheet.set_column(column, column, min(max(widest + 2, 9), 70))
                sheet.write_string(0, column, name, bold)
                for row, cell in enumerate(cells, start=1):
                    if isinstance(cell, str):
                        sheet.write_string(row, column, cell)
                    elif cell is not None:
                        sheet.write_number(row, column, round(cell, 4))
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, len(table), table.num_columns - 1)
    return content.getvalue()
