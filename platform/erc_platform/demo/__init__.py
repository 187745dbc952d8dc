"""`erc demo`: the whole path on a small model-written corpus, whose clips it generates."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

from erc_platform import console, workflows
from erc_platform.corpora import load_corpus
from erc_platform.corpora.fake import write_meld
from erc_platform.features.store import Store
from erc_platform.recipe import load_recipe
from erc_platform.reports.terminal import show_runs
from erc_platform.workflows.checks import check_folder

# The cartoons fill the frame, so no face detector is needed. Two dozen rows are too few to fine-tune on.
OVERRIDES = [
    "features.faces.crop=frame",
    "finetune=null",
    "train.epochs=8",
    "train.batch_size=3",
    "search={trials: 6, seeds: 1}",
]
CAVEAT = (
    "These scores mean nothing: the corpus is a few dozen model-written lines, with cartoons for faces and tones for "
    "voices. The pretrained models are real, and the demo shows only that the whole path runs."
)


def run_demo(out: Path) -> None:
    check_folder(out, "--out")
    os.environ.pop("RAY_ADDRESS", None)
    console.say(CAVEAT)
    corpus = out / "corpus"
    if not corpus.exists():
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out) as partial:
            dialogues = YAML(typ="safe", pure=True).load(Path(__file__).with_name("dialogues.yaml"))
            write_meld(Path(partial, "corpus"), dialogues, clip_seconds=1.0)
            Path(partial, "corpus").rename(corpus)

    manifest, store = load_corpus(corpus), Store(str(out / "store"))
    ssean, m2er = (load_recipe(name, OVERRIDES) for name in ("ssean-small", "m2er-small"))
    workflows.extract([ssean, m2er], manifest, store)
    runs = [run for recipe in (ssean, m2er) for run in workflows.train(recipe, manifest, store, parent=out / "runs")]
    runs += workflows.tune(m2er, manifest, store, parent=out / "sweeps")
    show_runs(runs)
    folders = [runs[0].folder, runs[1].folder, runs[2].folder.parent.parent]
    workflows.report(folders, [out / "report.html"], title="The demo, whose scores mean nothing", own_folder=True)
    console.say(f"\n{CAVEAT}")
