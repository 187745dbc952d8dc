"""Seeds and folds as one ensemble, against the means of their own predictions."""

import numpy as np
import pandas as pd
import pytest
import tiny
from sklearn.metrics import f1_score
from support import erc, refusal

import erc_platform
from erc_platform.features.extraction import LoadedExtractor
from erc_platform.predict import Predictor


@pytest.fixture(scope="module")
def seeds(recipe_file, manifest, filled_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    for seed in range(3):
        recipe = tiny.recipe(recipe_file, *tiny.TEXT_ONLY, f"train.seed={seed}")
        tiny.trained(recipe, manifest, filled_store, folder / f"seed-{seed}")
    return folder


def mean_of(folder, split):
    each = [pd.read_parquet(file).query(f"split == {split!r}") for file in folder.glob("seed-*/predictions.parquet")]
    means = sum(table.filter(regex="^p_") for table in each) / len(each)
    return means, f1_score(each[0].label, means.idxmax(axis=1).str[2:], average="weighted")


def test_predict_averages_the_seeds_and_computes_their_common_feature_once(seeds, manifest, monkeypatch):
    calls, compute = [], LoadedExtractor.__call__
    monkeypatch.setattr(LoadedExtractor, "__call__", lambda *arguments: calls.append(1) or compute(*arguments))
    found = Predictor.load(seeds, "cpu", average=True).predict(manifest.split("test")).to_pandas()
    means, _ = mean_of(seeds, "test")
    np.testing.assert_allclose(found.filter(regex="^p_"), means, atol=1e-5)
    assert found.predicted.tolist() == means.idxmax(axis=1).str[2:].tolist() and calls == [1]
    best = Predictor.load(seeds, "cpu").predict(manifest.split("test")).to_pandas()
    assert abs(best.filter(regex="^p_").to_numpy() - means.to_numpy()).max() > 0.01


def test_evaluate_and_report_score_the_same_ensemble(seeds, manifest, tmp_path):
    _, expected = mean_of(seeds, "test")
    assert erc_platform.evaluate(seeds, manifest, average=True).metrics["weighted_f1"] == pytest.approx(expected)
    for name in ("report.csv", "report.html"):
        assert "averaged into one ensemble" in erc("report", seeds, "--average", "--out", tmp_path / name).stdout
    row = pd.read_csv(tmp_path / "report.csv").iloc[0]
    assert (row.seeds, row.weighted_f1, row.dev_weighted_f1) == pytest.approx(
        (3, 100 * expected, 100 * mean_of(seeds, "dev")[1]), abs=1e-3
    )


def test_a_single_run_has_nothing_to_average(seeds, tmp_path):
    (table := tmp_path / "talk.csv").write_text("dialogue_id,speaker,text\na,Ann,well\n")
    assert "the average of 3 runs" in erc("predict", seeds, table, "--average").stdout
    assert "nothing to average" in refusal("predict", seeds / "seed-0", table, "--average")
    assert "no system with several seeds" in refusal(
        "report", seeds / "seed-0", "--average", "--out", tmp_path / "r.md"
    )


@pytest.mark.parametrize("labels", ["label", "tags", "valence"])
def test_folds_are_averaged_on_another_corpus_and_never_on_their_own(labels, on_voices, voices, tmp_path):
    column, folder = ["--column", f"label={labels}"], tmp_path / "folds"
    assert erc("train", *on_voices, *column, "--folds", 3, "--out", folder).exit_code == 0
    other = tiny.write_voices(tmp_path / "other", speakers="xy")
    each = [Predictor.load(fold, "cpu").predict(other).to_pandas() for fold in folder.glob("fold-*")]
    found = Predictor.load(folder, "cpu", average=True).predict(other).to_pandas()
    values = [table.filter(regex="^(p|predicted)_") for table in (found, *each)]
    np.testing.assert_allclose(values[0], sum(values[1:]) / 3, atol=1e-5)
    assert erc("evaluate", folder, "--data", other, *column, "--average").exit_code == 0
    leaking = erc("evaluate", folder, "--data", voices, *column, "--average")
    assert leaking.exit_code == 2 and f"the average of 3 runs in {folder} was trained on all" in leaking.stderr
    assert "Folds cannot be averaged" in refusal("report", folder, "--average", "--out", tmp_path / "r.md")
