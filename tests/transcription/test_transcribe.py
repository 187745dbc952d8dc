"""`erc transcribe`, and `erc predict` with no transcript, with the real whisper-tiny and the real speaker encoder."""

import shutil

import jiwer
import numpy as np
import pandas as pd
import pytest
import tiny
from pyannote.database.util import load_rttm
from support import erc, refusal

import erc_platform
from benchmarks.conversations import assemble, right_seconds, samples_of, write_wav
from erc_platform.corpora import load_corpus
from erc_platform.corpora.transcripts import read_transcript
from erc_platform.transcription.transcriber import Transcriber

pytestmark = pytest.mark.download
WHISPER = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def talk(shared, tmp_path_factory):
    """A recording of three voices, its true turns, and the options for a store that has heard it."""
    sound, truth = assemble(shared / "data" / "librispeech", [1272, 1462, 2412], each=2, seed=1)
    file = write_wav(tmp_path_factory.mktemp("talk") / "my talk.wav", sound)
    erc_platform.transcribe(file, whisper=WHISPER, store=file.parent / "store", progress=False)
    return file, truth, ["--whisper", WHISPER, "--store", file.parent / "store"]


@pytest.fixture
def deaf(monkeypatch):
    monkeypatch.setattr(Transcriber, "hear", lambda *_: pytest.fail("it was transcribed again in this process"))


def error_rate(truth, texts):
    plain = jiwer.Compose([jiwer.ToUpperCase(), jiwer.RemovePunctuation()])
    return jiwer.wer(plain(" ".join(turn.text for turn in truth)), plain(" ".join(texts)))


def test_every_format_has_the_turns_and_the_table_becomes_a_corpus(talk, deaf, tmp_path):
    file, truth, options = talk
    outs = [word for suffix in ("csv", "xlsx", "vtt", "srt", "rttm") for word in ("--out", tmp_path / f"t.{suffix}")]
    assert " en " in erc("transcribe", file, *options, *outs).stdout
    table = pd.read_csv(tmp_path / "t.csv")
    right, total = right_seconds(truth, table)
    assert list(table) == ["dialogue_id", "speaker", "text", "audio", "video", "start", "end"]
    assert table.speaker.nunique() == 3 and right > 0.95 * total > 0.7 * truth[-1].end
    assert error_rate(truth, table.text) < 0.2

    expected = list(zip(table.speaker, table.text, table.start, table.end, strict=True))
    for read in (
        read_transcript(tmp_path / "t.vtt"),
        read_transcript(tmp_path / "t.srt"),
        load_corpus(tmp_path / "t.xlsx"),
    ):
        assert [(u.speaker, u.text, u.start, u.end) for u in read] == expected
    assert load_rttm(tmp_path / "t.rttm")["my_talk"].label_duration("Speaker_1") == pytest.approx(
        table.query("speaker == 'Speaker 1'").eval("end - start").sum()
    )
    table.assign(label=np.resize(["joy", "anger"], len(table)), split="dev").to_csv(tmp_path / "t.csv", index=False)
    assert erc("prepare", "csv", tmp_path / "t.csv", "--out", tmp_path / "t.parquet").exit_code == 0
    assert all(file.samefile(u.audio_path) for u in load_corpus(tmp_path / "t.parquet"))
    assert "so it is kept" in refusal("transcribe", file, *options, "--out", tmp_path / "t.csv")


def test_names_and_a_number_of_speakers_need_no_second_hearing(talk, deaf, shared):
    file, truth, options = talk
    unused = (
        path for path in sorted((shared / "data" / "librispeech").glob("*.opus")) if path not in {t.file for t in truth}
    )
    samples = {path.name.partition("-")[0]: path for path in unused}
    settings = {"whisper": WHISPER, "store": options[-1], "progress": False}
    result = erc_platform.transcribe(
        file, voices={name: samples[name] for name in ("1462", "1272", "1993")}, **settings
    )
    found, (first, *_) = result.to_pandas(), [turn for turn in truth if turn.speaker == "1462"]
    assert {name[:7] for name in found.speaker} == {"1462", "1272", "Speaker"}
    assert set(found.query(f"{first.start} <= start < {first.end - 1}").speaker) == {"1462"}
    assert "No speaker was like the sample of 1993." in result.details
    assert erc_platform.transcribe(file, speakers=2, **settings).to_pandas().speaker.nunique() == 2


def test_silence_noise_and_music_give_no_words_and_a_bad_file_stops_nothing(talk, tmp_path):
    time, draw = np.arange(8_000) / 16_000, np.random.default_rng(0)
    pitches = 220 * 2 ** (draw.choice([0, 2, 4, 7, 9, 12], (40, 3, 1, 1)) / 12) * np.arange(1, 6)[:, None]
    notes = (np.sin(2 * np.pi * pitches * time) / np.arange(1, 6)[:, None]).sum(axis=(1, 2)) * np.exp(-4 * time)
    for name, sound in {
        "silence": np.zeros(160_000),
        "noise": draw.normal(0, 0.1, 160_000),
        "music": notes / 9,
    }.items():
        write_wav(tmp_path / "in" / f"{name}.wav", sound.ravel())
    (tmp_path / "in" / "broken.mp3").write_text("no sound")
    shutil.copy(talk[0], tmp_path / "in")
    result = erc("transcribe", tmp_path / "in", *talk[2], "--out", tmp_path / "all.csv", "--out", tmp_path / "all.srt")
    assert result.exit_code == 2 and "broken.mp3 cannot be read as a recording" in result.stderr
    assert set(pd.read_csv(tmp_path / "all.csv").dialogue_id) == {"my talk"} and result.stdout.count("no speech") == 3
    assert (tmp_path / "all" / "my talk.srt").stat().st_size and not (tmp_path / "all" / "music.srt").stat().st_size


def test_a_call_is_split_by_channel_even_where_both_speak(talk, tmp_path):
    first, second = (next(turn for turn in talk[1] if turn.speaker == name) for name in ("1272", "1462"))
    left, right = samples_of(first.file), samples_of(second.file)
    left, right = np.pad(left, (0, len(right) - 16_000)), np.pad(right, (len(left) - 16_000, 0))
    file = write_wav(tmp_path / "call.wav", left + 0.05 * right, right + 0.05 * left)
    assert (
        "(by channel)" in erc("transcribe", file, *talk[2], "--language", "EN-gb", "--out", tmp_path / "a.csv").stdout
    )
    found = pd.read_csv(tmp_path / "a.csv").groupby("speaker").text
    assert (
        max(error_rate([first], found.get_group("Speaker 1")), error_rate([second], found.get_group("Speaker 2"))) < 0.3
    )


def test_the_language_is_detected_and_wrong_settings_are_named(talk, shared, models):
    german = shared / "data" / "emodb" / "wav" / "03a05Nd.flac"
    assert erc_platform.transcribe(german, whisper=WHISPER, store=talk[2][-1], progress=False).languages == {
        str(german): "de"
    }
    assert "is 'german', and this Whisper knows" in refusal(
        "transcribe", german, *talk[2], "--language", "german", remarks=1
    )
    assert "it is not Whisper" in refusal("transcribe", german, *talk[2], "--whisper", models / "roberta", remarks=1)


def test_predict_transcribes_says_so_and_takes_an_rttms_speakers(
    talk, deaf, recipe_file, manifest, filled_store, tmp_path
):
    run = tiny.trained(tiny.recipe(recipe_file, *tiny.TEXT_ONLY), manifest, filled_store, tmp_path / "run")
    file, options = shutil.copy(talk[0], tmp_path), talk[2]
    result = erc("predict", run, file, *options, "--out", tmp_path / "a.parquet", "--out", tmp_path / "a.html")
    assert "has no transcript, so its words and speakers are model-transcribed" in result.stderr
    assert f"model-transcribed, by {WHISPER}" in (tmp_path / "a.html").read_text()
    table = erc_platform.transcribe(file, whisper=WHISPER, store=options[-1], progress=False).table
    expected = erc_platform.Predictor.load(run).predict(table).to_pandas()
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), expected)

    (tmp_path / "my talk.rttm").write_text("SPEAKER x 1 0 100 <NA> <NA> Ann <NA> <NA>\n")
    assert erc("predict", run, file, *options, "--out", tmp_path / "a.parquet").exit_code == 0
    found = pd.read_parquet(tmp_path / "a.parquet")
    assert set(found.speaker) == {"Ann"} and " ".join(found.text) == " ".join(expected.text)


@pytest.mark.cluster
def test_many_recordings_run_on_ray_and_a_rerun_hears_none(talk, deaf, cluster, tmp_path):
    files, settings = [turn.file for turn in talk[1][:3]], {"whisper": WHISPER, "store": tmp_path, "progress": False}
    found = erc_platform.transcribe(files, **settings).to_pandas()
    assert (
        found.dialogue_id.unique().tolist() == [file.stem for file in files]
        and error_rate(talk[1][:3], found.text) < 0.25
    )
    stamps = {file: file.stat().st_mtime_ns for file in tmp_path.glob("transcripts/*/*")}
    assert erc_platform.transcribe(files, **settings).to_pandas().equals(found)
    assert len(stamps) == 3 and all(file.stat().st_mtime_ns == stamp for file, stamp in stamps.items())
