"""Captions repeat their words so that they scroll, grow or light up. Each is said once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from erc_platform.corpora.transcripts.cues import Cue

STYLING = re.compile(
    r"</?(?:[ibusc]|font|span|em|strong|lang|ruby|rt)(?:[.\s][^>]*)?>|<\d[\d:.]+>|\{\\[^}]*\}", re.IGNORECASE
)
HIGHLIGHT = re.compile(r"<(u|b|font)\b[^>]*>(.*?)</\1>", re.IGNORECASE)
WORD_TIME = re.compile(r"<\d[\d:.]+><c>")
TOUCHING = 0.1
"""Seconds between two cues of which the second goes on from the first."""


def without_repeats(cues: Sequence[Cue]) -> tuple[list[Cue], list[str]]:
    """The cues without their styling, and a remark if any were joined."""
    unstyled = _unhighlighted(list(dict.fromkeys(cues)))
    timed_words = any(WORD_TIME.search(line) for cue in cues for line in cue.lines)
    distinct = _grown([cue for cue in _unrolled(unstyled, timed_words) if cue.lines])
    spoken = sum(bool(_plain(cue).lines) for cue in cues)
    remark = f"{spoken} cues repeat each other's words, and were joined into {len(distinct)}."
    return distinct, [remark] * (len(distinct) < spoken)


def _plain(cue: Cue) -> Cue:
    lines = (STYLING.sub("", part).strip() for line in cue.lines for part in re.split(r"<br ?/?>|\\N", line))
    return replace(cue, lines=tuple(filter(None, lines)))


def _touch(earlier: Cue, later: Cue) -> bool:
    return later.start - earlier.end < TOUCHING and later.speaker == earlier.speaker


def _unhighlighted(cues: Sequence[Cue]) -> list[Cue]:
    """Whisper writes a sentence again for each word. If the highlight goes back, the sentence was said again."""
    joined: list[Cue] = []
    reached = None
    for cue in cues:
        plain, marked = _plain(cue), HIGHLIGHT.search(" ".join(cue.lines))
        place = marked.start() if marked else None
        if joined and joined[-1].lines == plain.lines and joined[-1].speaker == plain.speaker:
            moves_on = place is not None and reached is not None and place > reached
            between_words = (place is None) != (reached is None) and _touch(joined[-1], cue)
            if moves_on or between_words:
                joined[-1] = replace(joined[-1], end=max(cue.end, joined[-1].end))
                reached = reached if place is None else place
                continue
        joined.append(plain)
        reached = place
    return joined


def _unrolled(cues: Sequence[Cue], timed_words: bool) -> list[Cue]:
    """Rolling captions show each line again above the next."""
    overlaps = [0] + [
        max((n for n in range(1, min(len(later.lines), 4) + 1) if earlier.lines[-n:] == later.lines[:n]), default=0)
        for earlier, later in pairwise(cues)
    ]
    scrolled = [0 < n < len(cue.lines) for n, cue in zip(overlaps, cues, strict=False)]
    if not (any(scrolled) and sum(map(bool, overlaps)) >= (len(cues) - 1) / 2) and not timed_words:
        return list(cues)
    unrolled: list[Cue] = []
    for repeated, cue in zip(overlaps, cues, strict=False):
        if cue.lines[repeated:] or not repeated:
            unrolled.append(replace(cue, lines=cue.lines[repeated:]))
        elif cue.start - unrolled[-1].end < TOUCHING:
            unrolled[-1] = replace(unrolled[-1], end=max(cue.end, unrolled[-1].end))
    return unrolled


def _grown(cues: Sequence[Cue]) -> list[Cue]:
    """Live captions write a sentence again whenever it gains a word."""
    grows = [False] + [
        _touch(earlier, later) and " ".join(later.lines).startswith(f"{' '.join(earlier.lines)} ")
        for earlier, later in pairwise(cues)
    ]
    if sum(grows) < max(len(cues) / 2, 2):
        return list(cues)
    grown: list[Cue] = []
    for longer, cue in zip(grows, cues, strict=True):
        grown.append(replace(cue, start=grown.pop().start) if longer else cue)
    return grown
