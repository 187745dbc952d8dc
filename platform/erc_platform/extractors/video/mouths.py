"""Measures how a jaw moves, and how well that goes with the sound."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from erc_platform.extractors.video.detectors import resize
from erc_platform.io.media import SAMPLE_RATE

PATCH = 64
"""A face is measured at this size, with a tenth of its height to spare on each side."""
CHIN = 7
"""Pixels of the patch below the mouth."""
FASTEST = 36
"""Pixels of the patch per second. Anything faster is a tracking error."""
LAG_SECONDS = 0.06
"""A jaw opens a little before its sound is heard."""
FEWEST_STEPS = 5
USUAL_SPEED, SPEED_WEIGHT, SYNCHRONY_WEIGHT = 7.0, 1.3, 0.25
"""Of a logistic regression on the tracks of 247 MELD train clips."""

Step = tuple[float, float, float]
"""Between two frames: the later one's time, the seconds between them, and how far the jaw dropped."""


def jaw_steps(frames: Sequence[tuple[float, np.ndarray]], face: np.ndarray) -> list[Step]:
    """Over consecutive grey frames with their times. The chin is followed against the nose, so a nod is no speech."""
    import cv2

    centre, side = (face[:2] + face[2:4]) / 2, max(round(1.2 * float(face[3] - face[1])), 1)
    landmarks = (face[4:14].reshape(5, 2) - centre) * PATCH / side + PATCH / 2
    eyes, nose, mouth = landmarks[:2].mean(axis=0), landmarks[2], landmarks[3:].mean(axis=0)
    points = np.array([np.add(mouth, (0, CHIN)), nose, (eyes + nose) / 2], np.float32)
    patches = [(time, cv2.getRectSubPix(grey, (side, side), centre.tolist())) for time, grey in frames]
    steps = []
    for (before, first), (time, second) in pairwise((time, resize(patch, PATCH, PATCH)) for time, patch in patches):
        moved, *_ = cv2.calcOpticalFlowPyrLK(first, second, points, points.copy(), winSize=(11, 11), maxLevel=1)
        drop = (moved - points)[:, 1]
        if (seconds := time - before) > 0:
            steps.append((time, seconds, np.clip(drop[0] - drop[1:].mean(), -FASTEST * seconds, FASTEST * seconds)))
    return steps


def speech_odds(steps: Sequence[Step], sound: np.ndarray | None) -> float:
    """Log odds that the jaw makes the sound: it moves while the sound is loud, and opens as it gets louder."""
    from scipy.ndimage import gaussian_filter1d

    if len(steps) < FEWEST_STEPS:
        return 0.0
    times, seconds, drops = np.array(steps).T
    loudness = _loudness(sound, times + LAG_SECONDS)
    speed = np.average(np.abs(drops) / seconds, weights=loudness)
    # Only changes as quick as syllables count, so each series loses its slow part.
    width = 0.17 / np.median(seconds)
    opening, level = (series - gaussian_filter1d(series, width) for series in (drops.cumsum(), np.log(loudness)))
    correlation = opening @ level / max(np.linalg.norm(opening) * np.linalg.norm(level), 1e-6)
    synchrony = correlation * np.sqrt(len(steps))
    return float(SPEED_WEIGHT * np.log((speed + 0.25) / USUAL_SPEED) + SYNCHRONY_WEIGHT * synchrony)


def _loudness(sound: np.ndarray | None, times: np.ndarray) -> np.ndarray:
    """The root mean square over 80 ms around each time, above a floor. With no sound it is the floor throughout."""
    floor, reach = 0.002, round(0.04 * SAMPLE_RATE)
    energy = np.append(0, np.square([] if sound is None else sound, dtype=float).cumsum())
    start, end = (np.clip((times * SAMPLE_RATE).astype(int) + side, 0, len(energy) - 1) for side in (-reach, reach))
    return np.sqrt((energy[end] - energy[start]) / (2 * reach)) + floor
