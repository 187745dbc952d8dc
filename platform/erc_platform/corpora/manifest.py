"""The manifest: a table of utterances, read as ordered dialogues, and its Parquet form."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from erc_platform.digests import file_digests
from erc_platform.errors import UserError, check_format
from erc_platform.locations import Location, beside, located
from erc_platform.media import Segment
from erc_platform.records import write_whole

FORMAT_VERSION = 1
METADATA_KEY = b"erc_platform"
SPLITS = ("train", "dev", "test")
MEDIA = ("audio", "video")
MAX_TURNS = 3000
"""Attention over a dialogue takes memory by the square of its length."""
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
    }
)


@dataclass(frozen=True, slots=True)
class Utterance:
    split: str
    dialogue_id: str
    utterance_id: str
    turn: int
    speaker: str
    text: str
    label: str | None = None
    audio_path: str | None = None
    video_path: str | None = None
    start: float | None = None
    end: float | None = None
    region: list[float] | None = None
    audio_digest: str | None = None
    video_digest: str | None = None
    note: str | None = None
    """A choice that the reader made for this row."""
    audio_is_cut: bool | None = None
    """The audio file is this utterance's alone, so the times are the video's."""

    def segment(self, medium: str) -> Segment | None:
        """This row's "audio" or "video"; None when it has no file. Needs `Manifest.with_digests`."""
        if (digest := getattr(self, f"{medium}_digest")) is None:
            return None
        if medium == "audio" and self.audio_is_cut:
            return Segment(self.audio_path or "", digest)
        region = tuple(self.region) if self.region and medium == "video" else None
        return Segment(getattr(self, f"{medium}_path"), digest, self.start, self.end, region)


Dialogue = tuple[Utterance, ...]


@dataclass(frozen=True)
class Manifest:
    source: str
    """Where it was read from, for messages."""
    corpus: str
    labels: tuple[str, ...]
    dialogues: tuple[Dialogue, ...]
    remarks: tuple[str, ...] = ()
    """What the reader noticed about the corpus as a whole."""
    protocol: str = ""
    """What a result must say about its splits and labels, if the corpus has no standard ones."""

    def __post_init__(self) -> None:
        if long := next((dialogue for dialogue in self.dialogues if len(dialogue) > MAX_TURNS), None):
            raise UserError(
                f"{self.source}: dialogue {long[0].dialogue_id} has {len(long):,} turns, and the limit is "
                f"{MAX_TURNS:,}. Cut it into scenes."
            )

    def __iter__(self) -> Iterator[Utterance]:
        return (utterance for dialogue in self.dialogues for utterance in dialogue)

    def split(self, name: str) -> Manifest:
        return replace(self, dialogues=tuple(d for d in self.dialogues if d[0].split == name))

    def without_test(self) -> Manifest:
        return replace(self, dialogues=tuple(d for d in self.dialogues if d[0].split != "test"))

    def with_digests(self, media: Iterable[str] = MEDIA) -> Manifest:
        """Digests of the files as they are now; None for a file that is not there."""
        paths = {(m, path) for m in media for u in self if (path := getattr(u, f"{m}_path"))}
        try:
            digests = file_digests({file for _, path in paths if (file := located(path)).is_file()})
        except PermissionError as error:
            raise UserError(f"{error.filename} cannot be read: permission denied.") from error

        def refreshed(u: Utterance) -> Utterance:
            found: dict = {f"{m}_digest": digests.get(located(getattr(u, f"{m}_path") or "")) for m in media}
            return replace(u, **found)

        return replace(self, dialogues=tuple(tuple(map(refreshed, dialogue)) for dialogue in self.dialogues))


def group_dialogues(utterances: Iterable[Utterance]) -> tuple[Dialogue, ...]:
    """Dialogues in order of first appearance, each ordered by turn."""
    groups: dict[str, list[Utterance]] = {}
    for utterance in utterances:
        groups.setdefault(utterance.dialogue_id, []).append(utterance)
    return tuple(tuple(sorted(group, key=lambda u: u.turn)) for group in groups.values())


def write_manifest(manifest: Manifest, path: Path) -> None:
    about = {"corpus": manifest.corpus, "labels": manifest.labels, "protocol": manifest.protocol}
    metadata = {"format_version": FORMAT_VERSION, **about}
    table = pa.Table.from_pylist(
        [asdict(u) for u in manifest], SCHEMA.with_metadata({METADATA_KEY: json.dumps(metadata)})
    )
    pq.write_table(table, buffer := pa.BufferOutputStream())
    write_whole(path, buffer.getvalue().to_pybytes())


def read_manifest(path: Location) -> Manifest:
    """Also accepts a manifest edited in pandas, which drops the metadata: the labels are then those that occur."""
    try:
        table = pq.read_table(pa.BufferReader(path.read_bytes()))
        if missing := [name for name in REQUIRED if name not in table.column_names]:
            raise UserError(f"{path} is not a manifest: it lacks {', '.join(missing)}. Make one with `erc prepare`.")
        columns = pa.schema(field for field in SCHEMA if field.name in table.column_names)
        rows = table.select(columns.names).cast(columns).to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable manifest ({error}). Make it again with `erc prepare`.") from error
    metadata = json.loads((table.schema.metadata or {}).get(METADATA_KEY, b"{}"))
    check_format(metadata.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    labels = metadata.get("labels") or sorted({row["label"] for row in rows if row.get("label")})

    for number, row in enumerate(rows, start=1):
        if empty := [name for name in REQUIRED if row[name] is None]:
            raise UserError(f"{path}, row {number}: {empty[0]} is empty. Fill it in.")
        if row["split"] not in SPLITS:
            raise UserError(f"{path}, row {number}: the split {row['split']!r} is not one of {', '.join(SPLITS)}.")
        row["label"] = row.get("label") or None
        if row["label"] and row["label"] not in labels:
            raise UserError(f"{path}, row {number}: the label {row['label']!r} is not one of {', '.join(labels)}.")
        for column in ("audio_path", "video_path"):
            row[column] = beside(path, row[column]) if row.get(column) else None

    dialogues = group_dialogues(Utterance(**row) for row in rows)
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
    return Manifest(str(path), corpus, tuple(labels), dialogues, protocol=protocol)
