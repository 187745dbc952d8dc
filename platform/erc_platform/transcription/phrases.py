"""Cuts Whisper's words into phrases: at pauses, at sentence ends, and after a few seconds. Each gets one speaker."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from erc_platform.io.media import SAMPLE_RATE
from erc_platform.transcription.words import Window, Word

SENTENCE_END = re.compile(r"[.?!\u2026\u3002\uff1f\uff01\u061f\u0964][\"')\u201d\u00bb\u300d]*$")
ABBREVIATION = re.compile(r"(^|[\s.])(Mr|Mrs|Ms|Dr|Prof|St|Jr|Sr|Sra|Mme|Nr|vs|[A-HJ-Z])\.$")
LONGEST_SECONDS = 5
SHORTEST_SECONDS = 0.1
PULL = (0.5, 0.25)
"""Seconds by which a sentence's end, and any other punctuation, draw a cut towards them. Words' times are rough."""


@dataclass(frozen=True)
class Phrase:
    start: float
    end: float
    text: str


def ends_sentence(text: str) -> bool:
    return bool(SENTENCE_END.search(text)) and not ABBREVIATION.search(text)


def phrases(window: Window, words: Sequence[Word]) -> Iterator[tuple[Phrase, np.ndarray]]:
    """Each with its times in the recording, and its samples. A stretch in which Whisper heard no word has none."""
    if not words:
        return
    gaps = np.array([words[0].start, *((a.end + b.start) / 2 for a, b in pairwise(words)), words[-1].end])
    pulls = np.array([0, *(PULL[0] if ends_sentence(w.text) else PULL[1] * (not w.text[-1:].isalnum()) for w in words)])

    def nearest(time: float, first: int, last: int) -> int:
        return first + int((abs(gaps - time) - pulls)[first : last + 1].argmin())

    def cuts(first: int, last: int) -> list[int]:
        """Of the words from `first` up to `last`, the places at which phrases begin."""
        inner = next((place for place in range(first + 1, last) if pulls[place] == PULL[0]), None)
        if not inner and last - first > 1 and gaps[last] - gaps[first] > LONGEST_SECONDS:
            inner = nearest((gaps[first] + gaps[last]) / 2, first + 1, last - 1)
        return [*cuts(first, inner), *cuts(inner, last)] if inner else [first]

    first, offset = 0, 0.0
    for speech in window:
        last = len(words) if speech is window[-1] else nearest(offset + speech.seconds, first, len(words))
        if last > first:
            places = [*cuts(first, last), last]
            times = [0, *np.clip(gaps[places[1:-1]] - offset, 0, speech.seconds).tolist(), speech.seconds]
            for (a, b), (start, end) in zip(pairwise(places), pairwise(times), strict=True):
                start = max(min(start, end - SHORTEST_SECONDS), 0)
                end = max(end, start + SHORTEST_SECONDS)
                text = "".join(word.text for word in words[a:b])
                samples = speech.samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]
                yield Phrase(speech.start + start, speech.start + end, text), samples
        first, offset = last, offset + speech.seconds
