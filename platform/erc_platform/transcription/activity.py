"""Finds the speech in a recording, a block at a time, so that memory does not grow with its length."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from erc_platform.io.media import SAMPLE_RATE, Absent, Segment, read_audio

BLOCK_SECONDS = 120
LONGEST_SECONDS = 28
"""Of a stretch of speech, so that it fits Whisper's window."""
FRAME = 320
"""Samples over which the two channels' levels are compared."""
APART = 16.0
"""The ratio of powers, 12 dB, from which a sound belongs to one channel alone."""
PROBES, PROBE_SECONDS = 20, 15


@dataclass(frozen=True)
class Speech:
    """A stretch with no pause."""

    start: float
    samples: np.ndarray

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE


def find_speech(read: Callable[[float, float], np.ndarray], seconds: float) -> Iterator[Speech]:
    """`read` gives the samples between two times. A stretch that a block's end would cut begins the next block."""
    from faster_whisper.vad import VadOptions, get_speech_timestamps

    options = VadOptions(max_speech_duration_s=LONGEST_SECONDS, min_silence_duration_ms=200, speech_pad_ms=100)
    start = 0.0
    while start < seconds:
        samples, following = read(start, min(start + BLOCK_SECONDS, seconds)), start + BLOCK_SECONDS
        for span in get_speech_timestamps(samples, options) if len(samples) else ():
            time = start + span["start"] / SAMPLE_RATE
            if following < seconds and start + span["end"] / SAMPLE_RATE > following - 1:
                following = time
                break
            yield Speech(time, samples[span["start"] : span["end"]].copy())
        start = following


@dataclass(frozen=True)
class Sound:
    path: str
    digest: str
    seconds: float

    def read(self, start: float, end: float, channel: int | None = None) -> np.ndarray:
        with suppress(Absent):  # The picture may go on after the sound.
            return read_audio(Segment(self.path, self.digest, start, end), end - start, channel)
        return np.zeros(0, np.float32)

    def read_alone(self, start: float, end: float, channel: int) -> np.ndarray:
        """One of two channels, silenced where it only echoes the other."""
        from scipy.ndimage import uniform_filter1d

        own, other = (self.read(start, end, each) for each in (channel, 1 - channel))
        own_power, other_power = (uniform_filter1d(_powers(samples), 15) for samples in (own, other))
        heard = uniform_filter1d((other_power < APART * own_power).astype(np.float32), 3)
        return own[: len(heard) * FRAME] * heard.repeat(FRAME)

    def has_a_speaker_on_each_channel(self) -> bool:
        """Whether nearly all that is loud is on one of two channels alone, and each has some of it."""
        step = max(self.seconds / PROBES, PROBE_SECONDS)
        spans = [(start, start + PROBE_SECONDS) for start in np.arange(0, self.seconds, step).tolist()]
        left, right = (np.concatenate([_powers(self.read(*span, side)) for span in spans]) for side in (0, 1))
        if not len(left):
            return False
        loud = left + right > np.percentile(left + right, 95) / 100
        alone = [(loud & (own > APART * other)).sum() for own, other in ((left, right), (right, left))]
        return bool(sum(alone) > 0.7 * loud.sum() and min(alone) > 0.02 * loud.sum())


def _powers(samples: np.ndarray) -> np.ndarray:
    return np.square(samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)).mean(axis=1)
