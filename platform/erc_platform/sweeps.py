"""A sweep's trials, and its folder."""

from __future__ import annotations

import math
import random
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from erc_platform.errors import UserError
from erc_platform.recipe import Recipe
from erc_platform.records import read_record, write_record

FORMAT_VERSION = 1
RECORD = "sweep.json"


@dataclass(frozen=True)
class Trial:
    number: int
    settings: dict[str, Any]
    """Values by dotted recipe key."""
    dev_weighted_f1: float | None = None
    epoch: int | None = None
    curve: list[float] = field(default_factory=list)
    error: str | None = None


def propose(recipe: Recipe) -> list[Trial]:
    """The recipe's own setting, then a seeded random search. A longer sweep begins with a shorter one's trials."""
    search, train = recipe.search, recipe.train
    draw = random.Random(train.seed)
    schemes = draw.sample(search.class_weights, len(search.class_weights))
    points = [(train.learning_rate, train.focal_gamma, train.class_weights)]
    for index in range(search.trials - 1):
        rate = math.exp(draw.uniform(*map(math.log, search.learning_rate)))
        points.append(
            (float(f"{rate:.3g}"), round(draw.uniform(*search.focal_gamma), 2), schemes[index % len(schemes)])
        )
    keys = ("train.learning_rate", "train.focal_gamma", "train.class_weights")
    return [Trial(number, dict(zip(keys, point, strict=True))) for number, point in enumerate(points)]


@dataclass
class Sweep:
    folder: Path
    identity: str
    trials: dict[int, Trial] = field(default_factory=dict)

    @classmethod
    def open(cls, folder: Path, identity: str) -> Sweep:
        """The finished trials of this sweep. A folder that holds any other is refused."""
        path = folder / RECORD
        if not path.exists():
            if (folder / "best").exists():
                raise UserError(f"{folder} already has a `best`, which a sweep would replace. Choose another --out.")
            return cls(folder, identity)
        record = read_record(path, FORMAT_VERSION)
        if record["identity"] != identity:
            raise UserError(f"{folder} holds a sweep with other settings, data or features. Choose another --out.")
        return cls(folder, identity, {trial["number"]: Trial(**trial) for trial in record["trials"]})

    def add(self, trial: Trial) -> None:
        self.trials[trial.number] = trial
        best = self.ranked()[0]
        record = {
            "identity": self.identity,
            "best": None if best.error else best.number,
            "trials": [asdict(self.trials[number]) for number in sorted(self.trials)],
        }
        write_record(self.folder / RECORD, FORMAT_VERSION, record)

    def ranked(self) -> list[Trial]:
        """By dev score; the earlier trial wins a tie, and those that diverged come last."""
        return sorted(self.trials.values(), key=lambda t: (bool(t.error), -(t.dev_weighted_f1 or 0), t.number))
