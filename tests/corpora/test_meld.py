import csv
import io
import shutil
import tarfile
from collections import Counter

import pytest

from erc_platform.corpora import load_corpus
from erc_platform.corpora.fake import write_acted_clip, write_meld
from erc_platform.corpora.survey import require_media, survey
from erc_platform.errors import UserError

HEADER = ["Sr No.", "Utterance", "Speaker", "Emotion", "Dialogue_ID", "Utterance_ID", "StartTime", "EndTime"]
ROWS = [
    ["1", "It’s “late”…", "Zoë", "joy", "0", "10", "0:00:01,000", "00:00:02,50"],
    ["2", "NA", "None", "anger", "0", "2", "00:00:05,000", "00:00:05,400"],
    ["3", 'a; b, "c"\nd', "Zoë", "neutral", "0", "3", "00:00:00,000", "00:00:00,400"],
    ["4", "007", "Bo", "fear", "1", "0", "00:00:00,000", "00:00:00,400"],
]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def write(root, content=None):
    root.mkdir(parents=True, exist_ok=True)
    for split in ("train", "dev", "test"):
        (root / f"{split}_sent_emo.csv").write_bytes(content or as_csv([HEADER, *ROWS]).encode())
    return root


def test_rows_are_ordered_by_id_and_keyed_by_split(tmp_path):
    manifest = load_corpus(write(tmp_path))
    assert [(u.dialogue_id, u.utterance_id, u.turn, u.speaker, u.text, u.label) for u in manifest.split("dev")] == [
        ("dev_0", "2", 0, "None", "NA", "anger"),
        ("dev_0", "3", 1, "Zoë", 'a; b, "c"\nd', "neutral"),
        ("dev_0", "10", 2, "Zoë", "It’s “late”…", "joy"),
        ("dev_1", "0", 0, "Bo", "007", "fear"),
    ]
    assert len(manifest.dialogues) == 6 and not any(u.video_path for u in manifest)


CLEAN = as_csv([HEADER, *ROWS])
SAVED = {
    "the archive's control characters": CLEAN.encode("cp1252").decode("latin-1").encode(),
    "no-break spaces": CLEAN.replace(" ", "\xa0").encode(),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16 with tabs": as_csv([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "mark and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons": as_csv([HEADER, *ROWS], delimiter=";").encode(),
    "all quoted": as_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL).encode(),
    "title and empty rows": as_csv([["MELD, export"], [], HEADER, [""] * 8, *ROWS, []]).encode(),
    "letter case": as_csv(
        [[h.upper().replace("_", " ") for h in HEADER], *([*r[:3], r[3].title(), *r[4:]] for r in ROWS)]
    ).encode(),
    "reordered": as_csv([row[::-1] for row in [HEADER, *ROWS[::-1]]]).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    assert load_corpus(write(tmp_path / "a", SAVED[form])).dialogues == load_corpus(write(tmp_path / "b")).dialogues


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + as_csv([ROWS[1]]), r"line 7: dialogue 0, utterance 2 is on line 3 too"),
        (CLEAN.replace("anger", "rage"), r"line 3: the emotion 'rage'"),
        (CLEAN.replace("anger,0", "anger,x"), r"line 3: Dialogue_ID is 'x'"),
        (CLEAN.replace("Speaker", "Who"), r"no column Speaker in"),
        (CLEAN.replace("2,NA", '2,"NA'), r"line 3: .*stray quotation mark"),
        (CLEAN + "5,Cut sho", r"line 7: 2 cells"),
        (as_csv([HEADER]), r"no rows"),
        ("\x00\x01\x02", r"no column"),
    ],
)
def test_bad_rows_are_named(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"train_sent_emo\.csv.*{message}"):
        load_corpus(write(tmp_path, content.encode()))


def test_nested_layout_stubs_and_unlabelled_clips(tmp_path):
    root = write(tmp_path / "MELD.Raw")
    for split, folder in [
        ("train", "train_splits"),
        ("dev", "dev_splits_complete"),
        ("test", "output_repeated_splits_test"),
    ]:
        for name in ("dia0_utt2.mp4", "dia9_utt9.mp4", "._dia0_utt3.mp4"):
            write_acted_clip(root / split / folder / name, 0, 0.2, seed=0)
    (root / "train_sent_emo.csv").rename(root / "train" / "train_sent_emo.csv")
    (root / "._dev_sent_emo.csv").write_bytes(b"\x00\x05\x16\x07")
    manifest = load_corpus(tmp_path)
    assert len(list(manifest)) == 12
    assert [u.video_path for u in manifest if u.video_path] == [
        str(root / "train/train_splits/dia0_utt2.mp4"),
        str(root / "dev/dev_splits_complete/dia0_utt2.mp4"),
        str(root / "test/output_repeated_splits_test/dia0_utt2.mp4"),
    ]


def test_the_test_clip_whose_length_matches_is_taken_and_recorded(tmp_path):
    clips = write(tmp_path) / "output_repeated_splits_test"
    # The rows last 1.5 s (by a two-digit fraction), then 0.4 s each.
    lengths = {"dia0_utt10": (1.05, 1.5), "dia0_utt2": (0.4, 1.5), "dia0_utt3": (0.4, 0.4), "dia1_utt0": (None, 0.4)}
    for name, pair in lengths.items():
        for prefix, seconds in zip(("", "final_videos_test"), pair, strict=True):
            if seconds:
                write_acted_clip(clips / f"{prefix}{name}.mp4", 0, seconds, seed=0)

    def twins(**options):
        rows = list(load_corpus(tmp_path, **options).split("test"))
        assert all(bool(u.note) == ("final_videos" in (u.audio_path or "")) for u in rows)
        return [(u.dialogue_id, u.utterance_id) for u in rows if u.note]

    assert twins() == [("test_0", "10"), ("test_1", "0")]
    assert twins(plain_names=True) == []


def test_packed_archives_say_what_to_do(tmp_path):
    root = write(tmp_path / "MELD.Raw")
    with tarfile.open(root / "train.tar.gz", "w:gz") as archive:
        archive.add(root / "train_sent_emo.csv", "train_sent_emo.csv")
    with pytest.raises(UserError, match=r"4 of 4 train rows have no video.*train\.tar\.gz is still packed"):
        require_media(load_corpus(root), "video")
    (root / "train_sent_emo.csv").unlink()
    for path in (root, root / "train.tar.gz"):
        with pytest.raises(UserError, match=r"train\.tar\.gz is .*packed.*tar xf.*cut short"):
            load_corpus(path)


def test_two_different_copies_are_not_mixed(tmp_path):
    shutil.copytree(write(tmp_path / "a"), tmp_path / "b")
    assert len(load_corpus(tmp_path).dialogues) == 6
    write_meld(tmp_path / "b", {"dev": [[("A", "Hi", "joy")]]})
    with pytest.raises(UserError, match=r"a/dev_sent_emo.csv and .*b/dev_sent_emo.csv differ"):
        load_corpus(tmp_path)


def test_all_of_melds_text(shared):
    manifest = load_corpus(shared / "data" / "meld-text")
    assert Counter(u.split for u in manifest) == {"train": 9989, "dev": 1109, "test": 2610}
    assert Counter(d[0].split for d in manifest.dialogues) == {"train": 1038, "dev": 114, "test": 280}
    assert Counter(u.label for u in manifest.split("test"))["neutral"] == 1256
    assert list(survey(manifest.with_digests())) == []


def test_the_archives_text_is_repaired_to_the_repositorys(shared, sample):
    clean = {(u.dialogue_id, u.utterance_id): u.text for u in load_corpus(shared / "data" / "meld-text")}
    repaired = {(u.dialogue_id, u.utterance_id): u.text for u in load_corpus(sample).split("train")}
    assert sum("’" in text for text in repaired.values()) > 50
    assert repaired == {key: clean[key] for key in repaired}


def test_the_samples_problems(sample):
    manifest = load_corpus(sample).with_digests()
    assert len(list(manifest)) == 361
    assert Counter((p.kind.partition(" (")[0], p.utterance.dialogue_id) for p in survey(manifest)) == {
        ("no clip", "train_125"): 8,
        ("unreadable clip", "train_125"): 1,
        ("under 0.1 s", "train_4"): 1,
    }
