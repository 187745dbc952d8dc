"""Subtitles and the transcripts of calls and podcasts as one dialogue, with or without their recording."""

from __future__ import annotations

import re
from pathlib import Path

from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.text_file import read_text
from erc_platform.corpora.transcripts.cues import parse_cues, parse_segments
from erc_platform.corpora.transcripts.repeats import without_repeats
from erc_platform.corpora.transcripts.speakers import as_turns
from erc_platform.errors import UserError

SUBTITLES = (".vtt", ".srt", ".sbv")
TRANSCRIPTS = (*SUBTITLES, ".json")
TAG = re.compile(
    r"[a-z]{2,3}([-_][a-z0-9]{2,8})*|transcript|captions?|subtitles?|subs|forced|default|auto|whisper|"
    r"english|spanish|french|german|italian|portuguese|dutch|russian|chinese|japanese|korean|arabic|hindi"
)
"""What may stand between a recording's name and the ending of its subtitles: a language, or a kind of track."""


def find_subtitles(recording: Path) -> Path | None:
    """The file beside it with the same name, such as talk.srt or talk.en.vtt for talk.mp4."""
    stem, files = recording.stem.casefold(), sorted(recording.parent.iterdir())
    others = {file.stem.casefold() for file in files if file.suffix.lower() == recording.suffix.lower()} - {stem}

    def belongs(file: Path) -> bool:
        name = f"{file.stem.casefold()}."
        if file.suffix.lower() not in SUBTITLES or not name.startswith(f"{stem}."):
            return False
        tags = name.removeprefix(stem).split(".")[1:-1]
        is_anothers = any(len(other) > len(stem) and name.startswith(f"{other}.") for other in others)
        return not is_anothers and all(TAG.fullmatch(tag) or f".{tag}" == recording.suffix.lower() for tag in tags)

    if (found := list(filter(belongs, files)))[1:]:
        raise UserError(f"Both {found[0]} and {found[1]} lie beside {recording.name}. Choose one with --subtitles.")
    return found[0] if found else None


def read_transcript(path: Path, recording: Path | None = None, encoding: str | None = None) -> Manifest:
    text = read_text(path, encoding)
    cues = (parse_segments if path.suffix.lower() == ".json" else parse_cues)(path, text.content)
    distinct, on_repeats = without_repeats(sorted(cues, key=lambda cue: cue.start))
    turns, on_speakers = as_turns(distinct)
    if not turns:
        raise UserError(f"{path} has no cue with text. It must be WebVTT or SRT, with lines like 00:01.0 --> 00:02.5.")
    name, media = (recording or path).stem, str(recording.absolute()) if recording else None
    dialogue = tuple(
        Utterance("test", name, str(number), number, turn.speaker or "", turn.text, None, media, media, *turn.times)
        for number, turn in enumerate(turns)
    )
    source = [f"The turns of {recording} come from {path}."] * bool(recording)
    return Manifest(str(path), "subtitles", (), (dialogue,), (*source, *text.remarks, *on_repeats, *on_speakers))
