"""What can be labelled: a table, a manifest, a corpus's folder, a transcript, or a recording."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from erc_platform.corpora import kind_of, known_kind, load_corpus
from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.own_columns import medium_of
from erc_platform.corpora.survey import LONG_SECONDS
from erc_platform.corpora.tables import READERS as TABLES
from erc_platform.corpora.tables.in_memory import is_table
from erc_platform.corpora.targets import Targets
from erc_platform.corpora.transcripts import TRANSCRIPTS, as_manifest, find_subtitles, read_transcript
from erc_platform.corpora.transcripts.speakers import Turn
from erc_platform.errors import UserError
from erc_platform.io.locations import Location, located
from erc_platform.io.media import Unreadable, duration
from erc_platform.transcription.transcriber import INSTALL, is_installed
from erc_platform.transcription.transcript import Transcript


@dataclass(frozen=True)
class Reading:
    """The options of `erc predict` that say how an input is read."""

    subtitles: Location | None = None
    corpus: str | None = None
    column: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None


@dataclass(frozen=True)
class Untranscribed:
    """A recording that still needs its words, and maybe the turns of a transcript that has none."""

    path: Location
    known: Sequence[Turn] = ()

    @property
    def remark(self) -> str:
        if self.known:
            return f"{self.path} has speakers and no words, so its words are model-transcribed."
        return f"{self.path} has no transcript, so its words and speakers are model-transcribed."

    def manifest(self, transcript: Transcript, speakers: int | None = None, samples: Mapping | None = None) -> Manifest:
        if not (turns := transcript.turns_by(self.known) if self.known else transcript.turns(speakers, samples)):
            raise UserError(f"No speech was heard in {self.path}, so there is nothing to label.")
        return as_manifest(self.path, self.path, turns)


def inputs_in(folder: Location, files: list[Location], corpus: str | None) -> list[Location]:
    """A corpus's folder is one input. Any other gives its recordings, or else its transcripts and tables."""
    if corpus not in (None, "csv") or known_kind(folder):
        return [folder]
    written = [file for file in files if file.suffix.lower() in (*TRANSCRIPTS, *TABLES)]
    return [file for file in files if medium_of(file.name) and not corpus] or written


def read_input(source: Any, targets: Targets, reads_text: bool, reading: Reading) -> Manifest | Untranscribed:
    """A table's own labels, if it has any, must be among the `targets`."""
    own: dict[str, Any] = {"labels": targets.names, "draws_splits": False}
    if is_table(source):
        return load_corpus(source, column=reading.column, task=targets.task, **own)
    path = located(str(source)).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist (from {Path.cwd()}). Give a table, subtitles or a recording.")
    if not (reading.corpus or path.is_dir() or path.suffix.lower() in (*TABLES, ".parquet")):
        if reading.column:
            raise UserError(f"--column is for a table, and {path} is not one. Leave it out.")
        return _read_recording(path, reading, reads_text)
    if reading.subtitles:
        raise UserError(f"--subtitles is for a recording, and {path} is not one. Leave it out.")
    options: dict[str, object] = {name: value for name in ("column", "encoding") if (value := getattr(reading, name))}
    kind = (reading.corpus or kind_of(path)).lower()
    if kind == "csv" and path.suffix.lower() != ".parquet":
        options |= {**own, "task": targets.task}
    elif kind == "folders":
        options["draws_splits"] = False
    return load_corpus(path, kind, **options)


def _read_recording(path: Location, reading: Reading, reads_text: bool) -> Manifest | Untranscribed:
    if path.suffix.lower() in TRANSCRIPTS:
        if reading.subtitles:
            raise UserError(f"{path} and {reading.subtitles} are both subtitles. Give the recording first.")
        return read_transcript(path, None, reading.encoding)
    try:
        seconds = duration(str(path))
    except Unreadable as error:
        raise UserError(
            f"{path} does not open as a recording ({error}). Save a table as .csv, and subtitles as .vtt or .srt."
        ) from error
    if not (found := reading.subtitles.expanduser() if reading.subtitles else find_subtitles(path)):
        return without_transcript(path, seconds, reads_text)
    manifest = read_transcript(found, path, reading.encoding)
    if reads_text and not any(u.text for u in manifest):
        return Untranscribed(path, [Turn((u.start or 0, u.end or 0), u.speaker, "") for u in manifest])
    return manifest


def without_transcript(path: Location, seconds: float, reads_text: bool) -> Manifest | Untranscribed:
    """For a run that reads no text, a short recording is one utterance."""
    if is_installed() and (reads_text or seconds > LONG_SECONDS):
        return Untranscribed(path)
    remedy = f"It can also be transcribed. {INSTALL}"
    if reads_text:
        raise UserError(
            f"{path} has no {path.stem}.vtt or {path.stem}.srt beside it, and the run reads text. "
            f"Give its subtitles with --subtitles. {remedy}"
        )
    file = str(path.absolute())
    long = f"{path} lasts {seconds:.0f} s and has no subtitles, so it gets one label as a whole. {remedy}"
    utterance = Utterance("test", path.stem, "0", 0, "", "", audio_path=file, video_path=file)
    return Manifest(str(path), "recording", (), ((utterance,),), (long,) * (seconds > LONG_SECONDS))


def require_named_files(manifest: Manifest, media: Sequence[str]) -> None:
    """Rows may go without a medium, but if most of the files that they name are not there, the paths are wrong."""
    for medium in media:
        named = [path for u in manifest if (path := getattr(u, f"{medium}_path"))]
        if len(lost := [path for path in named if not located(path).is_file()]) > len(named) / 2:
            raise UserError(
                f"{manifest.source}: {len(lost)} of the {len(named)} {medium} files that it names are missing, such "
                f"as {lost[0]}. A relative path starts from the table's folder."
            )
