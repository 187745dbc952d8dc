"""What the platform itself costs: its help, a rerun, and ten times the rows through a network that costs little."""

from __future__ import annotations

import subprocess
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import ERC, measured, quickest
from erc_platform import console
from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.pretrained import locate


def _small_encoder(folder: Path) -> None:
    """roberta-base's tokenizer and width of output, with one thin random layer."""
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    base = locate({"model": "FacebookAI/roberta-base"})["model"].path
    AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    AutoModel.from_config(AutoConfig.from_pretrained(base, num_hidden_layers=1, intermediate_size=16)).save_pretrained(
        folder
    )


def _quickest(command: list) -> tuple[float, str]:
    """Of three runs; and which heavy libraries it imports."""
    seconds = quickest([command] * 3)
    traced = subprocess.run(
        [sys.executable, "-X", "importtime", *map(str, command[1:])], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in traced.stderr.splitlines()}
    return seconds, ", ".join(sorted(imported & {"ray", "torch", "transformers"})) or "none"


def run(options: Namespace, folder: Path) -> None:
    _small_encoder(folder / "encoder")
    corpus, costs = load_corpus(options.text), {}
    extract = [*ERC, "extract", "m2er-text-small", f"features.text={{model: {folder / 'encoder'}, layers: 1}}"]
    for times in (1, 10):
        # Each copy has other words, so that nothing is computed once for all of them.
        copies = [
            tuple(
                replace(u, dialogue_id=f"{u.dialogue_id}-{n}" if n else u.dialogue_id, text=f"{n} {u.text}") for u in d
            )
            for n in range(times)
            for d in corpus.dialogues
        ]
        write_manifest(replace(corpus, dialogues=tuple(copies)), data := folder / f"{times}.parquet")
        costs[times] = measured([*extract, "--data", data, "--store", folder / f"store-{times}"])
    rows = [
        [
            f"{n * sum(map(len, corpus.dialogues)):,}",
            f"{c.seconds:.1f}",
            f"{c.seconds / costs[1].seconds:.2f}",
            f"{c.driver:.2f}",
        ]
        for n, c in costs.items()
    ]
    console.table("Extraction as the corpus grows", ["rows", "s", "x", "the driver's peak GB"], rows)

    measured(rerun := [*extract, "--data", options.text, "--store", folder / "store"])
    quick = {"erc --help": _quickest([*ERC, "--help"]), "a rerun on all the text": _quickest(rerun)}
    console.table(
        "With nothing to do", ["", "s", "imports"], [[n, f"{s:.2f}", heavy] for n, (s, heavy) in quick.items()]
    )
