"""Reads recipes from YAML, and applies `key=value` overrides."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from erc_platform.errors import UserError
from erc_platform.recipe.schema import Recipe
from erc_platform.recipe.validation import explain

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "builtin").glob("*.yaml"))}


def load_recipe(source: str, overrides: Sequence[str] = (), values: Sequence[tuple[str, Any]] = ()) -> Recipe:
    """A built-in recipe's name or a YAML file, with `values` by dotted key, then overrides like `train.epochs=5`."""
    path = find_recipe(source, Path())
    name = re.sub(r"[^\w.-]+", "-", path.stem).strip(".-") or "recipe"
    return _changed({"name": name, **_read(path, ())}, source, overrides, values)


def _changed(
    settings: dict[str, Any], source: str, overrides: Sequence[str], values: Iterable[tuple[str, Any]]
) -> Recipe:
    for key, setting in values:
        settings = _merge(settings, _nested(key, setting))
    for item in overrides:
        key, equals, value = item.partition("=")
        if not equals or not all(key.split(".")):
            raise UserError(f"{item!r} is not an override. Write key=value, such as train.epochs=5.")
        settings = _merge(settings, _nested(key, _parse(value, f"The value of {key}")))
    return validate_recipe(settings, source)


def load_recipes(sources: Sequence[str], overrides: Sequence[str]) -> list[Recipe]:
    """An override of a feature goes to the recipes that have it, or to all if the overrides give its kind."""
    known = [_read(find_recipe(source, Path()), ()).get("features") for source in sources]
    defined = {named[1] for item in overrides if (named := re.match(r"features\.([^.=]+)(\.kind=|=.*kind)", item))}
    chosen: list[list[str]] = [[] for _ in sources]
    for item in overrides:
        feature = named[1] if (named := re.match(r"features\.([^.=]+)", item)) else None
        having = [own for own, names in zip(chosen, known, strict=True) if isinstance(names, dict) and feature in names]
        for own in chosen if feature in defined or not having else having:
            own.append(item)
    return [load_recipe(source, own) for source, own in zip(sources, chosen, strict=True)]


def override(recipe: Recipe, values: Mapping[str, Any], overrides: Sequence[str] = ()) -> Recipe:
    """A copy with other `values` under some dotted keys, and then with overrides like `train.epochs=5`."""
    return _changed(recipe.model_dump(mode="json"), recipe.name, overrides, values.items())


def dump_recipe(recipe: Recipe) -> str:
    """YAML with every default written out, so that it means the same under a later release."""
    return as_yaml(recipe.model_dump(mode="json"))


def as_yaml(settings: Mapping[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output, yaml.width = False, False, 1000  # type: ignore[assignment]
    yaml.dump(settings, text)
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


def validate_recipe(settings: dict[str, Any], source: str) -> Recipe:
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        raise UserError(f"Recipe {source}: {explain(error, settings)}") from error
