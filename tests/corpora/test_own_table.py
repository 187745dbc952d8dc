import csv
import io
import random
import re
import unicodedata
from collections import Counter
from dataclasses import replace

import pytest
from support import erc, refusal

from erc_platform.corpora import load_corpus
from erc_platform.corpora.fake import write_acted_clip
from erc_platform.corpora.manifest import MAX_TURNS
from erc_platform.corpora.times import seconds
from erc_platform.errors import UserError

TEXTS = ["NA", "None", "007", "=1+1", "<script>x</script>", 'She said "no"', "two\nlines", "a, b; c\td", "café", "1.0"]
HEADER = ["dialogue_id", "speaker", "text", "label", "split"]
ROWS = [
    [f"00{n // 2}", "AB"[n % 2], text, ["joy", "none"][n % 2], ["train", "train", "train", "dev", "test"][n // 2]]
    for n, text in enumerate(TEXTS)
]


def written(rows, **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        (tmp_path / "table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_corpus(tmp_path / "table.csv", "csv", **options)

    return run


def test_every_cell_stays_text_through_a_manifest(tmp_path):
    (tmp_path / "table.csv").write_text(written([HEADER, *ROWS, ["004", "B", "🙂", "", ""]]), encoding="utf-8")
    assert erc("prepare", "csv", tmp_path / "table.csv", "--out", tmp_path / "m.parquet").exit_code == 0
    found = [[u.dialogue_id, u.speaker, u.text, u.label, u.split] for u in load_corpus(tmp_path / "m.parquet")]
    assert found == [*ROWS, ["004", "B", "🙂", None, "test"]]


SHOUTED = [[*row[:3], row[3].title(), {"dev": "Validation"}.get(row[4], row[4].upper())] for row in ROWS]
SAVED = {
    "semicolons": written([HEADER, *ROWS], delimiter=";").encode("cp1252"),
    "tabs in UTF-16": written([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "Excel": written([HEADER, *ROWS], lineterminator="\r\n", quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "other case": written([["Dialogue ID", "SPEAKER", "Text", "Label", "Split"], *SHOUTED]),
    "title and gaps": written([["My talks"], [], HEADER, *ROWS[:3], [""] * 5, [], *ROWS[3:], []]),
    "decomposed accents": unicodedata.normalize("NFD", written([HEADER, *ROWS])),
    "other order": written([[*reversed(row), "notes"] for row in [HEADER, *ROWS]]),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_as_people_save_it_reads_like_a_clean_one(read, content):
    assert read(content) == read(written([HEADER, *ROWS]))


def test_columns_can_be_mapped_or_ignored(read):
    renamed = written([["Call", "Who", "label", "Emotion", "split"], *ROWS])
    mapping = {"dialogue_id": "call", "speaker": "Who", "text": "label", "label": "Emotion"}
    assert read(renamed, column=mapping) == read(written([HEADER, *ROWS]))
    assert read(renamed, column={**mapping, "label": ""}).labels == ()


@pytest.mark.parametrize(
    "header",
    [
        "conversation_id,Speaker Name,utterance,emotion,video_path,start_time,end_time",
        "Dialog,name,transcript,Emotion label,File,Begin (s),Stop (s)",
        "session,participant,sentence,class,recording,onset,end_ms",
    ],
)
def test_the_usual_headers_are_known(read, header):
    rows = "\na,Ann,x,joy,all.mp4,1.5,2{0}\na,Ben,y,sad,all.mp4,3,4{0}\n"
    found = read(header + rows.format("000" * header.endswith("ms")))
    assert found == read("dialogue_id,speaker,text,label,video,start,end" + rows.format(""))
    assert f"{header.split(',')[5]} as start" in found.remarks[0]


def test_a_columns_own_name_wins_and_a_file_column_may_name_sound(read):
    manifest = read("dialogue_id,utterance,text,emotion,label,file\na,1,x,sad,joy,a.flac\n")
    assert [(u.text, u.label, u.audio_path[-6:], u.video_path) for u in manifest] == [("x", "joy", "a.flac", None)]
    assert "These columns are not used: utterance, emotion." in manifest.remarks


def test_guessed_columns_that_cannot_serve_are_left_out_with_a_remark(read, tmp_path):
    for name in "ab":
        write_acted_clip(tmp_path / f"{name}.mp4", 0, 0.4, 0)
    content = "dialogue_id,text,emotion,StartTime,EndTime,{}\nd,x,joy,10,12,a.mp4\nd,y,awe,12,12,b.mp4\n"
    for last, cause in (("video", "a.mp4 lasts 0.4 s"), ("notes", "fail on line 3")):
        manifest = read(content.format(last), labels=["joy"], draws_splits=False)
        assert [(u.start, u.label) for u in manifest] == [(None, None)] * 2
        assert cause in manifest.remarks[-2] and "emotion has labels that the run lacks" in manifest.remarks[-1]
    with pytest.raises(UserError, match="line 3: end, 12, is not after start"):
        read(content.format("video").replace("b.mp4", "a.mp4"))


def test_labels_that_look_alike_are_one_and_na_is_none(read):
    cells = ["Joy", "joy\u200b", "\u3000ＪＯＹ.", "1.0", "1", "1", "col\xe8re", "cole\u0300re", "NA", "#N/A", "None"]
    content = written([["dialogue_id", "text", "label", "start", "end"], *(["a", "NA", c, "NA", "NA"] for c in cells)])
    assert [u.label for u in read(content)] == [*["joy"] * 3, *["1"] * 3, *["colère"] * 2, None, None, "none"]
    assert list(read(content, labels=["joy", "1.0", "colère", "NA", "none"]))[8].label == "NA"


@pytest.mark.parametrize(
    "total", [["Total", "", "10", "", ""], ["", "", "TOTAL: 10", "", ""], ["", "Sum", "", "10", ""]]
)
def test_a_total_is_left_out_but_a_spoken_one_is_not(read, total):
    assert read(written([HEADER, *ROWS, total])) == read(written([HEADER, *ROWS]))
    assert [u.text for u in read("dialogue_id,text\n1,Total\ntotal,Yes")] == ["Total", "Yes"]


def test_drawn_splits_keep_dialogues_whole_and_depend_on_the_seed_alone(read):
    rows = [[n, f"line {n} {turn}", "ab"[turn]] for n in range(50) for turn in range(2)]

    def splits(rows, **options):
        return {(u.dialogue_id, u.split) for u in read(written([["dialogue_id", "text", "label"], *rows]), **options)}

    assert Counter(split for _, split in splits(rows)) == {"train": 40, "dev": 5, "test": 5}
    assert splits(rows) == splits(random.Random(0).sample(rows, len(rows))) != splits(rows, seed=1)


def test_a_missing_dev_split_is_drawn_from_train(read):
    manifest = read(written([HEADER, *([*row[:4], row[4].replace("dev", "train")] for row in ROWS)]))
    assert sorted(d[0].split for d in manifest.dialogues) == ["dev", "test", "train", "train", "train"]
    assert manifest.dialogues[-1][0].split == "test" and manifest.protocol == "dev drawn from train with seed 0"


def test_turns_follow_a_recordings_times_or_else_numbered_ids(read, tmp_path):
    first, second = read("dialogue_id;text;video;start;end\na;two;x\\y.mp4;1:02,5;1:04\na;one;x\\y.mp4;9,25;10\n")
    path = str(tmp_path / "x" / "y.mp4")
    assert (first.text, first.start, second.start, second.end) == ("one", 9.25, 62.5, 64)
    assert first.audio_path == first.video_path == path
    assert [u.text for u in read("dialogue_id,utterance_id,text\na,10,two\na,9,one\n")] == ["one", "two"]
    clips = "dialogue_id,text,audio,video,start,end\na,two,2.wav,m.mp4,3,4\na,one,1.wav,m.mp4,1,2\n"
    assert [u.text for u in read(clips)] == ["one", "two"]


def test_a_speaker_is_one_person_in_any_letter_case(read):
    assert {u.speaker for u in read("dialogue_id,speaker,text\na,ANN,x\na,Ann,y\nb,Ann,z\n")} == {"Ann"}


def test_times_never_cut_a_clip_that_is_cut_already(read, tmp_path):
    for name in "ab":
        write_acted_clip(tmp_path / f"{name}.mp4", 0, 0.4, 0)
    with pytest.raises(UserError, match=r"a.mp4 lasts 0.4 s, and its row ends at 12 s.*--column start="):
        read("dialogue_id,text,video,start,end\nd,x,a.mp4,10,12\nd,y,b.mp4,12,14\n")
    mixed = read("dialogue_id,text,audio,video,start,end\nd,x,a.mp4,all.mp4,10,12\nd,y,b.mp4,all.mp4,12,14\n")
    assert [replace(u, audio_digest="0").segment("audio").start for u in mixed] == [None, None]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("id,text\n1,a", [], "no column dialogue_id.*--column NAME=HEADER"),
        ("dialogue_id,text\n1,a\n,b", [], "line 3: dialogue_id is empty"),
        ("dialogue_id,text\nmonday,a\nMONDAY,b", [], "'monday' on line 2, and 'MONDAY' on line 3"),
        ("dialogue_id,text,video,in,out\n1,a,m.mp4,0,1\n2,b,m.mp4,1,2", [], "2 rows share m.mp4.*not used: in, out"),
        ("dialogue_id,text,audio,start,end\n1,a,m.wav,0,1\n1,b,m.wav,,", [], "no times on line 3"),
        ("dialogue_id,text\n1,a, b", [], "line 2: 3 cells under a header of 2"),
        ("dialogue_id,utterance_id,text\n1,7,a\n2,7,b\n1,7,c", [], "dialogue '1', utterance '7' is on lines 2, 4"),
        ("dialogue_id,text,label\n1,a,jyo\n1,b,joy\n1,c,Jyo", ["--labels", "joy,sad"], "'jyo' on lines 2, 4"),
        ("dialogue_id,text,label,split\n1,a,joy,train\n2,b,jyo,dev", [], "no train row has: 'jyo' on line 3"),
        ("dialogue_id,text,label,split\n1,a,joy,train\n2,b,jyo,test", [], "no train row has: 'jyo' on line 3"),
        ("dialogue_id,text,split\n1,a,train\n1,b,test", [], r"in train \(line 2\) and test \(line 3\)"),
        ("dialogue_id,text,split\n1,a,train\n2,b,", [], "line 3: dialogue '2' has no split"),
        ("dialogue_id,text,split\n1,a,eval", [], "line 2: the split 'eval'"),
        ("dialogue_id,text,start,end\n1,a,3,2", [], "line 2: end, 2, is not after start"),
        ("dialogue_id,text,start\n1,a,3", [], "line 2: end is ''"),
        ("dialogue_id,text\n1,a", ["--column", "label=Mood"], "no column Mood"),
        ("dialogue_id,text\n1,a", ["--column", "mood=text"], "--column mood=text is not NAME=HEADER"),
        ("dialogue_id,text\n1,a", ["--classes", "4"], "--classes means nothing to the csv reader"),
        ("dialogue_id,text" + "\n1,a" * (MAX_TURNS + 1), [], "3,001 turns, and the limit is 3,000"),
        ("dialogue_id,text,label" + "".join(f"\n1,a,{n}" for n in range(101)), [], "101 labels, and the limit"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_table_is_refused_with_its_rows(tmp_path, content, options, message):
    (tmp_path / "table.csv").write_text(content)
    line = refusal("prepare", "csv", tmp_path / "table.csv", "--out", tmp_path / "m.parquet", *options)
    assert re.search(message, line), line
    assert not (tmp_path / "m.parquet").exists()


@pytest.mark.parametrize("seed", range(3))
def test_every_way_to_write_a_time_gives_its_seconds(seed):
    draw = random.Random(seed)
    h, m, s, ms = draw.randrange(30), draw.randrange(60), draw.randrange(60), draw.randrange(1000)
    total = 3600 * h + 60 * m + s
    forms = [
        f"{h}:{m:02}:{s:02}.{ms:03}",
        f"{60 * h + m}:{s:02},{ms:03}",
        f"{total}.{ms:03}",
        f"{total + ms / 1000:.9E}",
    ]
    assert list(map(seconds, forms)) == pytest.approx([total + ms / 1000] * 4)
    assert [seconds(wrong) for wrong in ("", "-1", "nan", "1:2:3:4", "1.234,5")] == [None] * 5
