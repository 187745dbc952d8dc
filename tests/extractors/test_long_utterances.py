"""Nothing is cut in silence: a long utterance is read whole, and past the limit its row says so."""

import numpy as np
import pytest
import tiny
from running import load, values
from support import erc

from erc_platform.extractors import Commonsense, ComParE, Elmo, Faces, Knowledge, Spectrogram, Text, Tokens
from erc_platform.extractors.base import Turn
from erc_platform.extractors.text.commonsense import RELATIONS
from erc_platform.extractors.video.faces import _thinned, decode_crop
from erc_platform.io.media import Segment


@pytest.mark.parametrize("context", ["utterance", "dialogue"])
@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_the_end_of_a_long_text_counts_up_to_the_limit(models, context, pooling):
    extractor = Text(model=str(models / "roberta"), context=context, pooling=pooling, max_windows=3)
    turns = [[Turn("A", "word " * count + end)] for count in (120, 200) for end in ("I hate you", "I love you")]
    rows = load(extractor)(turns)
    hate, love, cut_hate, cut_love = (row.columns["values"] for row in rows)
    assert np.abs(hate - love).max() > 1e-4 and np.array_equal(cut_hate, cut_love)
    assert [(row.status, row.reason) for row in rows] == [("ok", None)] * 2 + [("ok", "cut at 762 tokens")] * 2


def test_a_long_text_is_the_mean_of_its_windows_and_leaves_its_neighbours_alone(models, elmo_files):
    first, second = "one two six ", "ten men ran "
    for extractor in (
        Text(model=str(models / "roberta"), max_tokens=len(first) + 2),
        Elmo(model=str(elmo_files / "lm_weights.hdf5"), max_words=3),
    ):
        a, both, b = values(extractor, [Turn(text=text) for text in (first, first + second, second)])
        np.testing.assert_allclose(both, (a + b) / 2, atol=1e-5)


def test_the_steps_of_a_long_text_are_means_of_neighbouring_tokens(models):
    (each,), (pooled,) = (
        values(Tokens(model=str(models / "roberta"), max_tokens=n), [Turn(text="abcde")]) for n in (6, 3)
    )
    np.testing.assert_allclose(pooled, each.reshape(3, 2, -1).mean(axis=1), atol=1e-6)


def test_commonsense_has_answers_for_each_window_and_knowledge_passes_on_a_cut(models):
    words = [f"{n % 10}" for n in range(130)]
    turns = [Turn("A", " ".join(words[:100])), Turn("B", " ".join(words)), Turn("B", "x" * 500)]
    rows = load(Commonsense(model=str(models / "bart"), beams=2, max_new_tokens=3, max_windows=2))([turns])
    halves = " ".join(words[:50]), " ".join(words[50:100])
    assert rows[0].columns["event"].startswith('PersonX says "{}"\nPersonX says "{}" to PersonY'.format(*halves))
    assert all(len(rows[0].columns[relation]) == 4 for relation in RELATIONS)
    encoded = load(Knowledge(model=str(models / "roberta")))([[Turn(upstream=row) for row in rows]])
    assert [r.reason for r in rows] == [r.reason for r in encoded] == [None, "cut at 120 words", "cut at 384 tokens"]


def test_a_long_sound_is_the_mean_of_its_windows_up_to_the_limit(models, ffmpeg, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "aevalsrc=0.3*sin(2*PI*(300*t+150*t*t)):s=16000:d=3", path := tmp_path / "a.wav")
    turns = [Turn(audio=Segment(str(path), "", *times)) for times in ((0, 1), (1, 2), (0, 2), (None, None))]
    limits = {"max_seconds": 1, "max_windows": 2}
    for extractor in (ComParE(**limits), Spectrogram(model=str(models / "resnet"), size=64, **limits)):
        rows = load(extractor)([turns])
        first, second, both, cut = (row.columns["values"] for row in rows)
        np.testing.assert_allclose([both, cut], [(first + second) / 2] * 2, rtol=1e-3, atol=1e-4)
        assert [row.reason for row in rows] == [None, None, None, "cut at 2 s"] and not np.allclose(first, second)


@pytest.mark.parametrize(("rate", "seconds"), [(24, 12), (60, 12), (25, 70), (24, 3)])
def test_crops_cover_the_whole_utterance_at_any_frame_rate(ffmpeg, tmp_path, rate, seconds):
    brightening = f"color=s=16x16:r={rate}:d={seconds},geq=lum=16+219*T/{seconds}:cb=128:cr=128"
    ffmpeg("-f", "lavfi", "-i", brightening, "-qp", 0, path := tmp_path / "a.mp4")
    (row,) = load(Faces(crop="frame", size=32))([[Turn(video=Segment(str(path), ""))]])
    shares = np.array([decode_crop(crop, 32).mean() / 255 for crop in row.columns["crops"]])
    count = min(30, -(-rate * seconds // 5))
    assert row.reason is None and len(shares) == count
    np.testing.assert_allclose(shares, np.arange(count) / count, atol=0.04)


def test_a_tracks_crops_are_spread_too(shared, sample):
    weights, clip = shared / "models" / "retinaface_mnet025.onnx", sample / "dev_splits_complete" / "dia29_utt7.mp4"
    settings = {"crop": "tracks", "embedder": "dlib", "model": str(weights), "detect_size": 320, "every": 3}
    turn = Turn(video=Segment(str(clip), "", 0, 1.2))
    every, few = (load(Faces(**settings, max_crops=n))([[turn]])[0].columns for n in (99, 3))
    assert np.bincount(few["tracks"]).max() == 3 < np.bincount(every["tracks"]).max()
    assert max(few["frames"]) > 0.7 * max(every["frames"])


def test_too_many_faces_are_thinned_by_whole_frames():
    assert _thinned([[f"{frame}{face}" for face in "ab"] for frame in range(9)], 7) == [
        "0a",
        "0b",
        "4a",
        "4b",
        "8a",
        "8b",
    ]


def test_a_cut_in_the_video_is_stored_and_counted_for_what_is_computed_from_it(recipe_file, manifest, store):
    words = ["features.faces.max_seconds=0.2", "features.faces.max_windows=2"]
    tiny.extract_here(tiny.recipe(recipe_file, *words), manifest, store, ["face_frames"])
    data = ["--data", manifest.source, "--store", store.uri, "--only", "face_frames"]
    assert (
        "Not read to the end in 28 of 30 rows: face_frames: cut at 0.4 s"
        in erc("extract", recipe_file, *data, *words).stderr
    )
