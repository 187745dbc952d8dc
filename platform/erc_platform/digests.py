"""SHA-256 of values and of files."""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

SETTLED_SECONDS = 2
"""File times are coarse: a file changed more recently than this could change again and keep its times."""


def cache_folder() -> Path:
    """Beside the Hugging Face cache, so that HF_HOME moves every download at once."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE, "erc-platform")


def digest(value: object) -> str:
    """Of anything that JSON can hold; the order of a mapping's keys does not matter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digests(paths: Iterable[Path]) -> dict[Path, str]:
    """Of each file's bytes. They are remembered by inode, size and times, since MELD's clips are 10 GB."""
    stats = {path: path.stat() for path in paths}
    if not stats:
        return {}
    settled = time.time() - SETTLED_SECONDS
    stamps = {path: f"{s.st_dev} {s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for path, s in stats.items()}

    digests: dict[Path, str] = {}
    # The memo only saves time, so a read-only or busy cache is no error.
    with suppress(OSError, sqlite3.Error), closing(_memo()) as memo:
        for path, stamp in stamps.items():
            for (known,) in memo.execute("SELECT digest FROM files WHERE stamp = ?", (stamp,)):
                digests[path] = known

    unknown = [path for path in stats if path not in digests]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        digests.update(zip(unknown, pool.map(_hash_file, unknown), strict=True))
    if fresh := [(stamps[path], digests[path]) for path in unknown if stats[path].st_ctime < settled]:
        with suppress(OSError, sqlite3.Error), closing(_memo()) as memo, memo:
            memo.executemany("INSERT OR REPLACE INTO files VALUES (?, ?)", fresh)
    return digests


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _memo() -> sqlite3.Connection:
    cache_folder().mkdir(parents=True, exist_ok=True)
    memo = sqlite3.connect(cache_folder() / "digests.sqlite")
    memo.execute("CREATE TABLE IF NOT EXISTS files (stamp TEXT PRIMARY KEY, digest TEXT)")
    return memo
