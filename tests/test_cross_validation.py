"""`--folds`, `train.metric` and centring, through the commands, on a tiny random speech encoder."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tiny
from scipy.stats import ttest_1samp
from sklearn.metrics import balanced_accuracy_score
from support import erc, refusal

import erc_platform
from erc_platform.corpora import load_corpus
from erc_platform.recipe import load_recipe
from erc_platform.runs import Run
from erc_platform.workflows.runs import plan_seeds

NOISY = ["model.kind=m2er", "model.hidden_size=2", "train.epochs=4", "train.learning_rate=0.02"]


@pytest.fixture(scope="module")
def folds(on_voices, tmp_path_factory):
    out = tmp_path_factory.mktemp("folds")
    result = erc("train", *on_voices, *NOISY, "--folds", "take", "--out", out)
    assert result.exit_code == 0 and "pooled" in result.stdout and "take" not in result.stderr
    return out


def uar(rows):
    return balanced_accuracy_score(rows.label, rows.predicted)


def test_each_row_is_predicted_once_by_an_ordinary_run_and_the_scores_are_scikit_learns(folds, voices):
    rows, table = pd.read_parquet(folds / "predictions.parquet"), pd.read_csv(voices)
    assert (rows.label.tolist(), rows.fold.tolist()) == (table.label.tolist(), table["take"].astype(str).tolist())
    metrics, each = json.loads((folds / "metrics.json").read_text()), [uar(own) for _, own in rows.groupby("fold")]
    found = [metrics[part]["uar"] for part in ("mean", "deviation", "pooled")]
    assert found == pytest.approx([np.mean(each), np.std(each, ddof=1), uar(rows)]) and len(set(each)) > 1

    again = erc_platform.Predictor.load(folds / "fold-1").predict(voices).to_pandas()[rows.fold == "1"]
    np.testing.assert_allclose(again.p_calm, rows.p_calm[rows.fold == "1"], atol=1e-4)


def test_the_metric_chooses_the_epoch(folds):
    run = Run.load(folds / "fold-0")
    curve = [epoch["dev_uar"] for epoch in run.record["history"]]
    assert run.record["epoch"] == np.argmax(curve) + 1
    assert max(curve) == pytest.approx(uar(run.predictions().query("split == 'dev'")))


def test_a_rerun_finishes_what_is_missing_and_other_work_is_refused(folds, on_voices, tmp_path):
    out = shutil.copytree(folds, tmp_path / "out")
    shutil.rmtree(out / "fold-2")
    (out / "metrics.json").unlink()
    assert "not all finished" in refusal("report", out, "--out", tmp_path / "r.md")
    command = ["train", *on_voices, *NOISY, "--out", out]
    assert erc(*command, "--folds", "take").stderr.count("already finished") == 2
    assert (out / "metrics.json").read_text() == (folds / "metrics.json").read_text()
    assert "other folds" in refusal(*command, "--folds", 2, remarks=1)
    assert "holds folds" in refusal(*command, remarks=1)
    assert "other settings" in refusal(*command, "--folds", "take", "train.epochs=1", remarks=1)


def test_a_report_has_the_mean_the_pooled_score_and_a_paired_test(folds, on_voices, tmp_path):
    assert erc("train", *on_voices, "--folds", "take", "--seeds", 2, "--out", tmp_path / "ridge").exit_code == 0
    noisy, ridge = erc_platform.report([folds, tmp_path / "ridge"], tmp_path / "r.html").to_pandas().itertuples()
    metrics = json.loads((folds / "metrics.json").read_text())
    assert [noisy.uar, noisy.fold_mean_uar] == pytest.approx(
        [100 * metrics[part]["uar"] for part in ("pooled", "mean")]
    )
    assert (ridge.seeds, ridge.folds, ridge.rows, ridge.uar) == (2, 3, 54, 100)
    assert ridge.gain == pytest.approx(100 - noisy.uar) and ridge.gain_resampled == "3 folds"
    by_fold = [uar(rows) for _, rows in pd.read_parquet(folds / "predictions.parquet").groupby("fold")]
    assert ridge.p == pytest.approx(ttest_1samp(by_fold, 1).pvalue)


def test_a_study_cross_validates_every_row(on_voices, tmp_path):
    rows = ["--only", "speech", "--only", "speech, centred by speaker"]
    assert (
        erc(
            "study", "speech-features", *on_voices[1:3], *on_voices[3:], *rows, "--folds", "room", "--out", tmp_path
        ).exit_code
        == 0
    )
    table = pd.read_csv(tmp_path / "table.csv").dropna(subset="uar")
    assert table.folds.tolist() == [2, 2] and ["unlabelled test rows" in line for line in table.protocol] == [
        False,
        True,
    ]
    assert len(list(tmp_path.glob("*/seed-0/predictions.parquet"))) == 2


def test_no_weight_depends_on_a_folds_test_rows(on_voices, voices, tmp_path):
    """With the test rows' labels and sounds changed, and the centring that reads those sounds."""
    frame = pd.read_csv(voices).assign(audio=lambda rows: str(voices.parent) + "/" + rows.audio)
    frame = frame.assign(split=np.where(frame["take"] == 0, "test", "train"))
    fewer = frame[(frame["take"] > 0) | (frame.label != "calm")].copy()
    fewer.loc[fewer.split == "test", "label"] = "calm"
    settings = {"store": on_voices[-1], "overrides": [*on_voices[1:3], "train.centre_speakers=true"], "progress": False}
    first, second = (
        erc_platform.train("speech", f, out=tmp_path / str(len(f)), **settings).runs[0] for f in (frame, fewer)
    )
    assert (first.folder / "model.safetensors").read_bytes() == (second.folder / "model.safetensors").read_bytes()
    assert first.metrics["dev"] == second.metrics["dev"]


def test_centring_subtracts_each_speakers_mean_in_training_and_in_prediction(on_voices, voices, tmp_path):
    settings = {"store": on_voices[-1], "overrides": [*on_voices[1:3], "train.centre_speakers=true"], "progress": False}
    (run,) = erc_platform.train("speech", voices, out=tmp_path, **settings).runs
    rows = erc_platform.extract("speech", voices, **settings)["speech"].to_pandas()
    values = pd.DataFrame(np.stack(rows["values"]))
    centred = (values - values.groupby(rows.speaker).transform("mean"))[rows.split == "train"]
    np.testing.assert_allclose(run.model().scalers[0].deviation, centred.std(ddof=0).clip(1e-6), rtol=1e-2, atol=1e-5)

    found = erc_platform.Predictor.load(run).predict(load_corpus(voices).split("test")).to_pandas()
    np.testing.assert_allclose(found.p_calm, run.predictions().query("split == 'test'").p_calm, atol=1e-4)
    assert "at least 5 rows" in refusal("predict", tmp_path, voices.parent / "calm" / "a0-calm.wav")


def test_each_fold_fine_tunes_its_own_encoder_without_its_test_rows(recipe_file, manifest, store):
    plans = plan_seeds(tiny.recipe(recipe_file, *tiny.TEXT_ONLY, *tiny.FINETUNE), manifest, store, 1, True, by=3)
    jobs = [plan.extraction.graph.unbuilt["text"] for plan in plans]
    assert len({job.folder for job in jobs}) == 3
    for plan, job in zip(plans, jobs, strict=True):
        assert {(u.dialogue_id, u.utterance_id) for u in job.manifest}.isdisjoint(plan.fold.held_out)


def test_each_fold_learns_its_own_gallery_and_all_share_the_faces(shared, manifest, store, models):
    detector = shared / "models" / "retinaface_mnet025.onnx"
    settings = [f"features.faces.model={detector}", f"features.face_frames.model={models / 'resnet'}"]
    recipe = load_recipe("m2er-small", [*settings, "inputs={text: [], audio: []}"])
    plans = plan_seeds(recipe, manifest, store, 1, True, by=2)
    jobs = [plan.extraction.graph.unbuilt["speaker_faces"] for plan in plans]
    assert len({job.folder for job in jobs}) == 2 and len({job.faces.folder for job in jobs}) == 1
    for plan, job in zip(plans, jobs, strict=True):
        assert {(u.dialogue_id, u.utterance_id) for d in job.train for u in d}.isdisjoint(plan.fold.held_out)


def test_a_metric_that_the_labels_cannot_give_is_refused(on_voices):
    assert "can be scored by" in refusal("train", *on_voices, "train.metric=ccc", remarks=1)
