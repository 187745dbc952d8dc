"""What the readers of downloaded corpora share: finding their files, however they were unpacked."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from erc_platform.corpora.text_file import read_bytes
from erc_platform.errors import UserError
from erc_platform.io.locations import Location

SEARCH_DEPTH = 3


def entries(folder: Location, depth: int = SEARCH_DEPTH, closed: Collection[str] = ()) -> Iterator[Location]:
    """What lies under a folder, leaving out hidden files and the contents of the `closed` folders."""
    if isinstance(folder, Path) and not os.access(folder, os.R_OK | os.X_OK):
        return
    found: list[Location] = [*folder.iterdir()]
    for entry in sorted(found, key=str):
        if not entry.name.startswith(".") and entry.name != "__MACOSX":
            yield entry
            if depth > 1 and entry.is_dir() and entry.name.lower() not in closed:
                yield from entries(entry, depth - 1, closed)


def only_file(folder: Location, name: str, remedy: str) -> Location:
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give the folder that holds {name} and the other splits.")
    if not (files := [entry for entry in entries(folder) if entry.name.lower() == name]):
        raise UserError(f"{folder} has no {name}, here or in its subfolders. {remedy}")
    if other := next((file for file in files[1:] if read_bytes(file) != read_bytes(files[0])), None):
        raise UserError(f"{files[0]} and {other} differ. Give the folder of one copy.")
    return files[0]


def whole_number(cells: Mapping[str, str], column: str, where: str) -> int:
    if not (match := re.fullmatch(r"(\d+)(?:[.,]0{1,2})?", cells[column])):
        raise UserError(f"{where}: {column} is {cells[column]!r}, not a whole number. Mend or delete the row.")
    return int(match[1])
