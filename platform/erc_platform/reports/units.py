"""Finds the units that a protocol holds out: folds, speakers or dialogues.

Rows of one unit are not independent, so an interval or a test resamples whole units.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from erc_platform.runs.run import Run
from erc_platform.runs.unit_columns import COPY_GROUP, NEW_SPEAKER

FOLDS_BY_COLUMN = re.compile(r"\d+ folds by ")
HELD_OUT_SPEAKERS = {
    "test": re.compile(r"no tested speaker in train|(splits|folds) drawn by speaker|each speaker left|\d as test"),
    "dev": re.compile(r"(splits drawn|from train|train part) by speaker"),
}
SHARED_SPEAKERS = {
    "test": re.compile(r"drawn by dialogue|train's speakers in test|with tested speakers in train"),
    "dev": re.compile(r"drawn"),
}
"""By split, what the protocol of a run from version 0.2.0 or earlier says about that split's speakers."""
CORPORA_SPLIT_BY_DIALOGUE = ("meld", "emorynlp", "dailydialog")


@dataclass(frozen=True)
class Units:
    """A grouping of a split's labelled rows."""

    name: str
    """In the plural, such as "speakers"."""
    numbers: np.ndarray
    """[labelled rows]: each row's unit, from 0."""

    @classmethod
    def from_keys(cls, name: str, keys: Iterable[Hashable]) -> Units:
        """Puts rows that have the same key in one unit."""
        numbers: dict[Hashable, int] = {}
        return cls(name, np.array([numbers.setdefault(key, len(numbers)) for key in keys], int))

    def __len__(self) -> int:
        return len(np.unique(self.numbers))

    def __str__(self) -> str:
        return f"{len(self):,} {self.name}"


def dialogue_units(rows: Sequence[dict[str, Any]]) -> Units:
    """Makes each dialogue a unit. A lone recording or text is a dialogue of one turn."""
    return Units.from_keys("dialogues", (row["dialogue_id"] for row in rows if row["label"]))


def held_out_units(runs: Sequence[Run], split: str, rows: Sequence[dict[str, Any]]) -> Units | None:
    """Returns the units that a run, or the folds of a cross-validation, held out as `split`.

    Returns None for an export that has neither its speakers nor the `unit_columns`, and may have held speakers out.
    """
    if split == "test" and len(runs) > 1 and FOLDS_BY_COLUMN.search(runs[0].record["protocol"]):
        return Units.from_keys("folds", (row["fold"] for row in rows if row["label"]))
    tables = [pq.read_table(run.folder / "utterances.parquet") for run in runs]
    utterances = pa.concat_tables(tables, promote_options="default")
    if not all(NEW_SPEAKER in table.column_names for table in tables):
        new_speakers = _infer_new_speakers(runs[0], split, utterances)
        if new_speakers is None:
            return None
        return group_rows(
            [row | {NEW_SPEAKER: row["speaker"]} if row["speaker"] in new_speakers else row for row in rows]
        )
    recorded = utterances.filter(pc.field("split") == split).select([NEW_SPEAKER, COPY_GROUP]).to_pylist()
    return group_rows([row | columns for row, columns in zip(rows, recorded, strict=True)])


def group_rows(rows: Sequence[dict[str, Any]]) -> Units:
    """Joins the rows that share a dialogue, a speaker who is not in train, or a set of duplicates.

    If one group then has most of the rows and of those speakers, little is left to resample, so each speaker is a
    unit instead.
    """
    rows = [row for row in rows if row["label"]]
    speakers = [row.get(NEW_SPEAKER) for row in rows]
    dialogues = _link([row["dialogue_id"] for row in rows], [row.get(COPY_GROUP) for row in rows])
    groups = _link(dialogues, speakers)
    if _one_group_has_most(groups, speakers):
        keys = [(dialogue,) if name is None else name for dialogue, name in zip(dialogues, speakers, strict=True)]
        return Units.from_keys("speakers and dialogues" if None in speakers else "speakers", keys)
    if None not in speakers:
        name = "speakers" if len(set(groups)) == len(set(speakers)) else "groups of speakers"
    elif len(set(groups)) < len(set(dialogues)):
        name = "groups of dialogues, joined by speakers who are not in train"
    else:
        name = "dialogues" if len(set(groups)) == len(dialogue_units(rows)) else "distinct dialogues"
    return Units.from_keys(name, groups)


def _link(keys: Sequence[Hashable], links: Sequence[Hashable | None]) -> list[Hashable]:
    """Returns each row's group, where rows with the same key or the same link are in one group. None links nothing."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(keys)
    first_keys: dict[Hashable, Hashable] = {}
    for key, link in zip(keys, links, strict=True):
        if link is not None:
            groups.merge(key, first_keys.setdefault(link, key))
    return [groups[key] for key in keys]


def _one_group_has_most(groups: Sequence[Hashable], speakers: Sequence[Hashable | None]) -> bool:
    """Returns whether one group has most of the rows, and several speakers who are most of the speakers."""
    largest, size = Counter(groups).most_common(1)[0]
    everyone = set(speakers) - {None}
    members = {speaker for speaker, group in zip(speakers, groups, strict=True) if group == largest} - {None}
    return size > len(groups) / 2 and len(members) > max(len(everyone) / 2, 1)


def with_unit_columns(run: Run) -> pa.Table:
    """Returns the run's utterances, with the `unit_columns` inferred if it is from before they were recorded.

    An export needs them, since it withholds the speakers' names.
    """
    utterances = pq.read_table(run.folder / "utterances.parquet")
    if NEW_SPEAKER in utterances.column_names:
        return utterances
    numbers: dict[str, int] = {}
    new_speakers = {split: _infer_new_speakers(run, split, utterances) for split in ("dev", "test")}
    column = []
    for row in utterances.select(["split", "speaker"]).to_pylist():
        speakers = new_speakers[row["split"]]
        if speakers is None:
            return utterances
        column.append(numbers.setdefault(row["speaker"], len(numbers)) if row["speaker"] in speakers else None)
    utterances = utterances.append_column(NEW_SPEAKER, pa.array(column, pa.int32()))
    return utterances.append_column(COPY_GROUP, pa.nulls(len(utterances), pa.int32()))


def _infer_new_speakers(run: Run, split: str, utterances: pa.Table) -> set[str] | None:
    """Returns the speakers who may not be in train, for a run without the `unit_columns`, or None if it has no names.

    Where the protocol does not say, they are taken to be new. If that is wrong, the interval is only wider.
    """
    protocol = run.record["protocol"]
    held_out = HELD_OUT_SPEAKERS[split].search(protocol)
    if not held_out and (SHARED_SPEAKERS[split].search(protocol) or run.record["corpus"] in CORPORA_SPLIT_BY_DIALOGUE):
        return set()
    if any("speakers" in withheld for withheld in run.record.get("withheld", ())):
        return None
    rows = utterances.select(["split", "dialogue_id", "speaker"]).to_pylist()
    speakers = {row["speaker"] for row in rows if row["split"] == split} - {""}
    in_other_split = {row["speaker"] for row in rows if row["split"] != split}
    if held_out or not speakers & in_other_split:
        return speakers
    if "dev drawn" in protocol:  # Dev's speakers came from train.
        return speakers - in_other_split
    # A cast that meets itself throughout dev and test, or one lone voice, cannot have been split by speaker.
    names = [row["speaker"] for row in rows]
    groups = _link([row["dialogue_id"] for row in rows], names)
    return set() if len(speakers) == 1 or _one_group_has_most(groups, names) else speakers
