"""Links the faces of successive frames into tracks. A track never crosses a cut."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from erc_platform.extractors.video.detectors import areas, resize
from erc_platform.extractors.video.embedders import Embedder
from erc_platform.extractors.video.mouths import Step, jaw_steps, speech_odds
from erc_platform.io.media import Frame

CUT_CHANGE, CUT_JUMP = 12, 2.5
"""For a camera cut: the least change in grey level, and its least ratio to the previous frame's change."""
LEAD_UP = 6
OVERLAP = 0.2
LONGEST_GAP = 3
"""The longest gap within a track, in sampled frames."""
EMBEDDED = 3
USUAL_SHARE, SHARE_WEIGHT = 0.75, 1.9
"""A camera stays on whoever speaks. These belong to the regression in `mouths`."""


@dataclass(frozen=True)
class Sample:
    """A frame that faces are looked for in."""

    number: int
    time: float
    picture: np.ndarray
    shot: int = 0
    lead_up: tuple[tuple[float, np.ndarray], ...] = ()
    """The times and grey pictures of the frames since the last sample, both included."""


def in_shots(frames: Iterable[Frame], every: int) -> Iterator[Sample]:
    shot, change, last = 0, 0.0, None
    lead_up: deque[tuple[float, np.ndarray]] = deque(maxlen=min(LEAD_UP, every + 1))
    for frame in frames:
        grey = frame.picture("gray")
        thumbnail = resize(grey[::4, ::4], 32, 18).astype(float)
        if last is not None:
            before, change = change, float(np.abs(thumbnail - last).mean())
            if change > max(CUT_CHANGE, CUT_JUMP * before) or grey.shape != lead_up[-1][1].shape:
                shot += 1
                lead_up.clear()
        last = thumbnail
        lead_up.append((frame.time, grey))
        if frame.number % every == 0:
            yield Sample(frame.number, frame.time, frame.picture(), shot, tuple(lead_up))


def clarity(face: np.ndarray) -> float:
    """About 1 for a sure detection that faces the camera, and near 0 for a profile, whose eyes coincide."""
    return float(min(3 * np.linalg.norm(face[4:6] - face[6:8]) / max(face[3] - face[1], 1), 1) * face[14])


@dataclass
class Track:
    number: int
    shot: int
    seen: list[int] = field(default_factory=list)
    """In which of the clip's samples."""
    face: np.ndarray = field(default_factory=lambda: np.empty(0))
    """As last seen."""
    clearest: list[tuple[float, np.ndarray]] = field(default_factory=list)
    """A few aligned faces, with their clarity."""
    jaw: list[Step] = field(default_factory=list)


class Tracker:
    """Follows the faces of one clip."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder, self.samples = embedder, 0
        self.tracks: list[Track] = []

    def add(self, sample: Sample, faces: np.ndarray) -> list[Track]:
        """Each face's track."""
        links = self._links(sample, faces)
        for index, face in enumerate(faces):
            if index not in links:
                links[index] = Track(len(self.tracks), sample.shot)
                self.tracks.append(links[index])
            track = links[index]
            if self.samples - 1 in track.seen[-1:]:
                track.jaw += jaw_steps(sample.lead_up, face)
            track.seen.append(self.samples)
            track.face = face
            track.clearest.append((clarity(face), self.embedder.align(sample.picture, face)))
            track.clearest = sorted(track.clearest, key=lambda entry: -entry[0])[:EMBEDDED]
        self.samples += 1
        return [links[index] for index in range(len(faces))]

    def _links(self, sample: Sample, faces: np.ndarray) -> dict[int, Track]:
        from scipy.optimize import linear_sum_assignment

        live = [t for t in self.tracks if t.shot == sample.shot and self.samples - t.seen[-1] <= LONGEST_GAP]
        if not live:
            return {}
        old, new = np.stack([track.face for track in live])[:, None], faces[None]
        sides = np.minimum(old[..., 2:4], new[..., 2:4]) - np.maximum(old[..., :2], new[..., :2])
        shared = sides.clip(min=0).prod(axis=-1)
        overlap = shared / np.maximum(areas(old) + areas(new) - shared, 1)
        pairs = zip(*linear_sum_assignment(-overlap), strict=True)
        return {face: live[track] for track, face in pairs if overlap[track, face] > OVERLAP}

    def columns(self, sound: np.ndarray | None) -> dict[str, np.ndarray]:
        """For each track: who it looks like, how clearly, and the probability that it is the one who speaks."""
        tracks = self.tracks
        odds = [speech_odds(t.jaw, sound) + SHARE_WEIGHT * (len(t.seen) / self.samples - USUAL_SHARE) for t in tracks]
        return {
            "embeddings": self.embedder([[face for _, face in track.clearest] for track in tracks]),
            "clarity": np.array([np.mean([value for value, _ in track.clearest]) for track in tracks], np.float32),
            "speaking": (1 / (1 + np.exp(-np.array(odds)))).astype(np.float32),
        }
