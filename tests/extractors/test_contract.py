"""What every registered extractor must do."""

from typing import get_args

import numpy as np
import pytest
import tiny
from running import cosine, load

from erc_platform.extractors import AnyExtractor
from erc_platform.extractors.contract import Row, Turn

KINDS = [extractor.model_fields["kind"].default for extractor in get_args(AnyExtractor)]


@pytest.fixture(params=KINDS)
def case(request, recipe_file, manifest, filled_store):
    """An extractor, and the corpus's train dialogues as it sees them."""
    method = tiny.passes(tiny.recipe(recipe_file), manifest, filled_store)[request.param].method
    dialogues = []
    for dialogue in manifest.split("train").dialogues:
        rows = filled_store.read_rows(method.upstream, dialogue) if method.upstream else [Row()] * len(dialogue)
        dialogues.append([Turn(**method.inputs(u), upstream=row) for u, row in zip(dialogue, rows, strict=True)])
    return method.extractor, dialogues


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


def test_no_row_depends_on_its_batch_mates(case):
    extractor, dialogues = case
    alone = load(extractor, batch_size=1)
    expected = [row for dialogue in dialogues for row in alone([dialogue])]
    for row, wanted in zip(load(extractor, batch_size=7)(dialogues), expected, strict=True):
        for name, value in wanted.columns.items():
            if isinstance(value, np.ndarray):
                np.testing.assert_allclose(row.columns[name], value, rtol=1e-3, atol=1e-4)
            else:
                assert row.columns[name] == value


def test_nothing_to_read_is_absent(case):
    extractor, _ = case
    turn = Turn(upstream=Row(status="absent", reason="no file")) if extractor.upstream else Turn()
    assert [row.status for row in load(extractor)([[turn, turn]])] == ["absent", "absent"]


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "bf16"), *(pytest.param("cuda", precision, marks=pytest.mark.gpu) for precision in ("fp32", "bf16"))],
)
def test_other_hardware_gives_nearly_the_same_values(case, device, precision):
    extractor, dialogues = case
    precision = precision if extractor.uses_bf16 else "fp32"
    rows = load(extractor, device=device, precision=precision)(dialogues[:1])
    for row, wanted in zip(rows, load(extractor)(dialogues[:1]), strict=True):
        assert set(row.columns) == set(wanted.columns)
        if "values" in row.columns:
            assert row.columns["values"].dtype == np.float32
            assert cosine(row.columns["values"], wanted.columns["values"]) > 0.999


def test_readers_that_run_ahead_change_no_row(case):
    extractor, dialogues = case
    for row, wanted in zip(load(extractor, readers=3)(dialogues), load(extractor)(dialogues), strict=True):
        assert (row.status, row.reason) == (wanted.status, wanted.reason)
        np.testing.assert_equal(dict(row.columns), dict(wanted.columns))
