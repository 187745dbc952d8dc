"""What may be written where. Nothing that a user made or edited is replaced, and no folder mixes two results."""

from __future__ import annotations

from hashlib import file_digest, sha256
from pathlib import Path

from erc_platform import mirrors, studies
from erc_platform.errors import UserError
from erc_platform.records import write_whole
from erc_platform.runs import seed_folders
from erc_platform.sweeps import record as sweeps


def require_replaceable(file: Path) -> None:
    """It must be absent, empty, or byte for byte as `write_output` left it."""
    if _present_digest(file) not in (None, *_written_digests(file)):
        raise UserError(
            f"{file} exists, and is not as erc wrote it, so it is kept. Choose another --out, or delete the file."
        )


def write_output(file: Path, content: bytes) -> None:
    """Its checksum goes first, to a hidden file beside it, and covers the old content too in case of a kill."""
    require_replaceable(file)
    digests = [sha256(content).hexdigest(), _present_digest(file) or ""]
    for path, data in ((_checksum_file(file), "\n".join(digests).encode()), (file, content)):
        write_whole(path, data)
        mirrors.publish(path)


def _checksum_file(file: Path) -> Path:
    return mirrors.beside(file, f".{file.name}.sha256")


def _written_digests(file: Path) -> list[str]:
    checksums = mirrors.fetch(_checksum_file(file))
    return checksums.read_text("ascii", "replace").split() if checksums.is_file() else []


def _present_digest(file: Path) -> str | None:
    if not mirrors.fetch(file).is_file() or not file.stat().st_size:
        return None
    with file.open("rb") as content:
        return file_digest(content, "sha256").hexdigest()


def require_only(kind: str, folder: Path) -> None:
    """`report` and `predict` read one result from a folder, so a second would go unseen."""
    present = {
        "a single run": (folder / "run.json").exists(),
        "runs by seed": any((seed / "run.json").exists() for seed in seed_folders(folder).values()),
        "a sweep": (folder / sweeps.RECORD).exists(),
        "a study": (folder / studies.RECORD).exists(),
    }
    if others := [other for other, found in present.items() if found and other != kind]:
        raise UserError(f"{folder} holds {others[0]}, and this command writes {kind}. Choose another --out.")
