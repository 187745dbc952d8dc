from collections import Counter

import pandas as pd
import pytest

from erc_platform.corpora import load_corpus
from erc_platform.errors import UserError


def test_the_whole_file_is_read_in_its_order(shared):
    manifest = load_corpus(shared / "data" / "meisd", "meisd")
    table = pd.read_csv(shared / "data" / "meisd" / "MEISD_text.csv", dtype=str, keep_default_na=False)
    assert [u.dialogue_id for u in manifest] == table.dialog_ids.tolist()
    assert [u.text.split() for u in manifest] == table.Utterances.str.split().tolist()
    assert Counter(d[0].split for d in manifest.dialogues) == {"train": 787, "dev": 112, "test": 225}
    expected = table.emotion.str.strip().str.lower().replace({"faer": "fear", "fera": "fear", "like": "acceptance"})
    assert [u.label for u in manifest] == expected.tolist()
    assert len({(u.dialogue_id, u.utterance_id) for u in manifest}) == 20_017


def test_an_unknown_emotion_is_named_with_its_line(tmp_path):
    (tmp_path / "MEISD_text.csv").write_text("Utterances,dialog_ids,emotion\nhi,1,Joy\nho,1,glee\n")
    with pytest.raises(UserError, match="line 3: the emotion 'glee'"):
        load_corpus(tmp_path, "meisd")


def test_the_multi_label_task_has_every_emotion_and_the_same_splits(shared):
    first, every = (load_corpus(shared / "data" / "meisd", task=task) for task in ("classes", "multilabel"))
    table = pd.read_csv(shared / "data" / "meisd" / "MEISD_text.csv", dtype=str, keep_default_na=False)
    cells = table[["emotion", "emotion2", "emotion3"]].apply(lambda column: column.str.strip().str.lower())
    found = every.targets.encode(u.label for u in every)
    for label, spellings in (("joy", ["joy"]), ("disgust", ["disgust", "digust"])):
        assert found[:, every.labels.index(label)].tolist() == cells.isin(spellings).any(axis=1).tolist()
    assert [u.split for u in every] == [u.split for u in first] and "--task multilabel" in first.remarks[-1]
