"""SHA-256 of values and of files."""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from erc_platform.io.locations import BUCKET_THREADS, Location, Remote, is_uri, reaching
from erc_platform.process_state import caching

L = TypeVar("L", bound=Location)
HashFiles = Callable[[Sequence[Location]], Iterable[str]]
SETTLED_SECONDS = 2
"""File times are coarse: a file changed more recently than this could change again and keep its times."""
_encode = json.JSONEncoder(sort_keys=True).encode


def cache_folder() -> Path:
    """Beside the Hugging Face cache, so that HF_HOME moves every download at once."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE, "erc-platform")


def digest(value: object) -> str:
    """Of anything that JSON can hold; the order of a mapping's keys does not matter.

    An iterator stands for the list of its items, which is then never in memory. It may hold other iterators.
    """
    hashed = hashlib.sha256()
    for piece in _json_pieces(value):
        hashed.update(piece.encode())
    return hashed.hexdigest()


def _json_pieces(value: object) -> Iterator[str]:
    if not isinstance(value, Iterator):
        yield _encode(value)
        return
    yield "["
    for place, item in enumerate(value):
        yield ", " * bool(place)
        yield from _json_pieces(item)
    yield "]"


def hash_here(paths: Sequence[Location]) -> list[str]:
    with ThreadPoolExecutor(BUCKET_THREADS if any(map(is_uri, paths)) else os.cpu_count()) as pool:
        return list(pool.map(_hash_file, paths))


@caching()
def file_digests(paths: Iterable[L], hash_files: HashFiles = hash_here) -> dict[L, str]:
    """Of each file's bytes. They are remembered by the file's place, size and times, since MELD's clips are 10 GB."""
    settled = time.time() - SETTLED_SECONDS
    stamps, changed = {}, {}
    for path in paths:
        stamps[path], changed[path] = _stamp(path)
    if not stamps:
        return {}

    digests: dict[L, str] = {}
    # The cache only saves time, so it is no error if it is read-only or busy.
    with suppress(OSError, sqlite3.Error), closing(_memo()) as memo:
        for path, stamp in stamps.items():
            for (known,) in memo.execute("SELECT digest FROM files WHERE stamp = ?", (stamp,)):
                digests[path] = known

    unknown = [path for path in stamps if path not in digests]
    digests.update(zip(unknown, hash_files(unknown), strict=True))
    if fresh := [(stamps[path], digests[path]) for path in unknown if changed[path] < settled]:
        with suppress(OSError, sqlite3.Error), closing(_memo()) as memo, memo:
            memo.executemany("INSERT OR REPLACE INTO files VALUES (?, ?)", fresh)
    return digests


def _stamp(path: Location) -> tuple[str, float]:
    """What changes when the file does, and when it last did."""
    if isinstance(path, Remote):
        return (
            f"{os.environ.get('AWS_ENDPOINT_URL')} {path} {path.info.size} {path.info.mtime_ns}",
            path.info.mtime_ns / 1e9,
        )
    s = path.stat()
    return f"{s.st_dev} {s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}", s.st_ctime


def _hash_file(path: Location) -> str:
    hashed = hashlib.sha256()
    with reaching(path), path.open("rb") as file:
        while block := file.read(1 << 22):
            hashed.update(block)
    return hashed.hexdigest()


def _memo() -> sqlite3.Connection:
    cache_folder().mkdir(parents=True, exist_ok=True)
    memo = sqlite3.connect(cache_folder() / "digests.sqlite")
    memo.execute("CREATE TABLE IF NOT EXISTS files (stamp TEXT PRIMARY KEY, digest TEXT)")
    return memo
