"""`erc transcribe`: recordings as turns with times, speakers and words."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from erc_platform import progress
from erc_platform.corpora.own_columns import medium_of
from erc_platform.errors import UserError
from erc_platform.features.store import Store
from erc_platform.hardware.gpu import local_threads
from erc_platform.io.digests import file_digests
from erc_platform.io.locations import Location
from erc_platform.io.outputs import Output
from erc_platform.recipe import Compute
from erc_platform.reports import table_files
from erc_platform.reports.subtitles import as_rttm, as_srt, as_vtt
from erc_platform.results import Block, Result, Table
from erc_platform.transcription.transcriber import Method, Settings, Transcriber, opened_recording
from erc_platform.transcription.transcript import Transcript
from erc_platform.workflows.batches import Failures, check_outputs, files_in, names_of, path_from, write_each
from erc_platform.workflows.checks import check_nodes, check_store, listed_capacity
from erc_platform.workflows.launch import has_cluster, ray_is_running
from erc_platform.workflows.output_files import write_output

if TYPE_CHECKING:
    import pandas as pd

SUBTITLES = {".vtt": as_vtt, ".srt": as_srt}
TURNS = pa.schema(
    {name: pa.string() for name in ("dialogue_id", "speaker", "text", "audio", "video")}
    | {"start": pa.float64(), "end": pa.float64()}
)
MANY_SECONDS = 600
"""From this much sound in several files, a process for each core repays Ray's start."""


@dataclass(frozen=True)
class Transcription(Result):
    """The `table` of turns, each recording's `languages`, and the `failures`: by file, why it has no rows."""

    table: pa.Table = field(repr=False)
    languages: Mapping[str, str | None]
    failures: Mapping[str, str]
    details: Sequence[Block] = field(repr=False)

    def to_pandas(self) -> pd.DataFrame:
        return self.table.to_pandas()

    def blocks(self) -> Iterable[Block]:
        return self.details


def transcribe(inputs: Sequence[Location], outs: Sequence[Output], settings: Settings, store: Store) -> Transcription:
    paths = files_in(inputs, lambda folder, files: [file for file in files if medium_of(file.name)], "recording")
    names, failures = names_of(paths), Failures(len(paths))
    check_outputs(outs, (".csv", ".xlsx", ".rttm", *SUBTITLES), paths, SUBTITLES if paths[1:] else (), names.values())
    heard, samples = hear(paths, settings, store, failures)
    rows, overview = list[dict](), []
    for path, transcript in heard.items():
        turns, file = transcript.turns(settings.speakers, samples), str(path.absolute())
        about = {"dialogue_id": names[path], "audio": file, "video": file if transcript.has_video else None}
        rows += [about | {"speaker": t.speaker, "text": t.text, "start": t.times[0], "end": t.times[1]} for t in turns]
        speakers = ", ".join(dict.fromkeys(turn.speaker or "" for turn in turns)) or "no speech"
        overview.append(
            [path, transcript.language or "-", len(turns), speakers + " (by channel)" * bool(transcript.channels)]
        )
    table = pa.Table.from_pylist(rows, TURNS)
    details: list[Block] = [Table("Model-transcribed", ["recording", "language", "turns", "speakers"], overview)]
    if unheard := [name for name in samples if name not in {row["speaker"] for row in rows}]:
        details.append(f"No speaker was like the sample of {', '.join(unheard)}.")
    if not outs:
        shown = [[row["dialogue_id"], f"{row['start']:.1f}", row["speaker"], row["text"]] for row in rows]
        details.insert(0, Table("Turns", ["dialogue", "start", "speaker", "text"], shown))
    for out in outs:
        details.append(f"Wrote {_write(out, rows, [names[path] for path in heard], several=len(paths) > 1)}")
    languages = {str(path): transcript.language for path, transcript in heard.items()}
    return Transcription(table, languages, failures.causes, details)


def _write(out: Output, rows: list[dict], names: Sequence[str], several: bool) -> Output:
    if (suffix := out.path.suffix.lower()) in SUBTITLES:
        by_name: dict[str, list[dict]] = {name: [] for name in names}
        for row in rows:
            by_name[row["dialogue_id"]].append(row)
        return write_each(out, {name: SUBTITLES[suffix](own) for name, own in by_name.items()}, several)
    if suffix == ".rttm":
        write_output(out, as_rttm(rows).encode())
    else:  # A table's relative paths start from its own folder.
        files = {file: path_from(out, file) for file in {row["audio"] for row in rows}}
        moved = [row | {medium: files.get(row[medium]) for medium in ("audio", "video")} for row in rows]
        write_output(out, table_files.table_bytes({"Turns": pa.Table.from_pylist(moved, TURNS)}, suffix))
    return out


def hear(
    paths: Sequence[Location], settings: Settings, store: Store, failures: Failures
) -> tuple[dict[Location, Transcript], dict]:
    """The transcripts of those that can be read, from the store if it has them, and the voice samples' embeddings."""
    check_store(store)
    seconds = {}
    for path in paths:
        with failures.of(path):
            seconds[path] = opened_recording(str(path)).seconds
    if not seconds:
        return {}, {}
    transcriber = Transcriber(method := Method.of(settings), local_threads())
    samples = {name: transcriber.voice(file) for name, file in settings.voices.items()}
    digests = file_digests(seconds)
    # The longest go first, so that no worker is left with one at the end.
    todo = {
        digests[p]: p
        for p in sorted(seconds, key=lambda p: -seconds[p])
        if not store.has_transcript(method.folder, digests[p])
    }
    errors = {}
    if todo:
        store.check_writable()
        progress.note(f"Transcribing with {method.whisper.name}. Words and voice embeddings are kept in {store.uri}")
        errors = dict(_hear_each(transcriber, store, todo, seconds))
    heard = {}
    for path, content in digests.items():
        with failures.of(path):
            if error := errors.get(content):
                raise error
            heard[path] = Transcript.from_bytes(*store.read_transcript(method.folder, content))
    return {path: heard[path] for path in paths if path in heard}, samples


def _hear_each(
    transcriber: Transcriber, store: Store, todo: Mapping[str, Location], seconds: Mapping[Location, float]
) -> Iterator[tuple[str, UserError]]:
    """Yields the digests of those that fail."""
    orders = [(str(path.absolute()), content) for content, path in todo.items()]
    lengths, method = [round(seconds[path]) for path in todo.values()], transcriber.method
    transcriber.load()  # A wrong model or language is refused once, and the model is converted once.
    with progress.task("Transcribing", sum(lengths), "s") as advance:
        if has_cluster() or (len(orders) > 1 and (sum(lengths) > MANY_SECONDS or ray_is_running())):
            from erc_platform.distributed.actor_pool import map_files

            del transcriber.recogniser
            compute = Compute(gpus=0)
            check_nodes(store, compute, [path for path, _ in orders[:: len(orders) // 50 + 1]])
            pool = listed_capacity(compute).actors(False, method.whisper.size // 2, len(orders))
            for place, error in map_files(partial(_start, method, store), orders, pool, "transcribe"):
                advance(lengths[place])
                yield from [(orders[place][1], error)] if error else ()
            return
        for order, length in zip(orders, lengths, strict=True):
            with progress.shares(advance, length) as reached:
                try:
                    _hear_one(transcriber, store, order, reached)
                except UserError as error:
                    yield order[1], error


def _start(method: Method, store: Store, device: str, threads: int) -> Callable[[tuple[str, str]], None]:
    return partial(_hear_one, Transcriber(method, threads), store)


def _hear_one(
    transcriber: Transcriber,
    store: Store,
    order: tuple[str, str],
    reached: Callable[[float], None] = lambda share: None,
) -> None:
    store.put_transcript(transcriber.method.folder, order[1], transcriber.hear(*order, reached).to_bytes())
