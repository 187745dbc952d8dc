"""Finds the files of a pretrained model, and their digest. ERC_MODELS is searched before anything is downloaded."""

from __future__ import annotations

import os
import re
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from erc_platform import progress
from erc_platform.errors import UserError
from erc_platform.io.digests import cache_folder, digest, file_digests
from erc_platform.io.locations import is_uri
from erc_platform.pretrained.downloads import (
    DownloadFailed,
    bars_on_a_terminal_alone,
    explained,
    local_copy,
    plan_download,
)
from erc_platform.pretrained.names import (
    HUB_ID,
    PACKAGED,
    STORE_URI,
    URL,
    is_model,
    model_files,
    needed_files,
    offline_name,
    pinned,
    revision_of,
)
from erc_platform.pretrained.weights import BASE, Weights

RETRY_WAITS = (1, 5, 20, 60)
"""Seconds before each further try at a worker's download. A hub may turn away the nodes that all start at once."""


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
        """Lists its files on this machine, which include all that its digest covers."""
        if not self.path.is_dir():
            return [self.path]
        return [self.path / name for name in model_files(_file_names(self.path))]

    def on_this_node(self) -> Path:
        """The same bytes that the driver found, fetched first if this node lacks them."""
        # The folder may be there in part, while another actor downloads it.
        if with_digest(self.name, self.path, self.digest):
            return self.path
        here = self._fetched()
        if here.digest != self.digest:
            raise UserError(f"{here.path} differs from the copy of {self.name} that this job began with. Rerun it.")
        return here.path

    def _fetched(self) -> Pretrained:
        """The driver has already got it, so a failure here is likely to pass."""
        key, name = f"The node {socket.gethostname()}", pinned(self.name, self.revision)
        for wait in RETRY_WAITS:
            with suppress(DownloadFailed):
                return locate_recorded(key, name, self.digest)
            time.sleep(wait)
        return locate_recorded(key, name, self.digest)


def locate(names: Mapping[str, str], replaceable: bool = True) -> dict[str, Pretrained]:
    """Models by the recipe key that names them. All are shown to be obtainable before any download begins."""
    paths: dict[str, Path] = {}
    downloads: dict[str, tuple[str, Callable[[], Path]]] = {}
    # Hub ids go first: the hub refuses at once, where an unreachable URL may take the whole timeout.
    for key, name in sorted(names.items(), key=lambda item: is_uri(item[1])):
        if name not in paths and name not in downloads:
            with explained(key, name, replaceable):
                if path := on_disk(name):
                    paths[name] = path
                else:
                    downloads[name] = key, plan_download(name)
    for name, (key, download) in downloads.items():
        progress.note(f"Downloading {name}")
        with explained(key, name, replaceable), bars_on_a_terminal_alone():
            paths[name] = download()
    models = {name: describe(name, path) for name, path in paths.items()}
    return {key: models[name] for key, name in names.items()}


def locate_recorded(key: str, name: str, recorded_digest: str) -> Pretrained:
    """Finds or downloads a model whose digest was recorded. If its files have changed, the result has another digest.

    A digest may cover weights that nothing loads. They are downloaded only if it does not match without them.
    """
    model = locate({key: name}, replaceable=False)[key]
    if match := with_digest(name, model.path, recorded_digest):
        return match
    if model.revision is None:  # It is not in the hub's cache.
        return model
    with explained(key, name, replaceable=False), bars_on_a_terminal_alone():
        path = plan_download(pinned(name, model.revision), all_weights=True)()
    return with_digest(name, path, recorded_digest) or model


def locate_base(key: str, model: Pretrained) -> Pretrained | None:
    """For an adapter, the very model that it was trained on."""
    if not ((weights := Weights.at(model.path)) and weights.lora):
        return None
    require_peft(key, weights.lora)
    name, revision, wanted = (weights.record[BASE][part] for part in ("name", "revision", "digest"))
    # The user named the adapter, but its author named the base. Only a user's own adapter can be expected in a bucket.
    from_the_hub = HUB_ID.fullmatch(model.name) and not model.is_named_by_path
    if is_uri(name) and (from_the_hub or not STORE_URI.fullmatch(name)):
        raise UserError(
            f"{key}: its base model is at {name!r}, and such an address is not fetched. Name another model."
        )
    base = with_digest(name, on_disk(name), wanted)
    if base is None:
        base = locate_recorded(f"{key}, an adapter", pinned(name, revision), wanted)
    if base.digest != wanted:
        raise UserError(f"{key}: {base.path} is not the {name} that this adapter was trained on. Put that one back.")
    return base


def require_peft(key: str, lora: Mapping[str, Any]) -> None:
    for package in ("peft", *["bitsandbytes"] * lora["four_bit"]):
        if not find_spec(package):
            raise UserError(f"{key} needs {package}. In erc-platform's folder, run: pip install '.[llm]'")


def with_digest(name: str, path: Path | None, wanted: str) -> Pretrained | None:
    """Returns the model at `path` if it has this digest, with or without the weights that nothing loads."""
    if path is None:
        return None
    for needed_only in (True, False):
        with suppress(UserError, OSError):
            model = describe(name, path, needed_only)
            if model.digest == wanted:
                return model
    return None


def describe(name: str, path: Path, needed_only: bool = False) -> Pretrained:
    """Hashes a model's files. Weights that nothing loads count too if they are there, as they do in stored digests."""
    path = path.absolute()
    snapshot = re.search(r"/snapshots/([0-9a-f]{40})(/|$)", path.as_posix())
    hub = HUB_ID.fullmatch(name)
    revision = snapshot[1] if snapshot and hub else None
    if path.is_dir():
        present = _file_names(path)
        if not is_model(present):
            raise UserError(f"{path} is not a model: it needs config.json, and model.safetensors or pytorch_model.bin.")
        # Another machine can get the needed weights or all of them, but not whichever part this cache has.
        listed = _cached_listing(hub["repo"], revision) if hub and revision else None
        if needed_only or not _has_files(path, model_files(listed or [])):
            names = needed_files(present, path.joinpath)
        else:
            names = model_files(present)
        files = file_digests(path / file for file in names)
        content = digest({file.name: value for file, value in files.items()})
    elif path.is_file():
        files = file_digests([path])
        content = files[path]
    else:
        raise UserError(f"{path} is not a model: it is neither a folder nor an ordinary file.")
    if (url := URL.fullmatch(name)) and not content.startswith(url["checksum"].lower()):
        raise UserError(f"{path} has SHA-256 {content}, but its name asks for {url['checksum']}. Replace the file.")
    return Pretrained(name, path, content, sum(file.stat().st_size for file in files), revision)


def on_disk(name: str) -> Path | None:
    if folder := os.environ.get("ERC_MODELS"):
        if not Path(folder).expanduser().is_dir():
            raise UserError(f"ERC_MODELS is {folder}, which is not a folder (from {Path.cwd()}). Correct or unset it.")
        for candidate in (name, offline_name(name)):
            if (path := Path(folder).expanduser() / candidate).exists():
                return path
    if url := URL.fullmatch(name):
        path = cache_folder() / url["checksum"] / offline_name(name)
        return path if path.exists() else None
    if STORE_URI.fullmatch(name):
        return path if (path := local_copy(name)).exists() else None
    if packaged := PACKAGED.fullmatch(name):
        # The package is found without being imported.
        folders = getattr(find_spec(packaged["package"]), "submodule_search_locations", None) or []
        return next((path for folder in folders if (path := Path(folder, packaged["file"])).exists()), None)
    if (path := Path(name).expanduser()).exists():
        return path
    hub = HUB_ID.fullmatch(name)
    return _in_hub_cache(hub) if hub else None


def _in_hub_cache(hub: re.Match[str]) -> Path | None:
    from huggingface_hub import is_offline_mode, try_to_load_from_cache

    found = try_to_load_from_cache(hub["repo"], hub["file"] or "config.json", revision=revision_of(hub))
    if not isinstance(found, str):
        return None
    if hub["file"]:
        return Path(found)
    folder = Path(found).parent
    listed = _cached_listing(hub["repo"], revision_of(hub))
    if listed is None:
        # Another program fetched only the files that it wanted, so the hub is asked for the rest if it may be.
        return folder if is_offline_mode() else None
    return folder if _has_files(folder, needed_files(listed, folder.joinpath)) else None


def _cached_listing(repo: str, revision: str | None) -> list[str] | None:
    """Lists all of a repository's files, if the hub's cache remembers them."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError, HFValidationError

    try:
        return [file.path for file in get_cached_repo_tree(repo, revision=revision)]
    except (CachedRepoTreeNotFoundError, HFValidationError):
        return None


def _file_names(folder: Path) -> list[str]:
    return [file.name for file in folder.iterdir() if file.is_file()]


def _has_files(folder: Path, names: Sequence[str]) -> bool:
    return all((folder / name).exists() for name in names)
