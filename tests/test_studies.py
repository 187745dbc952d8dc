import re

import pytest
import tiny
from support import erc, refusal

from erc_platform.errors import UserError
from erc_platform.runs.study import BUILT_IN, load_study

PAPERS_TABLES = [name for name in BUILT_IN if "-table" in name]


def test_the_speech_studys_rows_differ_in_their_feature_or_its_centring_alone():
    recipes = load_study("speech-features")[1].values()
    rows = {(r.features[r.inputs.audio[0]], r.train.centre_speakers) for r in recipes}
    assert len(rows) == 6 and len({(r.model, r.train.class_weights, r.train.metric) for r in recipes}) == 1


@pytest.mark.parametrize("name", PAPERS_TABLES)
def test_a_papers_table_has_distinct_rows_and_small_twins(name):
    for small in (False, True):
        study, recipes = load_study(name, small=small)
        assert len({recipe.model_dump_json() for recipe in recipes.values()}) == len(recipes)
        assert study.reference in recipes and all(row.paper for row in study.rows)
        papers = [recipe.name for recipe in recipes.values() if recipe.model.kind in ("ssean", "m2er")]
        assert {each.endswith("-small") for each in papers} == {small}


@pytest.mark.parametrize("name", PAPERS_TABLES)
def test_each_quoted_figure_is_in_a_row_of_the_paper(name, shared):
    lines = (shared / "papers" / f"{name.partition('-')[0]}.txt").read_text().splitlines()
    rows = [set(map(float, re.findall(r"\t(\d+\.?\d*)", line))) for line in lines]
    for figures in (figures for row in load_study(name)[0].rows for figures in row.paper.values()):
        quoted = {figures.weighted_f1, figures.accuracy, *figures.f1.values()} - {None}
        assert any(quoted <= row for row in rows), figures


@pytest.mark.parametrize("name", ["ssean-table4", "ssean-table6", "ssean-table8", "ssean-table9"])
@pytest.mark.parametrize(
    ("corpus", "rate", "sizes"),
    [
        ("meld", 1e-4, [600, 300, 300, 600]),
        ("iemocap", 3e-4, [100] * 4),
        ("iemocap-4-classes-session-1", 3e-4, [100] * 4),
    ],
)
def test_each_corpus_gets_the_papers_settings_for_it(name, corpus, rate, sizes):
    for recipe in load_study(name, corpus=corpus)[1].values():
        assert [getattr(recipe.model, f"{role}_size") for role in ("text", "audio", "video", "knowledge")] == sizes
        assert recipe.train.learning_rate == rate


def test_the_command_line_beats_the_row_and_the_row_the_study(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: m2er\n")
    (tmp_path / "study.yaml").write_text(
        "set: {train.epochs: 1, train.seed: 1, train.patience: 1}\n"
        "rows:\n- {name: 007, recipe: mine.yaml, set: {train: {seed: 2}, train.patience: 2}}\n"
    )
    ((_, recipe),) = load_study(str(tmp_path / "study.yaml"), ["train.patience=3"])[1].items()
    assert (recipe.train.epochs, recipe.train.seed, recipe.train.patience) == (1, 2, 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is not a study"),
        ("row: [{name: a, recipe: m2er}]", "row: unknown key"),
        ("rows: [{name: a, recipe: m2er}, {name: b, recipy: m2er}]", r"rows\.2\.recipy: unknown key"),
        ("rows: [{name: a, recipe: m2er}, {name: a, recipe: ssean}]", "2 rows are named 'a'"),
        ("rows: [{name: a}]", "no row has a recipe"),
        ("reference: b\nrows: [{name: a, recipe: m2er}]", "'b' is not the name of a row"),
        ("rows: [{name: a, recipe: m3er}]", "row 'a': m3er is neither"),
        ("rows: [{name: a, recipe: m2er, set: {train.epoch: 1}}]", r"row 'a': .*unknown key train\.epoch\."),
    ],
)
def test_a_wrong_study_names_the_cause(tmp_path, content, message):
    (tmp_path / "bad.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        load_study(str(tmp_path / "bad.yaml"))


def test_every_row_is_checked_before_any_work(recipe_file, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = f"rows:\n- {{name: One, recipe: {recipe_file}}}\n- {{name: Two words, recipe: {recipe_file}, set: %s}}"
    (study := tmp_path / "study.yaml").write_text(rows % "{features.text.model: /nowhere}")
    assert "cannot get the model /nowhere" in refusal("study", study, "--data", corpus)
    assert "Choose from: one, two-words" in refusal("study", study, "--data", corpus, "--only", "three")
    assert "neither a study file nor a built-in study (m2er-table4" in refusal("study", "table", "--data", corpus)
    output = erc("study", study, "--data", corpus, "--only", "one", "--dry-run", *tiny.FINETUNE).stdout
    assert re.search(r"One .* fine-tune .* extract compare.* 5 of 5", output)
    assert list(tmp_path.iterdir()) == [study]
