"""Subtitles and the transcripts of calls and podcasts as one dialogue, with or without their recording."""

from __future__ import annotations

import re
from collections.abc import Sequence

from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.text_file import read_bytes, read_text
from erc_platform.corpora.transcripts.cues import parse_cues, parse_segments
from erc_platform.corpora.transcripts.repeats import without_repeats
from erc_platform.corpora.transcripts.speakers import Turn, as_turns
from erc_platform.corpora.transcripts.tiers import parse_rttm, parse_textgrid
from erc_platform.errors import UserError
from erc_platform.io.locations import Location

SUBTITLES = (".vtt", ".srt", ".sbv")
TRANSCRIPTS = (*SUBTITLES, ".json", ".textgrid", ".rttm")
PREFERENCE = (SUBTITLES, (".textgrid",), (".json",), (".rttm",))
LACKING = {".rttm": "SPEAKER line", ".textgrid": "interval tier with text"}
TAG = re.compile(
    r"[a-z]{2,3}([-_][a-z0-9]{2,8})*|transcript|captions?|subtitles?|subs|forced|default|auto|whisper|"
    r"english|spanish|french|german|italian|portuguese|dutch|russian|chinese|japanese|korean|arabic|hindi"
)
"""What may stand between a recording's name and the ending of its subtitles: a language, or a kind of track."""


def find_subtitles(recording: Location) -> Location | None:
    """The file beside it with the same name, such as talk.srt or talk.en.vtt for talk.mp4."""
    stem, files = recording.stem.casefold(), list[Location](recording.parent.iterdir())
    others = {file.stem.casefold() for file in files if file.suffix.lower() == recording.suffix.lower()} - {stem}

    def belongs(file: Location) -> bool:
        name = f"{file.stem.casefold()}."
        if file.suffix.lower() not in TRANSCRIPTS or not name.startswith(f"{stem}."):
            return False
        tags = name.removeprefix(stem).split(".")[1:-1]
        is_anothers = any(len(other) > len(stem) and name.startswith(f"{other}.") for other in others)
        return not is_anothers and all(TAG.fullmatch(tag) or f".{tag}" == recording.suffix.lower() for tag in tags)

    beside = sorted((file for file in files if belongs(file) and _is_transcript(file)), key=str)
    by_kind = ([file for file in beside if file.suffix.lower() in suffixes] for suffixes in PREFERENCE)
    if (found := next(filter(None, by_kind), []))[1:]:
        raise UserError(f"Both {found[0]} and {found[1]} lie beside {recording.name}. Choose one with --subtitles.")
    return found[0] if found else None


def _is_transcript(file: Location) -> bool:
    """Other programs leave JSON files beside recordings too."""
    return file.suffix.lower() != ".json" or b'"segments"' in read_bytes(file)


def read_transcript(path: Location, recording: Location | None = None, encoding: str | None = None) -> Manifest:
    text, suffix, remarks = read_text(path, encoding), path.suffix.lower(), list[str]()
    if suffix == ".rttm":
        turns = parse_rttm(path, text.content, (recording or path).stem)
    elif suffix == ".textgrid":
        turns, remarks = parse_textgrid(path, text.content)
    else:
        cues = (parse_segments if suffix == ".json" else parse_cues)(path, text.content)
        distinct, on_repeats = without_repeats(sorted(cues, key=lambda cue: cue.start))
        turns, on_speakers = as_turns(distinct)
        remarks = [*on_repeats, *on_speakers]
    if not turns:
        lacking = "cue with text. It must be WebVTT or SRT, with lines like 00:01.0 --> 00:02.5"
        raise UserError(f"{path} has no {LACKING.get(suffix, lacking)}.")
    source = [f"The turns of {recording} come from {path}."] * bool(recording)
    return as_manifest(path, recording, turns, (*source, *text.remarks, *remarks))


def as_manifest(
    source: Location, recording: Location | None, turns: Sequence[Turn], remarks: tuple[str, ...] = ()
) -> Manifest:
    name, media = (recording or source).stem, str(recording.absolute()) if recording else None
    dialogue = tuple(
        Utterance("test", name, str(number), number, turn.speaker or "", turn.text, None, media, media, *turn.times)
        for number, turn in enumerate(turns)
    )
    return Manifest(str(source), "subtitles", (), (dialogue,), remarks)
