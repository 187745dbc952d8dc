"""Where results go: a file or a folder, on this machine or in a bucket."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from pyarrow import fs

from erc_platform.io.locations import file_system, is_uri, reaching

LAST = ("metrics.json", "weights.json")
"""Each says that its folder is complete, so it is uploaded after the others."""


@dataclass(frozen=True)
class Output:
    """Code reads and writes `path`. For a bucket that is a temporary copy, which `fetch` fills and `publish` uploads.

    In a message it shows as the path or the URI that the user gave.
    """

    path: Path
    uri: str | None = None
    _synced: dict[Path, tuple[int, int]] = field(default_factory=dict, compare=False, repr=False)
    """The size and time of each local file, when it was last the same as the bucket's."""

    @classmethod
    def at(cls, location: Output | Path | str) -> Output:
        if isinstance(location, Output):
            return location
        if not is_uri(location := str(location).removeprefix("file://")):
            return cls(Path(location).expanduser())
        file_system(uri := location.rstrip("/"))
        atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="erc-"), ignore_errors=True)
        return cls(Path(folder, uri.rpartition("/")[2]), uri)

    def __str__(self) -> str:
        return self.uri or str(self.path)

    def __truediv__(self, name: str) -> Output:
        return replace(self, path=self.path / name, uri=self.uri and f"{self.uri}/{name}")

    @property
    def parent(self) -> Output:
        return replace(self, path=self.path.parent, uri=self.uri and self.uri.rpartition("/")[0])

    @property
    def address(self) -> str:
        """The same for every job that writes here."""
        return self.uri or str(self.path.resolve())

    def exists(self) -> bool:
        """As of the last `fetch`."""
        return self.path.exists()

    def glob(self, pattern: str) -> list[Output]:
        return [self / found.relative_to(self.path).as_posix() for found in sorted(self.path.glob(pattern))]

    def fetch(self) -> Output:
        """Updates the local copy. Folders named `models` within it are large, and are fetched only by name."""
        if self.uri:
            system, source = file_system(self.uri)
            with reaching(self.uri):
                entries = [system.get_file_info(source)]
                if entries[0].type == fs.FileType.Directory:
                    entries = system.get_file_info(fs.FileSelector(source, recursive=True))
                for entry in entries:
                    inner = entry.path.removeprefix(source)
                    if entry.is_file and "/models/" not in inner and "/../" not in inner:
                        (file := self.path / inner.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
                        fs.copy_files(entry.path, str(file), source_filesystem=system)
                        self._synced[file] = _stamp(file)
        return self

    def publish(self) -> None:
        """Uploads the files that have changed."""
        for file in sorted([self, *self.glob("**/*")], key=lambda file: file.path.name in LAST) if self.uri else ():
            path = file.path
            if path.is_file() and path.suffix != ".partial" and self._synced.get(path) != (stamp := _stamp(path)):
                system, target = file_system(str(file))
                with reaching(file):
                    fs.copy_files(str(path), target, destination_filesystem=system)
                self._synced[path] = stamp

    def rename(self, target: Output) -> None:
        if self.uri:
            (system, old), (_, new) = file_system(self.uri), file_system(str(target))
            with reaching(self.uri):
                entries = system.get_file_info(fs.FileSelector(old, recursive=True, allow_not_found=True))
                for entry in (entry for entry in entries if entry.is_file):
                    system.move(entry.path, new + entry.path.removeprefix(old))
        self.path.rename(target.path)

    def check_reachable(self) -> None:
        """A bucket must accept a file before hours of work are spent on it."""
        if self.uri:
            system, target = file_system(self.uri)
            with reaching(self.uri), tempfile.NamedTemporaryFile(prefix=".erc-") as unique:
                system.open_output_stream(probe := f"{target}/{Path(unique.name).name}").close()
                system.delete_file(probe)


def _stamp(file: Path) -> tuple[int, int]:
    return file.stat().st_size, file.stat().st_mtime_ns
