"""The sizes and digests of the files that a corpus names, leaving out those that are not there."""

from __future__ import annotations

from collections.abc import Iterable

from erc_platform.errors import UserError
from erc_platform.io.digests import HashFiles, file_digests, hash_here
from erc_platform.io.locations import Location, Remote, located
from erc_platform.process_state import caching


@caching()
def sizes_by_path(paths: Iterable[str]) -> dict[str, int]:
    files = _existing(paths).items()
    return {path: file.info.size if isinstance(file, Remote) else file.stat().st_size for path, file in files}


@caching()
def digests_by_path(paths: Iterable[str], hash_files: HashFiles = hash_here) -> dict[str, str]:
    files = _existing(paths)
    try:
        by_file = file_digests(files.values(), hash_files)
    except PermissionError as error:
        raise UserError(f"{error.filename} cannot be read: permission denied.") from error
    return {path: by_file[file] for path, file in files.items()}


def _existing(paths: Iterable[str]) -> dict[str, Location]:
    files = {path: located(path) for path in paths}
    return {path: file for path, file in files.items() if file.is_file()}
