"""A segment's sound, as mono samples placed by their timestamps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from erc_platform.io.media.opening import opened
from erc_platform.io.media.recording import Timed
from erc_platform.io.media.segment import Absent, Segment, Unreadable

if TYPE_CHECKING:
    from av import AudioFrame

SAMPLE_RATE = 16_000
JITTER = 0.04
"""Seconds by which a frame may miss the end of the one before, and still be played straight after it."""
MARGIN = 0.02
"""Seconds resampled on either side of a segment, which the filter needs to settle."""
OPPOSED = -0.5
"""The correlation below which a channel has the opposite polarity to the loudest."""
CANCELLED = 4
"""A downmix has lost the sound if the mean of the channels, all in one polarity, has this many times its power."""
MEASURE_EVERY = 8
"""The channels are compared in one of this many frames."""


def read_audio(segment: Segment, max_seconds: float, channel: int | None = None) -> np.ndarray:
    start, end = segment.bounds(max_seconds)
    with opened(segment) as recording:
        alone = None
        if channel is not None:
            alone = np.eye(recording.track("audio").codec_context.channels, dtype=np.float32)[channel]
        mix = _Mix(start, end, alone)
        mix.play(recording.frames("audio", start))
        if (weights := mix.better_weights()) is not None:
            other = _Mix(start, end, weights)
            other.play(recording.frames("audio", start))
            mix = other if other.energy() > CANCELLED * mix.energy() else mix
        return mix.samples()


@dataclass
class _Run:
    """Frames of one format that follow each other without a gap."""

    time: float
    kind: tuple[str, str, int]
    frames: int = 0
    """Samples of each channel so far, at their own rate."""
    chunks: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        import av

        # FFmpeg scales a downmix against clipping only for integer output. In floats, 5.1 is 3.4 times louder.
        self.resampler = av.AudioResampler(format="s16", layout="mono", rate=SAMPLE_RATE)

    @property
    def end(self) -> float:
        return self.time + self.frames / self.kind[2]

    def add(self, frame: AudioFrame | None) -> None:
        """None ends the run."""
        self.frames += frame.samples if frame else 0
        self.chunks += [resampled.to_ndarray()[0] for resampled in self.resampler.resample(frame)]


class _Mix:
    def __init__(self, start: float, end: float, weights: np.ndarray | None = None) -> None:
        """`weights` replace FFmpeg's downmix for frames with as many channels."""
        self.start, self.end, self.weights = start, end, weights
        self.runs: list[_Run] = []
        self.products: dict[int, np.ndarray] = {}
        """By the number of channels, each pair's product over time, estimated."""
        self.good = self.bad = 0
        self.goes_on = False

    def play(self, frames: Iterable[Timed]) -> None:
        run = None
        for time, frame in self._within(frames):
            if frame.layout.nb_channels > 1:
                frame = self._weighed(frame)
            kind = frame.format.name, frame.layout.name, frame.sample_rate
            follows = run.end if run else 0.0 if not self.start else time
            time = follows if abs(time - follows) <= JITTER else time
            if not run or time != follows or kind != run.kind:
                self.runs.append(run := _Run(time, kind))
            run.add(frame)
        for run in self.runs:
            run.add(None)

    def _within(self, frames: Iterable[Timed]) -> Iterator[Timed]:
        played = 0.0
        for timed in frames:
            time, frame = timed
            # The second test ends a track whose clock stands still.
            if time >= self.end + JITTER + MARGIN or played > 2 * (self.end - self.start) + 10:
                self.goes_on = True
                return
            if not frame:
                self.bad += time >= self.start or not self.start
            elif time + (length := frame.samples / frame.sample_rate) > self.start - MARGIN:
                self.good, played = self.good + 1, played + length
                yield timed

    def _weighed(self, frame: AudioFrame) -> AudioFrame:
        import av

        count = frame.layout.nb_channels
        if self.weights is None or len(self.weights) != count:
            if self.good % MEASURE_EVERY == 1:
                channels = _channels(frame)
                self.products[count] = self.products.get(count, 0) + channels @ channels.T * MEASURE_EVERY / frame.rate
            return frame
        mixed = av.AudioFrame.from_ndarray((self.weights @ _channels(frame))[None], "flt", "mono")
        mixed.sample_rate = frame.sample_rate
        return mixed

    def better_weights(self) -> np.ndarray | None:
        """If the downmix may have lost the sound, to opposite polarity or to a channel that it took for bass."""
        if not self.products:
            return None
        products = np.nan_to_num(max(self.products.values(), key=np.trace))
        levels = np.sqrt(products.diagonal())
        opposed = products[levels.argmax()] < OPPOSED * levels * levels.max()
        weights = np.where(opposed, -1, 1).astype(np.float32) / len(levels)
        return weights if weights @ products @ weights > CANCELLED / 2 * self.energy() else None

    def energy(self) -> float:
        mixed = np.concatenate([np.zeros(0), *chain.from_iterable(run.chunks for run in self.runs)]) / 32768
        return float(np.square(mixed).sum()) / SAMPLE_RATE

    def samples(self) -> np.ndarray:
        if self.bad > self.good or not (self.good or self.start or self.goes_on):
            raise Unreadable("most of its sound does not decode" if self.good else "no sound decodes")
        wanted = round((self.end - self.start) * SAMPLE_RATE)
        parts = [(round((r.time - self.start) * SAMPLE_RATE), np.concatenate(r.chunks)) for r in self.runs if r.chunks]
        if not (parts := [(at, part) for at, part in parts if max(at, 0) < min(at + len(part), wanted)]):
            raise Absent("no sound in the segment")
        samples = np.zeros(wanted if self.goes_on else min(max(at + len(p) for at, p in parts), wanted), np.float32)
        for at, part in parts:
            kept = part[max(-at, 0) : len(samples) - at]
            samples[max(at, 0) :][: len(kept)] = kept
        return samples / 32768


def _channels(frame: AudioFrame) -> np.ndarray:
    """[channels, samples], with full scale at 1."""
    raw = frame.to_ndarray()
    raw = raw if frame.format.is_planar else raw.reshape(-1, frame.layout.nb_channels).T
    if raw.dtype.kind == "f":
        return raw.astype(np.float32, copy=False)
    full_scale = np.float32(2.0 ** (8 * raw.itemsize - 1))
    return raw.astype(np.float32) / full_scale - np.float32(raw.dtype.kind == "u")
