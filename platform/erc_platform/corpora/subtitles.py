"""WebVTT and SRT subtitles as one dialogue, with or without their recording."""

from __future__ import annotations

import html
import re
from pathlib import Path

from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.table import read_text
from erc_platform.corpora.times import seconds
from erc_platform.errors import UserError

SUFFIXES = (".vtt", ".srt")
TIMING = re.compile(r"(\d[\d:.,]*)\s*-->\s*(\d[\d:.,]*)")
VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]*)>")
STYLING = re.compile(r"</?(?:[ibucv]|font|lang|ruby|rt)(?:[.\s][^>]*)?>|<\d[\d:.]+>|\{\\[^}]*\}", re.IGNORECASE)
COLOUR = re.compile(r"\x1b\[[\d;]*m")
"""A terminal's, which a transcriber's redirected output may hold."""
NAMED = re.compile(r"(?:\[([^\]]{1,40})\]:|([^\W\d][\w .,'()-]{0,39}):)\s+(.*)", re.DOTALL)
DASH = re.compile(r"^(?:-|>>)\s*(?!\d)", re.MULTILINE)

Line = tuple[float, float, str, str]
"""Start, end, speaker and text."""


def find_subtitles(recording: Path) -> Path:
    """The file beside it with the same name, such as talk.srt or talk.en.vtt for talk.mp4."""
    found = sorted(
        file
        for file in recording.parent.iterdir()
        if file.suffix.lower() in SUFFIXES and file.name.casefold().startswith(f"{recording.stem.casefold()}.")
    )
    if not found:
        raise UserError(
            f"{recording} has no {recording.stem}.vtt or {recording.stem}.srt beside it. "
            "Give its subtitles with --subtitles, or give a .csv table instead."
        )
    if found[1:]:
        raise UserError(f"Both {found[0]} and {found[1]} lie beside {recording.name}. Choose one with --subtitles.")
    return found[0]


def read_subtitles(path: Path, recording: Path | None = None) -> Manifest:
    lines = _with_speakers(sorted(_read_cues(path), key=lambda line: line[0]))
    if not lines:
        raise UserError(f"{path} has no cue with text. It must be WebVTT or SRT, with lines like 00:01.0 --> 00:02.5.")
    name, media = (recording or path).stem, str(recording.absolute()) if recording else None
    dialogue = tuple(
        Utterance("test", name, str(turn), turn, speaker, text, None, media, media, start, end)
        for turn, (start, end, speaker, text) in enumerate(lines)
    )
    return Manifest(str(path), "subtitles", (), (dialogue,))


def _read_cues(path: Path) -> list[Line]:
    """A cue that holds several voices or dashed lines gives each a turn, with the cue's times."""
    rows = [row.strip() for row in COLOUR.sub("", read_text(path)).split("\n")]
    webvtt = path.suffix.lower() == ".vtt"
    timings = [number for number, row in enumerate(rows) if re.match(r"\d[\d:.,]*\s*-->", row)]
    lines = []
    for number, following in zip(timings, [*timings[1:], len(rows) + 1], strict=False):
        times = TIMING.match(rows[number])
        start, end = map(seconds, times.groups()) if times else (None, None)
        if start is None or end is None or end < start:
            raise UserError(f"{path}, line {number + 1}: {rows[number]!r} is not a start and a later end. Mend it.")
        body = rows[number + 1 : following]
        # Without the empty line between two cues, the next one's number would be read as speech.
        body = body[: body.index("")] if "" in body else body[: -1 if body[1:] and body[-1].isdecimal() else None]
        before, *voiced = VOICE.split("\n".join(body))
        for speaker, speech in [("", before), *zip(voiced[::2], voiced[1::2], strict=True)]:
            for part in DASH.split(STYLING.sub("", speech)):
                name, text = (" ".join((html.unescape(s) if webvtt else s).split()) for s in (speaker, part))
                if text:
                    lines.append((start, end, name, text))
    return lines


def _with_speakers(lines: list[Line]) -> list[Line]:
    """`Name: text` names a speaker if it is in capitals, or if most lines have that form. Others continue the last."""
    matches = [None if speaker else NAMED.fullmatch(text) for _, _, speaker, text in lines]
    usual = sum(map(bool, matches)) > len(lines) / 2
    named, last = [], ""
    for (start, end, speaker, text), match in zip(lines, matches, strict=True):
        if match and (usual or match[1] or match[2].isupper()):
            speaker, text = (match[1] or match[2]).strip(), match[3]
        last = speaker or last
        named.append((start, end, last, text))
    return named
