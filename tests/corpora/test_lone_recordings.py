"""Corpora of lone recordings: a table with no dialogues or text, and a folder for each label."""

import shutil

import pandas as pd
import pytest
import tiny

from erc_platform.corpora import load_corpus
from erc_platform.errors import UserError


def speakers(manifest):
    return [{u.speaker for u in manifest.split(split)} for split in ("train", "dev", "test")]


def read(folder, content, **options):
    (folder / "table.csv").write_text(content)
    return load_corpus(folder / "table.csv", **options)


def test_each_file_is_a_dialogue_and_the_splits_keep_speakers_apart(voices):
    manifest = load_corpus(voices)
    first = manifest.dialogues[0][0]
    assert (first.dialogue_id, first.text, first.audio_path) == ("a0-calm", "", str(voices.parent / "calm/a0-calm.wav"))
    assert list(map(len, speakers(manifest))) == [4, 1, 1] and len(set.union(*speakers(manifest))) == 6
    assert len(manifest.dialogues) == 54 and "by speaker" in manifest.protocol and not manifest.has_own_test


@pytest.mark.parametrize(("column", "value", "apart"), [("speaker", "a", True), ("take", 0, False)])
def test_dev_is_drawn_as_the_users_own_test_split_was(voices, column, value, apart):
    frame = pd.read_csv(voices)
    manifest = load_corpus(frame.assign(split=(frame[column] == value).map({True: "test", False: "train"})))
    train, dev, _ = speakers(manifest)
    assert train.isdisjoint(dev) == apart and ("train's speakers in test" in manifest.protocol) != apart


@pytest.mark.parametrize("title", ["", "Audio\n\n", "Recording;;\n"])
def test_a_title_that_looks_like_a_header_is_passed_over(tmp_path, title):
    manifest = read(tmp_path, f"{title}File;Speaker;Emotion\na.wav;03;Joy\nb.WAV;08;fear\nTotal;;2\n")
    assert [(u.dialogue_id, u.speaker, u.label) for u in manifest] == [("a", "03", "joy"), ("b", "08", "fear")]


@pytest.mark.parametrize(
    ("files", "ids"),
    [
        (["/home/ann/joy/1.wav", "/home/ann/fear/1.wav"], ["joy/1", "fear/1"]),
        (["joy\\1.wav", "fear\\1.wav"], ["joy/1", "fear/1"]),
        (["1.wav", "1.flac"], ["1.wav", "1.flac"]),
    ],
)
def test_files_of_one_name_get_different_ids(tmp_path, files, ids):
    assert [u.dialogue_id for u in read(tmp_path, f"audio,label\n{files[0]},a\n{files[1]},b\n")] == ids


def test_the_rows_of_one_recording_are_a_dialogue_in_order_of_time(tmp_path):
    manifest = read(tmp_path, "audio,start,end,label\na.wav,5,6,x\nb.wav,0,1,y\na.wav,1,2,y\n")
    assert [[u.start for u in dialogue] for dialogue in manifest.dialogues] == [[1, 5], [0]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("speaker,text,label\nA,hi,joy\n", "no column dialogue_id"),
        ("file,text,label\nnotes.pdf,hi,joy\n", "no column dialogue_id, and none that names recordings"),
        ("audio,label\na.wav,joy\n,fear\n", "line 3: there is no file"),
        ("audio,label\na.wav,joy\n```\n", "line 3: there is no file"),
        ("audio,label\na.wav,joy\na.wav,fear\n", "2 rows share a.wav"),
    ],
)
def test_what_cannot_be_lone_recordings_is_refused(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)


def test_a_folder_for_each_label_gives_the_tables_rows(voices, tmp_path):
    root = shutil.copytree(voices.parent, tmp_path / "voices")
    for name in ("calm/._a0-calm.wav", "calm/notes.txt", "loose.wav", "__MACOSX/calm/x.wav"):
        tiny.write_tone(root / name, 1, 0.01)
    manifest = load_corpus(root)
    assert {(u.dialogue_id, u.label) for u in manifest} == {(u.dialogue_id, u.label) for u in load_corpus(voices)}
    assert all(words in " ".join(manifest.remarks) for words in ("loose.wav", "1 txt", "name no speakers"))


def test_label_folders_may_lie_in_split_folders(tmp_path):
    for name in ("Train/joy/1", "Train/fear/1", "val/joy/1", "test/fear/deep/2"):
        tiny.write_tone(tmp_path / f"{name}.wav", 1, 0.01)
    found = sorted((u.split, u.label) for u in load_corpus(tmp_path))
    assert found == [("dev", "joy"), ("test", "fear"), ("train", "fear"), ("train", "joy")]
