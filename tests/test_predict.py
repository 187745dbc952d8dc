"""`erc predict`, on runs of the tiny models."""

import csv
import json
import shutil
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
import tiny
from support import erc, refusal, run
from tiny import trained

from erc_platform.corpora.fake import write_acted_clip
from erc_platform.features.store import Store
from erc_platform.predict import Predictor
from erc_platform.pretrained import locate
from erc_platform.training.encoder import EncoderTrainer
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.training.encoder_models import write_weights

TEXTS = ["NA", "None", "007", "=1+1", "<script>alert(1)</script>", 'a "b", c\nd 🙂']
SUBTITLES = "WEBVTT\n\n00:00.200 --> 00:01.000\n<v Ann>well\n\n00:01.000 --> 00:01.800\n<v Ben>no\n"


@pytest.fixture(scope="module")
def ssean(recipe_file, manifest, filled_store, tmp_path_factory):
    return trained(tiny.recipe(recipe_file), manifest, filled_store, tmp_path_factory.mktemp("ssean"))


@pytest.fixture(scope="module")
def m2er(recipe_file, manifest, filled_store, tmp_path_factory):
    return trained(tiny.recipe(recipe_file, *tiny.M2ER), manifest, filled_store, tmp_path_factory.mktemp("m2er"))


@pytest.fixture(scope="module")
def predictor(m2er):
    return Predictor.load(m2er, "cpu")


def write_table(path, header, rows, **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


def own_test_rows(manifest, path):
    rows = [[u.dialogue_id, u.speaker, u.text, u.label, u.video_path] for u in manifest.split("test")]
    return write_table(path, ["dialogue_id", "speaker", "text", "label", "video"], rows)


def shares(table):
    return table.filter(regex="^p_").to_numpy()


def assert_stored(folder, found):
    stored = pd.read_parquet(folder / "predictions.parquet").query("split == 'test'")
    np.testing.assert_allclose(shares(found), shares(stored), atol=1e-4)
    assert (found.predicted.tolist(), found.label.tolist()) == (stored.predicted.tolist(), stored.label.tolist())


@pytest.mark.parametrize("name", ["ssean", "m2er"])
def test_a_runs_own_test_dialogues_get_its_stored_probabilities(name, request, manifest, tmp_path):
    folder = request.getfixturevalue(name)
    predictor = Predictor.load(folder, "cpu")
    assert abs(predictor.run.temperature - 1) > 0.01
    assert_stored(folder, predictor.predict(own_test_rows(manifest, tmp_path / "test.csv")).to_pandas())


def test_a_copied_run_needs_no_store_no_local_model_and_no_ray(recipe_file, models, manifest, tmp_path):
    base = shutil.copytree(models / "roberta", tmp_path / "first" / "base")
    settings = [f"features.text.model={base}", "features.text.context=dialogue", *tiny.TEXT_ONLY, *tiny.FINETUNE]
    recipe, store = tiny.recipe(recipe_file, *settings), Store(str(tmp_path / "first" / "store"))
    loop = EncoderTrainer(job := EncoderJob.of(recipe, "text", locate({"": str(base)})[""], manifest))
    loop.run_epoch()
    write_weights(job, loop.best, loop.history, tmp_path / "first" / "weights")
    store.put_weights(job.folder, tmp_path / "first" / "weights")
    copy = shutil.copytree(trained(recipe, manifest, store, tmp_path / "first" / "run"), tmp_path / "copy")
    shutil.rmtree(tmp_path / "first")

    arguments = ["predict", copy, own_test_rows(manifest, tmp_path / "test.csv"), "--out", tmp_path / "out.parquet"]
    without_ray = "import sys; sys.modules['ray'] = None; from erc_platform.cli import app; app()"
    run(sys.executable, "-c", without_ray, *arguments)
    assert_stored(copy, pd.read_parquet(tmp_path / "out.parquet"))

    next(copy.glob("models/*/model.safetensors")).write_bytes(b"cut short")
    assert "is missing or damaged. Copy the whole run again" in refusal(*arguments)


def test_text_stays_text_in_every_format(m2er, tmp_path, browser):
    rows = [["=d", ["<b>A</b>", "@B"][n % 2], text] for n, text in enumerate(TEXTS)]
    source = write_table(tmp_path / "in.csv", ["Call", "SPEAKER", "Text"], rows, delimiter=";")
    for suffix in ("csv", "json", "parquet", "html", "xlsx", "csv"):
        result = erc("predict", m2er, source, "--column", "dialogue_id=call", "--out", tmp_path / f"out.{suffix}")
        assert result.exit_code == 0 and "Masked in 6 of 6 rows: face_frames: no file" in result.stderr

    table = pd.read_parquet(tmp_path / "out.parquet")
    as_json = pd.DataFrame(json.loads((tmp_path / "out.json").read_bytes()))
    as_csv = pd.read_csv(tmp_path / "out.csv", keep_default_na=False, converters={"text": str})
    assert table.text.tolist() == as_json.text.tolist() == TEXTS
    assert as_csv.text.tolist() == [text.replace("=", "'=") for text in TEXTS] and as_csv.dialogue_id[0] == "'=d"
    np.testing.assert_allclose([shares(as_json), shares(as_csv)], [shares(table)] * 2, atol=1e-4)

    page = browser.new_page()
    page.goto((tmp_path / "out.html").as_uri())
    assert page.locator("td.text").all_text_contents() == TEXTS and page.locator("b").count() == 0
    assert page.locator(".speaker").all_text_contents() == ["<b>A</b>", "@B"]
    lane, bar = page.locator(".lane").nth(1), page.locator(".lane").nth(1).locator(".bar").nth(1)
    outer, inner = lane.bounding_box(), bar.bounding_box()
    assert (inner["x"] - outer["x"]) / outer["width"] == pytest.approx(3 / 6, abs=0.01)
    assert inner["height"] / outer["height"] == pytest.approx(shares(table)[3].max(), abs=0.02)
    bar.click()
    assert page.locator("tr.current .text").text_content() == "=1+1"

    sheets = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert [(cell.value, cell.data_type) for cell in sheets["Turns"]["D"][1:]] == [(text, "s") for text in TEXTS]
    summary, found = pd.read_excel(tmp_path / "out.xlsx", "Speakers", index_col="speaker"), table.groupby("speaker")
    expected = found.predicted.value_counts(normalize=True).unstack(fill_value=0).add_prefix("share_")
    np.testing.assert_allclose(summary.loc[expected.index, expected.columns], expected, atol=1e-4)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    write_acted_clip(path := tmp_path_factory.mktemp("recording") / "talk.mp4", 1, 2, 0)
    path.with_suffix(".vtt").write_text(SUBTITLES)
    return path


@pytest.mark.parametrize(
    ("name", "options", "missing"),
    [
        ("talk.webm", ["-c:v", "libvpx", "-c:a", "libopus"], ""),
        ("talk.mov", ["-c:v", "mjpeg", "-c:a", "pcm_s16le"], ""),
        ("talk.mkv", ["-vf", "select='lt(n,8)+not(mod(n,7))'", "-fps_mode", "vfr", "-c:v", "mpeg4"], ""),
        ("talk.mp4", ["-an", "-c:v", "copy"], "spectrogram: no sound track"),
        ("talk.wav", [], "face_frames: no video track"),
        (
            "talk.flac",
            ["-map", "0", "-vf", "trim=end_frame=1", "-c:v", "png", "-disposition:v", "attached_pic"],
            "face_frames: no video track",
        ),
    ],
)
def test_recordings_of_every_kind_are_read(predictor, recording, ffmpeg, name, options, missing, tmp_path):
    ffmpeg("-i", recording, *options, tmp_path / name)
    found = predictor.predict(predictor.read(tmp_path / name, recording.with_suffix(".vtt"))).to_pandas()
    assert found.missing.tolist() == [missing] * 2 and found.speaker.tolist() == ["Ann", "Ben"]
    np.testing.assert_allclose(shares(found).sum(axis=1), 1, atol=1e-5)


def test_subtitles_cut_a_recording_as_a_table_of_times_does(predictor, recording, tmp_path):
    rows = [["a", "Ann", "well", recording, "0.2", "1"], ["a", "Ben", "no", recording, "1", "0:01.8"]]
    table = write_table(tmp_path / "in.csv", ["dialogue_id", "speaker", "text", "video", "start", "end"], rows)
    cut, timed, unheard = (
        shares(predictor.predict(source).to_pandas()) for source in (recording, table, recording.with_suffix(".vtt"))
    )
    np.testing.assert_array_equal(cut, timed)
    assert np.abs(cut - unheard).max() > 1e-3


def test_silence_is_masked_beside_text_and_only_a_row_with_neither_has_no_label(predictor, tmp_path):
    silence, other_silence = (tiny.write_tone(tmp_path / f"{name}.wav", 300, 0.3, loudness=0) for name in "ad")
    tone = tiny.write_tone(tmp_path / "c.wav", 300, 0.3)
    rows = pd.DataFrame({"dialogue_id": list("abcde"), "text": ["well", "well", "", "", ""], "speaker": "Ann"})
    rows["audio"] = [silence, None, tone, other_silence, None]
    found = predictor.predict(rows).to_pandas()
    assert found.predicted.notna().tolist() == [True, True, True, False, False]
    assert "spectrogram: silence" in found.missing[0] and np.isnan(shares(found)[3:]).all()
    np.testing.assert_allclose(shares(found)[0], shares(found)[1], atol=1e-6)


def test_a_dialogue_of_2000_turns(predictor, tmp_path):
    rows = [["long", "ABC"[n % 3], tiny.WORDS[n % 7]] for n in range(2000)]
    source = write_table(tmp_path / "in.csv", ["dialogue_id", "speaker", "text"], rows)
    found = predictor.predict(source).to_pandas()
    assert found.text.tolist() == [row[2] for row in rows] and np.isfinite(shares(found)).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("dialogue_id,text,label\n1,a,joy\n1,b,glee", "unknown labels: 'glee' on line 3"),
        ("dialogue_id,text\n1,", "has no text or audio or video, and"),
        ("dialogue_id,text,video\n1,a,gone.mp4", "1 of the 1 audio files that it names are missing"),
    ],
)
def test_a_bad_input_is_refused(m2er, tmp_path, content, message):
    (tmp_path / "in.csv").write_text(content)
    assert message in refusal("predict", m2er, tmp_path / "in.csv")


def test_no_file_of_the_users_is_replaced(m2er, tmp_path):
    for name in ("in.csv", "other.csv", "in.xlsx"):
        (tmp_path / name).write_text("dialogue_id,text\n1,a")
    assert "--out is the input" in refusal("predict", m2er, tmp_path / "in.csv", "--out", tmp_path / "in.csv")
    for out in (tmp_path / "other.csv", m2er / "predictions.parquet", m2er / "metrics.json"):
        assert "so it is kept" in refusal("predict", m2er, tmp_path / "in.csv", "--out", out)
    assert "does not open as a workbook" in refusal("predict", m2er, tmp_path / "in.xlsx")


@pytest.mark.parametrize(("command", "name"), [("predict", "a.csv"), ("predict", "a.json"), ("report", "a.md")])
def test_an_output_is_replaced_only_while_it_is_as_it_was_written(m2er, tmp_path, command, name):
    source = write_table(tmp_path / "in.csv", ["dialogue_id", "speaker", "text"], [["a", "Ann", "well"]])
    words, out = [command, m2er, *[source] * (command == "predict"), "--out", tmp_path / name], tmp_path / name
    assert erc(*words).exit_code == 0
    write_table(source, ["dialogue_id", "speaker", "text"], [["a", "Ann", "no"]])
    assert erc(*words).exit_code == 0 and (command == "report" or b"well" not in out.read_bytes())
    out.write_bytes(edited := out.read_bytes() + b"joy")
    assert "so it is kept" in refusal(*words) and out.read_bytes() == edited


def test_it_says_which_subtitles_it_took(m2er, recording):
    assert f"come from {recording.with_suffix('.vtt')}" in erc("predict", m2er, recording).stderr
