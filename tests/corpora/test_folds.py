import random
from collections import Counter

import pandas as pd
import pytest

from erc_platform.corpora import load_corpus
from erc_platform.corpora.folds import make_folds
from erc_platform.errors import UserError


def conversations(seed, casts):
    draw = random.Random(seed)
    rows = [
        {"dialogue_id": n, "speaker": draw.choice(cast), "text": f"{n} {turn}", "label": draw.choice(["x", "y", ""])}
        for n, cast in enumerate(casts)
        for turn in range(draw.randint(3, 6))
    ]
    return pd.DataFrame(rows)


def speakers(fold, split):
    return {u.speaker for u in fold.manifest.split(split) if u.label or split != "test"}


@pytest.mark.parametrize("by", [2, 4, "speaker"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "casts", [["ab", "cd", "ef", "gh"] * 6, ["ab", "bc", "cd", "de", "ea"] * 6], ids=["apart", "linked"]
)
def test_every_row_is_tested_once_and_no_dialogue_is_split(casts, seed, by):
    corpus = load_corpus(conversations(seed, casts))
    folds = make_folds(corpus, by)
    assert Counter(key for fold in folds for key in fold.held_out) == Counter(
        (u.dialogue_id, u.utterance_id) for u in corpus
    )
    tested = Counter(
        (u.dialogue_id, u.utterance_id, u.label) for f in folds for u in f.manifest.split("test") if u.label
    )
    assert tested == Counter((u.dialogue_id, u.utterance_id, u.label) for u in corpus if u.label)
    apart = by == "speaker" or "gh" in casts
    for fold in folds:
        assert all(len({u.split for u in dialogue}) == 1 for dialogue in fold.manifest.dialogues)
        assert speakers(fold, "dev") and ("no tested speaker in train" in fold.manifest.protocol) == apart
        assert speakers(fold, "test").isdisjoint(speakers(fold, "train") | speakers(fold, "dev")) == apart
        assert speakers(fold, "dev").isdisjoint(speakers(fold, "train")) or "gh" not in casts


def test_lone_clips_with_no_speakers_are_dealt_out_by_label_whatever_their_order(voices):
    frame = pd.read_csv(voices).drop(columns="speaker")
    first, second = (make_folds(load_corpus(each), 6) for each in (frame, frame.sample(frac=1, random_state=0)))
    assert [fold.held_out for fold in first] == [fold.held_out for fold in second]
    assert all(set(Counter(u.label for u in fold.manifest.split("test")).values()) == {3} for fold in first)


@pytest.mark.parametrize(
    ("by", "names", "dev"), [("ROOM", ["Room-1", "Room-2"], "speaker"), ("take", list("012"), "dialogue")]
)
def test_a_column_names_the_folds_and_dev_is_drawn_as_they_are(voices, by, names, dev):
    folds = make_folds(load_corpus(voices), by)
    assert [fold.name for fold in folds] == names and folds[0].manifest.protocol.endswith(f"by {dev}")
    assert all(speakers(f, "dev").isdisjoint(speakers(f, "train")) == (dev == "speaker") for f in folds)


def test_a_folds_name_stays_within_its_folder(voices):
    frame = pd.read_csv(voices).replace({"take": {0: "../a", 1: "a/..", 2: "…"}})
    names = [fold.name for fold in make_folds(load_corpus(frame), "take")]
    assert len(set(names)) == 3 and not any(set(name) & set("./") for name in names)


@pytest.mark.parametrize(
    ("by", "cause"),
    [
        (1, "must be 2 to 100"),
        (50, "has 6 distinct labelled dialogues"),
        ("rooms", "Give a number, half, turns, gaps or speaker"),
        ("half", "--column split=half"),
        ("turns", "is in several folds"),
        ("gaps", "has no fold"),
        ("speaker", "0 labelled dialogues left"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(by, cause):
    frame = conversations(0, ["a"] * 6).assign(label="x")
    frame = frame.assign(half=frame.dialogue_id.mod(2).map({0: "train", 1: "test"}), turns=frame.index % 2)
    frame = frame.assign(gaps=frame.dialogue_id.where(frame.dialogue_id > 0), speaker=frame.turns.map({0: "a", 1: "b"}))
    with pytest.raises(UserError, match=cause):
        make_folds(load_corpus(frame), by)
