"""Several labels to a row, and continuous targets, as people write them."""

import json

import numpy as np
import pandas as pd
import pytest

from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.errors import UserError
from erc_platform.recipe import load_recipe
from erc_platform.workflows.corpus_fit import with_labels

NAN = np.nan


def table(**columns):
    rows = len(next(iter(columns.values())))
    return pd.DataFrame({"dialogue_id": range(rows), "text": [f"line {n}" for n in range(rows)], **columns})


def encoded(manifest):
    return manifest.targets.encode(u.label for u in manifest)


@pytest.mark.parametrize(
    ("columns", "mapped"),
    [
        *(({"label": ["joy", f"Joy{between}fear", "fear", None]}, None) for between in (";", ", ", "|", " + ", "/")),
        ({"label": ["['joy']", "['joy', 'fear']", "['fear']", "NA"]}, None),
        ({"label": [["joy"], ["fear", "joy"], ["fear"], None]}, None),
        ({"first": ["joy", "joy", "fear", ""], "second": ["", "fear", "", ""]}, "first, second"),
        ({"Joy": [1, 1, 0, None], "Fear": [False, True, True, None]}, "joy,fear"),
    ],
)
def test_several_labels(columns, mapped):
    manifest = load_corpus(table(**columns), column={"label": mapped} if mapped else None)
    assert (manifest.task, manifest.labels) == ("multilabel", ("fear", "joy"))
    np.testing.assert_array_equal(encoded(manifest), [[0, 1], [1, 1], [1, 0], [NAN, NAN]])


def test_an_empty_list_is_a_row_with_none_of_the_labels(tmp_path):
    rows = table(labels=[["joy", "fear"], [], ["joy"]]).to_dict("records")
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert encoded(load_corpus(tmp_path / "rows.jsonl")).tolist() == [[1, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    ("columns", "options", "names"),
    [
        ({"label": [2.5, -1, None]}, {}, ("label",)),
        ({"label": ["2,50", "-1", "NA"]}, {}, ("label",)),
        ({"Valence": ["2,5", "−1", ""]}, {}, ("valence",)),
        ({"label": list("abc"), "valence": [2.5, -1, None]}, {"task": "continuous"}, ("valence",)),
        ({"label": list("abc"), "mood": [2.5, -1, None]}, {"column": {"label": "mood"}}, ("mood",)),
    ],
)
def test_one_continuous_target(columns, options, names):
    manifest = load_corpus(table(**columns), **options)
    assert (manifest.task, manifest.labels) == ("continuous", names)
    np.testing.assert_array_equal(encoded(manifest), [[2.5], [-1], [NAN]])


@pytest.mark.parametrize(
    ("columns", "options", "labels"),
    [
        ({"label": ["happy, excited", "sad", "sad"]}, {}, ("happy, excited", "sad")),
        ({"label": [1, 2, 2.0]}, {}, ("1", "2")),
        ({"label": ["a", "b", "b"], "valence": [1.5, 2, 3]}, {}, ("a", "b")),
        ({"label": [0.5, 1.5, 1.5]}, {"task": "classes"}, ("0.5", "1.5")),
        ({"label": ["a", "a;b", "a"]}, {"task": "classes"}, ("a", "a;b")),
    ],
)
def test_classes_stay_classes(columns, options, labels):
    manifest = load_corpus(table(**columns), **options)
    assert (manifest.task, manifest.labels) == ("classes", labels)


@pytest.mark.parametrize(
    ("usual", "others"),
    [
        ("1", ["+1", "01", "1.0", "+01,00", "\uff11"]),
        ("+1", ["1"]),
        ("-1", ["\u22121", "\u20131", "-01.0"]),
        ("0", ["-0", "+0", "00"]),
        ("0.5", [".5", "0,50", "5e-1"]),
        ("10", ["1e1", "010"]),
    ],
)
def test_spellings_of_one_number_are_one_class(usual, others):
    manifest = load_corpus(table(label=["2", *others, usual, usual]), task="classes")
    assert set(manifest.labels) == {usual, "2"}
    assert [u.label for u in manifest] == ["2", *[usual] * (len(others) + 2)]
    assert any(f"{others[0]} as {usual}" in remark for remark in manifest.remarks)


def test_numbers_match_by_value_in_listed_labels_and_in_several_labels():
    listed = load_corpus(table(label=["+1", "\u22121", "01"]), labels=["-1", "1"])
    assert [u.label for u in listed] == ["1", "-1", "1"]
    several = load_corpus(table(label=["1;2", "01", "2.0;1"]), task="multilabel")
    assert encoded(several).tolist() == [[1, 1], [1, 0], [1, 1]]
    columns = load_corpus(table(a=["+1", "0"], b=["00", "1"]), column={"label": "a,b"})
    assert [u.label for u in columns] == ["a", "b"]


def test_numbers_keep_their_spelling_and_order_and_listed_codes_stay_apart():
    assert load_corpus(table(label=["0", "+1", "-1", "08"])).labels == ("+1", "-1", "0", "08")
    codes = load_corpus(table(label=["1.10", "1.1"]), labels=["1.1", "1.10"])
    assert [u.label for u in codes] == ["1.10", "1.1"]


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"label": ["2,5", "3", "1,4"]}, {}, "may be a decimal number, or the numbers of two labels"),
        ({"label": ["2.5", "3.1", "high"]}, {}, "line 2: label is 'high', not a number"),
        ({"a": [1], "b": [2]}, {"column": {"label": "a,c"}}, "no column c"),
        ({"label": ["a"]}, {"task": "regression"}, "Choose from: classes, multilabel, continuous"),
    ],
)
def test_what_is_unclear_is_refused(columns, options, cause):
    with pytest.raises(UserError, match=cause):
        load_corpus(table(**columns), **options)


@pytest.mark.parametrize(
    ("columns", "ignored", "rest"),
    [
        ({"valence": [1, 2, None], "arousal": [3, None, 5]}, "valence", [[3], [NAN], [5]]),
        ({"label": ["a;b", "a", "b"]}, "a", [[1], [NAN], [1]]),
    ],
)
def test_a_task_survives_a_manifest_that_pandas_saved_and_loses_ignored_labels(tmp_path, columns, ignored, rest):
    write_manifest(manifest := load_corpus(table(**columns, room=[1, 2, 1])), file := tmp_path / "m.parquet")
    pd.read_parquet(file).to_parquet(file)
    again = load_corpus(file)
    assert (again.targets, again.dialogues) == (manifest.targets, manifest.dialogues)
    assert [u.extra for u in again] == [{"room": room} for room in "121"]
    np.testing.assert_array_equal(
        encoded(with_labels(load_recipe("m2er", [f"ignore_labels=[{ignored}]"]), again)), rest
    )
