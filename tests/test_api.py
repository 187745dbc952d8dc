"""The Python API, as a notebook uses it."""

import inspect
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tiny
import torch
from safetensors.torch import load_file
from support import erc as command
from support import run

import erc_platform as erc
from erc_platform import api, plugin_api
from erc_platform.distributed import capacity


@pytest.fixture(autouse=True)
def no_ray(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(capacity, "connect", lambda: pytest.fail("Ray was started"))


def test_importing_it_loads_nothing_heavy_and_every_name_is_documented():
    run(sys.executable, "-c", "import sys, erc_platform; assert not {'numpy', 'pydantic'} & set(sys.modules)")
    for name in erc.__all__:
        if inspect.isfunction(value := getattr(erc, name)) and inspect.getmodule(value) in (api, plugin_api):
            assert "Example:" in value.__doc__ and ("Raises:" in value.__doc__ or name == "recipes")
            assert all(parameter in value.__doc__ + api.__doc__ for parameter in inspect.signature(value).parameters)


def test_a_frame_or_an_arrow_table_reads_as_its_csv_file_does(manifest, tmp_path):
    frame = manifest.to_pandas().assign(start=0.25, end=0.5)
    frame["utterance_id"] = frame.utterance_id.astype(int)
    frame["label"] = [None, *["joy", "anger"] * 14, "joy"]
    frame.to_csv("table.csv", index=False)
    expected = erc.load_corpus("table.csv").dialogues
    odd = frame.assign(
        utterance_id=frame.utterance_id.astype(float),
        start=pd.to_timedelta(frame.start, "s"),
        label=frame.label.astype("category"),
        unused=[[1, 2]] * len(frame),
    )
    for table in (frame, pa.Table.from_pandas(frame), odd.set_index("dialogue_id"), frame.rename(columns=str.upper)):
        assert erc.load_corpus(table).dialogues == expected
    assert [u.text for d in expected for u in d] == [u.text for u in manifest]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame({"text": ["a"]}), "no column dialogue_id"),
        (pd.DataFrame({"dialogue_id": [1, None], "text": ["a", "b"]}), "line 1: dialogue_id is empty"),
        (pd.DataFrame({"dialogue_id": [1], "text": [["a", "b"]]}), "holds several values"),
        (pd.DataFrame({"dialogue_id": [], "text": []}), "no rows"),
        ([{"text": "a"}], "not a list"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(source, message):
    with pytest.raises(erc.UserError, match=message):
        erc.load_corpus(source)


def test_features_come_with_their_labels_as_pandas_and_numpy(recipe_file, manifest, filled_store, capsys):
    features = erc.extract(
        recipe_file, manifest, store=filled_store.uri, only=["compare", "face_frames"], progress=False
    )
    assert capsys.readouterr() == ("", "") and set(features) == {"compare", "faces", "face_frames"}
    frame, rows = features["compare"].to_pandas(), manifest.to_pandas()
    keys = ["dialogue_id", "utterance_id", "split", "speaker", "label"]
    assert frame[keys].to_numpy().tolist() == rows[keys].to_numpy().tolist()
    stored = pd.read_parquet(filled_store.folder(features["compare"].spec)).set_index(keys[:2])["values"]
    for row, vector in zip(rows.itertuples(), features["compare"].to_numpy(), strict=True):
        expected = stored[row.dialogue_id, row.utterance_id]
        np.testing.assert_array_equal(vector, np.full(6373, np.nan) if expected is None else expected)
    sequences = features["face_frames"].to_pandas("train")["values"]
    for cell, padded in zip(sequences, features["face_frames"].to_numpy("train"), strict=True):
        steps = 0 if cell is None else len(cell)
        assert np.isnan(padded[steps:]).all() and all(map(np.array_equal, padded[:steps], cell if steps else ()))
    for wrong, message in (
        (features["faces"].to_numpy, "no vectors"),
        (lambda: features["faces"].to_arrow("val"), "val"),
    ):
        with pytest.raises(erc.UserError, match=message):
            wrong()
    assert "6373 values" in features["compare"]._repr_html_() and "computed now" in features._repr_html_()


class Recorder(erc.Progress):
    def __init__(self):
        self.notes = []

    def note(self, message):
        self.notes.append(message)


def test_small_jobs_train_here_as_the_command_does_and_disturb_nothing(recipe_file, corpus, filled_store, capsys):
    settings = {"store": filled_store.uri, "overrides": {"train.epochs": 2, "name": "mine"}}
    before = torch.get_num_threads()
    result = erc.train(recipe_file, corpus, out="a", seeds=2, progress=(heard := Recorder()), **settings)
    assert capsys.readouterr() == ("", "") and torch.get_num_threads() == before
    assert [(run.seed, run.name, len(run.record["history"])) for run in result.runs] == [(0, "mine", 2), (1, "mine", 2)]
    erc.train(recipe_file, corpus, out="a", seeds=2, progress=heard, **settings)
    assert heard.notes[-1] == "a/seed-1 is already finished"

    words = ["--data", corpus, "--store", filled_store.uri, "--out", "b", "--seeds", 2, "train.epochs=2"]
    assert "mean +/- deviation" in command("train", recipe_file, *words).stdout
    torch.testing.assert_close(*(load_file(f"{out}/seed-1/model.safetensors") for out in "ab"), rtol=0, atol=0)

    report = erc.report([result, "b"], "page.html", progress=False)
    mean = np.mean([run.metrics["test"]["weighted_f1"] for run in result.runs])
    assert list(report.to_pandas().weighted_f1) == pytest.approx([100 * mean] * 2)
    assert all("<table>" in each._repr_html_() for each in (result, report, result.runs[0], erc.recipes()))

    test = erc.load_corpus(corpus, progress=False).split("test").to_pandas()
    predicted = erc.Predictor.load(result.runs[0], "cpu").predict(test).to_pandas()
    stored = result.runs[0].predictions().query("split == 'test'")
    np.testing.assert_allclose(predicted.filter(like="p_"), stored.filter(like="p_"), atol=1e-4)
    assert list(stored.text) == list(test.text)


def test_users_text_stays_text_in_a_notebook():
    frame = pd.DataFrame({"dialogue_id": [1], "text": ["a"], "label": ["<img src=x>"]})
    html = erc.load_corpus(frame, progress=False)._repr_html_()
    assert "&lt;img src=x&gt;" in html and "<img" not in html


def test_wrong_arguments_are_user_errors(recipe_file, corpus):
    for options, message in [({"seeds": 0}, "seeds is 0"), ({"overrides": {"train.epoch": 1}}, "Did you mean epochs")]:
        with pytest.raises(erc.UserError, match=message):
            erc.train(recipe_file, corpus, **options)


STATE = """
import json, logging, os, signal, sys, ray, ray.data, transformers, optuna, erc_platform as erc
from ray._private import ray_constants

def state():
    loggers = [logging.getLogger(name) for name in ("", "ray", "ray.data", "ray.tune", "optuna", "transformers")]
    return {
        "signals": [repr(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM)],
        "levels": [logger.level for logger in loggers],
        "handlers": len(logging.root.handlers),
        "bars": transformers.utils.logging.is_progress_bar_enabled(),
        "environment": {name: value for name, value in os.environ.items() if name.startswith(("RAY", "TUNE", "NCCL"))},
        "ray": [ray.is_initialized(), ray_constants.ENABLE_RAY_CLUSTER],
        "data": ray.data.DataContext.get_current().max_errored_blocks,
    }

import erc_platform.distributed, ray.tune
recipe, corpus, overrides = sys.argv[1], sys.argv[2], sys.argv[3:]
before = state()
result = erc.tune(recipe, corpus, trials=2, seeds=1, overrides=overrides, progress=False)
erc.Predictor.load(result.runs[0]).predict(erc.load_corpus(corpus, progress=False).split("test"))
print(json.dumps([before, state(), len(result.to_pandas())]))

# The caller can start a Ray of her own afterwards. These settings keep it on loopback.
from erc_platform.distributed.connect import LOGGING, QUIET
os.environ.update(QUIET, HOME=os.getcwd())
open("ray_bootstrap_config.yaml", "w").write("{}")
ray_constants.ENABLE_RAY_CLUSTER = False
ray.init("local", num_cpus=0, include_dashboard=False, **LOGGING)
"""


@pytest.mark.ray
def test_a_call_that_starts_ray_leaves_the_process_as_it_found_it(recipe_file, corpus, filled_store, monkeypatch):
    monkeypatch.setenv("ERC_STORE", filled_store.uri)
    words = [sys.executable, "-c", STATE, recipe_file, corpus, *tiny.TEXT_ONLY]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    before, after, trials = json.loads(done.stdout)
    assert after == before and trials == 2
