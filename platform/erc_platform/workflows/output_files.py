"""What may be written where. Nothing that a user made or edited is replaced, and no folder mixes two results."""

from __future__ import annotations

from hashlib import file_digest, sha256

from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.io.records import write_whole
from erc_platform.runs import folds
from erc_platform.runs import study as studies
from erc_platform.runs import sweep as sweeps
from erc_platform.runs.run import seed_folders


def require_replaceable(file: Output) -> None:
    """It must be absent, empty, or byte for byte as `write_output` left it."""
    if _present_digest(file) not in (None, *_written_digests(file)):
        raise UserError(
            f"{file} exists, and is not as erc wrote it, so it is kept. Choose another --out, or delete the file."
        )


def write_output(file: Output, content: bytes) -> None:
    """Its checksum goes first, to a hidden file beside it, and covers the old content too in case of a kill."""
    require_replaceable(file)
    digests = [sha256(content).hexdigest(), _present_digest(file) or ""]
    for output, data in ((_checksum_file(file), "\n".join(digests).encode()), (file, content)):
        write_whole(output.path, data)
        output.publish()


def _checksum_file(file: Output) -> Output:
    return file.parent / f".{file.path.name}.sha256"


def _written_digests(file: Output) -> list[str]:
    checksums = _checksum_file(file).fetch().path
    return checksums.read_text("ascii", "replace").split() if checksums.is_file() else []


def _present_digest(file: Output) -> str | None:
    if not file.fetch().path.is_file() or not file.path.stat().st_size:
        return None
    with file.path.open("rb") as content:
        return file_digest(content, "sha256").hexdigest()


def require_only(kind: str, folder: Output) -> None:
    """`report` and `predict` read one result from a folder, so a second would go unseen."""
    present = {
        "a single run": (folder / "run.json").exists(),
        "runs by seed": any((seed / "run.json").exists() for seed in seed_folders(folder).values()),
        "folds": (folder / folds.RECORD).exists(),
        "folds by seed": any((seed / folds.RECORD).exists() for seed in seed_folders(folder).values()),
        "a sweep": (folder / sweeps.RECORD).exists(),
        "a study": (folder / studies.RECORD).exists(),
    }
    if others := [other for other, found in present.items() if found and other != kind]:
        raise UserError(f"{folder} holds {others[0]}, and this command writes {kind}. Choose another --out.")
