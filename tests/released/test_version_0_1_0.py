"""All that version 0.1.0 stored opens whole, and with the changelog's upgrade step none of it is computed again."""

import json
import shutil

import pandas as pd
import pytest
from copies import assert_same_predictions, contents, succeeds, work_in_a_copy
from support import erc, refusal

from erc_platform.corpora import load_corpus
from erc_platform.corpora.seen_records import require_unseen
from erc_platform.pretrained.weights import Weights
from erc_platform.runs import Run

DATA = ["--data", "talks.parquet", "--store", "store"]
VERSIONS = {"text": 2, "faces": 2, "tokens": 1, "commonsense": 1, "knowledge": 1, "compare": 1, "spectrogram": 1}
STORED = [*DATA, *(f"features.{name}.stored_version={version}" for name, version in VERSIONS.items())]


@pytest.fixture
def released(shared, tmp_path, monkeypatch):
    return work_in_a_copy(shared / "released" / "v1", tmp_path, monkeypatch)


def test_the_manifest_has_the_rows_of_its_table(released):
    manifest, table = load_corpus("talks.parquet").with_digests(), pd.read_csv("talks.csv")
    found = [[u.dialogue_id, u.speaker, u.text, u.label, u.split, u.video_path] for u in manifest]
    assert found == table.assign(video=f"{released}/" + table.video).to_numpy().tolist()
    assert manifest.labels == ("annoyed", "calm", "glad") and all(u.video_digest for u in manifest)


@pytest.mark.parametrize("recipe", ["tiny.yaml", "m2er-tiny.yaml", "run/recipe.yaml", "sweep/best.yaml"])
def test_the_stores_features_and_weights_are_reused(released, recipe):
    before = contents(released / "store")
    succeeds("extract", recipe, *STORED)
    assert "store/weights/text-3b0bf0c72f2f61f4" in succeeds("finetune", recipe, *DATA)
    after = contents(released / "store")
    assert {path: after[path] for path in before} == before
    assert {path.name for path in after.keys() - before.keys()} == {"_index.arrow"}


def test_features_of_an_earlier_version_are_used_only_on_request_and_never_extended(released):
    plan = succeeds("extract", "tiny.yaml", *DATA, "--dry-run")
    assert plan.count("8 of 8") == 9 and "fine-tune" not in plan
    assert "other settings, data or features" in refusal("train", "tiny.yaml", *DATA, "--out", "run")
    next((released / "store" / "features").glob("compare-*/*.parquet")).unlink()
    assert "lacks version 1 of it for 1 dialogues" in refusal("extract", "tiny.yaml", *STORED)
    assert "the latest version is 2" in refusal("extract", "tiny.yaml", *DATA, "features.compare.stored_version=3")


def test_the_run_reads_a_long_text_to_its_end(released):
    start = "We talked about the weather. " * 20
    texts = [f"{start}I hate you", f"{start}I love you", start * 100]
    pd.DataFrame({"dialogue_id": ["a", "b", "c"], "text": texts}).to_csv("long.csv", index=False)
    output = succeeds("predict", "run", "long.csv", "--out", "long.parquet")
    found = pd.read_parquet("long.parquet")
    assert (found.filter(like="p_").iloc[0] - found.filter(like="p_").iloc[1]).abs().max() > 1e-5
    assert ["text: cut at 5080 tokens" in cell for cell in found.cut] == [False, False, True]
    assert "Not read to the end in 1 of 3 rows: text: cut at 5080 tokens" in output


def test_the_weights_load_and_still_know_what_they_saw(released):
    from transformers import AutoModel

    (folder,) = released.glob("store/weights/*")
    assert AutoModel.from_pretrained(folder).config.hidden_size == 16
    require_unseen(Weights.at(folder), load_corpus("talks.parquet"), "model")
    table = pd.read_csv("talks.csv")
    table.assign(split=table.split.replace({"train": "test", "test": "train"})).to_csv("swapped.csv", index=False)
    result = erc("train", "tiny.yaml", "--corpus", "csv", "--data", "swapped.csv", f"features.text.model={folder}")
    assert result.exit_code == 2 and "were trained on 4 of the dev or test dialogues" in result.output


def test_the_run_predicts_the_same_probabilities_from_its_own_folder(released):
    for folder in ("store", "models"):
        shutil.rmtree(folder)
    succeeds("predict", "run", "talks.parquet", "--out", "again.parquet")
    assert_same_predictions(pd.read_parquet("again.parquet"), pd.read_parquet("predicted.parquet"))


@pytest.mark.parametrize("pattern", ["sweep/best/seed-1", "study/m2er-*/seed-0", "study/late-fusion-*/seed-0"])
def test_the_other_models_predict_what_they_were_scored_on(released, pattern):
    (run,) = released.glob(pattern)
    succeeds("predict", run, "talks.parquet", "--out", "again.parquet")
    stored, found = pd.read_parquet(run / "predictions.parquet"), pd.read_parquet("again.parquet")
    assert_same_predictions(found[found.dialogue_id.isin(stored.dialogue_id)].reset_index(drop=True), stored)


def test_the_run_the_sweep_and_the_study_are_finished(released):
    records = ["run/run.json", "sweep/sweep.json", "study/study.json"]
    # These describe the paired test, which that version did not give for so few dialogues.
    table = pd.read_csv(released / "study" / "table.csv").drop(columns=["reference", "note"])
    before = [(released / name).read_bytes() for name in records]
    assert "run is already finished" in succeeds("train", "tiny.yaml", *STORED, "--out", "run")
    succeeds("tune", "m2er-tiny.yaml", *STORED, "--out", "sweep", "--trials", 2)
    succeeds("study", "study.yaml", *STORED, "--out", "study")
    assert [(released / name).read_bytes() for name in records] == before
    pd.testing.assert_frame_equal(pd.read_csv(released / "study" / "table.csv")[table.columns], table)


def test_a_report_gives_the_stored_scores(released):
    succeeds("report", "run", "sweep", "study", "--out", "all.csv")
    rows = json.loads((released / "study" / "study.json").read_text())["rows"]
    systems = [["run"], released.glob("sweep/best/*"), *([f"study/{run}" for run in row["runs"]] for row in rows)]
    expected = [pd.Series(Run.load(run).metrics["test"]["weighted_f1"] for run in runs).mean() for runs in systems]
    assert list(pd.read_csv("all.csv").weighted_f1) == pytest.approx([100 * f for f in expected], abs=1e-3)
