"""What every format of table is read into, and how its header is recognised."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from erc_platform.corpora.targets import NONE_APPLIES, SEPARATOR
from erc_platform.errors import UserError
from erc_platform.io.locations import Location
from erc_platform.process_state import scoped_lru_cache

HEADER_SEARCH_ROWS = 20


@scoped_lru_cache
def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def stripped(cells: Iterable[str]) -> list[str]:
    # str.strip() alone would take U+0085, which some files hold in place of an ellipsis.
    return [cell.strip(" \t\n") for cell in cells]


def listed(values: Iterable[object]) -> str:
    """A list of labels as one cell."""
    return SEPARATOR.join(map(str, values)) or NONE_APPLIES


@dataclass(frozen=True)
class Grid:
    line: int
    """The header's."""
    titles: list[str]
    rows: list[tuple[int, list[str]]]
    """The line number and the cells of each row below it that is not empty."""
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Header:
    """The one that is looked for in a file."""

    path: Location
    spellings: Mapping[str, Sequence[str]]
    """By column, best first."""
    required: Sequence[str]
    remedy: str
    sufficient: Sequence[str] = ()
    """A row with any of these columns is a header too, if no row has the required ones."""
    may_list: str = ""
    """The column whose cells may be lists."""

    def places(self, titles: Sequence[str]) -> dict[str, int]:
        """Of the columns that this row names."""
        names = list(map(plain_name, titles))
        found = {column: [s for s in map(plain_name, own) if s in names] for column, own in self.spellings.items()}
        return {column: names.index(spellings[0]) for column, spellings in found.items() if spellings}

    def missing(self, titles: Sequence[str]) -> list[str]:
        places = self.places(titles)
        return [column for column in self.required if column not in places]

    def fit(self, titles: Sequence[str]) -> float:
        """How surely this row is the header, and 0 if it cannot be. A title such as "Audio" names fewer columns."""
        places = self.places(titles)
        return math.inf if not self.missing(titles) else len(places) * any(name in places for name in self.sufficient)

    def find(self, rows: Sequence[Sequence[str]]) -> int:
        """Its place among these rows."""
        if any(fits := list(map(self.fit, rows))):
            return fits.index(max(fits))
        missing = [self.missing(row) for row in rows]
        lacking, all_ = (
            [self.spellings[c][0] for c in cs] for cs in (min([self.required, *missing], key=len), self.required)
        )
        otherwise = f", or {self.sufficient[0]}" if self.sufficient else ""
        raise UserError(
            f"{self.path} has no column {', '.join(lacking)} in its first {HEADER_SEARCH_ROWS} lines. "
            f"It must be a table whose header names {', '.join(all_)}{otherwise}. {self.remedy}".rstrip()
        )
