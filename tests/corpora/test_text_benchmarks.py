"""EmoryNLP and DailyDialog."""

import ast
from collections import Counter

import pandas as pd
import pytest

from erc_platform.corpora import load_corpus
from erc_platform.errors import UserError
from erc_platform.recipe import load_recipe
from erc_platform.workflows.corpus_fit import with_metric


def test_emorynlp_is_read_whole_by_scene(shared):
    manifest = load_corpus(folder := shared / "data" / "emorynlp")
    for split, scenes in (("train", 659), ("dev", 89), ("test", 79)):
        table = pd.read_csv(folder / f"emorynlp_{split}_final.csv", keep_default_na=False)
        table = table.sort_values(["Season", "Episode", "Scene_ID", "Utterance_ID"])
        rows = table.itertuples()
        expected = [(" and ".join(ast.literal_eval(r.Speaker)), r.Utterance.split(), r.Emotion.lower()) for r in rows]
        assert [(u.speaker, u.text.split(), u.label) for u in manifest.split(split)] == expected
        assert len(manifest.split(split).dialogues) == scenes
    assert manifest.corpus == "emorynlp" and with_metric(load_recipe("m2er-text"), manifest).train.metric is None


def test_dailydialog_has_its_published_sizes_and_no_label_is_shifted(shared):
    manifest = load_corpus(shared / "data" / "dailydialog")
    assert Counter(d[0].split for d in manifest.dialogues) == {"train": 11_118, "dev": 1000, "test": 1000}
    assert Counter(u.split for u in manifest if u.label) == {"train": 87_159, "dev": 8069, "test": 7740}
    assert {u.dialogue_id for u in manifest if not u.label} == {"train_7851"} and "line 7852" in manifest.remarks[0]
    second = manifest.split("test").dialogues[0][1]
    assert (second.speaker, second.text, second.label) == ("B", "Some what ?", "surprise")


def write_dailydialog(root, texts, labels):
    for split in ("train", "validation", "test"):
        (root / f"dialogues_{split}.txt").write_text(texts)
        (root / f"dialogues_emotion_{split}.txt").write_text(labels)
    return root


def test_dailydialogs_metric_chooses_every_epoch_unless_another_is_named(tmp_path):
    manifest = load_corpus(write_dailydialog(tmp_path, "Hi . __eou__ Oh ! __eou__\r\n\r\n", "0 6 \r\n"))
    recipe = with_metric(load_recipe("best"), manifest)
    assert {each.metric for each in (recipe.train, *recipe.finetune.values())} == {"micro_f1_without_neutral"}
    assert with_metric(load_recipe("best", ["train.metric=weighted_f1"]), manifest).train.metric == "weighted_f1"
    assert with_metric(recipe, manifest) == recipe


@pytest.mark.parametrize(
    ("labels", "cause"), [("0\n", "2 dialogues, and"), ("0\n7 0\n", "line 2: '7'"), ("0 0\n0\n", "lines 1 and 2")]
)
def test_dailydialog_files_that_do_not_match_are_refused(tmp_path, labels, cause):
    with pytest.raises(UserError, match=cause):
        load_corpus(write_dailydialog(tmp_path, "a __eou__\nb __eou__ c __eou__\n", labels))
