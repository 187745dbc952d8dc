"""Results in a bucket. A command works in a local mirror of the folder, and publishes each piece as it is finished."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from pyarrow import fs

from erc_platform import console
from erc_platform.locations import file_system, is_uri, reaching

LAST = ("metrics.json", "weights.json")
"""Each says that its folder is whole."""


@dataclass
class _Mirror:
    uri: str
    root: Path
    stamps: dict[Path, tuple[int, int]] = field(default_factory=dict)
    """Of each file, when it was last the same as the bucket's."""

    def place(self, path: Path) -> tuple[fs.FileSystem, str]:
        return file_system(f"{self.uri}/{path.relative_to(self.root).as_posix()}".removesuffix("/."))


_mirrors: list[_Mirror] = []


def _mirror_of(path: Path) -> _Mirror | None:
    return next((mirror for mirror in _mirrors if path.is_relative_to(mirror.root)), None)


def _stamp(file: Path) -> tuple[int, int]:
    return file.stat().st_size, file.stat().st_mtime_ns


def mirrored(location: str | Path) -> Path:
    """A path as it is, and for a URI a local path that stands for it. `fetch` fills that, and `publish` sends it."""
    if not is_uri(location := str(location).removeprefix("file://")):
        return Path(location).expanduser()
    file_system(uri := location.rstrip("/"))
    root = Path(tempfile.mkdtemp(prefix="erc-"), uri.rpartition("/")[2])
    atexit.register(shutil.rmtree, root.parent, ignore_errors=True)
    _mirrors.append(_Mirror(uri, root))
    console.ALIASES[str(root)] = uri
    return root


def beside(file: Path, name: str) -> Path:
    """The file of that name in the same folder, which for a mirrored file is the bucket's."""
    mirror = _mirror_of(file)
    if not mirror or file != mirror.root:
        return file.with_name(name)
    return mirrored(f"{mirror.uri.rpartition('/')[0]}/{name}")


def address(path: Path) -> str:
    """The same for every job that writes there."""
    return console.aliased(str(path)) if _mirror_of(path) else str(path.resolve())


def fetch(path: Path, models: bool = False) -> Path:
    """Brings a mirrored file or folder up to date. Only prediction needs the pretrained `models` that runs keep."""
    if mirror := _mirror_of(path):
        system, source = mirror.place(path)
        with reaching(address(path)):
            entries = [system.get_file_info(source)]
            if entries[0].type == fs.FileType.Directory:
                entries = system.get_file_info(fs.FileSelector(source, recursive=True))
            for entry in entries:
                inner = entry.path.removeprefix(source)
                if entry.is_file and (models or "/models/" not in inner) and "/../" not in inner:
                    (file := path / inner.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
                    fs.copy_files(entry.path, str(file), source_filesystem=system)
                    mirror.stamps[file] = _stamp(file)
    return path


def publish(path: Path) -> None:
    if not (mirror := _mirror_of(path)):
        return
    files = [file for file in (path, *path.rglob("*")) if file.is_file() and not file.name.endswith(".partial")]
    for file in sorted(files, key=lambda file: file.name in LAST):
        if mirror.stamps.get(file) != (stamp := _stamp(file)):
            system, target = mirror.place(file)
            with reaching(address(file)):
                fs.copy_files(str(file), target, destination_filesystem=system)
            mirror.stamps[file] = stamp


def rename(folder: Path, target: Path) -> None:
    if mirror := _mirror_of(folder):
        (system, old), (_, new) = mirror.place(folder), mirror.place(target)
        with reaching(address(folder)):
            entries = system.get_file_info(fs.FileSelector(old, recursive=True, allow_not_found=True))
            for entry in (entry for entry in entries if entry.is_file):
                system.move(entry.path, new + entry.path.removeprefix(old))
    folder.rename(target)


def check_reachable(path: Path) -> None:
    """A bucket must take a file before hours of work are spent on it."""
    if mirror := _mirror_of(path):
        system, target = mirror.place(mirror.root)
        probe = f"{target}/.{mirror.root.parent.name}"
        with reaching(mirror.uri):
            system.open_output_stream(probe).close()
            system.delete_file(probe)
