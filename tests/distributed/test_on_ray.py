"""The commands on one embedded Ray with two CPUs."""

import hashlib
import json
import platform
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import ray
import ray.data
import tiny
import torch
from safetensors.torch import load_file
from support import erc, refusal

from erc_models.batch import collate
from erc_platform import api
from erc_platform.errors import UserError
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.io import digests
from erc_platform.io.outputs import Output
from erc_platform.recipe import load_recipe
from erc_platform.runs.folds import runs_in
from erc_platform.runs.run import Run
from erc_platform.runs.search import value_at
from erc_platform.training.classifier import ClassifierTrainer
from erc_platform.training.data import load_split
from erc_platform.workflows import extraction, launch

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("cluster")]


@pytest.fixture
def data(recipe_file, corpus, filled_store):
    return [recipe_file, "--data", corpus, "--store", filled_store.uri]


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_rays_features_equal_those_computed_in_process(recipe_file, corpus, manifest, filled_store, store, tmp_path):
    recipe = tiny.recipe(recipe_file)
    command = ["extract", recipe_file, "--data", corpus, "--store", store.uri, "--only", *recipe.features]
    assert erc(*command).exit_code == 0
    for step in tiny.tasks(recipe, manifest, store).values():
        for dialogue in manifest.dialogues:
            found, expected = (s.read(step.spec, dialogue).to_pylist() for s in (store, filled_store))
            for row, wanted in zip(found, expected, strict=True):
                if values := wanted.pop("values", None):
                    np.testing.assert_allclose(row["values"], values, rtol=1e-3, atol=1e-4)
                assert {name: row[name] for name in wanted} == wanted

    assert ray.data.DataContext.get_current().max_errored_blocks == 0
    before = stamps(tmp_path)
    assert erc(*command).exit_code == 0 and stamps(tmp_path) == before


def test_recipes_that_are_extracted_together_store_what_each_does_alone(recipe_file, corpus, filled_store, store):
    """The first two share a pass. The third reads another medium, so its dialogues hold other digests."""
    names = {"compare": "audio", "spectrogram": "audio", "face_frames": "video"}
    nothing = {"text": [], "audio": [], "video": [], "knowledge": []}
    recipes = [
        tiny.recipe(recipe_file, "model.kind=m2er", f"inputs={json.dumps(nothing | {modality: [name]})}")
        for name, modality in names.items()
    ]
    found = api.extract(recipes, corpus, store=store.uri, progress=False)
    for recipe, name in zip(recipes, names, strict=True):
        expected = api.extract(recipe, corpus, store=filled_store.uri, progress=False)[name].to_pandas()
        rows = found[f"{recipe.name}/{name}"].to_pandas()
        assert list(rows["status"]) == list(expected["status"]) and "ok" in set(rows["status"])
        for values, wanted in zip(rows["values"].dropna(), expected["values"].dropna(), strict=True):
            np.testing.assert_allclose(np.stack(values), np.stack(wanted), rtol=1e-3, atol=1e-4)


def test_on_a_cluster_the_workers_hash_the_media(corpus, tmp_path, monkeypatch):
    clips = sorted(shutil.copytree(corpus, tmp_path / "corpus").glob("*/*.mp4"))
    monkeypatch.setattr(extraction, "has_cluster", lambda: True)
    monkeypatch.setattr(extraction, "HASHED_ON_WORKERS_FROM", 2)
    monkeypatch.setattr(digests, "_hash_file", lambda path: pytest.fail("the driver read a clip"))
    assert extraction.hash_media(clips) == [hashlib.sha256(clip.read_bytes()).hexdigest() for clip in clips]
    with pytest.raises(UserError, match=r"A node cannot read .*gone\.mp4"):
        extraction.hash_media([*clips, tmp_path / "gone.mp4"])


def test_two_ray_workers_train_the_weights_that_one_process_does(data, recipe_file, manifest, filled_store, tmp_path):
    settings = ["model.dropout=0", "train.learning_rate=0.002"]
    command = ["train", *data, "--out", tmp_path, "--workers", 2, *settings]
    assert erc(*command).exit_code == 0

    experiment = tiny.experiment(tiny.recipe(recipe_file, *settings), manifest, filled_store)
    train, dev, test = (load_split(experiment, split) for split in ("train", "dev", "test"))
    fit = ClassifierTrainer(experiment.recipe, experiment.inputs, manifest.targets, train, dev)
    while not fit.done:
        fit.run_epoch()
    run = Run.load(tmp_path)
    assert run.record["history"] == [pytest.approx(epoch, rel=1e-3) for epoch in fit.history]
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), fit.best, rtol=1e-2, atol=1e-3)

    predictions = pd.read_parquet(tmp_path / "predictions.parquet")
    shares = [f"p_{label}" for label in manifest.labels]
    assert list(predictions.columns) == ["split", "dialogue_id", "utterance_id", "label", "predicted", *shares]
    lowest, highest = run.metrics["dev"]["bounds"]
    unbounded = (run.model()(collate(dev + test)) / run.temperature).softmax(-1).detach()
    expected = lowest + (highest - lowest) * unbounded
    np.testing.assert_allclose(predictions[shares], expected, atol=1e-5)
    assert run.record["features"]["compare"]["rows"]["train"] == {"ok": 16, "absent": 1, "unreadable": 1}

    before = stamps(tmp_path)
    assert "already finished" in erc(*command).stderr
    assert "holds a run with other settings" in refusal(*command, "train.epochs=4")
    assert stamps(tmp_path) == before


def test_a_run_is_the_same_in_this_process_on_ray_train_and_beside_other_seeds(data, tmp_path, monkeypatch):
    settings = [*data, *tiny.M2ER, "compute.threads=1", "--out"]
    erc("train", *settings, tmp_path / "here")
    with monkeypatch.context() as patch:
        patch.setattr(launch, "has_cluster", lambda: True)
        erc("train", *settings, tmp_path / "ray")
    result = erc("train", *data, "--out", tmp_path, "--seeds", 2, *tiny.M2ER)
    assert "(up to 2 on cpu)" in result.stderr
    here, *others = (load_file(tmp_path / name / "model.safetensors") for name in ("here", "ray", "seed-0"))
    torch.testing.assert_close(others, [here, here], rtol=0, atol=0)
    first, second = (Run.load(tmp_path / f"seed-{n}") for n in (0, 1))
    assert (first.recipe.train.seed, second.recipe.train.seed) == (0, 1) and "mean +/- deviation" in result.stdout
    assert first.record["history"] != second.record["history"]


def test_a_sweep_scores_only_its_winner_on_test_and_resumes(recipe_file, corpus, filled_store, tmp_path):
    # The recipe's own setting, which is the first trial, diverges.
    space = "{train.learning_rate: {low: 0.003, high: 0.1}, model.hidden_size: {low: 4, high: 9}"
    space += ", inputs.audio: [[], [compare]]}"
    command = ["tune", recipe_file, "--data", corpus, "--store", filled_store.uri, "--out", tmp_path, *tiny.M2ER]
    command += ["--trials", 7, "--seeds", 2, "train.learning_rate=1e30", f"search.space={space}", "search.min_epochs=1"]
    assert erc(*command).exit_code == 0
    record = json.loads((tmp_path / "sweep.json").read_text())
    failed, *trials = record["trials"]
    finalists = sorted(trials, key=lambda trial: -trial["dev_weighted_f1"])[:3]
    winner = max(finalists, key=lambda trial: sum(record["repeats"][str(trial["number"])].values()))
    best, other = runs_in(Output(tmp_path) / "best")
    assert record["repeats"][str(winner["number"])]["1"] == pytest.approx(other.metrics["dev"]["weighted_f1"])
    assert "diverged" in failed["error"] and len(trials) == 6 and "test" not in json.dumps(record)
    assert {(trial["state"], len(trial["curve"])) for trial in trials} <= {("finished", 3), ("stopped", 1)}
    assert record["best"] == winner["number"] and other.metrics["test"]["rows"] == 5
    assert best.recipe == load_recipe(str(tmp_path / "best.yaml"))
    assert all(value_at(best.recipe, key) == value for key, value in winner["settings"].items())
    assert [epoch["dev_weighted_f1"] for epoch in best.record["history"]][: len(winner["curve"])] == winner["curve"]
    assert len(list(tmp_path.glob("tensorboard/trial-*/events*"))) == 6 and any(best.folder.glob("tensorboard/events*"))
    assert 'id="test-score"' in (tmp_path / "sweep.html").read_text()

    before = stamps(tmp_path / "best")
    assert "Sweeping" not in erc(*command).stderr and stamps(tmp_path / "best") == before


@pytest.mark.parametrize("command", ["extract", "train", "tune"])
def test_more_gpus_than_exist_is_refused_before_any_work(command, recipe_file, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "asks for 4 GPUs, and the cluster has 0" in refusal(command, recipe_file, "--data", corpus, "compute.gpus=4")
    assert "needs 3 CPUs" in refusal("train", recipe_file, "--data", corpus, "--workers", 3)
    assert list(tmp_path.iterdir()) == []


def test_what_a_worker_refuses_reaches_the_user_as_one_message(data, recipe_file, corpus, models, store, tmp_path):
    broken = shutil.copytree(models / "resnet", tmp_path / "broken")
    (broken / "model.safetensors").write_text("cut short")
    only = ["--only", "spectrogram", f"features.spectrogram.model={broken}"]
    result = erc("extract", recipe_file, "--data", corpus, "--store", store.uri, *only)
    assert result.exit_code == 2 and "broken does not load" in result.stderr.splitlines()[-1]
    result = erc("train", *data, "--out", tmp_path / "run", "train.learning_rate=1e30")
    assert result.exit_code == 2 and result.stderr.splitlines()[-1].startswith("Error: Training diverged")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_a_workers_threads_reuse_large_blocks_without_faulting_them_in_again():
    def faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        bytearray(100 << 20)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    @ray.remote(max_calls=1)
    def in_a_thread():
        keep_freed_memory()
        with ThreadPoolExecutor(1) as pool:
            return [pool.submit(faults).result() for _ in range(2)]

    first, second = ray.get(in_a_thread.remote())
    assert second < first / 10


def test_the_embedded_rays_workers_keep_nccl_and_gloo_on_loopback(cluster):
    import ray

    variables = ray.get(ray.remote(lambda: dict(__import__("os").environ)).remote())
    found = [variables[name] for name in ("NCCL_SOCKET_IFNAME", "NCCL_IB_DISABLE", "GLOO_SOCKET_IFNAME")]
    assert found in (["=lo", "1", "lo"], ["=lo0", "1", "lo0"])
