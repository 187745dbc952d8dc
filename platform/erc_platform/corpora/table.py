"""Reads a delimited text table as people and spreadsheets save it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence

from erc_platform.errors import UserError
from erc_platform.locations import Location

DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 20


def read_text(path: Location) -> str:
    from bs4.dammit import UnicodeDammit

    try:
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error
    # Invisible in a spreadsheet, but other tokens to a text encoder.
    return io.StringIO(text.replace("\xa0", " ").replace("\0", ""), newline=None).read()


def read_table(
    path: Location, required: Sequence[str], optional: Sequence[str] = (), remedy: str = ""
) -> list[tuple[int, dict[str, str]]]:
    """Each row's line number and its cells under the given column names, as stripped text.

    The header is the first row that holds every required name, whatever their case, spacing and punctuation.
    `remedy` is for a file that has none.
    """
    text = read_text(path)
    delimiter, header_line, header = _find_header(path, text, required, remedy)
    wanted = {name: header.index(plain_name(name)) for name in (*required, *optional) if plain_name(name) in header}
    if twice := [name for name in wanted if header.count(plain_name(name)) > 1]:
        raise UserError(f"{path}, line {header_line}: two columns are named {twice[0]}. Keep one.")
    width = max(index for index, name in enumerate(header) if name) + 1

    rows = []
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            # str.strip() alone would take U+0085, which some files hold in place of an ellipsis.
            cells = [cell.strip(" \t\n") for cell in cells]
            if reader.line_num <= header_line or not any(cells):
                continue
            if len(cells) <= max(wanted[name] for name in required) or any(cells[len(header) :]):
                raise UserError(
                    f"{path}, line {reader.line_num}: {len(cells)} cells under a header of {width}. "
                    "Mend or delete the row; a quotation mark may be missing, or the file cut short."
                )
            rows.append((reader.line_num, {name: "".join(cells[i : i + 1]) for name, i in wanted.items()}))
    except csv.Error as error:
        raise UserError(
            f"{path}, line {reader.line_num}: {error}. Look for a stray quotation mark at or above it."
        ) from error
    if not rows:
        raise UserError(f"{path} has a header and no rows. Download or export it again.")
    return rows


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _find_header(path: Location, text: str, required: Sequence[str], remedy: str) -> tuple[str, int, list[str]]:
    fewest_missing = list(required)
    for number, line in enumerate(io.StringIO(text).readlines()[:HEADER_SEARCH_ROWS], start=1):
        for delimiter in DELIMITERS:
            header = [plain_name(cell) for cell in line.split(delimiter)]
            missing = [name for name in required if plain_name(name) not in header]
            if not missing:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                return delimiter, number, [plain_name(cell) for cell in cells]
            fewest_missing = min(fewest_missing, missing, key=len)
    raise UserError(
        f"{path} has no column {', '.join(fewest_missing)} in its first {HEADER_SEARCH_ROWS} lines. "
        f"It must be a CSV file whose header names {', '.join(required)}. {remedy}".rstrip()
    )
