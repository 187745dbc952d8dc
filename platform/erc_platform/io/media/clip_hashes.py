"""Computes the acoustic hashes of many clips, and remembers them so that each clip is decoded once on a machine."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from erc_platform import progress
from erc_platform.io.digests import cache_folder
from erc_platform.io.media.isolation import acoustic_hash, isolating
from erc_platform.io.media.segment import Absent, Unreadable
from erc_platform.io.media_files import digests_by_path

Clip = tuple[str, float | None, float | None]
"""A file, and any start and end in it."""
CLIPS_PER_THREAD = 200
"""Each thread decodes in a process of its own, which takes about as long to start as these take to hash."""
SHOWN_FROM_CLIPS = 1000
"""Fewer take too little time for a progress bar."""


def clip_hashes(clips: Iterable[Clip]) -> dict[Clip, str]:
    """Returns the hash of each clip that exists and decodes."""
    clips = list(clips)
    file_digests = digests_by_path(path for path, _, _ in clips)
    keys = {clip: f"{file_digests[clip[0]]} {clip[1]} {clip[2]}" for clip in clips if clip[0] in file_digests}
    if not keys:
        return {}

    hashes: dict[str, str] = {}
    # The cache only saves time, so it is no error if it is read-only or busy.
    with suppress(OSError, sqlite3.Error), closing(_cache()) as cache:
        for key in keys.values():
            hashes.update(cache.execute("SELECT clip, hash FROM hashes WHERE clip = ?", (key,)))

    missing = {key: clip for clip, key in keys.items() if key not in hashes}
    computed = dict(zip(missing, _compute(list(missing.values())), strict=True))
    with suppress(OSError, sqlite3.Error), closing(_cache()) as cache, cache:
        cache.executemany("INSERT OR REPLACE INTO hashes VALUES (?, ?)", computed.items())
    hashes |= computed
    return {clip: hashes[key] for clip, key in keys.items() if hashes[key]}


def _compute(clips: list[Clip]) -> list[str]:
    threads = min(os.cpu_count() or 1, len(clips) // CLIPS_PER_THREAD + 1)
    with isolating(), ThreadPoolExecutor(threads) as pool:
        results = pool.map(_hash_or_nothing, clips)
        if len(clips) < SHOWN_FROM_CLIPS:
            return list(results)
        hashes = []
        with progress.task("Looking for copies", len(clips), "clips") as advance:
            for result in results:
                hashes.append(result)
                advance(1)
        return hashes


def _hash_or_nothing(clip: Clip) -> str:
    try:
        return acoustic_hash(*clip)
    except (Absent, Unreadable):  # Extraction reports these.
        return ""


def _cache() -> sqlite3.Connection:
    cache_folder().mkdir(parents=True, exist_ok=True)
    cache = sqlite3.connect(cache_folder() / "acoustic-hashes-1.sqlite")
    cache.execute("CREATE TABLE IF NOT EXISTS hashes (clip TEXT PRIMARY KEY, hash TEXT)")
    return cache
