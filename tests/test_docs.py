"""The manual's commands, snippets and links. A tiny random model stands in for the real one."""

import inspect
import re
import shlex
from pathlib import Path

import pytest
import tiny
import typer
from support import ROOT, erc

import erc_platform
from erc_platform.cli import app
from erc_platform.corpora.fake import write_meld
from erc_platform.plugins.registry import REGISTRIES
from erc_platform.recipe import load_recipe
from erc_platform.runs.study import load_study

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """The words after `erc` in its shell blocks, and the same for a job that stands for a command."""
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    text = re.sub(r"ray job submit -- jobs/(\w+)\.py", r"erc \1 --data x", text)
    for name, value in re.findall(r'^(\w+)="(.*)"$', text, re.MULTILINE):
        text = text.replace(f"${name}", value)
    return [shlex.split(line, comments=True)[1:] for line in text.splitlines() if line.lstrip().startswith("erc ")]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ERC_DATA", "MELD.Raw")
    yield
    for registry in REGISTRIES.values():
        registry.plugins.clear()


@each_page
def test_every_command_has_real_options_recipes_and_keys(page):
    for name, *words in commands(page):
        options = typer.main.get_command(app).commands[name].make_context(name, words).params
        if name == "study":
            load_study(options["name"], options["overrides"] or (), options["small"])
        elif "recipe" in options and not options["recipe"].startswith("examples/"):
            load_recipe(options["recipe"], options["overrides"] or ())
    for text in blocks(page, "yaml"):
        Path("file.yaml").write_text(text)
        (load_study if "rows:" in text else load_recipe)("file.yaml")


@each_page
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (linked := page.parent / target if target else page).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def test_the_references_have_every_command_and_name_with_its_arguments():
    manual, reference = ((ROOT / "docs" / f"{name}.md").read_text() for name in ("commands", "api"))
    assert set(re.findall(r"^erc (\w+)", manual, re.MULTILINE)) == set(typer.main.get_command(app).commands)
    assert [name for name in erc_platform.__all__ if f"`{name}" not in reference] == []
    for name, arguments in re.findall(r"^\| `(\w+)\(([^`]+)\)` \|", reference, re.MULTILINE):
        named = set(re.findall(r"(?:^|, )\**(\w+)", arguments))
        assert named <= set(inspect.signature(getattr(erc_platform, name)).parameters)


@pytest.mark.ray
def test_the_tutorial_and_then_every_python_snippet_runs(cluster, tmp_path, monkeypatch):
    tiny.write_roberta(tmp_path / "models" / "FacebookAI" / "roberta-base")
    monkeypatch.setenv("ERC_MODELS", str(tmp_path / "models"))
    write_meld(Path("MELD.Raw"), tiny.dialogues({"train": [5, 6], "dev": [4], "test": [4]}))
    tutorial = ROOT / "docs" / "tutorial.md"
    Path("chat.csv").write_text(*blocks(tutorial, "csv"))
    for words in (words for words in commands(tutorial) if words[0] != "download"):  # test_download.py has a server.
        assert (result := erc(*words)).exit_code == 0, result.output
    assert "You came back!" in result.stdout and "train.focal_gamma" in Path("report.html").read_text()
    for page in PAGES:
        names = {"__name__": "__main__"}
        for snippet in blocks(page, "python"):
            exec(compile(snippet, page.name, "exec"), names)
    assert len(list(tmp_path.glob("runs/*"))) == 6
