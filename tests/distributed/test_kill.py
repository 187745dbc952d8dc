"""The command in a process of its own, killed with SIGKILL and run again."""

import re

import pandas as pd
import pytest
import tiny
from support import ERC, run, started, wait_until

from erc_platform.corpora import load_corpus
from erc_platform.corpora.fake import write_meld
from erc_platform.runs import Run
from erc_platform.training.data import load_split
from erc_platform.training.fit import Fit

pytestmark = pytest.mark.ray


def test_after_a_kill_during_extraction_a_rerun_gives_every_row_once(tmp_path):
    write_meld(tmp_path / "data", tiny.dialogues({"train": [4] * 70, "dev": [3], "test": [3]}), clip_seconds=0.4)
    (home := tmp_path / "home").mkdir()
    env = {"HOME": str(home), "HF_HOME": str(tmp_path / "hf")}
    command = [
        *ERC,
        "extract",
        "ssean",
        "--only",
        "compare",
        "--data",
        tmp_path / "data",
        "--store",
        tmp_path / "store",
    ]

    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("store/features/*/*.parquet")}

    with started(*command, "compute.actors=1", log=tmp_path / "log", env=env) as process:
        wait_until(files, process, tmp_path / "log")
    before = files()
    assert 0 < len(before) < 72

    run(*command, env=env)
    assert before.items() <= files().items()
    table = pd.read_parquet(next(iter(before)).parent)
    expected = [(u.dialogue_id, u.utterance_id, "ok") for u in load_corpus(tmp_path / "data")]
    assert sorted(zip(table.dialogue_id, table.utterance_id, table.status, strict=True)) == sorted(expected)
    assert list(home.iterdir()) == []


def test_after_a_kill_during_training_a_rerun_resumes(recipe_file, corpus, manifest, filled_store, tmp_path):
    settings = [*tiny.M2ER, "train.epochs=30"]
    command = [*ERC, "train", recipe_file, "--data", corpus, "--store", filled_store.uri, "--out", tmp_path / "run"]
    with started(*command, *settings, log=(log := tmp_path / "log")) as process:
        wait_until(lambda: "epoch 5/" in log.read_text(), process, log)
    assert not (tmp_path / "run").exists()
    output = run(*command, *settings)
    assert 3 <= int(re.search(r"Resuming after epoch (\d+)", output)[1]) < 30 and "epoch 1/" not in output

    experiment = tiny.experiment(tiny.recipe(recipe_file, *settings), manifest, filled_store)
    splits = load_split(experiment, "train"), load_split(experiment, "dev")
    fit = Fit(experiment.recipe, experiment.inputs, manifest.labels, *splits)
    expected = [pytest.approx(fit.run_epoch(), rel=1e-3) for _ in range(30)]
    assert Run.load(tmp_path / "run").record["history"] == expected
