"""A folder of recordings with a subfolder for each label, or with those under train, dev and test."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.own_columns import medium_of, some
from erc_platform.corpora.own_table import read_own_table
from erc_platform.corpora.searching import entries
from erc_platform.corpora.splits import SPLIT_NAMES
from erc_platform.corpora.tables.in_memory import InMemory
from erc_platform.errors import UserError
from erc_platform.io.locations import Location

DEPTH = 6


def read_label_folders(
    path: Location, labels: Sequence[str] = (), seed: int = 0, draws_splits: bool = True
) -> Manifest:
    """A file's label is the name of the first folder on its way, after a split's. Each file is one utterance."""
    if not path.is_dir():
        raise UserError(f"{path} is a file. Give a folder that has a subfolder of recordings for each label.")
    root = path.resolve()
    files = [file for file in entries(root, DEPTH) if not file.is_dir()]
    ways = [str(file).removeprefix(f"{root}/").split("/") for file in files]
    recordings = [way for way in ways if medium_of(way[-1])]
    has_splits = all(way[0].lower() in SPLIT_NAMES for way in recordings if way[1:])
    if not (placed := [way for way in recordings if len(way) > 1 + has_splits]):
        raise UserError(f"{path} has no subfolder with recordings. Put each label's files in a folder of its name.")
    rows = [{"file": "/".join(way), "label": way[has_splits], "split": way[0] if has_splits else ""} for way in placed]
    source: Any = InMemory(pa.Table.from_pylist(rows), root, str(path))
    corpus = read_own_table(source, labels=labels, seed=seed, draws_splits=draws_splits, task="classes")
    remarks = [f"Read the subfolders as labels: {', '.join(corpus.labels)}."] * (not labels)
    if loose := ["/".join(way) for way in recordings if len(way) <= 1 + has_splits]:
        remarks.append(f"These recordings are in no label's folder, and are left out: {some(loose)}.")
    if others := Counter(way[-1].rpartition(".")[2].lower() for way in ways if way[1:] and not medium_of(way[-1])):
        remarks.append(f"Files that are not recordings are left out: {some([f'{n} {e}' for e, n in others.items()])}.")
    if draws_splits and not has_splits:
        remarks.append("The folders name no speakers, so one voice may be in train and in test. A table can name them.")
    on_rows = [remark for remark in corpus.remarks if not remark.startswith("Read the column")]
    return replace(corpus, corpus="folders", remarks=(*remarks, *on_rows))
