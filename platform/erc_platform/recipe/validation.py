"""Explains what is wrong with a recipe's settings, by the key that a user would write."""

from __future__ import annotations

import json
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from erc_platform.plugins.registry import EXTRACTORS, MODELS
from erc_platform.recipe.schema import FineTuning, Recipe

UNKNOWN = ("extra_forbidden", "unexpected_keyword_argument")


def explain(error: ValidationError, settings: dict[str, Any]) -> str:
    # A misspelt key also makes the right one missing; the misspelling is the cause.
    problem: Any = min(error.errors(), key=lambda problem: problem["type"] == "missing")
    parts = [str(part) for part in problem["loc"]]
    key, message = ".".join(parts), problem["msg"].removeprefix("Value error, ")
    match problem["type"], parts:
        case fault, [*_, last] if fault in UNKNOWN:
            known = _keys_beside(parts, settings)
            close = get_close_matches(last.lower(), known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Known here: {', '.join(known)}."
            return f"unknown key {key}. {hint}"
        case "model_type", ["finetune", name]:
            return f"unknown key {key}. Settings go under a text feature's name, as in finetune.text.{name}."
        case "no_kind", ["features", *_]:
            named = [str(name) for name, v in settings["features"].items() if isinstance(v, dict) and "kind" in v]
            return f"unknown key {key}. The features are {', '.join(named)}; a new one needs a kind."
        case "missing", _:
            return f"{key} is missing. Add it, or start from a built-in recipe with `extends:`."
        case "value_error", ["search", *_]:
            return f"{key}: {message}."
    value = "" if isinstance(problem["input"], dict) else f" is {json.dumps(problem['input'], default=str)}"
    return f"{key}{value}: {message}." if key else f"{message}."


def _keys_beside(parts: list[str], settings: dict[str, Any]) -> list[str]:
    match parts:
        case [_]:
            return ["extends", *Recipe.model_fields]
        case ["features", name, *_]:
            return list(EXTRACTORS.find(settings["features"][name]["kind"]).model_fields)
        case ["model", *_]:
            return [field.name for field in fields(MODELS.find(settings["model"]["kind"]))]
    section: Any = FineTuning if parts[0] == "finetune" else Recipe.model_fields[parts[0]].annotation
    return list(section.model_fields)
