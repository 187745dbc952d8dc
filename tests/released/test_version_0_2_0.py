"""All that version 0.2.0 stored opens whole and predicts as recorded, and none of it is computed again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from copies import contents, succeeds, work_in_a_copy

import erc_platform
from erc_platform.corpora.seen_records import require_unseen
from erc_platform.errors import UserError
from erc_platform.pretrained.weights import Weights

INPUTS = {"folds": "voices.parquet", "tags": "tags.parquet", "ratings": "ratings.parquet"}
INPUTS |= dict.fromkeys(["query", "adapter", "exported", "sweep"], "talks.csv")
COMMANDS = {
    "folds": ["train", "speech.yaml", "--folds", 3],
    "tags": ["train", "speech.yaml"],
    "ratings": ["train", "speech.yaml"],
    "query": ["train", "query.yaml"],
    "adapter": ["train", "adapter.yaml"],
}


@pytest.fixture
def released(shared, tmp_path, monkeypatch):
    return work_in_a_copy(shared / "released" / "v1-9ccfceb", tmp_path, monkeypatch)


@pytest.mark.parametrize("name", INPUTS)
def test_a_result_predicts_as_recorded_from_its_own_folder(released, name):
    for folder in ("store", "models"):
        shutil.rmtree(folder)
    succeeds("predict", name, INPUTS[name], "--out", "again.parquet")
    expected = pd.read_parquet(f"predicted/{name}.parquet")
    found = pd.read_parquet("again.parquet")[expected.columns]
    if name == "ratings":  # Its `predicted` spells out the numbers of its other columns.
        found, expected = found.drop(columns="predicted"), expected.drop(columns="predicted")
    pd.testing.assert_frame_equal(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_result_is_finished_and_a_new_one_reuses_the_store(released, name):
    command = [*COMMANDS[name], "--data", INPUTS[name], "--store", "store"]
    result, store = contents(released / name), contents(released / "store")
    succeeds(*command, "--out", name)
    succeeds(*command, "--out", "again")
    assert contents(released / name) == result
    after = contents(released / "store")
    assert {path: after[path] for path in store} == store
    assert {path.name for path in after.keys() - store.keys()} <= {"_index.arrow"}


def test_the_sweep_is_finished(released):
    before = Path("sweep/sweep.json").read_bytes()
    succeeds(
        "tune", "query.yaml", "--data", "talks.csv", "--store", "store", "--out", "sweep", "--trials", 3, "--seeds", 1
    )
    assert Path("sweep/sweep.json").read_bytes() == before


@pytest.mark.download
def test_the_transcript_is_reused(released, monkeypatch):
    monkeypatch.setattr("erc_platform.transcription.transcriber.Transcriber.hear", lambda *_: pytest.fail("again"))
    options = ["--whisper", "openai/whisper-tiny", "--language", "en", "--store", "store"]
    succeeds("transcribe", "talk.opus", *options, "--out", "again.vtt")
    assert Path("again.vtt").read_text() == Path("predicted/talk.vtt").read_text()


def test_the_manifests_have_the_rows_of_their_table(released):
    table = pd.read_csv("voices/voices.csv")
    for name, task in [("voices", "classes"), ("tags", "multilabel"), ("ratings", "continuous")]:
        manifest = erc_platform.load_corpus(f"{name}.parquet")
        assert manifest.task == task and all(row.label for row in manifest)
        assert [row.audio_path for row in manifest] == [f"{released}/voices/{file}" for file in table.audio]


@pytest.mark.parametrize("name", INPUTS)
def test_a_report_opens_it(released, name):
    succeeds("report", name, "--out", "report.html")
    assert Path("report.html").stat().st_size


def test_its_weights_still_know_what_they_saw(released):
    table = pd.read_csv("talks.csv")
    swapped = table.assign(split=table.split.replace({"train": "test", "test": "train"}), text=table.text.str.upper())
    folders = list(released.glob("store/weights/*"))
    assert len(folders) == 3
    for folder in folders:
        require_unseen(Weights.at(folder), erc_platform.load_corpus(table), "model")
        with pytest.raises(UserError, match="were trained on 4 of"):
            require_unseen(Weights.at(folder), erc_platform.load_corpus(swapped), "model")


@pytest.mark.parametrize(("name", "prefix"), [("query", ""), ("query", "new-"), ("exported", "")])
def test_an_edited_copy_of_its_corpus_is_scored_on_the_test_rows_alone(released, name, prefix):
    table = pd.read_csv("talks.csv").assign(dialogue_id=lambda rows: prefix + rows.dialogue_id)
    edited = table.assign(text=table.text + "!")[table.duplicated("dialogue_id", keep="last")]
    scored = erc_platform.evaluate(name, edited, split="all", progress=False).predictions.to_pandas()
    assert list(scored.text) == list(edited.query("split == 'test'").text)
