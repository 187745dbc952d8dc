"""What every registered extractor must do."""

import threading
import time

import numpy as np
import pytest
import tiny
import torch
from running import cosine, load
from torch.utils._pytree import tree_leaves

from erc_platform.extractors import BUILT_IN, Precomputed
from erc_platform.extractors import base as contract
from erc_platform.extractors.base import Row, Turn
from erc_platform.testing import check_extractor

KINDS = [extractor.model_fields["kind"].default for extractor in BUILT_IN if extractor is not Precomputed]
"""That one is tried in test_precomputed.py."""
HALVED = [e.model_fields["kind"].default for e in BUILT_IN if e.uses_bf16]
ON_GPU = [*HALVED, "elmo"]
"""The tiny recipe's faces need no network. The detectors are tried in test_gpu.py."""
WITH_READERS = ["spectrogram", "speech", "faces", "face_frames", "face_cnn3d"]


@pytest.fixture(params=KINDS)
def case(request, recipe_file, manifest, filled_store):
    """An extractor, and the corpus's train dialogues as it sees them."""
    spec = tiny.tasks(tiny.recipe(recipe_file), manifest, filled_store)[request.param].spec
    dialogues = []
    for dialogue in manifest.split("train").dialogues:
        rows = filled_store.read_rows(spec.upstream, dialogue) if spec.upstream else [Row()] * len(dialogue)
        dialogues.append([Turn(**spec.inputs(u), upstream=row) for u, row in zip(dialogue, rows, strict=True)])
    return spec.extractor, dialogues


def test_a_row_for_each_utterance_with_its_status(case):
    extractor, dialogues = case
    rows = load(extractor)(dialogues)
    expected = ["ok"] * 18
    if extractor.kind not in ("text", "tokens", "elmo", "commonsense", "knowledge"):
        expected[4], expected[8] = "absent", "unreadable"
    assert [row.status for row in rows] == expected
    for row in rows:
        assert set(row.columns) == (set(extractor.columns) if row.status == "ok" else set())
        assert bool(row.reason) == (row.status != "ok")


@pytest.mark.parametrize("kind", KINDS)
def test_it_keeps_the_contract_that_plug_ins_are_held_to(kind, recipe_file, manifest):
    features = tiny.recipe(recipe_file).features
    check_extractor(features[kind], manifest.split("dev"), features)


@pytest.mark.parametrize(
    ("case", "device", "precision"),
    [
        *((kind, "cpu", "bf16") for kind in HALVED),
        *(pytest.param(kind, "cuda", "fp32", marks=pytest.mark.gpu) for kind in ON_GPU),
        *(pytest.param(kind, "cuda", "bf16", marks=pytest.mark.gpu) for kind in HALVED),
    ],
    indirect=["case"],
)
def test_other_hardware_gives_nearly_the_same_values(case, device, precision):
    extractor, dialogues = case
    outputs = set()

    def note(module, inputs, output):
        outputs.update((leaf.device.type, leaf.dtype) for leaf in tree_leaves(output) if isinstance(leaf, torch.Tensor))

    with torch.nn.modules.module.register_module_forward_hook(note):
        rows = load(extractor, device=device, precision=precision)(dialogues[:1])
    assert (device, torch.bfloat16 if precision == "bf16" else torch.float32) in outputs
    for row, wanted in zip(rows, load(extractor)(dialogues[:1]), strict=True):
        assert set(row.columns) == set(wanted.columns)
        if "values" in row.columns:
            assert row.columns["values"].dtype == np.float32
            assert cosine(row.columns["values"], wanted.columns["values"]) > 0.999
        else:  # Rounding may swap a random model's beams, but not their number.
            assert [len(value) for value in row.columns.values()] == [len(value) for value in wanted.columns.values()]


@pytest.mark.parametrize("case", WITH_READERS, indirect=True)
def test_readers_that_run_ahead_change_no_row(case, monkeypatch):
    extractor, dialogues = case
    expected, threads, ahead = load(extractor)(dialogues), set(), contract._ahead

    def watched(work, *args):
        return ahead(lambda turn: threads.add(threading.current_thread()) or work(turn), *args)

    monkeypatch.setattr(contract, "_ahead", watched)
    for row, wanted in zip(load(extractor, readers=3)(dialogues), expected, strict=True):
        assert (row.status, row.reason) == (wanted.status, wanted.reason)
        np.testing.assert_equal(dict(row.columns), dict(wanted.columns))
    assert threads and threading.current_thread() not in threads


def test_the_same_readers_serve_every_call_and_none_outlasts_a_failure():
    threads, reading = set(), []

    def read(turn):
        threads.add(threading.current_thread())
        reading.append(turn)
        time.sleep(0.01)
        reading.remove(turn)
        return {"values": 1 / len(turn.text)}

    extract, turns = contract.per_turn(read, lambda rows: rows, readers=3), [Turn(text="a")] * 20
    for _ in range(3):
        assert len(extract([turns])) == 20
    with pytest.raises(ZeroDivisionError):
        extract([[Turn(), *turns]])
    assert len(threads) <= 3 and not reading
