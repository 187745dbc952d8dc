"""Silence, and rows with no input at all, get no label in any output and earn nothing in a score."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tiny
from sklearn.metrics import accuracy_score, f1_score
from support import erc, refusal

import erc_platform
from erc_platform.corpora.targets import Targets
from erc_platform.extractors import windows
from erc_platform.extractors.audio import speech
from erc_platform.io.media import Absent, Segment
from erc_platform.predict import Predictor
from erc_platform.runs.metrics import score

COLUMNS = {"classes": "label", "multilabel": "tags", "continuous": "valence"}
COUNTED = "No label for 2 of 4 rows"


@pytest.fixture(scope="module")
def runs(on_voices, tmp_path_factory):
    """A folder with two folds for each task, and a run that centres by speaker."""
    folder = tmp_path_factory.mktemp("unlabelled")
    for task, column in COLUMNS.items():
        assert (
            erc("train", *on_voices, "--column", f"label={column}", "--folds", 2, "--out", folder / task).exit_code == 0
        )
    assert erc("train", *on_voices, "train.centre_speakers=true", "--out", folder / "centred").exit_code == 0
    return folder


@pytest.fixture
def talk(tmp_path, ffmpeg):
    """Ann has a tone, silence and another tone, and Ben's only turn is after the recording's end."""
    ffmpeg("-f", "lavfi", "-i", "aevalsrc=0.3*sin(2*PI*900*t)*(lt(t\\,1)+gt(t\\,2)):s=16000:d=3", tmp_path / "talk.wav")
    turns = [("Ann", 0.1, 0.9), ("Ann", 1.1, 1.9), ("Ann", 2.1, 2.9), ("Ben", 3.1, 3.2)]
    rows = pd.DataFrame(turns, columns=["speaker", "start", "end"]).assign(audio="talk.wav")
    rows.to_csv(tmp_path / "talk.csv", index=False)
    return tmp_path / "talk.csv"


@pytest.mark.parametrize(
    ("source", "options", "is_silent"),
    [
        ("anullsrc=r=44100", [], True),
        ("aevalsrc=0.01", [], True),
        ("anoisesrc=a=0.00001:seed=1", ["-af", "aresample=16000:osf=s16:dither_method=triangular"], True),
        ("anullsrc=r=8000:cl=mono", ["-c:a", "pcm_alaw"], True),
        ("anullsrc=r=16000:cl=mono", ["-c:a", "g722"], True),
        ("aevalsrc=0.001*sin(2*PI*300*t)", [], False),
        ("aevalsrc=0.1*sin(2*PI*300*t)*gt(t\\,1.9)", [], False),
    ],
)
def test_digital_silence_is_absent_and_a_faint_or_brief_sound_is_not(source, options, is_silent, ffmpeg, tmp_path):
    ffmpeg("-f", "lavfi", "-i", source, "-t", 2, *options, tmp_path / "a.wav")
    segment = Segment(str(tmp_path / "a.wav"), source)
    if is_silent:
        with pytest.raises(Absent, match="silence"):
            windows.sound_windows(segment, 30, 1)
    else:
        assert len(windows.sound_windows(segment, 30, 1)[0][0]) == 32_000


@pytest.mark.parametrize("task", COLUMNS)
def test_they_have_no_label_in_any_output_and_count_in_no_share(runs, talk, task, tmp_path, browser):
    read_excel = partial(pd.read_excel, engine="openpyxl")
    readers = {"csv": pd.read_csv, "json": pd.read_json, "xlsx": read_excel, "parquet": pd.read_parquet}
    outs = [word for suffix in (*readers, "vtt", "html") for word in ("--out", tmp_path / f"out.{suffix}")]
    result = erc("predict", runs / task, talk, "--average", *outs, "--summary", tmp_path / "speakers.json")
    assert result.stderr.count(COUNTED) == 1
    for suffix, read in readers.items():
        table = read(tmp_path / f"out.{suffix}")
        cells = table.filter(regex="^p(redicted|_)")
        assert cells.iloc[[0, 2]].notna().all(axis=None) and cells.iloc[[1, 3]].isna().all(axis=None)
    cues = (tmp_path / "out.vtt").read_text().split("\n\n")[1:]
    assert ["(no label)" in cue for cue in cues] == [False, True, False, True]

    if task == "continuous":
        expected = {"mean_valence": table.predicted_valence.mean()}
    else:
        expected = table.predicted.dropna().str.get_dummies(";").mean().add_prefix("share_").to_dict()
    ann, ben = json.loads((tmp_path / "speakers.json").read_text())
    assert {name: ann[name] for name in expected} == pytest.approx(expected)
    assert [ben[name] for name in expected] == [None] * len(expected)
    assert (ann["turns"], ann["turns_without_label"], ben["turns_without_label"]) == (3, 1, 1)

    page = browser.new_page()
    page.goto((tmp_path / "out.html").as_uri())
    shown_ann, shown_ben = (page.locator("#shares tr", has_text=name).locator("td") for name in ("Ann", "Ben"))
    figures = {f"{value:.2f}" if task == "continuous" else f"{value:.0%}" for value in expected.values()}
    assert figures <= set(shown_ann.all_text_contents()) and set(shown_ben.all_text_contents()) == {"1", "-"}
    assert page.locator("#lanes .bar[title^='(no label)']").count() == 0 < page.locator("#lanes .bar").count()
    assert COUNTED in page.inner_text("#unlabelled")
    page.close()


@pytest.mark.parametrize("task", COLUMNS)
def test_an_input_that_is_all_silence_is_printed_and_indexed_with_no_label(runs, talk, task, tmp_path, browser):
    silence = tiny.write_tone(tmp_path / "mute.wav", 300, 0.5, loudness=0)
    assert "(no label)" in erc("predict", runs / task, silence).stdout
    assert "No label for 3 of 5" in erc("predict", runs / task, silence, talk, "--out", tmp_path / "all.html").stderr
    page = browser.new_page()
    page.goto((tmp_path / "all.html").as_uri())
    mute, mixed = (row.locator("td").all_text_contents()[4:-1] for row in page.locator("tbody tr").all())
    assert set(mute[:-1]) == {"-"} and (mute[-1], mixed[-1]) == ("1", "2")
    assert task == "continuous" or "100%" in mixed
    page.get_by_role("link", name="mute").click()
    assert page.locator("#transcript .said").all_text_contents() == ["(no label)"]
    page.close()


def test_silence_has_no_label_even_if_the_extractor_reads_it_as_a_plug_in_may(runs, talk, monkeypatch, caplog):
    monkeypatch.setattr(windows, "is_silent", lambda samples: False)
    monkeypatch.setattr(speech.Speech, "masks_silence", False)
    found = Predictor.load(runs / "classes", "cpu").predict(talk).to_pandas()
    assert found.predicted.isna().tolist() == [False, True, False, True] and found.missing[1] == "speech: silence"
    assert COUNTED in caplog.text


@pytest.mark.parametrize("task", COLUMNS)
def test_evaluate_gives_them_no_credit_and_counts_them(runs, task, tmp_path):
    table = tiny.write_voices(tmp_path, speakers="x")
    rows = pd.read_csv(table)
    rows[3:].to_csv(tmp_path / "rest.csv", index=False)
    for place, file in enumerate(rows.audio[:3]):
        tiny.write_tone(tmp_path / file, 300, 0.2 + place / 10, loudness=0)
    corpora = (
        erc_platform.load_corpus(file, column={"label": COLUMNS[task]}) for file in (table, tmp_path / "rest.csv")
    )
    whole, rest = (erc_platform.evaluate(runs / task, corpus) for corpus in corpora)
    assert (whole.metrics["rows"], whole.metrics["rows_without_prediction"]) == (9, 3)
    metric = "ccc" if task == "continuous" else "weighted_f1"
    assert 0 < whole.metrics[metric] < rest.metrics[metric] and "no prediction (3)" in whole.details[0].title


def test_a_missing_class_or_set_of_labels_is_a_miss():
    classes = Targets(("a", "b"))
    truth, predicted = ["a", "a", "b", "b"], ["a", None, "a", "b"]
    scores = score(classes.encode(truth), classes.encode(predicted), classes)
    predicted[1] = "other"
    assert scores["accuracy"] == accuracy_score(truth, predicted)
    assert scores["weighted_f1"] == pytest.approx(f1_score(truth, predicted, average="weighted"))
    several = Targets(("a", "b"), "multilabel")
    assert score(several.encode(["(none)", "a"]), several.encode([None, "a"]), several)["accuracy"] == 0.5


@pytest.mark.parametrize("seed", range(5))
def test_a_missing_value_never_scores_better_than_leaving_its_row_out(seed):
    random, targets = np.random.default_rng(seed), Targets(("valence",), "continuous")
    truth = random.normal(size=(20, 1))
    predicted = truth + random.normal(size=(20, 1))
    rest = score(truth[1:], predicted[1:], targets)
    predicted[0] = np.nan
    for label in (truth[0, 0], predicted[1:].mean(), 5):
        truth[0] = label
        whole = score(truth, predicted, targets)
        assert whole["ccc"] <= rest["ccc"] + 1e-12 and whole["pearson"] <= rest["pearson"] + 1e-12
        assert whole["mae_by_target"]["valence"] >= rest["mae_by_target"]["valence"] - 1e-12


def test_a_run_that_centres_by_speaker_says_so_and_others_do_not(runs, tmp_path):
    table = tiny.write_voices(tmp_path, speakers="x")
    for name, times in (("centred", 1), ("classes", 0)):
        result = erc("predict", runs / name, table, "--out", tmp_path / f"{name}.html")
        assert result.stderr.count("centres by speaker") == times
        assert (tmp_path / f"{name}.html").read_text().count("centres by speaker") == times


def test_silent_rows_do_not_make_up_the_rows_that_centring_needs(runs, tmp_path):
    files = [tiny.write_tone(tmp_path / f"{n}.wav", 300, 0.2, loudness=0.3 if n == 0 else 0) for n in range(6)]
    pd.DataFrame({"audio": files, "speaker": "Ann"}).to_csv(tmp_path / "t.csv", index=False)
    assert "at least 5 rows each" in refusal("predict", runs / "centred", tmp_path / "t.csv", remarks=1)
