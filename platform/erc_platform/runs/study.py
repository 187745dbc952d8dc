"""A study: the rows of one table, each a recipe with overrides, and the figures that a paper reports for them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, ValidationError, model_validator

from erc_platform.errors import UserError
from erc_platform.recipe import Recipe, load_recipe
from erc_platform.recipe.files import BUILT_IN as RECIPES
from erc_platform.recipe.files import find_recipe, read_yaml
from erc_platform.recipe.section import Section

FORMAT_VERSION = 1
RECORD = "study.json"
BUILT_IN = {
    path.stem: path for path in sorted((Path(__file__).parents[1] / "recipe" / "builtin" / "studies").glob("*.yaml"))
}

Percent = Annotated[float, Field(ge=0, le=100)]


def slug(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.casefold()).strip("-")[:60] or "row"


class Figures(Section):
    """On the test split."""

    weighted_f1: Percent | None = None
    uar: Percent | None = None
    macro_f1: Percent | None = None
    micro_f1_without_neutral: Percent | None = None
    ccc: Percent | None = None
    accuracy: Percent | None = None
    f1: dict[str, Percent] = Field(default_factory=dict)


class StudyRow(Section):
    name: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
    recipe: str | None = None
    """None for a system that is only quoted."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Values by dotted recipe key."""
    paper: dict[str, Figures] = Field(default_factory=dict)
    """By corpus."""


class Study(Section):
    title: Annotated[str, Field(coerce_numbers_to_str=True)] = ""
    seeds: PositiveInt = 5
    set: dict[str, Any] = Field(default_factory=dict)
    """For every row."""
    set_by_corpus: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """For every row, on that corpus under any protocol."""
    reference: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """The row that the others are tested against; by default the first that is measured."""
    test_rows: dict[str, PositiveInt] = Field(default_factory=dict)
    """By corpus, the utterances in the paper's test split. A table says so when its own differ."""
    rows: Annotated[tuple[StudyRow, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _named_once(self) -> Self:
        names = Counter(row.name for row in self.rows)
        if (common := names.most_common(1)[0])[1] > 1:
            raise ValueError(f"{common[1]} rows are named {common[0]!r}")
        if self.reference is not None and self.reference not in names:
            raise ValueError(f"the reference {self.reference!r} is not the name of a row")
        if not any(row.recipe for row in self.rows):
            raise ValueError("no row has a recipe")
        return self


def load_study(
    source: str,
    overrides: Sequence[str] = (),
    small: bool = False,
    corpus: str = "",
    values: Sequence[tuple[str, Any]] = (),
) -> tuple[Study, dict[str, Recipe]]:
    """A built-in study's name or a YAML file, and each row's recipe. `small` takes built-in recipes' -small forms."""
    path = BUILT_IN.get(source.lower(), Path(source).expanduser())
    if not path.is_file():
        raise UserError(f"{source} is neither a study file nor a built-in study ({', '.join(BUILT_IN)}).")
    if not isinstance(settings := read_yaml(path), dict):
        raise UserError(f"{path} is not a study: it must hold `rows:`, each with a name and a recipe.")
    try:
        study = Study.model_validate({"title": path.stem} | {k: v for k, v in settings.items() if v is not None})
    except ValidationError as error:
        first = min(error.errors(), key=lambda problem: problem["type"] in ("missing", "too_short"))
        key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
        cause = "unknown key" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
        raise UserError(f"Study {source}: {f'{key}: ' if key else ''}{cause}.") from error

    shared = [*study.set.items(), *study.set_by_corpus.get(corpus.partition("-")[0], {}).items()]
    recipes = {}
    for row in study.rows:
        if row.recipe:
            name = smaller if small and (smaller := f"{row.recipe.lower()}-small") in RECIPES else row.recipe
            try:
                file = name if name.lower() in RECIPES else str(find_recipe(name, path.parent))
                recipes[row.name] = load_recipe(file, overrides, [*shared, *row.set.items(), *values])
            except UserError as error:
                raise UserError(f"Study {source}, row {row.name!r}: {error}") from error
    return study, recipes
