"""What commands check before any long work."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from erc_platform.corpora.manifest import Manifest
from erc_platform.errors import UserError
from erc_platform.features.store import Store
from erc_platform.io.locations import is_uri
from erc_platform.io.outputs import Output
from erc_platform.recipe import Compute

if TYPE_CHECKING:
    from erc_platform.distributed.capacity import Capacity


def listed_capacity(compute: Compute) -> Capacity:
    """As Ray lists it, so that a request for too much is refused before a node starts. Ray is imported only now."""
    from erc_platform.distributed.capacity import Capacity

    return Capacity.of_cluster(compute)


def capacity(compute: Compute) -> Capacity:
    return listed_capacity(compute).inspected()


def check_nodes(store: Store, compute: Compute, files: Iterable[str] = ()) -> None:
    """Every node that takes work must see the store, and these files."""
    from erc_platform.distributed.probes import require_visible

    resource = "GPU" if capacity(compute).gpus else "CPU"
    with store.probe() as probe:
        require_visible({probe: f"the store {store.uri}", **{file: file for file in files}}, resource)


def results_folder(kind: str) -> Output:
    """Where runs, sweeps or studies go without --out."""
    return Output.at(os.environ.get("ERC_OUT") or ".") / kind


def require_labels(manifest: Manifest) -> None:
    for split in ("train", "dev"):
        if not any(u.label for u in manifest.split(split)):
            raise UserError(
                f"{manifest.source} has no labelled {split} row. Give it train rows, and dev rows to choose the epoch."
            )
    if len(trained := {u.label for u in manifest.split("train") if u.label}) < 2:
        raise UserError(f"{manifest.source}: every labelled train row is {trained.pop()!r}. A model needs two labels.")
    if manifest.task == "continuous":
        for name, values in zip(manifest.labels, manifest.targets.encode(trained).T, strict=True):
            if len(set(values[values == values])) < 2:
                raise UserError(f"{manifest.source}: {name} does not vary in train. Add ignore_labels=[{name}].")


def check_store(store: Store) -> None:
    if not is_uri(store.uri):
        check_folder(Output.at(store.uri), "--store")


def check_folder(folder: Output, option: str, dry_run: bool = False) -> None:
    """It must be possible to create the folder, and it must outlast the job."""
    if any(part.endswith(":") for part in folder.path.parts[:1]) and len(folder.path.parts) > 1:
        raise UserError(f"{option} must be a local path, not a URI.")
    if not dry_run:
        folder.check_reachable()
    full = folder.path.resolve()
    existing = next(path for path in (full, *full.parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise UserError(f"{folder} cannot be written: {existing} is not a writable folder. Choose another {option}.")
    if "working_dir_files" in full.parts:
        raise UserError(
            f"{folder} is inside the job's working directory, which Ray deletes. Give {option} as an absolute path."
        )
