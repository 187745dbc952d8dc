"""Conversations with known turns, assembled from single utterances."""

from __future__ import annotations

import random
import wave
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from erc_platform.io.media import SAMPLE_RATE, Segment, read_audio

TUNING_VOICES = (1272, 1462, 1673, 1993, 2086, 2412)
"""Of LibriSpeech. The constants of `diarisation` were set on these, so no figure is reported on them."""


@dataclass(frozen=True)
class Spoken:
    start: float
    end: float
    speaker: str
    text: str
    file: Path


def samples_of(file: Path) -> np.ndarray:
    return read_audio(Segment(str(file), ""), 600)


def write_wav(path: Path, *channels: np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((len(channels), 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((32767 * np.stack(channels, axis=1).clip(-1, 1)).astype(np.int16).tobytes())
    return path


def assemble(folder: Path, voices: Sequence[int], each: int, seed: int) -> tuple[np.ndarray, list[Spoken]]:
    """Each voice reads `each` sentences, in a random order, with up to half a second between two."""
    draw, table = random.Random(seed), pd.read_csv(folder / "librispeech.csv")
    by_voice = (list(table[table.speaker == voice].itertuples()) for voice in voices)
    rows = [row for own in by_voice for row in draw.sample(own, min(each, len(own)))]
    parts, turns, time = [], [], 0.0
    for row in draw.sample(rows, len(rows)):
        samples, pause = samples_of(folder / row.audio), np.zeros(draw.randrange(SAMPLE_RATE // 2), np.float32)
        turns.append(Spoken(time, time + len(samples) / SAMPLE_RATE, str(row.speaker), row.text, folder / row.audio))
        parts += [samples, pause]
        time += (len(samples) + len(pause)) / SAMPLE_RATE
    return np.concatenate(parts), turns


def right_seconds(truth: Sequence[Spoken], found: pd.DataFrame) -> tuple[float, float]:
    """Of the speech in the turns that were found: what the best pairing of speakers gets right, and all of it."""
    from scipy.optimize import linear_sum_assignment

    overlaps = [(np.minimum(found.end, turn.end) - np.maximum(found.start, turn.start)).clip(0) for turn in truth]
    by_truth = pd.DataFrame(overlaps).groupby([turn.speaker for turn in truth]).sum()
    shared = by_truth.T.groupby(found.speaker).sum().to_numpy()
    return float(shared[linear_sum_assignment(shared, maximize=True)].sum()), float(shared.sum())
