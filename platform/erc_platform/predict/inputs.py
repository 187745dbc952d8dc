"""What can be labelled: a table, a manifest, a corpus's folder, subtitles, or a recording with its subtitles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.tables import READERS as TABLES
from erc_platform.corpora.tables.in_memory import is_table
from erc_platform.corpora.transcripts import TRANSCRIPTS, find_subtitles, read_transcript
from erc_platform.errors import UserError
from erc_platform.io.locations import located
from erc_platform.io.media import Unreadable, duration


def read_input(
    source: Any,
    labels: Sequence[str],
    subtitles: Path | None,
    corpus: str | None,
    column: Mapping[str, str],
    encoding: str | None,
) -> Manifest:
    """A table's own labels, if it has any, must be among `labels`."""
    if is_table(source):
        return load_corpus(source, column=column, labels=labels, draws_splits=False)
    path, suffix = Path(source).expanduser(), Path(source).suffix.lower()
    if not path.exists():
        raise UserError(f"{path} does not exist (from {Path.cwd()}). Give a table, subtitles or a recording.")
    if not (corpus or path.is_dir() or suffix in (*TABLES, ".parquet")):
        if column:
            raise UserError(f"--column is for a table, and {path} is not one. Leave it out.")
        return _read_recording(path, subtitles, encoding)
    if subtitles:
        raise UserError(f"--subtitles is for a recording, and {path} is not one. Leave it out.")
    options: dict[str, object] = {name: value for name, value in (("column", column), ("encoding", encoding)) if value}
    kind = (corpus or ("csv" if suffix in TABLES else "meld")).lower()
    if kind == "csv" and suffix != ".parquet":
        options |= {"labels": labels, "draws_splits": False}
    return load_corpus(path, kind, **options)


def _read_recording(path: Path, subtitles: Path | None, encoding: str | None) -> Manifest:
    if path.suffix.lower() in TRANSCRIPTS:
        if subtitles:
            raise UserError(f"{path} and {subtitles} are both subtitles. Give the recording first.")
        return read_transcript(path, None, encoding)
    try:
        duration(str(path))
    except Unreadable as error:
        raise UserError(
            f"{path} does not open as a recording ({error}). Save a table as .csv, and subtitles as .vtt or .srt."
        ) from error
    return read_transcript(subtitles.expanduser() if subtitles else find_subtitles(path), path, encoding)


def require_named_files(manifest: Manifest, media: Sequence[str]) -> None:
    """Rows may go without a medium, but if most of the files that they name are not there, the paths are wrong."""
    for medium in media:
        named = [path for u in manifest if (path := getattr(u, f"{medium}_path"))]
        if len(lost := [path for path in named if not located(path).is_file()]) > len(named) / 2:
            raise UserError(
                f"{manifest.source}: {len(lost)} of the {len(named)} {medium} files that it names are missing, such "
                f"as {lost[0]}. A relative path starts from the table's folder."
            )
