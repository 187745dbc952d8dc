"""A stored feature as a Ray dataset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import ray.data

from erc_platform.corpora.dialogues import Dialogue, shards
from erc_platform.distributed.connect import connect
from erc_platform.distributed.shipping import WithPlugins
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.features.stored import read_labelled

BLOCK_ROWS = 256


def as_dataset(spec: FeatureSpec, store: Store, dialogues: Sequence[Dialogue]) -> ray.data.Dataset:
    """A dialogue is never split between two blocks."""
    connect()
    groups = shards(dialogues, BLOCK_ROWS)
    shared: Any = ray.put(WithPlugins((spec, store, groups)))

    def read(batch: Any) -> pa.Table:
        spec, store, groups = ray.get(shared)
        return read_labelled(spec, store, [dialogue for number in batch["id"] for dialogue in groups[number]])

    return ray.data.range(len(groups), override_num_blocks=len(groups)).map_batches(read, batch_size=1)
