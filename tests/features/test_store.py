import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny

from erc_platform.errors import UserError
from erc_platform.extractors import Text
from erc_platform.extractors.base import Row
from erc_platform.features.coverage import Coverage
from erc_platform.features.extraction import ShardWriter


@pytest.fixture
def recipe(recipe_file):
    return tiny.recipe(recipe_file)


def test_pandas_reads_every_feature_without_the_package(recipe, manifest, filled_store):
    keys = sorted((u.dialogue_id, u.utterance_id) for u in manifest)
    for name, step in tiny.tasks(recipe, manifest, filled_store).items():
        table = pd.read_parquet(filled_store.folder(step.spec))
        assert Path(filled_store.folder(step.spec)).name.startswith(f"{name}-")
        assert list(table.columns[:4]) == ["dialogue_id", "utterance_id", "status", "reason"]
        assert sorted(zip(table.dialogue_id, table.utterance_id, strict=True)) == keys
        if name == "compare":
            assert np.stack(table[table.status == "ok"]["values"]).shape == (len(keys) - 2, 6373)


def test_after_an_edit_a_reader_sees_one_version_and_undoing_it_computes_nothing(recipe, manifest, store):
    def stored():
        files = Path(store.folder(spec)).rglob("*.parquet")
        by_pattern, by_folder = pd.concat(map(pd.read_parquet, files)), pd.read_parquet(store.folder(spec))
        assert len(by_pattern) == len(by_folder) == 30
        return by_folder.set_index(["dialogue_id", "utterance_id"])["values"]["train_0", "0"].tolist()

    spec = tiny.extract_here(recipe, manifest, store, ["text"])["text"]
    before, first = stored(), manifest.dialogues[0]
    edited = replace(manifest, dialogues=((replace(first[0], text="Changed."), *first[1:]), *manifest.dialogues[1:]))
    tiny.extract_here(recipe, edited, store, ["text"])
    assert stored() != before
    assert store.read(spec, first)["values"][0].as_py() == before

    assert store.missing(spec, manifest.dialogues) == []
    store.make_current(spec, manifest.dialogues)
    assert stored() == before


def test_ids_that_are_no_file_names_stay_apart(recipe, manifest, store):
    names = ["../x", "a/b", "a.b", "A.B", "_a", "🙂", "x" * 400]
    odd = replace(manifest, dialogues=tuple((replace(manifest.dialogues[0][0], dialogue_id=name),) for name in names))
    spec = tiny.extract_here(recipe, odd, store, ["text"])["text"]
    assert sorted(pd.read_parquet(store.folder(spec)).dialogue_id) == sorted(names)


@pytest.mark.parametrize("error", [MemoryError, FloatingPointError])
def test_errors_are_raised_and_never_stored(recipe, manifest, store, monkeypatch, error):
    def extract(dialogues):
        if error is MemoryError:
            raise error
        return [Row({"values": np.float32([np.nan])}) for dialogue in dialogues for _ in dialogue]

    monkeypatch.setattr(Text, "load", lambda self, runtime: extract)
    with pytest.raises(error):
        tiny.extract_here(recipe, manifest, store, ["text"])
    assert len(tiny.tasks(recipe, manifest, store, ["text"])["text"].todo) == len(manifest.dialogues)


def test_an_emptied_file_is_missing_and_a_damaged_one_is_named(recipe, manifest, store):
    spec, first = tiny.extract_here(recipe, manifest, store, ["text"])["text"], manifest.dialogues[0]
    file = Path(store.folder(spec), f"{spec.stem(first)}.parquet")
    file.write_bytes(b"")
    assert store.missing(spec, manifest.dialogues) == [first]
    file.write_bytes(b"no parquet here")
    with pytest.raises(UserError, match=f"{file.name} is damaged"):
        store.read(spec, first)


def test_a_later_format_is_refused(recipe, manifest, store):
    spec = tiny.tasks(recipe, manifest, store, ["compare"])["compare"].spec
    store.create(spec)
    Path(store.folder(spec), "_feature.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match="format version 2"):
        store.missing(spec, manifest.dialogues)


def test_a_node_that_cannot_see_the_store_says_so(recipe, manifest, store):
    spec = tiny.tasks(recipe, manifest, store, ["compare"])["compare"].spec
    with pytest.raises(UserError, match="cannot see the store"):
        ShardWriter(spec, store)(manifest.dialogues)


def test_a_checkpoint_that_lacks_weights_or_a_vocabulary_is_refused(recipe_file, manifest, store, tmp_path):
    tiny.write_roberta(folder := tmp_path / "deeper")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "num_hidden_layers": 6}))
    recipe = tiny.recipe(recipe_file, f"features.text.model={folder}")
    with pytest.raises(UserError, match=r"features\.text: .*deeper does not load.*lacks 16 of"):
        tiny.extract_here(recipe, manifest, store, ["text"])
    for name in ("vocab.json", "merges.txt"):
        (folder / name).unlink()
    with pytest.raises(UserError, match="no tokenizer files"):
        tiny.extract_here(recipe, manifest, store, ["text"])


def test_a_mostly_masked_split_stops_training(recipe, manifest, filled_store):
    spec = tiny.tasks(recipe, manifest, filled_store)["compare"].spec
    coverage = Coverage.of(spec, manifest, filled_store)
    assert coverage.statuses() == {"ok": 28, "absent": 1, "unreadable": 1}
    coverage.require_most()
    coverage.counts["dev", "unreadable", "bad bytes"] = 8
    with pytest.raises(UserError, match=r"features\.compare: only 7 of 15 dev rows have it \(8 bad bytes\)"):
        coverage.require_most()


def test_the_index_spares_the_files_and_is_made_again_if_damaged(recipe, manifest, store, monkeypatch):
    spec = tiny.extract_here(recipe, manifest, store, ["compare"])["compare"]
    rows = pd.read_parquet(store.folder(spec)).fillna("")
    expected = Counter(zip(rows.dialogue_id.str.split("_").str[0], rows.status, rows.reason, strict=True))
    opened, read = [], store.read
    monkeypatch.setattr(store, "read", lambda *arguments: opened.append(arguments) or read(*arguments))

    def files_opened(part):
        opened.clear()
        counts = Coverage.of(spec, part, store).counts
        splits = {u.split for u in part}
        assert {(*key[:2], key[2] or ""): n for key, n in counts.items()} == {
            key: n for key, n in expected.items() if key[0] in splits
        }
        return len(opened)

    assert [files_opened(part) for part in (manifest.split("dev"), manifest, manifest, manifest.split("dev"))] == [
        3,
        7,
        0,
        0,
    ]
    Path(store.folder(spec), "_index.arrow").write_bytes(b"ARROW1")
    assert [files_opened(manifest), files_opened(manifest)] == [10, 0]
    assert len(pd.read_parquet(store.folder(spec))) == len(rows)
