"""Weights that have seen a corpus's held-out dialogues are refused."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support import refusal

from erc_platform.corpora import load_corpus
from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.corpora.seen_records import require_unseen, seen_record
from erc_platform.errors import UserError
from erc_platform.io.records import write_record
from erc_platform.pretrained import weights
from erc_platform.pretrained.weights import Weights

LONG = ["We should really get going now.", "But the train doesn't leave until nine.", "Fine, one more coffee."]
OTHER = ["Did anyone water the plants while I was away?", "I thought that was your job."]


def corpus(**dialogues):
    """From `split_name=[lines]`."""
    rows = [
        tuple(Utterance(name.partition("_")[0], name, str(n), n, "A", text) for n, text in enumerate(lines))
        for name, lines in dialogues.items()
    ]
    return Manifest("corpus", "meld", ("joy",), tuple(rows))


def trained_on(manifest):
    return Weights(Path("weights"), {"seen": seen_record(manifest, ("train", "dev"))})


@pytest.mark.parametrize(
    ("now", "message"),
    [
        ({"test_9": LONG}, "trained on 1 of the dev or test dialogues of corpus, such as test_9"),
        ({"dev_9": [line.upper().replace("'", "’") for line in LONG]}, "trained on 1"),
        ({"dev_9": [*LONG[:2], "Fine, two more coffees."]}, "trained on 1"),
        ({"test_9": LONG[:2], "train_9": LONG[2:]}, "trained on 1"),
        ({"test_9": OTHER}, "chosen on 1 of the test dialogues"),
    ],
)
def test_a_seen_dialogue_is_known_under_another_id_spelling_or_cut(now, message):
    with pytest.raises(UserError, match=message):
        require_unseen(trained_on(corpus(train_0=LONG, dev_0=OTHER)), corpus(**now), "key")


def test_a_short_dialogue_is_known_only_by_its_id():
    before = corpus(train_0=["Hi!"])
    require_unseen(trained_on(before), corpus(test_0=["Hi!"]), "key")
    moved = replace(before, dialogues=((replace(before.dialogues[0][0], split="test"),),))
    with pytest.raises(UserError, match="such as train_0"):
        require_unseen(trained_on(before), moved, "key")


def test_what_a_corpus_repeats_across_its_own_splits_is_no_fault_of_the_weights():
    repeating = corpus(train_0=LONG, dev_0=OTHER, test_0=LONG)
    require_unseen(trained_on(repeating), repeating, "key")
    with pytest.raises(UserError):
        require_unseen(trained_on(repeating), corpus(dev_0=OTHER, test_0=LONG), "key")


def test_an_encoder_trained_on_all_of_meld_serves_meld_and_not_the_sample(shared, sample):
    whole = load_corpus(shared / "data" / "meld-text")
    require_unseen(trained_on(whole), whole, "key")
    with pytest.raises(UserError, match="trained on 5 of the dev or test dialogues"):
        require_unseen(trained_on(whole), load_corpus(sample), "key")


@pytest.mark.parametrize("command", ["train", "tune"])
@pytest.mark.parametrize("feature", ["text", "knowledge"])
def test_the_commands_refuse_them_before_any_work(
    command, feature, recipe_file, models, manifest, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(models / "roberta", tmp_path / "leaky")
    seen = {
        "train": {name: keys for split in seen_record(manifest, SPLITS).values() for name, keys in split.items()},
        "dev": {},
    }
    write_record(folder / weights.RECORD, weights.FORMAT_VERSION, {"seen": seen})
    line = refusal(command, recipe_file, "--data", manifest.source, f"features.{feature}.model=leaky")
    assert f"features.{feature}.model: the Weights" in line and "trained on 5 of the dev or test" in line
    assert [path.name for path in tmp_path.iterdir()] == ["leaky"]
