"""JSON Lines: an object to a line, whose keys are the headers."""

from __future__ import annotations

import json
from typing import Any

from erc_platform.corpora.tables.grid import Grid, Header, listed, plain_name, stripped
from erc_platform.corpora.text_file import plain, read_text
from erc_platform.errors import UserError

DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None)
"""Numbers stay as they are written."""


def read_json_lines(header: Header, encoding: str | None) -> Grid:
    text, records, keys = read_text(header.path, encoding), {}, dict[str, None]()
    for number, line in enumerate(text.content.split("\n"), start=1):
        if line.strip():
            try:
                record = DECODER.decode(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise UserError(f"{header.path}, line {number} is not one whole JSON object. Mend or delete it.")
            records[number] = record
            keys |= dict.fromkeys(record)
    names = {key: plain_name(key) for key in keys}
    titles = list({name: key for key, name in reversed(names.items())}.values())[::-1]
    header.find([titles])
    used = {names[titles[place]]: column for column, place in header.places(titles).items()}
    rows = []
    for number, record in records.items():
        cells = {}
        for key, value in record.items():
            where, column = f"{header.path}, line {number}: {key}", used.get(names[key])
            if isinstance(value, list) and column == header.may_list:
                value = listed(_text(each, where) for each in value)
            if column or not isinstance(value, list | dict):
                cells[names[key]] = _text(value, where)
        if any(stripped(cells.get(name, "") for name in used)):
            rows.append((number, stripped(cells.get(names[title], "") for title in titles)))
    return Grid(1, titles, rows, text.remarks)


def _text(value: Any, where: str) -> str:
    if isinstance(value, list | dict):
        raise UserError(f"{where} holds several values. Give each utterance a line, with one value under each key.")
    return "" if value is None else plain(str(value))
