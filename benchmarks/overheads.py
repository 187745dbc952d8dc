"""What the platform itself costs: its help, and a rerun with nothing to do."""

from __future__ import annotations

import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from benchmarks.measure import ERC, measured, quickest
from benchmarks.tiny_models import tiny_text
from erc_platform import console


def _quickest(command: list) -> tuple[float, str]:
    """Of three runs; and which heavy libraries it imports."""
    seconds = quickest([command] * 3)
    traced = subprocess.run(
        [sys.executable, "-X", "importtime", *map(str, command[1:])], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in traced.stderr.splitlines()}
    return seconds, ", ".join(sorted(imported & {"ray", "torch", "transformers"})) or "none"


def run(options: Namespace, folder: Path) -> None:
    extract = [*ERC, "extract", "m2er-text-small", *tiny_text(folder / "encoder")]
    measured(rerun := [*extract, "--data", options.text, "--store", folder / "store"])
    quick = {"erc --help": _quickest([*ERC, "--help"]), "a rerun on all the text": _quickest(rerun)}
    console.table(
        "With nothing to do", ["", "s", "imports"], [[n, f"{s:.2f}", heavy] for n, (s, heavy) in quick.items()]
    )
