"""Several labels to a row, and continuous targets, from training to a page. The models are tiny and random."""

import json

import numpy as np
import pandas as pd
import pytest
import tiny
from sklearn.metrics import f1_score
from support import erc, refusal

import erc_platform
from erc_platform.corpora import load_corpus
from erc_platform.pretrained import locate
from erc_platform.runs import Run
from erc_platform.training.encoder import EncoderTrainer
from erc_platform.training.encoder_job import EncoderJob

TASKS = {"multilabel": ["--column", "label=tags"], "continuous": ["--task", "continuous"]}
SLOWLY = ["train.epochs=12", "train.learning_rate=0.02", "train.batch_size=12"]
MODELS = {
    "ridge": [],
    "m2er": ["model={kind: m2er, hidden_size: 16}", *SLOWLY],
    "ssean": ["model={kind: ssean, hidden_size: 16, audio_size: 16, emotion_size: 16}", *SLOWLY],
    "fusion": ["model={kind: ensemble, hidden_size: 16}", *SLOWLY],
}


@pytest.fixture(scope="module")
def runs(on_voices, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    for task, words in TASKS.items():
        for model, settings in MODELS.items():
            assert erc("train", *on_voices, *words, *settings, "--out", folder / task / model).exit_code == 0
    return folder


def concordance(a, b):
    return 2 * np.cov(a, b, ddof=0)[0, 1] / (a.var(ddof=0) + b.var(ddof=0) + (a.mean() - b.mean()) ** 2)


@pytest.mark.parametrize("model", MODELS)
def test_continuous_targets_are_learnt_and_scored_by_concordance(runs, model):
    run = Run.load(runs / "continuous" / model)
    rows = run.predictions().query("split == 'test'")
    each = [concordance(rows[f"label_{name}"], rows[f"predicted_{name}"]) for name in ("valence", "arousal")]
    assert run.metrics["test"]["ccc"] == pytest.approx(np.mean(each), abs=1e-5) and each[0] > 0.85
    assert run.metrics["dev"]["ccc"] == pytest.approx(
        max(epoch["dev_ccc"] for epoch in run.record["history"]), abs=1e-4
    )


@pytest.mark.parametrize("model", MODELS)
def test_several_labels_are_learnt_and_scored_as_scikit_learn_does(runs, model):
    run = Run.load(runs / "multilabel" / model)
    rows, names = run.predictions().query("split == 'test'"), list(run.targets.names)
    truth, predicted = (
        rows[c].str.get_dummies(";").reindex(columns=names, fill_value=0) for c in ("label", "predicted")
    )
    assert names == ["angry", "calm", "glad", "loud"] and predicted.sum(axis=1).max() > 1
    assert run.metrics["test"]["weighted_f1"] == pytest.approx(f1_score(truth, predicted, average="weighted"))
    assert run.metrics["test"]["weighted_f1"] > 0.75


@pytest.mark.parametrize("task", TASKS)
def test_a_cross_fitted_fusion_learns_them_too(on_voices, task, tmp_path):
    assert (
        erc("train", *on_voices, *TASKS[task], *MODELS["fusion"], "model.cross_fit=2", "--out", tmp_path).exit_code == 0
    )
    run = Run.load(tmp_path)
    assert run.metrics["test"][run.metric] > 0.75


@pytest.mark.parametrize("task", TASKS)
def test_predict_gives_the_stored_values_in_every_format(runs, voices, task, tmp_path):
    run, options = Run.load(runs / task / "m2er"), TASKS[task] * (task == "multilabel")
    for suffix in ("parquet", "csv", "json", "html"):
        assert erc("predict", run.folder, voices, *options, "--out", tmp_path / f"out.{suffix}").exit_code == 0
    stored = run.predictions().set_index("dialogue_id")
    found = pd.read_parquet(tmp_path / "out.parquet").set_index("dialogue_id").loc[stored.index]
    np.testing.assert_allclose(*(t.filter(regex="^(p|predicted)_") for t in (found, stored)), atol=1e-3)
    assert found.label.tolist() == stored.label.tolist()
    said = erc("predict", run.folder, voices.parent / "glad" / "a0-glad.wav").stdout
    assert {"multilabel": "glad, ", "continuous": "valence 6."}[task] in said


@pytest.mark.parametrize("task", TASKS)
def test_a_report_draws_them_without_error(runs, task, tmp_path, browser):
    sources = [runs / task / model for model in MODELS]
    metric = {"multilabel": "weighted_f1", "continuous": "ccc"}[task]
    figures = erc_platform.report(sources, tmp_path / "report.html").to_pandas()
    assert figures[metric].tolist() == pytest.approx(
        [100 * Run.load(s).metrics["test"][metric] for s in sources], abs=1e-3
    )
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("#count").startswith("Errors: ") and not errors
    assert page.locator("#scatters .main-svg .scatterlayer").count() == 2 * (task == "continuous")


def test_different_tasks_are_not_compared(runs, tmp_path):
    sources = [runs / task / "ridge" for task in TASKS]
    assert "different tasks" in refusal("report", *sources, "--out", tmp_path / "report.md")


@pytest.mark.parametrize("labels", [["joy", "joy;fear", None, "fear"], [0.5, 2.5, None, -1.5]], ids=list(TASKS))
@pytest.mark.parametrize(
    "tuning", ["pooling: mean, epochs: 12", "pooling: query, epochs: 40, learning_rate: 0.004"], ids=["mean", "query"]
)
def test_an_encoder_is_fine_tuned_on_them(labels, tuning, recipe_file, models):
    rows = [
        (n, split, "abcd"[turn] * 5, label)
        for n, split in enumerate(["train", "dev"])
        for turn, label in enumerate(labels)
    ]
    manifest = load_corpus(pd.DataFrame(rows, columns=["dialogue_id", "split", "text", "label"]))
    metric = "ccc" if manifest.task == "continuous" else "micro_f1"
    recipe = tiny.recipe(recipe_file, *tiny.FINETUNE, f"finetune.text={{{tuning}, metric: {metric}}}")
    job = EncoderJob.of(recipe, "text", locate({"m": str(models / "roberta")})["m"], manifest)
    _, history = EncoderTrainer(job).fit()
    assert max(epoch[f"dev_{metric}"] for epoch in history) > 0.9 and history[-1]["loss"] < history[0]["loss"]


@pytest.mark.ray
@pytest.mark.parametrize(("task", "metric"), [("multilabel", "weighted_f1"), ("continuous", "ccc")])
def test_a_sweep_chooses_its_trial_by_the_tasks_metric(cluster, on_voices, task, metric, tmp_path):
    assert erc("tune", *on_voices, *TASKS[task], "--trials", 3, "--seeds", 1, "--out", tmp_path).exit_code == 0
    scores = [trial[f"dev_{metric}"] for trial in json.loads((tmp_path / "sweep.json").read_text())["trials"]]
    assert Run.load(tmp_path / "best" / "seed-0").metrics["dev"][metric] == pytest.approx(max(scores), abs=1e-4)
