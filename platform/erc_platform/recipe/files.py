"""Reads recipes from YAML, applies `key=value` overrides, and words what is wrong with them."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from erc_platform.errors import UserError
from erc_platform.recipe.schema import FineTuning, Recipe

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parents[1] / "recipes").glob("*.yaml"))}


def load_recipe(source: str, overrides: Sequence[str] = (), values: Sequence[tuple[str, Any]] = ()) -> Recipe:
    """A built-in recipe's name or a YAML file, with `values` by dotted key, then overrides like `train.epochs=5`."""
    path = find_recipe(source, Path())
    name = re.sub(r"[^\w.-]+", "-", path.stem).strip(".-") or "recipe"
    settings = _read(path, ())
    for key, setting in values:
        settings = _merge(settings, _nested(key, setting))
    for item in overrides:
        key, equals, value = item.partition("=")
        if not equals or not all(key.split(".")):
            raise UserError(f"{item!r} is not an override. Write key=value, such as train.epochs=5.")
        settings = _merge(settings, _nested(key, _parse(value, f"The value of {key}")))
    return _validate({"name": name, **settings}, source)


def override(recipe: Recipe, values: dict[str, Any]) -> Recipe:
    """A copy with other values under some dotted keys."""
    settings = recipe.model_dump(mode="json")
    for key, value in values.items():
        settings = _merge(settings, _nested(key, value))
    return _validate(settings, recipe.name)


def dump_recipe(recipe: Recipe) -> str:
    """YAML with every default written out, so that it means the same under a later release."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output, yaml.width = False, False, 1000  # type: ignore[assignment]
    yaml.dump(recipe.model_dump(mode="json"), text)
    return text.getvalue()


def find_recipe(source: str, folder: Path) -> Path:
    if source.lower() in BUILT_IN:
        return BUILT_IN[source.lower()]
    if (path := folder / Path(source).expanduser()).is_file():
        return path.resolve()
    raise UserError(f"{source} is neither a recipe file nor a built-in recipe ({', '.join(sorted(BUILT_IN))}).")


def _read(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path in children:
        raise UserError(f"{path} extends itself. Break the circle.")
    if not isinstance(settings := read_yaml(path), dict):
        raise UserError(f"{path} is not a recipe: it must hold keys such as `extends: ssean`.")
    if (parent := settings.pop("extends", None)) is None:
        return settings
    inherited = _read(find_recipe(str(parent), path.parent), (*children, path))
    inherited.pop("name", None)
    # A section left empty changes nothing, but `finetune: null` asks for frozen encoders.
    return _merge(inherited, {key: value for key, value in settings.items() if value is not None or key == "finetune"})


def read_yaml(path: Path) -> Any:
    try:
        return _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error


def _parse(text: str | bytes, source: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "it is not UTF-8 text"
        raise UserError(f"{source} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}: {cause}.") from error


def _nested(key: str, value: Any) -> Any:
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def _merge(base: Any, change: Any) -> Any:
    """Mappings merge key by key, unless the kind changes: one kind's settings mean nothing to another."""
    if isinstance(base, dict) and isinstance(change, dict) and change.get("kind") in (None, base.get("kind")):
        return {**base, **{key: _merge(base.get(key), value) for key, value in change.items()}}
    return change


def _validate(settings: dict[str, Any], source: str) -> Recipe:
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] == "missing")
        raise UserError(f"Recipe {source}: {_explain(first, settings)}") from error


def _explain(problem: Any, settings: dict[str, Any]) -> str:
    parts = [str(part) for part in problem["loc"]]
    # pydantic puts the kind into the path, after `model` and after a feature's name.
    tag = {"model": 1, "features": 2}.get(parts[0]) if parts else None
    kind = parts.pop(tag) if tag is not None and len(parts) > tag else None
    key = ".".join(parts)
    if problem["type"] == "model_type" and len(parts) == 2 and parts[0] == "finetune":
        return f"unknown key {key}. Settings go under a text feature's name, as in finetune.text.{parts[1]}."
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        known = _keys_beside(parts, kind)
        close = get_close_matches(parts[-1].lower(), known, n=1)
        return f"unknown key {key}. " + (f"Did you mean {close[0]}?" if close else f"Known here: {', '.join(known)}.")
    if problem["type"] == "union_tag_not_found" and parts[0] == "features":
        named = [name for name, value in settings["features"].items() if isinstance(value, dict) and "kind" in value]
        return f"unknown key {key}. The features are {', '.join(map(str, named))}; a new one needs a kind."
    if problem["type"] == "missing":
        return f"{key} is missing. Add it, or start from a built-in recipe with `extends:`."
    if parts[:1] == ["search"] and problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}."
    message = problem["msg"].removeprefix("Value error, ")
    value = "" if isinstance(problem["input"], dict) else f" is {json.dumps(problem['input'], default=str)}"
    return f"{key}{value}: {message}." if key else f"{message}."


def _keys_beside(parts: list[str], kind: str | None) -> list[str]:
    schema = Recipe.model_json_schema()
    if kind:
        kinds = (d["properties"] for d in schema["$defs"].values() if "kind" in d.get("properties", ()))
        return list(next(properties for properties in kinds if properties["kind"]["const"] == kind))
    if len(parts) == 1:
        return ["extends", *schema["properties"]]
    if parts[0] == "finetune":
        return list(FineTuning.model_fields)
    return list(schema["$defs"][schema["properties"][parts[0]]["$ref"].rpartition("/")[2]]["properties"])
