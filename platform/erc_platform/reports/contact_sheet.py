"""Frames of each clip with every box and the chosen one, and how often each speaker's face was found."""

from __future__ import annotations

import base64
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from erc_platform.corpora.dialogues import Utterance
from erc_platform.extractors.video.detectors import shrunk
from erc_platform.io.media import Absent, Unreadable, read_video
from erc_platform.reports.page import render

FRAMES, WIDTH, HEIGHT, CAPTION = 3, 320, 180, 22
CHOSEN, PASSED_OVER = (60, 230, 60), (60, 60, 240)
METHODS = ("gallery", "recurrence", "mouth")


@dataclass(frozen=True)
class Clip:
    utterance: Utterance
    found: Mapping[str, Any]
    """Its row of `faces`."""
    chosen: Mapping[str, Any]
    """Its row of the feature that the model's video is computed from."""

    @property
    def title(self) -> str:
        return f"{self.utterance.dialogue_id}/{self.utterance.utterance_id} {self.utterance.speaker}"

    @property
    def failed(self) -> bool:
        return self.chosen["status"] != "ok"

    @property
    def outcome(self) -> str:
        if self.failed:
            return f"masked: {self.chosen['reason']}"
        return "chosen" if self.chosen.get("score") is None else f"{self.chosen['method']} {self.chosen['score']:.2f}"

    def strip(self) -> np.ndarray:
        """A few frames side by side, in BGR. They show the start and the end of the choice, and the clip's middle."""
        found, chosen = (sorted(set(row["frames"] or ())) for row in (self.found, self.chosen))
        ends = chosen[:1] + chosen[-1:]
        spread = [found[place] for place in np.linspace(0, len(found) - 1, FRAMES).astype(int)] if found else [0]
        middle_first = [*ends, *spread[1:], spread[0]]
        numbers = sorted(list(dict.fromkeys(middle_first))[:FRAMES])
        strip = np.zeros((HEIGHT, FRAMES * WIDTH, 3), np.uint8)
        if segment := self.utterance.segment("video"):
            with suppress(Absent, Unreadable), closing(read_video(segment, np.inf, numbers[-1] + 1)) as frames:
                wanted = (frame for frame in frames if frame.number in numbers)
                for place, frame in zip(range(len(numbers)), wanted, strict=False):
                    tile = self._boxed(frame.number, frame.picture())
                    strip[: tile.shape[0], place * WIDTH : place * WIDTH + tile.shape[1]] = tile
        return strip

    def _boxed(self, number: int, picture: np.ndarray) -> np.ndarray:
        import cv2

        scale = min(WIDTH / picture.shape[1], HEIGHT / picture.shape[0], 1)
        tile = shrunk(picture, int(scale * max(picture.shape[:2])))[:HEIGHT, :WIDTH].copy()
        for row, colour, thickness in ((self.found, PASSED_OVER, 1), (self.chosen, CHOSEN, 2)):
            for frame, box in zip(row["frames"] or (), row["boxes"] or (), strict=True):
                if frame == number:
                    left, top, right, bottom = (round(scale * edge) for edge in box)
                    cv2.rectangle(tile, (left, top), (right, bottom), colour, thickness)
        return tile


def by_speaker(clips: Sequence[Clip]) -> tuple[list[str], list[list[object]]]:
    """A header, and a row for everybody and then for each speaker, by falling number of clips."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for clip in clips:
        seen = {"clips": 1, "with a face": clip.found["status"] == "ok", "chosen": clip.chosen["status"] == "ok"}
        counts[clip.utterance.speaker].update({name: int(value) for name, value in seen.items()})
        counts[clip.utterance.speaker][clip.chosen.get("method") or ""] += 1
    rows = [("(everybody)", sum(counts.values(), Counter())), *sorted(counts.items(), key=lambda x: -x[1]["clips"])]
    totals = ("clips", "with a face", "chosen")
    return ["speaker", *totals, "coverage", *(f"by {method}" for method in METHODS)], [
        [name, *(c[key] for key in totals), f"{c['chosen'] / c['clips']:.0%}", *(c[method] for method in METHODS)]
        for name, c in rows
    ]


def as_page(
    title: str, about: str, clips: Sequence[Clip], shown: Sequence[Clip], strips: Sequence[np.ndarray]
) -> bytes:
    import cv2

    header, rows = by_speaker(clips)
    pictures = [base64.b64encode(cv2.imencode(".jpg", strip)[1].tobytes()).decode() for strip in strips]
    figures = list(zip(shown, pictures, strict=True))
    return render("faces.html", title=title, about=about, header=header, rows=rows, figures=figures).encode()


def as_picture(suffix: str, shown: Sequence[Clip], strips: Sequence[np.ndarray]) -> bytes:
    """Two clips to a row."""
    import cv2

    sheet = np.full(((len(strips) + 1) // 2 * (HEIGHT + CAPTION), 2 * FRAMES * WIDTH + CAPTION, 3), 255, np.uint8)
    for index, (clip, strip) in enumerate(zip(shown, strips, strict=True)):
        top, left = index // 2 * (HEIGHT + CAPTION) + CAPTION, index % 2 * (FRAMES * WIDTH + CAPTION)
        sheet[top : top + HEIGHT, left : left + FRAMES * WIDTH] = strip
        caption = " ".join(f"{clip.title[:60]}: {clip.outcome}".split())
        cv2.putText(sheet, caption, (left, top - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 0), 1, cv2.LINE_AA)
    return cv2.imencode(suffix, sheet)[1].tobytes()
