"""A dialogue's rows of one feature, as the Arrow table that is stored and that models read."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from erc_platform.corpora.dialogues import Dialogue
from erc_platform.extractors.base import Extractor, Row

KEY_COLUMNS = ("dialogue_id", "utterance_id", "status", "reason")


def to_table(extractor: Extractor, dialogue: Dialogue, rows: Sequence[Row]) -> pa.Table:
    records = [
        dict(zip(KEY_COLUMNS, (u.dialogue_id, u.utterance_id, row.status, row.reason), strict=True))
        | {name: list(v) if isinstance(v, np.ndarray) and v.ndim > 1 else v for name, v in row.columns.items()}
        for u, row in zip(dialogue, rows, strict=True)
    ]
    return pa.Table.from_pylist(records, pa.schema({**dict.fromkeys(KEY_COLUMNS, pa.string()), **extractor.columns}))


def to_rows(extractor: Extractor, table: pa.Table) -> list[Row]:
    return [
        Row({name: record[name] for name in extractor.columns}, record["status"], record["reason"])
        for record in table.to_pylist()
    ]
