"""Up to a hundred times MELD's text through tiny models: the time, and the memory of the command's own process."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import ERC, measured
from benchmarks.tiny_models import TINY_CLASSIFIER, tiny_text
from erc_platform import console
from erc_platform.corpora import load_corpus
from erc_platform.corpora.dialogues import Compressed
from erc_platform.corpora.manifest_file import write_manifest


def run(options: Namespace, folder: Path) -> None:
    recipe = ["m2er-text-small", *tiny_text(folder / "encoder"), *TINY_CLASSIFIER, "train.epochs=1", "compute.gpus=0"]
    corpus, rows = load_corpus(options.text), []
    for times in sorted({1, min(10, options.times), options.times}):
        # Each copy has other words, so that nothing is computed once for all of them.
        copies = (
            Compressed(replace(u, dialogue_id=f"{u.dialogue_id}-{n}", text=f"{n} {u.text}") for u in d)
            for n in range(times)
            for d in corpus.dialogues
        )
        write_manifest(replace(corpus, dialogues=tuple(copies)), data := folder / f"{times}.parquet")
        extract = [*ERC, "extract", *recipe, "--data", data, "--store", folder / f"store-{times}"]
        train = [*ERC, "train", *extract[len(ERC) + 1 :], "--out", folder / f"run-{times}"]
        costs = map(measured, (extract, extract, train, train))
        rows.append([f"{times * len(list(corpus)):,}", *(f"{c.seconds:.1f} s, {c.driver:.2f} GB" for c in costs)])
    header = ["rows", "extract", "again, idle", "train an epoch", "again, idle"]
    console.table("As the corpus grows, with the driver's peak memory", header, rows)
