"""Opens a result that a user names: a folder, a URI, or a repository on the Hugging Face hub."""

from __future__ import annotations

from pathlib import Path

from erc_platform import progress
from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.pretrained import HUB_ID
from erc_platform.pretrained.downloads import TIMEOUT_SECONDS, bars_on_a_terminal_alone, hub_errors, hub_failure
from erc_platform.runs.confinement import require_confined

RESULT_FOLDERS = ("runs", "sweeps", "studies")


def open_result(location: Output | Path | str) -> Output:
    """Fetches a result, and refuses one that leads out of its folder. An `Output` is taken to be open already."""
    if isinstance(location, Output):
        return location
    hub = HUB_ID.fullmatch(location) if isinstance(location, str) else None
    # If its first part is a folder here, or one that the commands make, it is a wrong path and is not sent anywhere.
    owner = hub["repo"].partition("/")[0] if hub and not hub["file"] else None
    if hub and owner and owner not in RESULT_FOLDERS and not Path(owner).exists():
        result = Output(_download(hub["repo"], hub["revision"]))
    else:
        result = Output.at(location).fetch()
    require_confined(result)
    return result


def _download(repo: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    def download(*patterns: str) -> Path:
        return Path(
            snapshot_download(repo, revision=revision, allow_patterns=[*patterns], etag_timeout=TIMEOUT_SECONDS)
        )

    progress.note(f"Fetching {repo} from the Hugging Face hub")
    try:
        with bars_on_a_terminal_alone():
            if not any(download("*run.json").rglob("run.json")):
                raise UserError(f"The hub's {repo} is not a run: it has no run.json. `erc export` makes one.")
            return download("*")
    except hub_errors() as error:
        raise UserError(
            f"{repo} is not a folder (from {Path.cwd()}), and cannot be fetched from the hub: {hub_failure(error)}."
        ) from error
