"""A hash of how a clip sounds, which changes little when the clip is converted, resampled or made louder.

As in Haitsma and Kalker's audio fingerprint (2002), each bit says whether the difference in energy between two
neighbouring bands rises from one part of the clip to the next. Two unrelated clips differ in about half of their bits.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from erc_platform.io.media.segment import Segment
from erc_platform.io.media.sound import SAMPLE_RATE, read_audio

MAX_SECONDS = 60
"""A longer recording has no hash. Its beginning alone might be a greeting or a jingle that others share."""
WINDOW, HOP = 512, 128
BAND_EDGES = np.geomspace(200, 3400, 18)
"""In hertz. Even a telephone line keeps these."""
PARTS = 17
MAX_DIFFERENT_BITS = 48
"""Two hashes that differ in no more bits are of the same sound."""
STEADY = 0.05
"""The log energy of a tone or a hum changes less than this. Its bits would say little, so its samples are hashed."""
TABLES, BITS_PER_TABLE = 128, 18
"""Hashes are compared only if they agree on one of these random subsets of bits (locality-sensitive hashing)."""


def acoustic_hash(path: str, start: float | None = None, end: float | None = None) -> str:
    """Returns the hash in hexadecimal, or "" for a long recording. Raises `Absent` or `Unreadable` as decoding does."""
    samples = read_audio(Segment(path, "", start, end), MAX_SECONDS)
    if len(samples) >= MAX_SECONDS * SAMPLE_RATE:
        return ""
    if len(samples) >= WINDOW + PARTS * HOP and samples.any():
        energies = _log_energies(samples)
        changes_in_time = np.diff(energies, axis=0)
        loudest_band = energies.sum(axis=0).argmax()
        if np.median(np.abs(changes_in_time[:, loudest_band])) > STEADY:
            return np.packbits(np.diff(changes_in_time, axis=1) > 0).tobytes().hex()
    return hashlib.sha256(samples.tobytes()).hexdigest()


def _log_energies(samples: np.ndarray) -> np.ndarray:
    """Returns the log energy of each part of the clip in each band, as [parts, bands]."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, WINDOW), WINDOW)[::HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW).astype(np.float32))) ** 2
    bins = np.round(BAND_EDGES * WINDOW / SAMPLE_RATE).astype(int)
    energy = np.add.reduceat(power, bins, axis=1)[:, :-1].astype(np.float64)

    # The parts hold equal shares of the clip's loudness, so silence at either end does not move them.
    loudness = np.cumsum(np.sqrt(energy.sum(axis=1)))
    boundaries = np.linspace(0, loudness[-1], PARTS + 1)
    totals = np.stack([np.interp(boundaries, loudness, band) for band in np.cumsum(energy, axis=0).T], axis=1)
    return np.log(np.diff(totals, axis=0) + 1e-12)


def similar_pairs(hashes: Sequence[str]) -> set[tuple[int, int]]:
    """Returns the positions of the pairs of hashes that are of the same sound, without comparing all pairs."""
    if len(hashes) < 2:
        return set()
    packed = np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8).reshape(len(hashes), -1)
    bits = np.unpackbits(packed, axis=1)
    pairs: set[tuple[int, int]] = set()
    for table in range(TABLES):
        buckets = bits[:, _bit_subset(table)] @ (1 << np.arange(BITS_PER_TABLE))
        order = np.argsort(buckets, kind="stable")
        left, right = order[:-1], order[1:]
        is_close = np.bitwise_count(packed[left] ^ packed[right]).sum(axis=1) <= MAX_DIFFERENT_BITS
        pairs.update(zip(left[is_close].tolist(), right[is_close].tolist(), strict=True))
    return pairs


def _bit_subset(table: int) -> list[int]:
    """Draws a table's bits from a hash, so that splits do not depend on NumPy's generator."""
    draws = hashlib.sha512(bytes([table])).digest()
    return list(dict.fromkeys(draws))[:BITS_PER_TABLE]
