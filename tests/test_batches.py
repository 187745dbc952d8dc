"""`erc predict` on several inputs, and on files that harm the decoder."""

import shutil
from dataclasses import replace

import cv2
import pandas as pd
import pytest
import tiny
from support import ROOT, erc, refusal

import erc_platform
from erc_platform.corpora.fake import write_acted_clip
from erc_platform.corpora.transcripts import read_transcript

SUBTITLES = "WEBVTT\n\n00:00.200 --> 00:01.000\n<v Ann>well &lt;3\n\n00:01.000 --> 00:01.800\n<v Ben>{}\n"


@pytest.fixture(scope="module")
def run(recipe_file, manifest, filled_store, tmp_path_factory):
    recipe = tiny.recipe(recipe_file, *tiny.M2ER, "inputs.text=[text]", "compute.stall_seconds=2")
    return tiny.trained(recipe, manifest, filled_store, tmp_path_factory.mktemp("run"))


@pytest.fixture
def calls(tmp_path):
    """Three recordings with subtitles, two of which have one name."""
    for number, name in enumerate(["monday/call", "tuesday/call", "a #1?"]):
        (file := tmp_path / "calls" / f"{name}.mp4").parent.mkdir(parents=True, exist_ok=True)
        write_acted_clip(file, number, 2, 0)
        file.with_suffix(".vtt").write_text(SUBTITLES.format(tiny.WORDS[number]))
    return tmp_path / "calls"


@pytest.fixture
def faults(monkeypatch):
    """The decoder's helper process is given this process's path."""
    monkeypatch.syspath_prepend(ROOT / "tests" / "faults")


def test_a_folder_gives_each_recording_what_it_gets_alone_and_bad_ones_stop_nothing(run, calls, faults, tmp_path):
    for name in ("crash.mp4", "hang.mp4", "broken.mp4"):
        (calls / name).write_bytes(b"not a video")
    outs = [word for suffix in ("parquet", "vtt", "html") for word in ("--out", tmp_path / f"all.{suffix}")]
    result = erc("predict", run, calls, *outs, "--summary", tmp_path / "speakers.csv")
    assert result.exit_code == 2 and "3 of the inputs were left out, and the rest are done" in result.stderr
    assert "crash.mp4 does not open as a recording (it crashes the decoder)" in result.stderr
    assert "hang.mp4 does not open as a recording (it hangs the decoder)" in result.stderr

    table = pd.read_parquet(tmp_path / "all.parquet")
    assert table.dialogue_id.unique().tolist() == ["a #1?", "monday-call", "tuesday-call"]
    for file, rows in table.groupby("file"):
        assert erc("predict", run, file, "--out", tmp_path / "one.parquet").exit_code == 0
        alone = pd.read_parquet(tmp_path / "one.parquet").drop(columns="dialogue_id")
        pd.testing.assert_frame_equal(rows[alone.columns].reset_index(drop=True), alone)
    assert pd.read_csv(tmp_path / "speakers.csv").seconds.tolist() == [0.8] * 6
    assert (tmp_path / "all.html").read_text().count("<li>") == 3 and len(list(tmp_path.glob("all/*.html"))) == 3

    # A player shows the label, and a model that is given the file again does not read it.
    subtitles = tmp_path / "all" / "monday-call.vtt"
    assert f"[{table.predicted[2]}" in subtitles.read_text()
    again = [(u.speaker, u.text, u.start) for u in read_transcript(subtitles)]
    assert again == [("Ann", "well <3", 0.2), ("Ben", "well", 1)]


def test_the_index_leads_to_each_page_and_its_recording(run, calls, tmp_path, browser):
    assert erc("predict", run, calls, "--out", tmp_path / "my pages" / "all #.html").exit_code == 0
    (page := browser.new_page()).goto((tmp_path / "my pages" / "all #.html").as_uri())
    page.get_by_role("link", name="a #1?").click()
    assert page.evaluate("document.querySelector('video').src") == (calls / "a #1?.mp4").as_uri()
    assert "weighted F1 on test is" in page.locator("footer").text_content()
    page.get_by_role("link", name="All inputs").click()
    assert page.locator("tbody tr").count() == 3


def test_a_clip_that_harms_the_decoder_is_masked_in_a_table_and_listed_by_prepare(run, calls, faults, tmp_path):
    good = calls / "monday" / "call.mp4"
    bad = shutil.copy(calls / "tuesday" / "call.mp4", calls / "crash.mp4")
    rows = {"dialogue_id": "a", "text": ["well", "no"], "video": [good, bad], "label": "joy"}
    pd.DataFrame(rows).to_csv(table := tmp_path / "in.csv", index=False)
    assert erc("predict", run, table, "--out", tmp_path / "out.parquet").exit_code == 0
    missing = pd.read_parquet(tmp_path / "out.parquet").missing.tolist()
    assert missing == ["", "spectrogram: it crashes the decoder; face_frames: it crashes the decoder"]
    pd.DataFrame(rows | {"dialogue_id": ["a", "b"], "split": ["train", "dev"]}).to_csv(table, index=False)
    assert "unreadable clip (masked)" in erc("prepare", "csv", table, "--out", tmp_path / "in.parquet").stdout


def test_the_contact_sheet_goes_on_past_such_a_clip(recipe_file, manifest, filled_store, faults, tmp_path):
    (first, *rest), *others = manifest.dialogues
    sheets = []
    for name in ("good.mp4", "crash.mp4"):  # The store knows the clip by its bytes, so only the sheet decodes it.
        renamed = replace(first, video_path=str(shutil.copy(first.video_path, tmp_path / name)))
        corpus = replace(manifest, dialogues=((renamed, *rest), *others))
        erc_platform.faces(recipe_file, corpus, tmp_path / "sheet.png", store=filled_store.uri, split="train")
        sheets.append(cv2.imread(str(tmp_path / "sheet.png")))
    assert 0 < (sheets[0] != sheets[1]).mean() < 1 / 18


def test_wrong_batches_are_refused_before_any_work(run, calls, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "holds no recording, transcript or table" in refusal("predict", run, tmp_path / "empty")
    assert "is for one input, and there are 3" in refusal("predict", run, calls, "--subtitles", "a.vtt")
    (tmp_path / "all").mkdir()
    (tmp_path / "all" / "monday-call.vtt").write_text("mine")
    assert "so it is kept" in refusal("predict", run, calls, "--out", tmp_path / "all.vtt")
    (tmp_path / "in.csv").write_text("dialogue_id,speaker,text\na,Ann,well\n")
    assert "no start and end" in refusal("predict", run, tmp_path / "in.csv", "--out", tmp_path / "in.vtt")


@pytest.mark.cluster
def test_a_cluster_gives_the_same_rows(run, calls, cluster, tmp_path, monkeypatch):
    assert erc("predict", run, calls, "--out", tmp_path / "here.parquet").exit_code == 0
    monkeypatch.setattr("erc_platform.workflows.predict.has_cluster", lambda: True)
    monkeypatch.setattr("erc_platform.predict.Predictor.predict", lambda *_: pytest.fail("it ran in this process"))
    (calls / "in.csv").write_text("dialogue_id,text,video\n1,a,gone.mp4")
    result = erc("predict", run, calls, calls / "in.csv", "--out", tmp_path / "there.parquet")
    assert result.exit_code == 2 and "1 of the 1 audio files that it names are missing" in result.stderr
    pd.testing.assert_frame_equal(*(pd.read_parquet(tmp_path / f"{n}.parquet") for n in ("here", "there")), atol=1e-5)
