"""Lets one job at a time train a given thing, when several share a store."""

from __future__ import annotations

import os
import random
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

from pyarrow import fs

from erc_platform import progress
from erc_platform.features.store import Store
from erc_platform.io.digests import digest

RENEWAL_SECONDS, EXPIRY_SECONDS = 10, 60


@contextmanager
def lease(store: Store, key: str, title: str) -> Iterator[None]:
    """Waits while another job holds `key`. A bucket has no locks, so a job writes a claim, then looks for rivals."""
    folder, prefix = f"{store.root}/leases", digest(key)[:16]
    own = f"{folder}/{prefix}.{_machine()}.{os.getpid()}.{uuid.uuid4().hex[:8]}"
    store.check_writable()
    store.fs.create_dir(folder)

    def claim() -> None:
        store.fs.open_output_stream(own).close()

    def renew() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with suppress(OSError):
                claim()

    released, announced = Event(), False
    renewing = Thread(target=renew, daemon=True)
    try:
        claim()
        while _has_rival(store, own, prefix):
            store.fs.delete_file(own)
            if not announced:
                progress.note(f"Another job is working on {title}, so this one waits for it")
            announced = True
            time.sleep(random.uniform(0.5, 2))
            claim()
        renewing.start()
        yield
    finally:
        released.set()
        if renewing.is_alive():
            renewing.join()
        with suppress(OSError):
            store.fs.delete_file(own)


def _machine() -> str:
    """Equal for two processes only if they see the same process ids."""
    namespace = Path("/proc/self/ns/pid")
    return digest([socket.gethostname(), namespace.exists() and str(namespace.readlink())])[:8]


def _has_rival(store: Store, own: str, prefix: str) -> bool:
    """Times are compared with the own claim's, so that only the store's clock counts."""
    claims = {entry.path: entry for entry in store.fs.get_file_info(fs.FileSelector(own.rpartition("/")[0]))}
    now = claims.pop(own).mtime_ns
    for entry in (entry for entry in claims.values() if entry.base_name.startswith(prefix) and entry.is_file):
        _, machine, process, _ = entry.base_name.split(".")
        if now - entry.mtime_ns < EXPIRY_SECONDS * 1e9 and (machine != _machine() or _is_running(int(process))):
            return True
        with suppress(OSError):
            store.fs.delete_file(entry.path)
    return False


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
