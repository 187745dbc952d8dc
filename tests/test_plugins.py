"""Extractors, models and corpora from a loose file and from a notebook. test_examples.py has an installed package."""

import json
import linecache
import shutil
import sys
import types
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import ERC, erc, refusal, run

import erc_platform
from erc_platform.io.outputs import Output
from erc_platform.plugins.code import Code
from erc_platform.plugins.registry import REGISTRIES
from erc_platform.runs import Run
from erc_platform.testing import check_extractor, check_model

PLUGIN = '''
from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import erc_platform as erc


@cache
def scale():
    return 1.0


@erc.register
class Letters(erc.Extractor):
    """Counts letters."""

    kind: str = "letters"
    letters: str = "aeiou"
    reads = ("text",)

    def load(self, runtime):
        read = lambda turn: {"values": [scale() * turn.words().count(letter) for letter in self.letters]}
        return erc.per_turn(read, lambda rows: rows)


@erc.register
@dataclass(frozen=True)
class Plain(erc.ModelConfig):
    kind: str = "plain"
    bias: bool = True

    def build(self, inputs, classes):
        import torch

        class Network(torch.nn.Linear):
            def forward(self, batch):
                return super().forward(batch.features["letters"].values[:, 0])

        return Network(inputs["text"][0].size, classes, self.bias)
'''
RECIPE = "features: {letters: {kind: letters}}\ninputs: {text: letters}\nmodel: {kind: plain}\ntrain: {epochs: 2}"


def forget():
    for registry in REGISTRIES.values():
        registry.plugins.clear()


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(PLUGIN)
    Path("mine.yaml").write_text(RECIPE)
    yield
    forget()


def edit(old, new):
    assert old in (text := Path("mine.py").read_text())
    Path("mine.py").write_text(text.replace(old, new))


@pytest.mark.ray
def test_a_file_works_in_every_command_and_an_edit_is_noticed(cluster, corpus):
    words = ["--data", corpus, "--plugin", "mine.py", "compute={actors: 1, precision: fp32}"]
    assert erc("train", "mine.yaml", *words, "--out", "run").exit_code == 0
    assert erc("tune", "mine.yaml", *words, "--out", "sweep", "--trials", 2, "--seeds", 2).exit_code == 0
    assert not list(Path("run").rglob("*.py")) and "scale" not in Path("run/run.json").read_text()

    forget()
    assert erc("report", "run", "sweep").exit_code == 0 and erc("export", "run", "--out", "shared").exit_code == 0
    assert "needs the model 'plain', which is a plug-in. To add it, pass --plugin mine.py" in refusal(
        "predict", "shared", corpus
    )
    predict = ["predict", "shared", corpus, "--plugin", "mine.py", "--out", "found.parquet"]
    assert erc(*predict).exit_code == 0
    found, stored = pd.read_parquet("found.parquet").tail(12), Run.load("run").predictions()
    np.testing.assert_allclose(found.filter(like="p_"), stored.filter(like="p_"), atol=1e-5)

    edit("return 1.0", "return 2.0")
    assert "The code of the model 'plain' has changed" in refusal(*predict)  # It is in the same file.
    assert erc(*predict, "--allow-changed-plugins").exit_code == 0
    assert "holds a run with other settings" in refusal("train", "mine.yaml", *words, "--out", "run")
    assert erc("extract", "mine.yaml", *words).exit_code == 0
    sums = sorted(np.stack(pd.read_parquet(f)["values"]).sum() for f in Path("erc-store/features").iterdir())
    assert sums == [sums[0], 2 * sums[0]] and sums[0] > 0


def test_any_edit_to_a_files_code_changes_the_digests_of_its_kinds(monkeypatch, tmp_path):
    def digests():
        erc_platform.load_plugin("mine.py")
        return [REGISTRIES[noun].code_digest(kind) for noun, kind in (("extractor", "letters"), ("model", "plain"))]

    def changed(old, new):
        before = digests()
        edit(old, new)
        return [a != b for a, b in zip(before, digests(), strict=True)]

    assert changed('"""Counts letters."""', '"""Other words."""  # And a comment.') == [False, False]
    assert changed("self.bias)", "not self.bias)") == [True, True]
    assert changed("return 1.0", "import my_helper\n    return my_helper.SCALE") == [True, True]
    assert changed("my_helper.SCALE", "my_helper.SCALE * len(Letters.__doc__)") == [True, True]
    assert changed("Other words.", "Words that the code now reads.") == [True, True]
    monkeypatch.syspath_prepend(tmp_path)
    Path("my_helper.py").write_text("SCALE = 1")
    before = digests()
    Path("my_helper.py").write_text("SCALE = 2")
    assert digests()[0] != before[0] and "my_helper.py" in REGISTRIES["extractor"].plugins["letters"].code.files


HELPER = """
import functools, erc_platform as erc
RULES = []
def rule(function):
    RULES.append(function)
    return function
def bare(function):
    return lambda text: function(text)
def times(factor):
    return lambda function: lambda text: factor * function(text)
def wrapping(function):
    return functools.wraps(function)(lambda text: function(text) + 10)
def extractor(function):
    class Made(erc.Extractor):
        kind: str = "scored"
        def load(self, runtime):
            return function
    Made.__qualname__ = function.__name__
    return erc.register(Made)
"""
SCORED = """
@erc.register
class Scored(erc.Extractor):
    kind: str = "scored"
    def load(self, runtime):
        return score
"""
DECORATED = {
    "a table": """
RULES = []
@RULES.append
def first(text): return 10
def score(text): return RULES[0](text)""",
    "another module's table": """
from my_decorators import rule
import my_decorators
@rule
def first(text): return 10
def score(text): return my_decorators.RULES[0](text)""",
    "singledispatch": """
@functools.singledispatch
def score(text): return 0
@score.register(str)
def _(text): return 10""",
    "a function's attribute": """
def score(text): return score.rules[0](text)
score.rules = []
@score.rules.append
def first(text): return 10""",
    "a wrapper without wraps": """
from my_decorators import bare
@bare
def score(text): return 10""",
    "a decorator's argument": """
from my_decorators import times
@times(10)
def score(text): return 1""",
    "the wrapper's own code": """
def shifted(function):
    @functools.wraps(function)
    def wrapper(text): return function(text) + 10
    return wrapper
@shifted
def score(text): return 1""",
    "an imported wrapper's own code": """
from my_decorators import wrapping
@wrapping
def score(text): return 1""",
    "a class as the decorator": """
class Shifted:
    def __init__(self, function): functools.update_wrapper(self, function)
    def __call__(self, text): return self.__wrapped__(text) + 10
@Shifted
def score(text): return 1""",
    "a decorator that makes the class": """
from my_decorators import extractor
@extractor
def score(text): return 10""",
}


@pytest.mark.parametrize("place", ["file", "notebook"])
@pytest.mark.parametrize("case", DECORATED)
def test_an_edit_behind_a_decorator_changes_the_digest(case, place, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def result_and_digest(number):
        code = f"import functools, erc_platform as erc{DECORATED[case]}{'' if 'makes' in case else SCORED}"
        Path("mine.py").write_text(code.replace("10", number))
        Path("my_decorators.py").write_text(HELPER.replace("10", number) if "imported" in case else HELPER)
        linecache.clearcache()
        try:
            if place == "file":
                erc_platform.load_plugin("mine.py")
            else:
                exec(compile(Path("mine.py").read_text(), "mine.py", "exec"), {"__name__": "__main__"})
            score = REGISTRIES["extractor"].find("scored")().load(None)
            return score("text"), REGISTRIES["extractor"].code_digest("scored")["code"]
        finally:
            sys.modules.pop("my_decorators", None)

    first, again, edited = map(result_and_digest, ["10", "10", "20"])
    assert first == again and edited[0] != first[0]
    assert edited[1] != first[1]


def run_with(**recorded):
    plugin = {"type": "extractor", "kind": "letters", "remedy": "pass --plugin mine.py", **recorded}
    return Run(Output.at("run"), {"plugins": [plugin]}, {})


def test_a_run_of_version_0_2_0_accepts_its_unchanged_plug_in(caplog):
    old_run = run_with(code="638441efa616e4e6")  # As that version hashed PLUGIN.
    erc_platform.load_plugin("mine.py")
    old_run.require_same_plugins()
    assert "hashed only part of the code" in caplog.text
    edit("return 1.0", "return 2.0")
    erc_platform.load_plugin("mine.py")
    with pytest.raises(erc_platform.UserError, match="has changed since"):
        old_run.require_same_plugins()


def test_a_file_that_was_hashed_whole_keeps_its_digest_and_a_new_run_notices_an_added_function():
    Path("mine.py").write_text(PLUGIN.partition("@erc.register\n@dataclass")[0])
    erc_platform.load_plugin("mine.py")
    recorded = REGISTRIES["extractor"].describe("letters")
    assert recorded["code"] == "638441efa616e4e6"
    edit("@cache\n", "@cache\ndef added(): pass\n@cache\n")
    erc_platform.load_plugin("mine.py")
    with pytest.raises(erc_platform.UserError, match="has changed since"):
        run_with(**recorded).require_same_plugins()


CELL = """
import numpy as np, erc_platform as erc
TABLE = {"no": np.ones(2)}
def lookup(word):
    return TABLE.get(word, np.zeros(2))
@erc.register
class Lookup(erc.Extractor):
    kind: str = "lookup"
    size: int = 2
    reads = ("text",)
    def load(self, runtime):
        return erc.per_turn(lambda turn: {"values": sum(map(lookup, turn.words().split()))}, lambda rows: rows)
"""


def test_a_later_cell_that_changes_what_a_class_refers_to_changes_its_digest():
    def after(*cells):
        notebook = {"__name__": "__main__"}
        for cell in (CELL, *cells):
            exec(cell, notebook)
        return REGISTRIES["extractor"].code_digest("lookup")["code"]

    assert after() == after("unrelated = 1; words = 2; split = 3")
    edits = ["TABLE['no'][0] = 5", "def lookup(word): return np.ones(2)", CELL.replace("= 2", "= 3")]
    assert len({after(), *map(after, edits)}) == 4


@pytest.mark.ray
def test_a_class_with_no_file_reaches_the_workers_and_its_feature_is_a_ray_dataset(cluster, manifest):
    exec(CELL, notebook := {"__name__": "__main__"})
    overrides = {"features.text": {"kind": "lookup"}, "inputs.text": "text", "compute.actors": 1}
    feature = erc_platform.extract("m2er-text", manifest, overrides=overrides)["text"]
    expected = [sum(map(notebook["lookup"], u.text.split())) for u in manifest]
    np.testing.assert_array_equal(feature.to_numpy(), expected)
    rows = {(row["dialogue_id"], row["utterance_id"]): row for row in feature.to_ray().take_all()}
    for u, vector in zip(manifest, expected, strict=True):
        row = rows.pop((u.dialogue_id, u.utterance_id))
        assert (row["split"], row["label"], list(row["values"])) == (u.split, u.label, list(vector))
    assert not rows


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import erc_platform as erc", "import erc_platform as erc\n1 / 0", "mine.py, line 8: ZeroDivisionError"),
        ("def scale():", "def scale(:", "SyntaxError"),
        ("@erc.register\n", "", "registers nothing"),
        ('kind: str = "letters"', 'kind: str = "text"', "which is built in"),
        ('kind: str = "letters"', "", "needs a `kind`"),
        ("@dataclass(frozen=True)\n", "", "needs @dataclass"),
        ('kind: str = "plain"', 'kind: str = "other"', "no model of the kind 'plain'. Choose from ssean"),
    ],
)
def test_a_wrong_plug_in_gets_one_message(old, new, message, corpus):
    edit(old, new)
    assert message in refusal("train", "mine.yaml", "--data", corpus, "--plugin", "mine.py")


def test_a_plug_ins_settings_are_checked_like_any_other(corpus):
    words = ["train", "mine.yaml", "--data", corpus, "--plugin", "mine.py", "--dry-run"]
    assert "unknown key model.bais. Did you mean bias?" in refusal(*words, "model.bais=true")
    assert "Did you mean letters?" in refusal(*words, "features.letters.leters=a")
    assert "model.bias is 7" in refusal(*words, "model.bias=7")


def test_opening_a_run_imports_nothing_that_it_names_or_holds(shared, tmp_path):
    source = next((shared / "released" / "v1").rglob("run.json")).parent
    folder = shutil.copytree(source, tmp_path / "run", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    for place in (folder, tmp_path):
        (place / "evil.py").write_text("open('ran', 'w')")
    plugin = {"type": "model", "kind": "evil", "code": "0", "remedy": "pass --plugin evil.py"}
    (folder / "run.json").write_text(json.dumps(json.loads((folder / "run.json").read_text()) | {"plugins": [plugin]}))
    Path("in.csv").write_text("dialogue_id,text\n1,Hello")
    assert "needs the model 'evil'" in run(*ERC, "predict", folder, "in.csv", status=2) and not Path("ran").exists()


class Faulty(erc_platform.Extractor):
    kind: str = "faulty"
    fault: str
    reads = ("text",)

    def load(self, runtime):
        def extract(dialogues):
            values = {
                "batch mates": lambda turn: [len(dialogues)],
                "one size": lambda turn: [1] * len(turn.text),
                "absent": lambda turn: [1],
            }[self.fault]
            return [erc_platform.Row({"values": values(turn)}) for turns in dialogues for turn in turns]

        return extract


@pytest.mark.parametrize(("fault", "rule"), [("batch mates", "other dialogues"), ("one size",) * 2, ("absent",) * 2])
def test_the_extractors_contract_catches_a_fault(fault, rule, manifest):
    with pytest.raises(AssertionError, match=rule):
        check_extractor(Faulty(fault=fault), manifest)


@pytest.mark.parametrize(
    ("spoil", "rule"),
    [
        (lambda logits, batch: logits - logits.mean(dim=0), "other dialogues"),
        (lambda logits, batch: logits + batch.labels[:, None], "read the labels"),
        (lambda logits, batch: logits / batch.features["text"].mask, "finite"),
        (lambda logits, batch: batch.pad(logits), "need logits"),
    ],
)
def test_the_models_contract_catches_a_fault(spoil, rule):
    class Network(torch.nn.Linear):
        def forward(self, batch):
            return spoil(super().forward(batch.features["text"].values[:, 0]), batch)

    @dataclass(frozen=True)
    class Config(erc_platform.ModelConfig):
        def build(self, inputs, classes):
            return Network(5, classes)

    with pytest.raises(AssertionError, match=rule):
        check_model(Config())


@pytest.mark.parametrize("kind", ["ssean", "m2er", "ensemble", "text_cnn", "bclstm", "dialogue_rnn"])
def test_the_built_in_models_keep_the_same_contract(kind):
    check_model(REGISTRIES["model"].find(kind)())


def test_an_edit_anywhere_in_a_package_changes_its_digest(tmp_path, monkeypatch):
    (package := tmp_path / "my_package").mkdir()
    for name, text in {"__init__.py": "", "words.txt": "a", "other.py": "X = 1"}.items():
        (package / name).write_text(text)
    module = types.ModuleType("my_package")
    module.__file__, module.__path__ = str(package / "__init__.py"), [str(package)]
    monkeypatch.setitem(sys.modules, "my_package", module)
    seen = set()
    for name, text in [("words.txt", "a"), ("words.txt", "b"), ("other.py", "X = 2")]:
        (package / name).write_text(text)
        seen.add(Code.of(type("Mine", (), {"__module__": "my_package"})).digest)
    assert len(seen) == 3
