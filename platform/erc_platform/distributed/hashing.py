"""Hashes media on the cluster's workers."""

from __future__ import annotations

from collections.abc import Sequence

import ray

from erc_platform import progress
from erc_platform.distributed.autoscaler import watching_launches
from erc_platform.distributed.connect import connect
from erc_platform.distributed.probes import require_visible
from erc_platform.errors import UserError
from erc_platform.extractors.inference.batching import batched
from erc_platform.io.digests import hash_here
from erc_platform.io.locations import Location

FILES_TO_A_TASK = 32


def _hash_files(files: Sequence[Location]) -> list[str] | Exception:
    """An error is returned, so that it reaches the user without Ray's traceback."""
    try:
        return hash_here(files)
    except (UserError, PermissionError) as error:
        return error
    except OSError as error:
        return UserError(f"A node cannot read {error.filename}: {error.strerror}. Every node must see the data.")


def hash_on_workers(files: Sequence[Location]) -> list[str]:
    connect()
    files = [file.absolute() for file in files]
    require_visible({str(files[0]): str(files[0])}, "CPU")
    task, digests = ray.remote(_hash_files), list[str]()
    with watching_launches("CPU"), progress.task("Hashing", len(files), "files") as advance:
        for answer in map(ray.get, [task.remote(group) for group in batched(files, FILES_TO_A_TASK)]):
            if isinstance(answer, Exception):
                raise answer
            digests += answer
            advance(len(answer))
    return digests
