import json
import re
import shutil
import tracemalloc
from collections import OrderedDict
from dataclasses import replace

import pandas as pd
import pyarrow.parquet as pq
import pytest
from support import erc, refusal

from erc_platform.corpora import load_corpus
from erc_platform.corpora.fake import write_acted_clip
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.errors import UserError


@pytest.fixture
def prepared(tmp_path, corpus):
    result = erc("prepare", "meld", corpus, "--out", tmp_path / "m.parquet")
    assert result.exit_code == 0 and "train_1/1" in result.stdout and "train_2/0" in result.stdout
    return tmp_path / "m.parquet"


def test_prepare_writes_what_the_reader_gives(prepared, manifest):
    stored = load_corpus(prepared)
    assert (stored.corpus, stored.labels, stored.dialogues) == ("meld", manifest.labels, manifest.dialogues)
    fixed = ["split", "dialogue_id", "utterance_id", "turn", "speaker", "text", "label", "audio_path", "video_path"]
    assert list(pd.read_parquet(prepared).columns[:9]) == fixed


def test_a_manifest_that_was_edited_is_not_replaced(prepared, corpus):
    assert erc("prepare", "meld", corpus, "--out", prepared).exit_code == 0
    pd.read_parquet(prepared).assign(label="joy").to_parquet(prepared)
    assert "so it is not replaced" in refusal("prepare", "meld", corpus, "--out", prepared)


def test_prepare_reports_a_clip_whose_length_is_far_from_its_rows_times(corpus, tmp_path):
    copy = shutil.copytree(corpus, tmp_path / "copy")
    write_acted_clip(copy / "dev_splits_complete" / "dia0_utt2.mp4", 0, 2, 0)
    output = erc("prepare", "meld", copy, "--out", tmp_path / "meld.parquet").stdout
    assert re.search(r"length is far from the row's times +1 +dev_0/2\b", output)
    rows = "".join(f"a,x,copy/dev_splits_complete/dia0_utt{n}.mp4,all.mp4,{n},{n}.5\n" for n in range(4))
    (tmp_path / "own.csv").write_text(f"dialogue_id,text,audio,video,start,end\n{rows}")
    output = erc("prepare", "csv", tmp_path / "own.csv", "--out", tmp_path / "own.parquet").stdout
    assert re.search(r"length is far from the row's times +1 +a/2\b", output)


def test_a_manifest_shuffled_in_pandas_gives_the_same_dialogues(prepared, manifest):
    pd.read_parquet(prepared).sample(frac=1, random_state=0).to_parquet(prepared)
    assert {d[0].dialogue_id: d for d in load_corpus(prepared).dialogues} == {
        d[0].dialogue_id: d for d in manifest.dialogues
    }


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("split", "test", "train_0 is in more than one split"),
        ("split", "valid", "row 2: the split 'valid'"),
        ("utterance_id", "0", "2 rows with utterance_id 0"),
        ("text", None, "row 2: text is empty"),
    ],
)
def test_a_broken_manifest_is_refused(prepared, column, value, message):
    table = pd.read_parquet(prepared)
    table.loc[1, column] = value
    table.to_parquet(prepared)
    with pytest.raises(UserError, match=message):
        load_corpus(prepared)


def test_a_manifests_memory_hardly_grows_with_its_rows(manifest, tmp_path, monkeypatch):
    # pathlib interns each part of a path, and Python's table of those is rebuilt at moments that earlier tests decide.
    monkeypatch.setattr("sys.intern", str)
    monkeypatch.setattr("erc_platform.corpora.dialogues.KEPT_OPEN", 2048)
    monkeypatch.setattr("erc_platform.corpora.dialogues._open", OrderedDict())
    peaks = {}
    for times in (250, 750):  # Both have more dialogues than are kept open.
        copies = [
            [replace(u, dialogue_id=f"{times}-{n}{u.dialogue_id}") for u in d]
            for n in range(times)
            for d in manifest.dialogues
        ]
        write_manifest(replace(manifest, dialogues=copies), tmp_path / "large.parquet")
        tracemalloc.start()
        try:
            large = load_corpus(tmp_path / "large.parquet").with_digests()
            peaks[sum(map(len, copies))] = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert list(map(list, large.dialogues)) == copies
    # As objects, a row of these would take 900 bytes.
    assert (peaks[22_500] - peaks[7_500]) / 15_000 < 350


def test_a_later_format_is_refused(prepared):
    table = pq.read_table(prepared)
    pq.write_table(table.replace_schema_metadata({"erc_platform": json.dumps({"format_version": 2})}), prepared)
    with pytest.raises(UserError, match="format version 2"):
        load_corpus(prepared)


def test_prepare_replaces_no_other_file(tmp_path, corpus):
    (out := tmp_path / "mine.parquet").write_text("mine")
    assert "not replaced" in refusal("prepare", "meld", corpus, "--out", out)
    assert out.read_text() == "mine"
