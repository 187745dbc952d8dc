"""Words what is wrong with a recipe's settings, by the key that a user would write."""

from __future__ import annotations

import json
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from erc_platform.recipe.schema import FineTuning, Recipe

UNKNOWN = ("extra_forbidden", "unexpected_keyword_argument")


def explain(error: ValidationError, settings: dict[str, Any]) -> str:
    # A misspelt key also makes the right one missing; the misspelling is the cause.
    problem: Any = min(error.errors(), key=lambda problem: problem["type"] == "missing")
    parts = [str(part) for part in problem["loc"]]
    # pydantic puts the kind into the path, after `model` and after a feature's name.
    tag = {"model": 1, "features": 2}.get(parts[0]) if parts else None
    kind = parts.pop(tag) if tag is not None and len(parts) > tag else None
    key, message = ".".join(parts), problem["msg"].removeprefix("Value error, ")
    match problem["type"], parts:
        case fault, [*_, last] if fault in UNKNOWN:
            known = _keys_beside(parts, kind)
            close = get_close_matches(last.lower(), known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Known here: {', '.join(known)}."
            return f"unknown key {key}. {hint}"
        case "model_type", ["finetune", name]:
            return f"unknown key {key}. Settings go under a text feature's name, as in finetune.text.{name}."
        case "union_tag_not_found", ["features", *_]:
            named = [str(name) for name, v in settings["features"].items() if isinstance(v, dict) and "kind" in v]
            return f"unknown key {key}. The features are {', '.join(named)}; a new one needs a kind."
        case "missing", _:
            return f"{key} is missing. Add it, or start from a built-in recipe with `extends:`."
        case "value_error", ["search", *_]:
            return f"{key}: {message}."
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
