"""With random labels and copies of any kind, every protocol scores at chance.

The oracle knows which rows are copies, since the tests make them. A model that remembers each train row's label scores
100% on the copies that leak, and at chance on all other rows.
"""

import random
import shutil
import wave
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from erc_platform.corpora import load_corpus
from erc_platform.corpora.folds import make_folds
from erc_platform.corpora.seen_records import anonymised, require_unseen, seen_record
from erc_platform.errors import UserError
from erc_platform.pretrained.weights import Weights

LABELS = ["anger", "fear", "joy", "sadness"]
COLUMNS = ["dialogue_id", "speaker", "text", "label", "item"]


def english_line(draw, fewest=4, most=7):
    words = ("".join(draw.choices("abcdefghijklmnop", k=draw.randint(2, 6))) for _ in range(draw.randint(fewest, most)))
    return " ".join(words).capitalize().replace("a", "a'", 1) + draw.choice(".!?")


def chinese_line(draw):
    return "".join(chr(0x4E00 + draw.randrange(2000)) for _ in range(draw.randint(4, 12))) + "。"


def conversations(draw, line=english_line, count=80):
    """Each call has its own two speakers, and `item` is the row's true identity."""
    rows = [
        (f"call{n}", f"call{n}-{turn % 2}", line(draw), draw.choice(LABELS), f"{n}/{turn}")
        for n in range(count)
        for turn in range(draw.randint(4, 8))
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def regrouped(rows, draw):
    shuffled = rows.sample(frac=1, random_state=draw.randrange(1000))
    return shuffled.assign(dialogue_id=[f"mix{n // 6}" for n in range(len(rows))])


TEXT_COPIES = {
    "unchanged": lambda rows, draw: rows,
    "without punctuation": lambda rows, draw: rows.assign(text=rows.text.str.replace(r"['.!?。]", "", regex=True)),
    "upper case": lambda rows, draw: rows.assign(text=rows.text.str.upper()),
    "last turn dropped": lambda rows, draw: rows[rows.duplicated("dialogue_id", keep="last")],
    "joined in threes": lambda rows, draw: rows.assign(
        dialogue_id=(pd.factorize(rows.dialogue_id)[0] // 3).astype(str)
    ),
    "regrouped": regrouped,
}


def copy_of(rows, kind, draw):
    copies = TEXT_COPIES[kind](rows, draw)
    return copies.assign(dialogue_id="copy-" + copies.dialogue_id, speaker="copy-" + copies.dialogue_id)


def resplit(corpus, protocol):
    return [corpus] if protocol == "drawn" else [fold.manifest for fold in make_folds(corpus, protocol)]


def assert_at_chance(manifests, item_of):
    """A model that remembers train's labels knows none of dev or test, and one that remembers dev's none of test."""
    right = []
    for manifest in manifests:
        train, dev, test = (
            [(item_of(row), row.label) for row in manifest.split(split) if row.label]
            for split in ("train", "dev", "test")
        )
        assert len(train) > len(test) > 0 and dev
        assert dict(train).keys().isdisjoint(dict(dev + test)) and dict(dev).keys().isdisjoint(dict(test))
        right += [dict(train).get(item, LABELS[0]) == label for item, label in test]
    assert np.mean(right) < 0.25 + 4 * np.sqrt(2 * 0.25 * 0.75 / len(right))


@pytest.mark.parametrize("protocol", ["drawn", 5, "room"])
@pytest.mark.parametrize("line", [english_line, chinese_line])
@pytest.mark.parametrize("kind", TEXT_COPIES)
def test_copied_text_scores_at_chance(kind, line, protocol):
    draw = random.Random(f"{kind} {line.__name__} {protocol}")
    rows = conversations(draw, line)
    rows = pd.concat([rows, copy_of(rows, kind, draw)], ignore_index=True)
    rows["room"] = rows.dialogue_id.map({name: draw.randrange(5) for name in rows.dialogue_id})
    items = dict(zip(rows.text, rows["item"], strict=True))
    assert_at_chance(resplit(load_corpus(rows.drop(columns="item")), protocol), lambda row: items[row.text])


def write_babble(path, seed):
    """Noise whose loudness and spectrum keep changing, as speech's do, between two short pauses."""
    generator = np.random.default_rng(seed)
    bursts = [np.convolve(generator.normal(size=800), generator.normal(size=12), "same") for _ in range(12)]
    samples = np.pad(np.concatenate([burst * generator.uniform(0.2, 1) for burst in bursts]), 1600)
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes((20_000 * samples / np.abs(samples).max()).astype(np.int16).tobytes())
    return path


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root, draw = tmp_path_factory.mktemp("clips"), random.Random(0)
    for number in range(40):
        write_babble(root / draw.choice(LABELS) / f"{number}.wav", number)
    return root


MEDIA_COPIES = {
    "wav": None,
    "flac": ["-metadata", "title=copy"],
    "mp3": ["-ar", 44100, "-ac", 2],
    "ogg": ["-af", "volume=0.3,adelay=200", "-q:a", 8],
}


@pytest.mark.parametrize("ending", MEDIA_COPIES)
def test_copied_clips_score_at_chance(ending, clips, ffmpeg, tmp_path):
    root = shutil.copytree(clips, tmp_path / "clips")
    copies = {file: file.with_name(f"{file.stem} (1).{ending}") for file in root.rglob("*.wav")}
    if options := MEDIA_COPIES[ending]:
        inputs = [word for file in copies for word in ("-i", file)]
        ffmpeg(*inputs, *(word for n, copy in enumerate(copies.values()) for word in ("-map", n, *options, copy)))
    else:
        for file, copy in copies.items():
            shutil.copyfile(file, copy)

    def item_of(row):
        return Path(row.audio_path).stem.removesuffix(" (1)")

    folders = load_corpus(root)
    assert "40 of the dialogues repeat another" in " ".join(folders.remarks)
    # Here each copy is given to another speaker than its original.
    table = folders.to_pandas()[["audio_path", "label"]].assign(speaker=[f"s{n % 7}" for n in range(80)])
    for corpus, protocol in [
        (folders, "drawn"),
        (folders, 5),
        *((load_corpus(table), p) for p in ("drawn", 5, "speaker")),
    ]:
        assert_at_chance(resplit(corpus, protocol), item_of)


def test_different_clips_and_dialogues_are_no_copies(clips):
    assert not any("repeat" in remark for remark in load_corpus(clips).remarks)
    rows = conversations(random.Random(0))
    rows.loc[rows.drop_duplicates("dialogue_id").index, "text"] = "Hello, how may I help?"
    corpus = load_corpus(rows.drop(columns="item"))
    assert corpus.remarks == () and all(row.label for row in corpus)


def test_given_splits_are_kept_and_their_overlap_is_in_the_protocol():
    rows = conversations(draw := random.Random(0), count=20).drop(columns="item")
    table = pd.concat([rows.assign(split="train"), copy_of(rows, "upper case", draw).assign(split="test")])
    corpus = load_corpus(table)
    assert all(row.label for row in corpus) and "with rows that repeat in dev or test" in corpus.protocol
    assert f"{len(rows)} train or dev rows repeat a held-out row" in corpus.remarks[-1]


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("line", [english_line, chinese_line, lambda draw: english_line(draw, 2, 3)])
@pytest.mark.parametrize("kind", TEXT_COPIES)
def test_weights_that_saw_copies_are_refused_and_others_are_not(kind, line, exported):
    draw = random.Random(kind)
    rows, unrelated = (conversations(draw, line).drop(columns="item") for _ in range(2))
    seen = seen_record(load_corpus(copy_of(rows, kind, draw)), ("train", "dev"))
    weights = Weights(Path("weights"), {"seen": anonymised(seen) if exported else seen})
    require_unseen(weights, load_corpus(unrelated), "key")
    with pytest.raises(UserError, match="were trained on"):
        require_unseen(weights, load_corpus(rows), "key")


def speakers_by_split(corpus):
    return [{row.speaker for row in corpus.split(split)} for split in ("train", "dev", "test")]


@pytest.fixture
def acted():
    files = [f"{actor}_{take}.wav" for actor in "abcdefghij" for take in range(6)]
    return pd.DataFrame({"audio": files, "actor": [file[0] for file in files], "name": files, "label": LABELS * 15})


def test_the_actor_is_the_speaker_and_a_files_name_is_not(acted):
    corpus = load_corpus(acted)
    assert sorted(map(len, speakers_by_split(corpus))) == [1, 1, 8]
    assert len(make_folds(corpus, "actor")) == 10

    for names in (acted.name, acted.name.str.removesuffix(".wav"), [f"clip {n}" for n in range(60)]):
        corpus = load_corpus(acted.rename(columns={"actor": "voice"}).assign(name=names))
        assert "--column speaker=HEADER" in " ".join(corpus.remarks)
        assert "speaker" not in corpus.protocol + make_folds(corpus, 5)[0].manifest.protocol


@pytest.mark.parametrize("content", ["audio", "text"])
def test_an_id_for_each_row_changes_no_split(acted, content):
    table = acted[["audio", "actor", "label"]]
    with_ids = table.assign(dialogue_id=table.audio.str.removesuffix(".wav")).rename(columns={"audio": content})
    assert speakers_by_split(load_corpus(with_ids)) == speakers_by_split(load_corpus(table))
