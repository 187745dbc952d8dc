"""Downloads models into this machine's cache, and explains the failures."""

from __future__ import annotations

import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from pyarrow import fs

from erc_platform.errors import UserError
from erc_platform.io.digests import cache_folder, digest, file_digests
from erc_platform.io.locations import file_system, is_uri
from erc_platform.pretrained.names import (
    HUB_ID,
    PACKAGED,
    STORE_URI,
    URL,
    is_model,
    model_files,
    needed_files,
    offline_name,
    revision_of,
)

TIMEOUT_SECONDS = 20
TOKEN_ADVICE = (
    "If it is gated or private, get access on its page at huggingface.co, "
    "and set HF_TOKEN to your access token or run `hf auth login`"
)


class DownloadFailed(UserError):
    pass


def plan_download(name: str, all_weights: bool = False) -> Callable[[], Path]:
    """Asks the host for the model, and returns what downloads it. `all_weights` includes those that nothing loads."""
    if url := URL.fullmatch(name):
        urlopen(url["url"], timeout=TIMEOUT_SECONDS).close()
        return lambda: download_url(url["url"], url["checksum"], cache_folder() / url["checksum"] / offline_name(name))
    if STORE_URI.fullmatch(name):
        return lambda: _download_folder(name, local_copy(name))
    if packaged := PACKAGED.fullmatch(name):
        raise ValueError(f"it comes with `pip install {packaged['package'].replace('_', '-')}`, which is missing")
    if is_uri(name):
        raise ValueError("a URL must be http(s) and end in #sha256=<checksum>")
    if not (hub := HUB_ID.fullmatch(name)):
        raise ValueError("there is no such path, and a hub id looks like org/name")

    from huggingface_hub import auth_check, hf_hub_download, model_info, snapshot_download

    repo, revision = hub["repo"], revision_of(hub)
    info = model_info(repo, revision=revision, timeout=TIMEOUT_SECONDS)
    if info.gated:  # Anybody may list its files.
        auth_check(repo)
    listed = [file.rfilename for file in info.siblings or []]
    if hub["file"]:
        if hub["file"] not in listed:
            raise ValueError(f"{repo} has no such file")
        return lambda: Path(hf_hub_download(repo, hub["file"], revision=revision))
    if not is_model(files := model_files(listed)):
        raise ValueError(f"{repo} has no config.json with PyTorch weights")
    if not all_weights:
        files = needed_files(listed, lambda index: Path(hf_hub_download(repo, index, revision=revision)))
    return lambda: Path(snapshot_download(repo, revision=revision, allow_patterns=files))


def download_url(url: str, checksum: str, target: Path) -> Path:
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


def local_copy(uri: str) -> Path:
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


def bars_on_a_terminal_alone() -> AbstractContextManager:
    from huggingface_hub.utils import disable_progress_bars

    return nullcontext() if sys.stderr.isatty() else disable_progress_bars()


def hub_errors() -> tuple[type[Exception], ...]:
    from huggingface_hub.utils import httpx

    return OSError, ValueError, HTTPException, httpx.HTTPError


def hub_failure(error: Exception) -> str:
    """The hub's client reports a refusal as "check your connection", and keeps the status in the cause."""
    from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError

    refusal = next((e for e in (error, error.__cause__) if isinstance(e, HfHubHTTPError)), None)
    if refusal is None:
        return str(error).partition("\n")[0]
    status = refusal.response.status_code
    # A private repository is "not found" for a token that may not read it.
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or isinstance(refusal, RepositoryNotFoundError):
        return f"the hub answered HTTP {status}. {TOKEN_ADVICE}"
    return f"the hub answered HTTP {status}"


@contextmanager
def explained(key: str, name: str, replaceable: bool) -> Iterator[None]:
    try:
        yield
    except hub_errors() as error:
        cause = hub_failure(error)
        remedies = [f"name another model with {key}=..."] if replaceable else []
        if URL.fullmatch(name) or HUB_ID.fullmatch(name) or PACKAGED.fullmatch(name):
            remedies.append(f"put a copy at $ERC_MODELS/{offline_name(name if replaceable else name.split('@')[0])}")
        remedy = ", or ".join(remedies) or "check that it is there and may be read"
        raise DownloadFailed(
            f"{key}: cannot get the model {name}: {cause}. {remedy[0].upper()}{remedy[1:]}."
        ) from error
