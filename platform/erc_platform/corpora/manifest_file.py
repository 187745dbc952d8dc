"""A manifest's Parquet form."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from operator import attrgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from erc_platform.corpora.dialogues import Utterance, group_dialogues, shards
from erc_platform.corpora.manifest import MAX_FOLDS, SPLITS, Manifest
from erc_platform.corpora.targets import Targets, checked_task
from erc_platform.errors import UserError, check_format
from erc_platform.io.locations import Location, beside
from erc_platform.io.records import parquet_bytes, write_whole

FORMAT_VERSION = 1
METADATA_KEY = b"erc_platform"
ROWS_AT_A_TIME = 1024
TARGETS = "erc_targets"
"""A column with the task and its names, unless it is classes. Unlike metadata, a column survives an edit in pandas."""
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
    titles = [t for t in dict.fromkeys(t for u in manifest for t in u.extra or ()) if t not in (*SCHEMA.names, TARGETS)]
    schema = pa.schema([*SCHEMA, *((title, pa.string()) for title in titles)], {METADATA_KEY: json.dumps(metadata)})
    values, batches = attrgetter(*SCHEMA.names), []
    for group in shards(manifest.dialogues, ROWS_AT_A_TIME):
        rows = ((*values(u), *map((u.extra or {}).get, titles)) for dialogue in group for u in dialogue)
        batches.append(pa.record_batch(list(zip(*rows, strict=True)), schema=schema))
    table = pa.Table.from_batches(batches, schema)
    if manifest.task != "classes":
        table = table.append_column(TARGETS, pa.repeat(json.dumps([manifest.task, *manifest.labels]), len(table)))
    write_whole(path, parquet_bytes(table))


def read_manifest(path: Location) -> Manifest:
    """Also accepts a manifest edited in pandas, which drops the metadata: the labels are then those that occur."""
    try:
        file = pq.ParquetFile(pa.BufferReader(path.read_bytes()))
        if missing := [name for name in REQUIRED if name not in file.schema_arrow.names]:
            raise UserError(f"{path} is not a manifest: it lacks {', '.join(missing)}. Make one with `erc prepare`.")
        metadata = json.loads((file.schema_arrow.metadata or {}).get(METADATA_KEY, b"{}"))
        check_format(metadata.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
        targets = _targets(file, path, metadata)
        dialogues = group_dialogues(_checked(row, path, n, targets) for n, row in enumerate(_rows(file), start=1))
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable manifest ({error}). Make it again with `erc prepare`.") from error
    labels = targets.names or sorted({u.label for dialogue in dialogues for u in dialogue if u.label})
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
    remarks = tuple(metadata.get("remarks", ()))
    return Manifest(str(path), corpus, tuple(labels), dialogues, remarks, protocol, targets.task)


def _targets(file: pq.ParquetFile, path: Location, metadata: dict[str, Any]) -> Targets:
    if TARGETS not in file.schema_arrow.names:
        return Targets(tuple(metadata.get("labels") or ()))
    try:
        (stated,) = file.read([TARGETS])[TARGETS].drop_null().unique().to_pylist()
        task, *names = json.loads(stated)
    except (ValueError, TypeError) as error:
        raise UserError(
            f"{path}: {TARGETS} must be the same on every row. Make it again with `erc prepare`."
        ) from error
    return Targets(tuple(names), checked_task(task))


def is_as_written(path: Path) -> bool:
    """Whether it is a manifest that no other program has saved since, which drops the metadata."""
    try:
        return METADATA_KEY in ((schema := pq.read_schema(path)).metadata or {}) and set(REQUIRED) <= set(schema.names)
    except (pa.ArrowException, OSError):
        return False


def _rows(file: pq.ParquetFile) -> Iterator[dict[str, Any]]:
    columns = pa.schema(field for field in SCHEMA if field.name in file.schema_arrow.names)
    others = [f.name for f in file.schema_arrow if f.name not in (*SCHEMA.names, TARGETS) and _has_few_values(file, f)]
    for batch in file.iter_batches(ROWS_AT_A_TIME, columns=[*columns.names, *others], use_threads=False):
        extras = batch.select(others).cast(pa.schema(dict.fromkeys(others, pa.string()))).to_pylist()
        for row, extra in zip_longest(batch.select(columns.names).cast(columns).to_pylist(), extras):
            yield row | {"extra": {name: cell for name, cell in (extra or {}).items() if cell} or None}


def _has_few_values(file: pq.ParquetFile, column: pa.Field) -> bool:
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type) or column.name.startswith("__index"):
        return False
    return len(file.read([column.name])[column.name].unique()) <= MAX_FOLDS


def _checked(row: dict[str, Any], path: Location, number: int, targets: Targets) -> Utterance:
    if empty := [name for name in REQUIRED if row[name] is None]:
        raise UserError(f"{path}, row {number}: {empty[0]} is empty. Fill it in.")
    if row["split"] not in SPLITS:
        raise UserError(f"{path}, row {number}: the split {row['split']!r} is not one of {', '.join(SPLITS)}.")
    row["label"] = row.get("label") or None
    if targets.names and row["label"] and not targets.accepts(row["label"]):
        wanted = "a number for each" if targets.task == "continuous" else "one"
        raise UserError(
            f"{path}, row {number}: the label {row['label']!r} is not {wanted} of {', '.join(targets.names)}."
        )
    for column in ("audio_path", "video_path"):
        row[column] = beside(path, row[column]) if row.get(column) else None
    return Utterance(**row)
