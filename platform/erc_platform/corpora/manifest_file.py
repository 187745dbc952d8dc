"""A manifest's Parquet form."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from erc_platform.corpora.dialogues import Utterance, group_dialogues
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.errors import UserError, check_format
from erc_platform.io.locations import Location, beside
from erc_platform.io.records import write_whole

FORMAT_VERSION = 1
METADATA_KEY = b"erc_platform"
ROWS_AT_A_TIME = 1024
REQUIRED = ("split", "dialogue_id", "utterance_id", "turn", "speaker", "text")
SCHEMA = pa.schema(
    {
        "split": pa.string(),
        "dialogue_id": pa.string(),
        "utterance_id": pa.string(),
        "turn": pa.int32(),
        "speaker": pa.string(),
        "text": pa.string(),
        "label": pa.string(),
        "audio_path": pa.string(),
        "video_path": pa.string(),
        "start": pa.float64(),
        "end": pa.float64(),
        "region": pa.list_(pa.float64()),
        "audio_digest": pa.string(),
        "video_digest": pa.string(),
        "note": pa.string(),
        "audio_is_cut": pa.bool_(),
        "stated_seconds": pa.float64(),
    }
)


def write_manifest(manifest: Manifest, path: Path) -> None:
    about = {"corpus": manifest.corpus, "labels": manifest.labels, "protocol": manifest.protocol}
    metadata = {"format_version": FORMAT_VERSION, **about, "remarks": manifest.remarks}
    table = pa.Table.from_pylist(
        [asdict(u) for u in manifest], SCHEMA.with_metadata({METADATA_KEY: json.dumps(metadata)})
    )
    pq.write_table(table, buffer := pa.BufferOutputStream())
    write_whole(path, buffer.getvalue().to_pybytes())


def read_manifest(path: Location) -> Manifest:
    """Also accepts a manifest edited in pandas, which drops the metadata: the labels are then those that occur."""
    try:
        file = pq.ParquetFile(pa.BufferReader(path.read_bytes()))
        if missing := [name for name in REQUIRED if name not in file.schema_arrow.names]:
            raise UserError(f"{path} is not a manifest: it lacks {', '.join(missing)}. Make one with `erc prepare`.")
        metadata = json.loads((file.schema_arrow.metadata or {}).get(METADATA_KEY, b"{}"))
        check_format(metadata.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
        labels = metadata.get("labels")
        dialogues = group_dialogues(_checked(row, path, n, labels) for n, row in enumerate(_rows(file), start=1))
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable manifest ({error}). Make it again with `erc prepare`.") from error
    labels = labels or sorted({u.label for dialogue in dialogues for u in dialogue if u.label})
    if not dialogues:
        raise UserError(f"{path} has no rows. Make it again with `erc prepare`.")
    for dialogue in dialogues:
        where = f"{path}: dialogue {dialogue[0].dialogue_id}"
        if len({u.split for u in dialogue}) > 1:
            raise UserError(f"{where} is in more than one split. Keep each dialogue in one, under its own id.")
        for column in ("utterance_id", "turn"):
            value, count = Counter(getattr(u, column) for u in dialogue).most_common(1)[0]
            if count > 1:
                raise UserError(f"{where} has {count} rows with {column} {value}. Keep one.")
    corpus, protocol = metadata.get("corpus", "manifest"), metadata.get("protocol", "")
    return Manifest(str(path), corpus, tuple(labels), dialogues, tuple(metadata.get("remarks", ())), protocol)


def is_as_written(path: Path) -> bool:
    """Whether it is a manifest that no other program has saved since, which drops the metadata."""
    try:
        return METADATA_KEY in ((schema := pq.read_schema(path)).metadata or {}) and set(REQUIRED) <= set(schema.names)
    except (pa.ArrowException, OSError):
        return False


def _rows(file: pq.ParquetFile) -> Iterator[dict[str, Any]]:
    columns = pa.schema(field for field in SCHEMA if field.name in file.schema_arrow.names)
    for batch in file.iter_batches(ROWS_AT_A_TIME, columns=columns.names, use_threads=False):
        yield from batch.select(columns.names).cast(columns).to_pylist()


def _checked(row: dict[str, Any], path: Location, number: int, labels: Sequence[str] | None) -> Utterance:
    if empty := [name for name in REQUIRED if row[name] is None]:
        raise UserError(f"{path}, row {number}: {empty[0]} is empty. Fill it in.")
    if row["split"] not in SPLITS:
        raise UserError(f"{path}, row {number}: the split {row['split']!r} is not one of {', '.join(SPLITS)}.")
    row["label"] = row.get("label") or None
    if labels and row["label"] and row["label"] not in labels:
        raise UserError(f"{path}, row {number}: the label {row['label']!r} is not one of {', '.join(labels)}.")
    for column in ("audio_path", "video_path"):
        row[column] = beside(path, row[column]) if row.get(column) else None
    return Utterance(**row)
