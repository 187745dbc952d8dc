from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from support import erc, refusal

import erc_platform
from erc_platform.extractors import Precomputed
from erc_platform.testing import check_extractor


@pytest.fixture
def frame(manifest, tmp_path, monkeypatch):
    """Shuffled, with numbers for utterance ids, and without the first utterance."""
    monkeypatch.chdir(tmp_path)
    rows = manifest.to_pandas()[["dialogue_id", "utterance_id"]].astype({"utterance_id": int})
    return rows.assign(values=list(np.random.default_rng(0).random((len(rows), 3)))).iloc[1:].sample(frac=1)


def words(path):
    return [
        f"features.mine={{kind: precomputed, path: {path}}}",
        "inputs={text: mine, audio: [], video: [], knowledge: []}",
    ]


def stored(path, recipe_file, manifest, store):
    tiny.extract_here(recipe := tiny.recipe(recipe_file, *words(path)), manifest, store, ["mine"])
    return erc_platform.extract(recipe, manifest, store=store.uri, progress=False)["mine"]


def test_vectors_and_sequences_are_found_by_their_ids_in_either_format(frame, recipe_file, manifest, store):
    frame.to_parquet("vectors.parquet")
    frame.assign(values=[[v, 2 * v] for v in frame["values"]]).to_parquet("sequences.parquet")
    for row in frame.itertuples():
        Path("npy", row.dialogue_id).mkdir(parents=True, exist_ok=True)
        np.save(f"npy/{row.dialogue_id}/{row.utterance_id}.npy", row.values)
    expected = np.stack([np.full(3, np.nan), *frame.sort_index()["values"]]).astype(np.float32)
    for path in ("vectors.parquet", "npy"):
        np.testing.assert_array_equal(stored(path, recipe_file, manifest, store).to_numpy(), expected)
        check_extractor(Precomputed(path=path), manifest)
    np.testing.assert_array_equal(
        stored("sequences.parquet", recipe_file, manifest, store).to_numpy()[:, 1], 2 * expected
    )


def test_new_content_is_read_again_and_a_moved_file_is_not(frame, recipe_file, manifest, store):
    frame.to_parquet("a.parquet")
    first = stored("a.parquet", recipe_file, manifest, store).spec.folder
    Path("a.parquet").rename("b.parquet")
    assert stored("b.parquet", recipe_file, manifest, store).spec.folder == first
    frame.assign(values=frame["values"] * 2).to_parquet("b.parquet")
    assert stored("b.parquet", recipe_file, manifest, store).spec.folder != first


def test_predicting_needs_the_new_inputs_own_vectors(frame, recipe_file, corpus, manifest, store, tmp_path):
    frame.to_parquet("v.parquet")
    run = tiny.trained(tiny.recipe(recipe_file, *words("v.parquet")), manifest, store, tmp_path / "run")
    assert "--vectors mine=PATH" in refusal("predict", run, corpus)
    Path("v.parquet").rename("moved.parquet")
    assert erc("predict", run, corpus, "--vectors", "mine=moved.parquet", "--out", "out.parquet").exit_code == 0
    found, expected = pd.read_parquet("out.parquet").tail(12), pd.read_parquet(run / "predictions.parquet")
    np.testing.assert_allclose(found.filter(like="p_"), expected.filter(like="p_"), atol=1e-5)
    frame.assign(values=[[1.0]] * len(frame)).to_parquet("short.parquet")
    assert "the model needs (3,)" in refusal("predict", run, corpus, "--vectors", "mine=short.parquet")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: pd.concat([f, f[:1]]), "is there twice"),
        (lambda f: f.rename(columns={"values": "v"}), "no column values"),
        (lambda f: f.assign(values=[[1.0, 2.0], *f["values"][1:]]), "has the shape"),
        (lambda f: f.assign(values=f["values"] * np.inf), "finite numbers"),
        (lambda f: f.assign(values="[1, 2]"), "finite numbers"),
        (lambda f: f[:0], "holds no vector"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(spoil, message, frame, recipe_file, manifest, store):
    spoil(frame).to_parquet("v.parquet")
    with pytest.raises(erc_platform.UserError, match=message):
        stored("v.parquet", recipe_file, manifest, store)


def test_a_pickle_is_never_loaded(frame, recipe_file, corpus):
    Path("npy/train_0").mkdir(parents=True)
    np.save("npy/train_0/0.npy", np.array([{"a": 1}], object))
    assert "is not an array of numbers" in refusal("extract", recipe_file, "--data", corpus, *words("npy"))
    assert "neither a Parquet file" in refusal("extract", recipe_file, "--data", corpus, *words("nowhere"))
