"""Finds the files of a pretrained model, and their digest.

A model's name is a path, a hub id (`org/name`, or `org/name/file` for one file, either with `@revision`), a URL
that ends in `#sha256=<hex>`, a folder's URI in a store, or a file of an installed package (`package:name/file`).
ERC_MODELS is searched before anything is downloaded.
"""

from __future__ import annotations

import os
import re
import shutil
import socket
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from http.client import HTTPException
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import urlopen

from pyarrow import fs

from erc_platform import console
from erc_platform.digests import cache_folder, digest, file_digests
from erc_platform.errors import UserError
from erc_platform.locations import file_system, is_uri
from erc_platform.weights import Weights

HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>[^@]+\.\w+))?(?:@(?P<revision>.+))?")
URL = re.compile(r"(?P<url>https?://[^#]+)#sha256=(?P<checksum>[0-9a-fA-F]{8,64})")
STORE_URI = re.compile(r"(s3|gs|file)://.+")
PACKAGED = re.compile(r"package:(?P<package>\w+)/(?P<file>.+)")
SETTINGS_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
WEIGHTS_FILES = ["*.safetensors", "pytorch_model*.bin"]
"""In order of preference; a repository that has both forms gives only the first."""
TIMEOUT_SECONDS = 20
RETRY_WAITS = (1, 5, 20, 60)
"""Seconds before each further try at a worker's download. A hub may turn away the nodes that all start at once."""
REVISIONS = {
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "FacebookAI/roberta-large": "722cf37b1afa9454edce342e7895e588b6ff1d59",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "google/flan-t5-small": "0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab",
    "timm/densenet121.tv_in1k": "f0d0f2698a02cb133b09d48396db6e1e46fe9f3b",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}
"""The tested commits of the built-in recipes' hub models. A name that gives no revision means these."""


class DownloadFailed(UserError):
    pass


@dataclass(frozen=True)
class Pretrained:
    name: str
    path: Path
    digest: str
    size: int
    revision: str | None = None

    @property
    def is_named_by_path(self) -> bool:
        """Then a node cannot fetch it, and must see that path."""
        return Path(self.name).expanduser().exists()

    def describe(self) -> dict[str, Any]:
        weights = Weights.at(self.path)
        return {"name": self.name, "revision": self.revision, **({weights.kind: weights.summary()} if weights else {})}

    def files(self) -> list[Path]:
        """Those that its digest covers."""
        if not self.path.is_dir():
            return [self.path]
        return [self.path / name for name in _model_files(f.name for f in self.path.iterdir() if f.is_file())]

    def on_this_node(self) -> Path:
        """The same bytes that the driver found, fetched first if this node lacks them."""
        # The folder may be there in part, while another actor downloads it.
        with suppress(UserError, OSError):
            if describe(self.name, self.path).digest == self.digest:
                return self.path
        here = self._fetched()
        if here.digest != self.digest:
            raise UserError(f"{here.path} differs from the copy of {self.name} that this job began with. Rerun it.")
        return here.path

    def _fetched(self) -> Pretrained:
        """The driver has already got it, so a failure here is likely to pass."""
        names = {f"The node {socket.gethostname()}": pinned(self.name, self.revision)}
        for wait in RETRY_WAITS:
            with suppress(DownloadFailed):
                return locate(names, replaceable=False).popitem()[1]
            time.sleep(wait)
        return locate(names, replaceable=False).popitem()[1]


def pinned(name: str, revision: str | None) -> str:
    return f"{name.partition('@')[0]}@{revision}" if revision else name


def locate(names: Mapping[str, str], replaceable: bool = True) -> dict[str, Pretrained]:
    """Models by the recipe key that names them. All are shown to be obtainable before any download begins."""
    paths: dict[str, Path] = {}
    downloads: dict[str, tuple[str, Callable[[], Path]]] = {}
    # Hub ids go first: the hub refuses at once, where an unreachable URL may take the whole timeout.
    for key, name in sorted(names.items(), key=lambda item: is_uri(item[1])):
        if name not in paths and name not in downloads:
            with _explained(key, name, replaceable):
                if path := on_disk(name):
                    paths[name] = path
                else:
                    downloads[name] = key, _plan_download(name)
    for name, (key, download) in downloads.items():
        console.say(f"Downloading {name}", stderr=True)
        with _explained(key, name, replaceable), _bars_on_a_terminal_alone():
            paths[name] = download()
    models = {name: describe(name, path) for name, path in paths.items()}
    return {key: models[name] for key, name in names.items()}


def describe(name: str, path: Path) -> Pretrained:
    path = path.absolute()
    if path.is_dir():
        present = [file.name for file in path.iterdir() if file.is_file()]
        if not _is_model(present):
            raise UserError(f"{path} is not a model: it needs config.json, and model.safetensors or pytorch_model.bin.")
        files = file_digests(path / file for file in _model_files(present))
        content = digest({file.name: value for file, value in files.items()})
    else:
        files = file_digests([path])
        content = files[path]
    if (url := URL.fullmatch(name)) and not content.startswith(url["checksum"].lower()):
        raise UserError(f"{path} has SHA-256 {content}, but its name asks for {url['checksum']}. Replace the file.")
    snapshot = re.search(r"/snapshots/([0-9a-f]{40})(/|$)", path.as_posix())
    revision = snapshot[1] if snapshot and HUB_ID.fullmatch(name) else None
    return Pretrained(name, path, content, sum(file.stat().st_size for file in files), revision)


def _model_files(names: Iterable[str]) -> list[str]:
    names = [name for name in names if "/" not in name and not name.startswith(".")]
    weights = next((pattern for pattern in WEIGHTS_FILES if any(fnmatch(name, pattern) for name in names)), "")
    return [name for name in names if any(fnmatch(name, pattern) for pattern in [*SETTINGS_FILES, weights])]


def _is_model(names: list[str]) -> bool:
    return "config.json" in names and any(fnmatch(name, pattern) for name in names for pattern in WEIGHTS_FILES)


def _offline_name(name: str) -> str:
    """Where a model goes under ERC_MODELS: a repository as `org/name`, a single file by its own name."""
    if url := URL.fullmatch(name):
        return Path(urlsplit(url["url"]).path).name
    named = HUB_ID.fullmatch(name) or PACKAGED.fullmatch(name)
    return Path(named["file"]).name if named and named["file"] else name


def on_disk(name: str) -> Path | None:
    if folder := os.environ.get("ERC_MODELS"):
        if not Path(folder).expanduser().is_dir():
            raise UserError(f"ERC_MODELS is {folder}, which is not a folder (from {Path.cwd()}). Correct or unset it.")
        for candidate in (name, _offline_name(name)):
            if (path := Path(folder).expanduser() / candidate).exists():
                return path
    if url := URL.fullmatch(name):
        path = cache_folder() / url["checksum"] / _offline_name(name)
        return path if path.exists() else None
    if STORE_URI.fullmatch(name):
        return path if (path := _local_copy(name)).exists() else None
    if packaged := PACKAGED.fullmatch(name):
        # The package is found without being imported.
        folders = getattr(find_spec(packaged["package"]), "submodule_search_locations", None) or []
        return next((path for folder in folders if (path := Path(folder, packaged["file"])).exists()), None)
    if (path := Path(name).expanduser()).exists():
        return path
    hub = HUB_ID.fullmatch(name)
    return _in_hub_cache(hub) if hub else None


def _revision(hub: re.Match[str]) -> str | None:
    return hub["revision"] or REVISIONS.get(hub["repo"])


def _in_hub_cache(hub: re.Match[str]) -> Path | None:
    from huggingface_hub import get_cached_repo_tree, is_offline_mode, try_to_load_from_cache
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    found = try_to_load_from_cache(hub["repo"], hub["file"] or "config.json", revision=_revision(hub))
    if not isinstance(found, str):
        return None
    if hub["file"]:
        return Path(found)
    folder = Path(found).parent
    try:
        listed = [file.path for file in get_cached_repo_tree(hub["repo"], revision=_revision(hub))]
    except CachedRepoTreeNotFoundError:
        # Another program fetched only the files that it wanted, so the hub is asked for the rest if it may be.
        return folder if is_offline_mode() else None
    return folder if all((folder / name).exists() for name in _model_files(listed)) else None


def _plan_download(name: str) -> Callable[[], Path]:
    """Ask the host for the model, and return what downloads it."""
    if url := URL.fullmatch(name):
        urlopen(url["url"], timeout=TIMEOUT_SECONDS).close()
        return lambda: _download_url(
            url["url"], url["checksum"], cache_folder() / url["checksum"] / _offline_name(name)
        )
    if STORE_URI.fullmatch(name):
        return lambda: _download_folder(name, _local_copy(name))
    if packaged := PACKAGED.fullmatch(name):
        raise ValueError(f"it comes with `pip install {packaged['package'].replace('_', '-')}`, which is missing")
    if is_uri(name):
        raise ValueError("a URL must be http(s) and end in #sha256=<checksum>")
    if not (hub := HUB_ID.fullmatch(name)):
        raise ValueError("there is no such path, and a hub id looks like org/name")

    from huggingface_hub import hf_hub_download, model_info, snapshot_download

    repo, revision = hub["repo"], _revision(hub)
    listed = [file.rfilename for file in model_info(repo, revision=revision, timeout=TIMEOUT_SECONDS).siblings or []]
    if hub["file"]:
        if hub["file"] not in listed:
            raise ValueError(f"{repo} has no such file")
        return lambda: Path(hf_hub_download(repo, hub["file"], revision=revision))
    if not _is_model(files := _model_files(listed)):
        raise ValueError(f"{repo} has no config.json with PyTorch weights")
    return lambda: Path(snapshot_download(repo, revision=revision, allow_patterns=files))


def _download_url(url: str, checksum: str, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}")
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response, partial.open("wb") as file:
            shutil.copyfileobj(response, file)
        if not (found := file_digests([partial])[partial]).startswith(checksum.lower()):
            raise ValueError(f"the download has SHA-256 {found}, not {checksum}")
        return partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _local_copy(uri: str) -> Path:
    """Where a store's folder is cached. Its listing is in the name, so a folder that was replaced is fetched again."""
    system, path = file_system(uri)
    files = sorted((file.path, file.size, file.mtime_ns) for file in system.get_file_info(fs.FileSelector(path)))
    return cache_folder() / digest([uri, files])[:32]


def _download_folder(uri: str, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as staging:
        (partial := Path(staging, "model")).mkdir()
        system, path = file_system(uri)
        fs.copy_files(path, str(partial), source_filesystem=system)
        with suppress(OSError):  # Another process was first.
            partial.rename(target)
    return target


def _bars_on_a_terminal_alone() -> AbstractContextManager:
    from huggingface_hub.utils import disable_progress_bars

    return nullcontext() if sys.stderr.isatty() else disable_progress_bars()


@contextmanager
def _explained(key: str, name: str, replaceable: bool) -> Iterator[None]:
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils import httpx

    try:
        yield
    except (OSError, ValueError, HTTPException, httpx.HTTPError) as error:
        # The hub's client words a refusal as "check your connection", and keeps the status in the cause.
        refusal = next((e for e in (error, error.__cause__) if isinstance(e, HfHubHTTPError)), None)
        cause = f"the hub answered HTTP {refusal.response.status_code}" if refusal else str(error).partition("\n")[0]
        remedies = [f"name another model with {key}=..."] if replaceable else []
        if URL.fullmatch(name) or HUB_ID.fullmatch(name) or PACKAGED.fullmatch(name):
            remedies.append(f"put a copy at $ERC_MODELS/{_offline_name(name if replaceable else name.split('@')[0])}")
        remedy = ", or ".join(remedies) or "check that it is there and may be read"
        raise DownloadFailed(
            f"{key}: cannot get the model {name}: {cause}. {remedy[0].upper()}{remedy[1:]}."
        ) from error
