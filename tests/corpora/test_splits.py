import random
from collections import Counter, defaultdict
from itertools import product

import pytest

from erc_platform.corpora import splits as drawing
from erc_platform.corpora.content_keys import keys_within_corpus
from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.overlap import copy_groups
from erc_platform.io.digests import digest

SHARES = {"dev": 0.1, "test": 0.1}


def draw_splits(dialogues, shares, seed):
    copies = copy_groups(keys_within_corpus(dialogues), dialogues)
    splits, remarks = drawing.draw_splits(dialogues, shares, seed, copies)
    return splits, [*drawing.remarks_on_copies(copies, splits), *remarks]


def dialogue(name, text, labels="ab", audio=None):
    return [Utterance("", name, str(n), n, "", f"{text} {n}", label, audio) for n, label in enumerate(labels)]


def coverage(dialogues, splits):
    found = {(splits[d[0].dialogue_id], u.label) for d in dialogues for u in d}
    return sum(split == "train" for split, _ in found), len(found)


@pytest.mark.parametrize("seed", range(3))
def test_distinct_dialogues_that_share_their_labels_are_split_as_in_the_first_release(seed):
    ranked = sorted((f"d{n}" for n in range(47)), key=lambda name: digest([seed, name]))
    expected = dict(zip(ranked, ["train", *["dev"] * 5, *["test"] * 5, *["train"] * 36], strict=True))
    assert draw_splits([dialogue(name, name) for name in sorted(ranked)], SHARES, seed) == (expected, [])


@pytest.mark.parametrize("seed", range(5))
def test_duplicates_stay_on_one_side_and_the_shares_hold(seed):
    draw, sides = random.Random(seed), defaultdict(set)
    scripts = {f"d{n}": draw.randrange(60) for n in range(200)}
    forms = ["We have been over this, number {}.", "WE HAVE BEEN OVER THIS NUMBER {}!"]
    clips = {name: f"{name}.wav" if seed % 2 else None for name in scripts}
    splits, (remark,) = draw_splits(
        [dialogue(n, draw.choice(forms).format(s), audio=clips[n]) for n, s in scripts.items()], SHARES, seed
    )
    for name, script in scripts.items():
        sides[script].add(splits[name])
    assert all(len(side) == 1 for side in sides.values()) and "repeat another" in remark
    assert Counter(splits.values()) == pytest.approx({"train": 160, "dev": 20, "test": 20}, abs=2)


def test_recordings_of_one_sentence_are_no_duplicates_unless_they_are_one_file():
    dialogues = [dialogue(f"d{n}", "Fine.", "a", f"{n // 2}.wav") for n in range(40)]
    splits, _ = draw_splits(dialogues, SHARES, 0)
    assert Counter(splits.values()) == {"train": 32, "dev": 4, "test": 4}
    assert all(splits[f"d{n}"] == splits[f"d{n + 1}"] for n in range(0, 40, 2))


@pytest.mark.parametrize("seed", range(40))
def test_labels_are_covered_as_well_as_by_trying_every_split(seed):
    draw = random.Random(seed)
    dialogues = [dialogue(f"d{n}", n, draw.sample("abcde", draw.randint(1, 3))) for n in range(draw.randint(3, 7))]
    names = [d[0].dialogue_id for d in dialogues]
    every = (sides for sides in product(["train", "dev", "test"], repeat=len(names)) if len(set(sides)) == 3)
    splits, _ = draw_splits(dialogues, SHARES, seed)
    assert coverage(dialogues, splits) == max(coverage(dialogues, dict(zip(names, s, strict=True))) for s in every)
    assert len(set(splits.values())) == 3


def test_a_rare_label_reaches_every_split_by_exchange_and_a_rarer_one_is_named():
    dialogues = [dialogue(f"d{n}", n, "ab" + "c" * (n < 3) + "d" * (n == 9)) for n in range(100)]
    splits, remarks = draw_splits(dialogues, SHARES, 0)
    assert {splits[f"d{n}"] for n in range(3)} == {"train", "dev", "test"} and splits["d9"] == "train"
    assert Counter(splits.values()) == {"train": 80, "dev": 10, "test": 10}
    assert remarks == [f"Too few dialogues have 'd' for the {split} split to get one." for split in SHARES]
