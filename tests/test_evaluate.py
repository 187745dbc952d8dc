"""`erc evaluate`, and `erc predict` on a lone recording."""

import json
import random
import shutil

import pandas as pd
import pytest
import tiny
from sklearn.metrics import balanced_accuracy_score
from support import erc, refusal
from test_leaks import TEXT_COPIES, conversations, copy_of

import erc_platform
from erc_platform.corpora import load_corpus
from erc_platform.features.store import Store
from erc_platform.pretrained import locate
from erc_platform.recipe import load_recipe
from erc_platform.training.encoder import EncoderTrainer
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.training.encoder_models import write_weights


@pytest.fixture(scope="module")
def run(on_voices, tmp_path_factory):
    assert erc("train", *on_voices, "--out", out := tmp_path_factory.mktemp("run")).exit_code == 0
    return out


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    pitches = [("Calm", 300), ("happy", 900), ("joyful", 2500), ("bored", 100)]
    return tiny.write_voices(tmp_path_factory.mktemp("other"), "xy", pitches)


def test_mapped_labels_are_scored_and_the_others_counted(run, other, tmp_path):
    result = erc("evaluate", run, "--data", other, "--map", "happy=glad", "JOYFUL=glad", "--out", tmp_path)
    assert result.exit_code == 0 and "bored (6 rows)" in result.stdout
    rows, metrics = (
        pd.read_parquet(tmp_path / "predictions.parquet"),
        json.loads((tmp_path / "metrics.json").read_text()),
    )
    assert rows.label.value_counts().to_dict() == {"glad": 12, "calm": 6} and len(rows) == 24
    scored = rows.dropna(subset="label")
    with pytest.warns(UserWarning, match="classes not in y_true"):
        assert metrics["uar"] == pytest.approx(balanced_accuracy_score(scored.label, scored.predicted)) == 0.75
    assert metrics["unknown_labels"] == {"bored": 6}


def test_a_corpus_with_its_own_test_split_is_scored_on_that(run, other, monkeypatch):
    monkeypatch.chdir(other.parent)
    frame = pd.read_csv(other).assign(split=lambda rows: rows.speaker.map({"x": "train", "y": "test"}))
    sizes = [len(erc_platform.evaluate(run, frame, split=split, progress=False).predictions) for split in (None, "all")]
    assert sizes == [12, 24]


def test_recordings_are_left_out_by_their_content_and_not_their_names(run, voices, tmp_path):
    result = erc_platform.evaluate(run, shutil.copytree(voices.parent, tmp_path / "copy"), progress=False)
    assert result.metrics == erc_platform.Run.load(run).metrics["test"] and "without 45 dialogues" in str(
        result.details
    )
    namesakes = tiny.write_voices(tmp_path / "others", "ab", [("calm", 320), ("glad", 950), ("angry", 2400)])
    assert erc_platform.evaluate(run, namesakes, progress=False).metrics["rows"] == 18


def test_an_export_does_not_name_the_speaker_of_its_fold(on_voices, tmp_path):
    assert erc("train", *on_voices, "--folds", "speaker", "--out", tmp_path / "folds").exit_code == 0
    assert erc("export", tmp_path / "folds", "--out", tmp_path / "shared").exit_code == 0
    assert erc_platform.Run.load(tmp_path / "folds" / "fold-a").record.keys() - erc_platform.Run.load(
        tmp_path / "shared"
    ).record.keys() == {"fold"}


def test_its_own_train_split_a_wrong_map_and_another_task_are_refused(run, voices, other):
    def cause(*words):
        result = erc("evaluate", run, "--data", *words)
        assert result.exit_code == 2
        return result.stderr.splitlines()[-1]

    assert "was trained on all" in cause(voices, "--split", "train")
    assert "must name a label of" in cause(other, "--map", "glad=happy")
    assert "Give --task classes" in cause(other, "--task", "continuous")
    assert "Pair them with --map" in cause(other, "--column", "label=room")


def test_dialogues_that_the_encoder_was_fine_tuned_on_are_left_out(recipe_file, manifest, models, tmp_path):
    recipe = tiny.recipe(recipe_file, *tiny.TEXT_ONLY, *tiny.FINETUNE)
    job = EncoderJob.of(recipe, "text", locate({"m": str(models / "roberta")})["m"], manifest)
    write_weights(job, *EncoderTrainer(job).fit(), tmp_path / "weights")
    recipe = tiny.recipe(recipe_file, *tiny.TEXT_ONLY, f"features.text.model={tmp_path / 'weights'}")
    trained = tiny.trained(recipe, manifest, Store(str(tmp_path / "store")), tmp_path / "run")
    rows = manifest.to_pandas().query("dialogue_id in ['train_4', 'test_0']")[["dialogue_id", "text", "label"]]
    rows = rows.assign(dialogue_id=rows.dialogue_id + " again")
    found = erc_platform.evaluate(trained, load_corpus(rows), progress=False).predictions
    assert set(found["dialogue_id"].to_pylist()) == {"test_0 again"}


@pytest.fixture(scope="module")
def text_run(models, tmp_path_factory):
    """A run on made-up calls, those calls, and the items that it was tested on."""
    folder, rows = tmp_path_factory.mktemp("calls"), conversations(random.Random(0), count=40)
    corpus = load_corpus(rows.drop(columns="item"))
    recipe = load_recipe("m2er-text-small", [f"features.text.model={models / 'roberta'}", "train.epochs=1"])
    tiny.trained(recipe, corpus, Store(str(folder / "store")), folder / "run")
    assert erc("export", folder / "run", "--out", folder / "export").exit_code == 0
    tested = {row.dialogue_id for row in corpus.split("test")}
    return folder, rows, set(rows[rows.dialogue_id.isin(tested)]["item"])


@pytest.mark.parametrize("name", ["run", "export"])
@pytest.mark.parametrize("kind", TEXT_COPIES)
def test_only_the_unseen_rows_of_an_edited_copy_are_scored(text_run, kind, name):
    folder, rows, tested = text_run
    copies = copy_of(rows, kind, random.Random(0))
    result = erc_platform.evaluate(folder / name, copies.drop(columns="item"), progress=False)
    scored = result.predictions.to_pandas().dropna(subset="label")
    assert set(scored.text) == set(copies[copies["item"].isin(tested)].text)
    assert "that it was trained on" in str(result.details)


def test_a_run_that_reads_no_text_labels_a_recording_with_or_without_subtitles(run, voices, tmp_path):
    clip = shutil.copy(voices.parent / "angry" / "a0-angry.wav", tmp_path / "clip.wav")
    predictor = erc_platform.Predictor.load(run)
    assert predictor.predict(clip).select(["dialogue_id", "predicted"]).to_pylist() == [
        {"dialogue_id": "clip", "predicted": "angry"}
    ]
    cues = "WEBVTT\n\n00:00.000 --> 00:00.100\n<v A>a\n\n00:00.100 --> 00:00.200\n<v B>b\n"
    clip.with_suffix(".vtt").write_text(cues)
    assert len(predictor.predict(clip)) == 2
    assert "does not open as a recording" in refusal("predict", run, run / "recipe.yaml")
