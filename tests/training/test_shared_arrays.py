import gc
import tempfile

import pytest
import tiny
import torch

from erc_models.batch import collate
from erc_platform.training import data
from erc_platform.training.shared_arrays import remove_unused


def test_mapped_features_equal_those_in_memory_and_are_read_once(
    recipe_file, manifest, filled_store, tmp_path, monkeypatch
):
    experiment = tiny.experiment(tiny.recipe(recipe_file, *tiny.M2ER), manifest, filled_store)
    expected = data.load_split(experiment, "train")
    monkeypatch.setattr(data, "SHARED_FROM_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    first = data.load_split(experiment, "train")
    remove_unused()
    monkeypatch.setattr(data, "padded", lambda *_: pytest.fail("read again"))
    for one, other, plain in zip(first, data.load_split(experiment, "train"), expected, strict=True):
        for name, feature in plain.features.items():
            torch.testing.assert_close([vars(one.features[name]), vars(other.features[name])], [vars(feature)] * 2)

    del first, one, other
    gc.collect()
    remove_unused()
    assert [file.name for file in tmp_path.glob("*/*")] == ["lock"]


def test_what_memory_could_not_cache_is_read_from_the_store_when_needed(
    recipe_file, manifest, filled_store, tmp_path, monkeypatch
):
    experiment = tiny.experiment(tiny.recipe(recipe_file, *tiny.M2ER), manifest, filled_store)
    expected = collate(data.load_split(experiment, "train"))
    monkeypatch.setattr(data, "SHARED_FROM_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    sizes = []
    for share in (0, 1e-7, 1):
        monkeypatch.setattr(data, "COPIED_SHARE", share)
        found = collate(data.load_split(experiment, "train"))
        for name, feature in expected.features.items():
            torch.testing.assert_close(vars(found.features[name]), vars(feature))
        sizes.append(sum(file.stat().st_size for file in tmp_path.glob("*/*.values")))
        remove_unused()
    assert sizes[0] == 0 and sizes[1] < sizes[2]
