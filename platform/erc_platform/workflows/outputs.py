"""Checks the places that results will be written to."""

from __future__ import annotations

import os
from pathlib import Path

from erc_platform.errors import UserError


def check_folder(folder: Path, option: str) -> None:
    """It must be possible to create the folder, and it must outlast the job."""
    if any(part.endswith(":") for part in folder.parts[:1]) and len(folder.parts) > 1:
        raise UserError(f"{option} must be a local path, not a URI.")
    full = folder.resolve()
    existing = next(path for path in (full, *full.parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise UserError(f"{folder} cannot be written: {existing} is not a writable folder. Choose another {option}.")
    if "working_dir_files" in full.parts:
        raise UserError(
            f"{folder} is inside the job's working directory, which Ray deletes. Give {option} as an absolute path."
        )
