"""`erc demo`: the whole path on a small model-written corpus, whose clips it generates."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

from erc_platform import progress
from erc_platform.corpora import load_corpus
from erc_platform.corpora.fake import write_meld
from erc_platform.features.store import Store
from erc_platform.io.outputs import Output
from erc_platform.recipe import load_recipe
from erc_platform.reports.tables import describe_runs
from erc_platform.results import Listing
from erc_platform.workflows.checks import check_folder
from erc_platform.workflows.extract import extract
from erc_platform.workflows.report import report
from erc_platform.workflows.train import train
from erc_platform.workflows.tune import tune

# The cartoons fill the frame, so no face detector is needed. Two dozen rows are too few to fine-tune on.
OVERRIDES = [
    "features.faces.crop=frame",
    "finetune=null",
    "train.epochs=8",
    "train.batch_size=3",
    "search={trials: 6, seeds: 1, finalists: 1}",
]
CAVEAT = (
    "These scores mean nothing: the corpus is a few dozen model-written lines, with cartoons for faces and tones for "
    "voices. The pretrained models are real, and the demo shows only that the whole path runs."
)


def demo(out: Path) -> Listing:
    check_folder(folder := Output(out), "--out")
    os.environ.pop("RAY_ADDRESS", None)
    progress.note(CAVEAT)
    corpus = out / "corpus"
    if not corpus.exists():
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out) as partial:
            dialogues = YAML(typ="safe", pure=True).load(Path(__file__).with_name("dialogues.yaml"))
            write_meld(Path(partial, "corpus"), dialogues, clip_seconds=1.0)
            Path(partial, "corpus").rename(corpus)

    manifest, store = load_corpus(corpus), Store(str(out / "store"))
    ssean, m2er = (load_recipe(name, OVERRIDES) for name in ("ssean-small", "m2er-small"))
    features = extract([ssean, m2er], manifest, store)
    results = [train(recipe, manifest, store, parent=folder / "runs") for recipe in (ssean, m2er)]
    results.append(tune(m2er, manifest, store, parent=folder / "sweeps"))
    outputs, title = [result.output for result in results], "The demo, whose scores mean nothing"
    page = report(outputs, [folder / "report.html"], title=title, own_folder=True)
    scores = describe_runs([run for result in results for run in result.runs], with_mean=False)
    return Listing([*features.blocks(), *results[-1].details, *scores, *page.blocks(), f"\n{CAVEAT}"])
