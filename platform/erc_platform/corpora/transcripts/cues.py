"""The timed cues of WebVTT, SRT and SBV files, of Whisper's printed output, and of JSON transcripts.

The usual subtitle libraries misread Teams' unpadded times, or pass over a damaged cue in silence.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from erc_platform.corpora.spelling import INVISIBLE
from erc_platform.corpora.text_file import plain
from erc_platform.corpora.times import seconds
from erc_platform.errors import UserError
from erc_platform.io.locations import Location

TIME = r"\d+:\d[\d:.,]*"
ARROW = r"[-\u2013\u2014=]+ ?(?:>|&gt;)|\u2192"
TIMING = re.compile(rf"\[?({TIME})\s*(?:{ARROW})\s*({TIME})(?:\]|\s|$)(.*)|(\d+:\d+:\d+\.\d+),(\d+:\d+:\d+\.\d+)")
DAMAGED_TIMING = re.compile(rf"[\[-]?\d[\w:.,; ]*-->|-->\s*{TIME}|\[?\d+:\d+:\d+[.,]\d+(\W+{TIME}|\W*$)")
SETTINGS = re.compile(r"(\s*(align|line|position|size|vertical|region|[XY][12]):\S*)*")
NOT_SPEECH = re.compile(r"(NOTE|STYLE|REGION|WEBVTT)(\s|$)")
UNPADDED = re.compile(r"\d+:(\d:\d+|\d+:\d)\.\d{1,3}")
COLOUR = re.compile(r"\x1b\[[\d;]*m")
"""A terminal's, which a transcriber's redirected output may hold."""
PREDICTION = re.compile(r"<c\.erc>[^<]*</c>")
"""What `erc predict` adds to a cue. It was not said, and a model must not read it."""


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: tuple[str, ...]
    """With their markup."""
    speaker: str | None = None
    """If the format has a field for it."""


def parse_cues(path: Location, content: str) -> list[Cue]:
    rows = [row.strip() for row in INVISIBLE.sub("", COLOUR.sub("", PREDICTION.sub("", content))).split("\n")]
    timings = {place: match for place, row in enumerate(rows) if (match := TIMING.fullmatch(row))}
    if damaged := [place for place, row in enumerate(rows) if place not in timings and DAMAGED_TIMING.match(row)]:
        raise _bad_timing(path, rows, damaged[0])
    if not timings:
        return []
    stamps = {place: match.group(1, 2) if match[1] else match.group(4, 5) for place, match in timings.items()}
    unpadded = any(UNPADDED.fullmatch(stamp) for pair in stamps.values() for stamp in pair)
    filled = [place for place in range(min(timings)) if rows[place]]
    webvtt = path.suffix.lower() == ".vtt" or bool(filled and rows[filled[0]].startswith("WEBVTT"))
    layout = _Layout(path, rows, webvtt, numbered=bool(filled and rows[filled[-1]].isdecimal()))

    layout.speech(-1, min(timings))
    cues = []
    for place, following in zip(timings, [*list(timings)[1:], len(rows)], strict=True):
        start, end = (seconds(_padded(stamp) if unpadded else stamp) for stamp in stamps[place])
        if start is None or end is None or end < start:
            raise _bad_timing(path, rows, place)
        rest = (timings[place][3] or "").strip()
        cues.append(Cue(start, end, (*[rest] * (not SETTINGS.fullmatch(rest)), *layout.speech(place, following))))
    return cues


def _bad_timing(path: Location, rows: list[str], place: int) -> UserError:
    return UserError(f"{path}, line {place + 1}: {rows[place]!r} is not a start and a later end. Mend it.")


def _padded(stamp: str) -> str:
    """Older Teams files pad no number, so 0:0:3.90 has 90 milliseconds."""
    whole, point, milliseconds = stamp.partition(".")
    return whole + point + milliseconds.zfill(3) if point else stamp


@dataclass(frozen=True)
class _Layout:
    path: Location
    rows: list[str]
    webvtt: bool
    numbered: bool

    def speech(self, timing: int, following: int) -> list[str]:
        """The lines between two timings, without comments and the next cue's name."""
        runs = groupby(range(timing + 1, following), lambda place: bool(self.rows[place]))
        paragraphs = [list(places) for filled, places in runs if filled]
        if self.webvtt:
            paragraphs = [p for p in paragraphs if p[0] == timing + 1 or not NOT_SPEECH.match(self.rows[p[0]])]
        if paragraphs and following < len(self.rows) and self._ends_in_name(paragraphs[-1], timing, following):
            paragraphs[-1].pop()
        for number, places in enumerate(filter(None, paragraphs)):
            # WebVTT allows no empty line in a cue, so whatever follows one belongs to another.
            is_a_cue = self.rows[places[0]].isdecimal() and self.numbered
            if (timing >= 0 and number and (is_a_cue or self.webvtt)) or (is_a_cue and places[1:] and timing < 0):
                raise UserError(
                    f"{self.path}, line {places[0] + 1}: {self.rows[places[0]]!r} has no times. "
                    "Give it a line like 00:00:01.000 --> 00:00:02.500, or delete the empty line above it."
                )
        return [self.rows[place] for places in paragraphs for place in places]

    def _ends_in_name(self, paragraph: list[int], timing: int, following: int) -> bool:
        last = paragraph[-1]
        alone, attached = len(paragraph) == 1 and last > timing + 1, last == following - 1
        if self.rows[last].isdecimal():
            return (attached and (self.numbered or last > timing + 1)) or (self.numbered and (alone or timing < 0))
        return alone and attached and self.webvtt


def parse_segments(path: Location, content: str) -> list[Cue]:
    """Whisper and WhisperX write `start`, `end` and `text`, and podcasts `startTime`, `endTime` and `body`."""
    try:
        return [_segment(path, number, entry) for number, entry in enumerate(json.loads(content)["segments"], start=1)]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{path} is not a transcript in JSON: it needs `segments`, each with start, end and text. "
            "Save a table as .jsonl or .csv, and subtitles as .vtt or .srt."
        ) from error


def _segment(path: Location, number: int, entry: dict[str, Any]) -> Cue:
    start, end = (seconds(str(entry.get(name, entry.get(f"{name}Time")))) for name in ("start", "end"))
    if start is None or end is None or end < start:
        raise UserError(f"{path}: segment {number} has no start and later end, in seconds. Mend it.")
    text, speaker = entry["text" if "text" in entry else "body"], entry.get("speaker")
    return Cue(start, end, tuple(plain(text).strip().splitlines()), None if speaker is None else plain(str(speaker)))
