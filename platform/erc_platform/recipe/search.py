"""A recipe's search space."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError, field_validator, model_validator

from erc_models.config import ClassWeights
from erc_platform.recipe.section import Section

SEARCHABLE = ("train", "model", "inputs", "features", "finetune")
NEEDS_EXTRACTION = ("inputs", "features", "finetune")
MOST_FEATURE_SETS, MOST_TRIALS = 64, 10_000
USUAL_SPACE = {
    "train.learning_rate": {"low": 3e-5, "high": 3e-3, "log": True},
    "train.focal_gamma": {"low": 0.0, "high": 4.0},
    "train.class_weights": list(get_args(ClassWeights)),
}


class Range(Section):
    low: float
    high: float
    log: bool = False
    steps: Annotated[int, Field(ge=2, le=MOST_TRIALS)] = 3
    """The points that a grid takes from it."""
    whole: bool = False
    """Set for a key that takes whole numbers."""

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 on a log scale")
        return self

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def rounded(self, value: float) -> float:
        return round(value) if self.whole else min(max(float(f"{value:.3g}"), self.low), self.high)

    def points(self) -> list[float]:
        spaced = (np.geomspace if self.log else np.linspace)(self.low, self.high, self.steps)
        return list(dict.fromkeys(map(self.rounded, spaced.tolist())))


class Search(Section):
    USUAL_TRIALS: ClassVar = 16

    method: Literal["optuna", "grid"] = "optuna"
    trials: Annotated[int, Field(ge=1, le=MOST_TRIALS)] | None = None
    """By default USUAL_TRIALS, or the whole grid."""
    space: dict[str, Range | tuple[Any, ...] | None] = Field(default_factory=dict)
    """By dotted recipe key, a range or a list of choices. It adds to USUAL_SPACE, and None takes a key out."""
    asha: bool = True
    min_epochs: PositiveInt | None = None
    """ASHA's first rung; by default a tenth of train.epochs, and at least 3."""
    seeds: PositiveInt = 3
    """The finalists are compared over this many new seeds, and the winner is trained with as many."""
    finalists: NonNegativeInt = 3
    """How many of the best trials are compared with the recipe's own setting. With 0, the best trial wins."""

    @field_validator("space", mode="before")
    @classmethod
    def _by_dotted_key(cls, space: object) -> object:
        if not isinstance(space, dict | None):
            return space
        return {key: _checked(key, values) for key, values in (USUAL_SPACE | dict(_flattened(space or {}))).items()}

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if not self.dimensions:
            raise ValueError("space has no key left to search")
        sizes = {k: len(v.points() if isinstance(v, Range) else v) for k, v in self.dimensions.items()}
        if (count := math.prod(sizes[key] for key in self.feature_keys)) > MOST_FEATURE_SETS:
            raise ValueError(f"space needs {count} sets of features extracted, and the limit is {MOST_FEATURE_SETS}")
        if self.method == "grid" and (count := math.prod(sizes.values())) > MOST_TRIALS:
            raise ValueError(f"the grid has {count:,} points, and the limit is {MOST_TRIALS:,}")
        return self

    @property
    def dimensions(self) -> dict[str, Range | tuple[Any, ...]]:
        return {key: values for key, values in self.space.items() if values is not None}

    @property
    def feature_keys(self) -> list[str]:
        return [key for key in self.dimensions if key.partition(".")[0] in NEEDS_EXTRACTION]


def _flattened(space: dict, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """An override such as `search.space.model.dropout=...` arrives nested."""
    for name, value in space.items():
        if isinstance(value, dict) and not value.keys() & {"low", "high"}:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _checked(key: str, values: Any) -> Any:
    section = key.partition(".")[0]
    if values is None:
        return None
    if section not in SEARCHABLE or key in ("train.seed", "train.metric"):
        raise ValueError(
            f"{key} cannot be searched. Name a key under {', '.join(SEARCHABLE)}, but not the seed or metric"
        )
    if isinstance(values, list | tuple) and values:
        return values
    if not isinstance(values, dict):
        raise ValueError(f"{key} needs a list of choices, or a range such as {{low: 0.1, high: 0.5}}")
    if section in NEEDS_EXTRACTION:
        raise ValueError(f"{key} changes the features, which are extracted beforehand. Give it a list of choices")
    try:
        return Range.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(
            f"{'.'.join([key, *map(str, problem['loc'])])}: {problem['msg'].removeprefix('Value error, ')}"
        ) from error
