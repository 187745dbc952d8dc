"""Files that are either local or in a bucket. A location is a path, or a URI such as `s3://bucket/key`."""

from __future__ import annotations

import errno
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

import pyarrow as pa
from pyarrow import fs

from erc_platform.errors import UserError
from erc_platform.process_state import caching, is_caching, scoped_cache

BUCKET_THREADS = 32
"""Requests to a bucket are bound by latency, so many are sent at once."""


def is_uri(location: object) -> bool:
    return "://" in str(location)


@cache
def _bucket(root: str) -> fs.FileSystem:
    try:
        return fs.FileSystem.from_uri(root)[0]
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{root} cannot be opened: {error}. Give a path or an s3:// URI.") from error


def file_system(location: str) -> tuple[fs.FileSystem, str]:
    """The file system, and the path within it. In a bucket's key, `?`, `#` and `%` are ordinary characters."""
    scheme, _, rest = location.partition("://")
    if not is_uri(location) or scheme == "file":
        return fs.LocalFileSystem(), rest or str(Path(location).expanduser().absolute())
    if "?" in rest.partition("/")[0] or "endpoint_override=" in rest:
        raise UserError(f"{location} has options. Leave them out, and set AWS_ENDPOINT_URL and AWS_REGION instead.")
    return _bucket(f"{scheme.lower()}://{rest.partition('/')[0]}"), rest.rstrip("/")


@contextmanager
def reaching(location: object) -> Iterator[None]:
    """Turns a bucket's error or timeout into a `UserError`."""
    try:
        yield
    except OSError as error:
        if not is_uri(location) or error.errno == errno.ENOSPC:
            raise
        cause = str(error).partition("\n")[0].rstrip(".")
        raise UserError(f"{location} cannot be reached: {cause}. Check the bucket and the AWS credentials.") from error


class _Listings:
    """Lists the folders of buckets, once each in a `caching` block. A corpus would otherwise cost a request a clip."""

    def __call__(self, folder: str) -> dict[str, fs.FileInfo]:
        """Returns the folder's entries by name."""
        known = scoped_cache(self)
        if folder not in known:
            system, path = file_system(folder)
            with reaching(folder):
                entries = system.get_file_info(fs.FileSelector(path, allow_not_found=True))
            known[folder] = {entry.base_name: entry for entry in entries}
        return known[folder]

    def cache_clear(self) -> None:
        """Forgets the open block's listings, so that it sees the files that it has written itself."""
        scoped_cache(self).clear()


listing = _Listings()


@dataclass(frozen=True)
class Remote:
    """A place in a bucket, with as much of `Path` as the corpus readers use. It is only ever read."""

    uri: str

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str | Path) -> Self:
        scheme, _, rest = self.uri.partition("://")
        return type(self)(f"{scheme}://{posixpath.normpath(f'{rest}/{name}')}")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Self:
        return self / ".."

    @property
    def info(self) -> fs.FileInfo:
        if self.uri.count("/") == 2:
            return fs.FileInfo(self.uri, fs.FileType.Directory if listing(self.uri) else fs.FileType.NotFound)
        if is_caching():
            return listing(self.parent.uri).get(self.name) or fs.FileInfo(self.uri, fs.FileType.NotFound)
        system, path = file_system(self.uri)
        with reaching(self):
            return system.get_file_info(path)

    def absolute(self) -> Self:
        return self

    resolve = expanduser = absolute

    def is_file(self) -> bool:
        return self.info.type == fs.FileType.File

    def is_dir(self) -> bool:
        return self.info.type == fs.FileType.Directory

    def exists(self) -> bool:
        return self.info.type != fs.FileType.NotFound

    def iterdir(self) -> Iterable[Self]:
        return [self / name for name in listing(self.uri)] if self.is_dir() else []

    @caching()
    def glob(self, pattern: str) -> Iterable[Self]:
        first, _, rest = pattern.partition("/")
        matches = [entry for entry in self.iterdir() if fnmatchcase(entry.name, first)]
        return [found for entry in matches for found in entry.glob(rest)] if rest else matches

    def open(self, mode: str = "rb") -> IO[Any]:
        system, path = file_system(self.uri)
        return system.open_input_file(path)

    def read_bytes(self) -> bytes:
        with reaching(self), self.open() as file:
            return file.read()


Location = Path | Remote


def located(location: str | Location) -> Location:
    text = str(location).removeprefix("file://")
    return Remote(text.rstrip("/")) if is_uri(text) else Path(text)


def beside(file: Location, name: str) -> str:
    """Where a path that a table holds leads: it may be a URI, an absolute path, or relative to the table."""
    return name if is_uri(name) or Path(name).is_absolute() else str(file.absolute().parent / name)
