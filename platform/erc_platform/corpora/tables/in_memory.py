"""A pandas DataFrame or an Arrow table, which stands in for a table's file."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from erc_platform.corpora.manifest import MAX_FOLDS
from erc_platform.corpora.tables.grid import Grid, Header, listed, stripped
from erc_platform.errors import UserError

SEVERAL = (list, dict, tuple, set, np.ndarray)


def is_table(source: object) -> bool:
    pandas = sys.modules.get("pandas")  # Whoever has a DataFrame has imported it.
    return isinstance(source, pa.Table) or bool(pandas and isinstance(source, pandas.DataFrame))


@dataclass(frozen=True)
class InMemory:
    """It has as much of `Path` as the table readers use. A line in their messages is a row's position, from 0."""

    table: Any
    folder: Any = Path()
    """Where relative paths of recordings start."""
    title: str = "The table"
    suffix = "in memory"

    def __str__(self) -> str:
        return self.title

    def is_dir(self) -> bool:
        return False

    def absolute(self) -> Path:
        return self.folder.absolute() / "table"


def read_in_memory(header: Header, encoding: str | None) -> Grid:
    source: Any = header.path
    frame = source.table.to_pandas(integer_object_nulls=True) if isinstance(source.table, pa.Table) else source.table
    if named := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(named)
    header.find([titles := list(map(str, frame.columns))])
    places, empty = header.places(titles), frame.isna().to_numpy()
    used, lists = set(places.values()), places.get(header.may_list)
    kept = used | {n for n in range(len(titles)) if n not in used and _has_few_values(frame.iloc[:, n])}
    rows = []
    for line, cells in enumerate(frame.itertuples(index=False, name=None)):
        texts = (
            _text(c, titles[n], n == lists) if n in kept and not empty[line, n] else "" for n, c in enumerate(cells)
        )
        rows.append((line, stripped(texts)))
    return Grid(0, titles, [(line, cells) for line, cells in rows if any(cells[n] for n in used)])


def _has_few_values(column: Any) -> bool:
    """Other columns, such as those of vectors, are never turned into text."""
    return (
        not (column.dtype == object and any(isinstance(v, SEVERAL) for v in column)) and column.nunique() <= MAX_FOLDS
    )


def _text(value: Any, title: str, may_list: bool = False) -> str:
    if isinstance(value, SEVERAL):
        if may_list and not isinstance(value, dict):
            return listed(_text(each, title) for each in value)
        raise UserError(f"The table's column {title} holds several values in a cell. Give each utterance a row.")
    if isinstance(value, timedelta):
        value = value.total_seconds()
    # One empty cell turns a column of whole numbers into floats, and the id 7 must not become 7.0.
    return np.format_float_positional(value, trim="-") if isinstance(value, float | np.floating) else str(value)
