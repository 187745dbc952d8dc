"""What can be labelled: a table, a manifest, a corpus's folder, subtitles, or a recording."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from erc_platform.corpora import kind_of, load_corpus
from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.survey import LONG_SECONDS
from erc_platform.corpora.tables import READERS as TABLES
from erc_platform.corpora.tables.in_memory import is_table
from erc_platform.corpora.targets import Targets
from erc_platform.corpora.transcripts import TRANSCRIPTS, find_subtitles, read_transcript
from erc_platform.errors import UserError
from erc_platform.io.locations import located
from erc_platform.io.media import Unreadable, duration


def read_input(
    source: Any,
    targets: Targets,
    reads_text: bool,
    subtitles: Path | None,
    corpus: str | None,
    column: Mapping[str, str],
    encoding: str | None,
) -> Manifest:
    """A table's own labels, if it has any, must be among the `targets`."""
    own: dict[str, Any] = {"labels": targets.names, "draws_splits": False}
    if is_table(source):
        return load_corpus(source, column=column, task=targets.task, **own)
    path, suffix = Path(source).expanduser(), Path(source).suffix.lower()
    if not path.exists():
        raise UserError(f"{path} does not exist (from {Path.cwd()}). Give a table, subtitles or a recording.")
    if not (corpus or path.is_dir() or suffix in (*TABLES, ".parquet")):
        if column:
            raise UserError(f"--column is for a table, and {path} is not one. Leave it out.")
        return _read_recording(path, subtitles, encoding, reads_text)
    if subtitles:
        raise UserError(f"--subtitles is for a recording, and {path} is not one. Leave it out.")
    options: dict[str, object] = {name: value for name, value in (("column", column), ("encoding", encoding)) if value}
    kind = (corpus or kind_of(path)).lower()
    if kind == "csv" and suffix != ".parquet":
        options |= {**own, "task": targets.task}
    elif kind == "folders":
        options["draws_splits"] = False
    return load_corpus(path, kind, **options)


def _read_recording(path: Path, subtitles: Path | None, encoding: str | None, reads_text: bool) -> Manifest:
    """For a run that reads no text, a recording with no subtitles is one utterance."""
    if path.suffix.lower() in TRANSCRIPTS:
        if subtitles:
            raise UserError(f"{path} and {subtitles} are both subtitles. Give the recording first.")
        return read_transcript(path, None, encoding)
    try:
        seconds = duration(str(path))
    except Unreadable as error:
        raise UserError(
            f"{path} does not open as a recording ({error}). Save a table as .csv, and subtitles as .vtt or .srt."
        ) from error
    if found := subtitles.expanduser() if subtitles else find_subtitles(path):
        return read_transcript(found, path, encoding)
    if reads_text:
        raise UserError(
            f"{path} has no {path.stem}.vtt or {path.stem}.srt beside it, and the run reads text. "
            "Give its subtitles with --subtitles, or give a .csv table instead."
        )
    file = str(path.absolute())
    long = f"{path} lasts {seconds:.0f} s and has no subtitles, so it gets one label as a whole. Give them for turns."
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
