"""On a generated tree in IEMOCAP's format; the corpus itself is licensed."""

import wave
from collections import Counter

import numpy as np
import pytest
from support import erc, read_frames, refusal

from erc_platform.corpora import load_corpus
from erc_platform.corpora.fake import write_clip
from erc_platform.corpora.folds import make_folds
from erc_platform.io.media import read_audio

# In the label file's order, which is by actor and not by time.
TURNS = [("F000", 0.2, "neu"), ("F001", 1.0, "exc"), ("F002", 1.4, "xxx"), ("M000", 0.6, "fru"), ("M001", 1.6, "hap")]
RATERS = "C-E2:\tNeutral;\t()\nA-E3:\tval 3; act 2; dom  2;\t()\n"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    root = tmp_path_factory.mktemp("iemocap") / "IEMOCAP_full_release"
    for number in range(1, 6):
        session = root / f"Session{number}"
        for name in (f"Ses0{number}F_impro01", f"Ses0{number}M_script01_1b", f"Ses0{number}M_impro02"):
            labels = ["% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]\n"]
            lines = ["M: Mmhmm.", f"{name}_FXX0 [000.0100-000.1000]: [BREATHING]"]
            for turn, start, label in TURNS:
                labels.append(
                    f"[{start:.4f} - {start + 0.3:.4f}]\t{name}_{turn}\t{label}\t[2.5000, 4.0000, 1.25]\n{RATERS}"
                )
                lines.append(f"{name}_{turn} [{start:08.4f}-{start + 0.3:08.4f}]: Said: {turn}. ")
            for folder, content in (("EmoEvaluation", labels), ("transcriptions", lines)):
                (session / "dialog" / folder).mkdir(parents=True, exist_ok=True)
                (session / "dialog" / folder / f"{name}.txt").write_text("\n".join(content), newline="\r\n")
                (session / "dialog" / folder / f"._{name}.txt").write_bytes(b"\0\5\26\7")
    for name in ("Ses05F_impro01", "Ses05M_impro02"):
        frames = np.zeros((50, 32, 64, 3), np.uint8)
        frames[:, :, :32] = 200
        write_clip(root / "Session5" / "dialog" / "avi" / "DivX" / f"{name}.avi", frames, None)
        (folder := root / "Session5" / "sentences" / "wav" / name).mkdir(parents=True)
        with wave.open(str(folder / f"{name}_F001.wav"), "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(np.full(4800, 8192, np.int16).tobytes())
    return root


def test_six_classes_with_session_5_as_test(release):
    manifest = load_corpus(release.parent, "iemocap")
    assert (manifest.corpus, len(manifest.labels)) == ("iemocap", 6)
    assert Counter(d[0].split for d in manifest.dialogues) == {"train": 11, "dev": 1, "test": 3}
    assert {u.dialogue_id[:5] for u in manifest.split("test")} == {"Ses05"}
    assert [(u.speaker, u.text, u.label) for u in manifest.dialogues[2]] == [
        ("Ses01F", "Said: F000.", "neutral"),
        ("Ses01M", "Said: M000.", "frustrated"),
        ("Ses01F", "Said: F001.", "excited"),
        ("Ses01M", "Said: M001.", "happy"),
    ]


def test_four_classes_with_another_session_left_out_name_their_protocol(release, tmp_path):
    options = ["--classes", 4, "--test-session", 2, "--out", tmp_path / "m.parquet"]
    assert erc("prepare", "iemocap", release, *options).exit_code == 0
    manifest = load_corpus(tmp_path / "m.parquet")
    assert (manifest.corpus, manifest.labels) == ("iemocap-4-classes-session-2", ("happy", "sad", "neutral", "angry"))
    assert "session 2 as test" in manifest.protocol and {u.dialogue_id[:5] for u in manifest.split("test")} == {"Ses02"}
    assert [u.label for u in manifest.dialogues[0]] == ["neutral", "happy", "happy"]


@pytest.mark.parametrize(("name", "brightness"), [("Ses05F_impro01", 200), ("Ses05M_impro02", 0)])
def test_a_row_has_its_own_sound_and_its_speakers_half_of_the_picture(release, name, brightness):
    (row,) = (u for u in load_corpus(release, "iemocap").with_digests() if u.utterance_id == f"{name}_F001")
    np.testing.assert_array_equal(read_audio(row.segment("audio"), 30), np.full(4800, 0.25))
    frames = np.stack([frame for _, frame in read_frames(row.segment("video"), 1, 30)])
    assert frames.shape == (8, 32, 32, 3) and frames.mean() == pytest.approx(brightness, abs=6)


def test_a_partial_release_is_refused(release, tmp_path):
    (tmp_path / "Session1").symlink_to(release / "Session1")
    assert "has no Session2/" in refusal("prepare", "iemocap", tmp_path, "--out", tmp_path / "m.parquet")


def test_the_continuous_task_has_every_utterance_with_its_ratings(release):
    manifest = load_corpus(release, task="continuous")
    assert manifest.labels == ("valence", "arousal", "dominance") and len(manifest.dialogues[0]) == len(TURNS)
    assert manifest.targets.encode(u.label for u in manifest).tolist() == [[2.5, 4, 1.25]] * 75


@pytest.mark.parametrize("by", ["session", 5])
def test_its_five_sessions_are_its_folds_and_dev_is_another_session(release, by):
    sessions = [
        [{u.dialogue_id[:5] for u in fold.manifest.split(split)} for split in ("train", "dev", "test")]
        for fold in make_folds(load_corpus(release), by)
    ]
    assert sorted(name for *_, test in sessions for name in test) == [f"Ses0{n}" for n in range(1, 6)]
    assert all(list(map(len, parts)) == [3, 1, 1] and len(set.union(*parts)) == 5 for parts in sessions)
