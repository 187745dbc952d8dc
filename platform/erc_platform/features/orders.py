"""Shards in Arrow, the form in which they reach Ray Data. An utterance travels without its label or split.

A block is one row that lists its utterances. With GPUs, Ray insists on a batch size, and would cut or join longer ones.
"""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

import pyarrow as pa

from erc_platform.corpora.dialogues import Compressed, Utterance
from erc_platform.corpora.manifest import MEDIA
from erc_platform.corpora.manifest_file import SCHEMA
from erc_platform.extractors.inference.batching import batched
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.task_groups import Shard, TaskGroup

MOST_BLOCKS = 4096
"""For one group. Ray keeps records of each block, so in a larger job a block holds several shards."""
BLOCKS_TO_AN_ACTOR = 32
OF_A_SEGMENT = ("start", "end", "region", "audio_is_cut")
PATHS = ("audio_path", "video_path")
"""They travel as bytes, since a file's name need not be valid Unicode."""
UNREAD: dict[str, Any] = {"split": "", "turn": 0, "speaker": "", "text": ""}
OF_A_DIALOGUE = pa.schema(
    {
        "shard": pa.int32(),
        "lacks": pa.list_(pa.int16()),
        "stems": pa.map_(pa.string(), pa.string()),
    }
)
"""Filled in a dialogue's first utterance alone. With the driver's `stems`, both ends agree on its files' names."""


def _with_upstream(specs: Sequence[FeatureSpec]) -> list[FeatureSpec]:
    found = list(specs)
    for spec in found:
        found += filter(None, [spec.upstream])
    return found


def _columns(specs: Sequence[FeatureSpec]) -> pa.Schema:
    names = ["dialogue_id", "utterance_id"]
    for name in (name for spec in specs for name in spec.extractor.reads):
        names += [f"{name}_path", f"{name}_digest", *OF_A_SEGMENT] if name in MEDIA else [name]
    return pa.schema({name: pa.binary() if name in PATHS else SCHEMA.field(name).type for name in names})


def to_blocks(number: int, group: TaskGroup, actors: int, on_gpu: bool) -> Iterator[pa.Table]:
    """`number` tells an actor which group they belong to."""
    specs, shards = _with_upstream(group.specs), list(group.shards(actors, on_gpu))
    columns, keyed = _columns(specs), {spec.keyed_by: spec for spec in specs}
    values, blank = attrgetter(*columns.names), (None,) * len(OF_A_DIALOGUE)
    for block in batched(shards, math.ceil(len(shards) / max(MOST_BLOCKS, BLOCKS_TO_AN_ACTOR * actors))):
        rows = []
        for place, dialogue, lacks in ((n, *each) for n, shard in enumerate(block) for each in shard):
            about = place, lacks, {key: spec.stem(dialogue) for key, spec in keyed.items()}
            rows += [(*values(u), *(blank if turn else about)) for turn, u in enumerate(dialogue)]
        schema = pa.schema([*columns, *OF_A_DIALOGUE])
        cells = dict(zip(schema.names, zip(*rows, strict=True), strict=True))
        paths = {name: [path and os.fsencode(path) for path in cells[name]] for name in PATHS if name in cells}
        utterances = pa.record_batch(cells | paths, schema=schema).to_struct_array()
        yield pa.table({"group": [number], "utterances": pa.ListArray.from_arrays([0, len(rows)], utterances)})


def from_block(block: pa.Table) -> tuple[int, list[Shard]]:
    """The group's number, and the shards."""

    def utterance(row: dict[str, Any]) -> Utterance:
        paths: dict[str, Any] = {name: os.fsdecode(row[name]) for name in PATHS if row.get(name)}
        return Utterance(**UNREAD | {name: row[name] for name in row.keys() - OF_A_DIALOGUE.names} | paths)

    shards = defaultdict[int, Shard](list)
    for _, own in groupby(block["utterances"][0].values.to_pylist(), itemgetter("dialogue_id")):
        dialogue = Compressed(map(utterance, rows := list(own)))
        dialogue.stems = tuple(rows[0]["stems"])
        shards[rows[0]["shard"]].append((dialogue, rows[0]["lacks"]))
    return block["group"][0].as_py(), list(shards.values())
