"""A sweep's trials, and its folder."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from statistics import mean
from typing import Any, Literal

from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.io.records import read_record, write_record
from erc_platform.runs.folds import runs_in
from erc_platform.runs.metrics import DEFAULT
from erc_platform.runs.run import Run

FORMAT_VERSION = 1
RECORD, PAGE, WINNER, WINNING_RECIPE = "sweep.json", "sweep.html", "best", "best.yaml"

State = Literal["running", "finished", "stopped", "failed", "crashed"]
"""`stopped` early by ASHA; `failed` through its settings; `crashed` for another cause, so that a rerun tries again."""


@dataclass(frozen=True)
class Trial:
    number: int
    settings: dict[str, Any]
    """Values by dotted recipe key."""
    state: State = "running"
    curve: list[float] = field(default_factory=list)
    """Each epoch's score on dev."""
    losses: list[float] = field(default_factory=list)
    seconds: float = 0
    """Spent in its epochs."""
    error: str | None = None
    metric: str = DEFAULT

    @property
    def history(self) -> list[dict[str, Any]]:
        epochs = enumerate(zip(self.losses, self.curve, strict=True), start=1)
        return [{"epoch": number, "loss": loss, f"dev_{self.metric}": score} for number, (loss, score) in epochs]

    @property
    def scored(self) -> bool:
        return self.state in ("finished", "stopped")

    @property
    def settled(self) -> bool:
        return self.scored or self.state == "failed"

    @property
    def score(self) -> float | None:
        return max(self.curve) if self.curve and not self.error else None

    @property
    def epoch(self) -> int | None:
        return None if self.score is None else self.curve.index(self.score) + 1


@dataclass
class Sweep:
    output: Output
    identity: str
    trials: dict[int, Trial] = field(default_factory=dict)
    repeats: dict[int, dict[int, float]] = field(default_factory=dict)
    """By trial and seed, the dev score of its setting when it was trained again. One that diverged scores 0."""
    finalists: list[int] | None = field(default_factory=list)
    """The trials that were compared by their repeats. It is None in a sweep that was finished without them."""

    @classmethod
    def load(cls, folder: Output) -> Sweep:
        record = read_record(folder.path / RECORD, FORMAT_VERSION, folder / RECORD)
        trials = (
            Trial(**{name: entry[name] for name in Trial.__dataclass_fields__ if name in entry})
            for entry in record["trials"]
        )
        repeats = {int(n): {int(s): v for s, v in own.items()} for n, own in record.get("repeats", {}).items()}
        return cls(folder, record["identity"], {t.number: t for t in trials}, repeats, record.get("finalists"))

    @classmethod
    def open(cls, folder: Output, identity: str | None) -> Sweep:
        """This sweep as far as it has come. A folder that holds any other is refused."""
        if not (folder / RECORD).exists():
            if present := [name for name in (WINNER, WINNING_RECIPE, PAGE) if (folder / name).exists()]:
                raise UserError(
                    f"{folder} already has a {present[0]}, which a sweep would replace. Choose another --out."
                )
            return cls(folder, identity or "")
        if (sweep := cls.load(folder)).identity != identity:
            raise UserError(f"{folder} holds a sweep with other settings, data or features. Choose another --out.")
        return sweep

    def save(self) -> None:
        trials = [
            asdict(trial) | {f"dev_{trial.metric}": trial.score, "epoch": trial.epoch}
            for _, trial in sorted(self.trials.items())
        ]
        record = {"identity": self.identity, "best": self.winner and self.winner.number, "trials": trials}
        compared = {"repeats": self.repeats, "finalists": self.finalists}
        write_record(self.output.path / RECORD, FORMAT_VERSION, {**record, **compared})
        (self.output / RECORD).publish()

    def ranked(self) -> list[Trial]:
        """By dev score. The earlier trial wins a tie, and those without a final score come last."""
        return sorted(self.trials.values(), key=lambda t: (not t.scored, -(t.score or 0), t.number))

    def contenders(self, count: int) -> list[Trial]:
        """The recipe's own setting if it trains, and the best of the others, each setting once."""
        own = self.trials[0]
        others: list[Trial] = []
        for trial in (trial for trial in self.ranked() if trial.scored):
            if len(others) < count and all(trial.settings != each.settings for each in (own, *others)):
                others.append(trial)
        return [own] * own.scored + others

    def repeated(self, number: int) -> float:
        """A finalist's mean. The trial's own seed is left out, since it became a finalist by that seed's luck."""
        return mean(self.repeats[number].values())

    @property
    def winner(self) -> Trial | None:
        if self.finalists:
            return self.trials[max(self.finalists, key=self.repeated)]
        return next((trial for trial in self.ranked() if trial.scored), None)


def all_runs(folder: Output) -> list[Run]:
    """The run in a folder, or its seeds and folds, or those of a sweep's winner."""
    return runs_in(folder / WINNER if (folder / RECORD).exists() else folder)


def best_run(folder: Output) -> Run:
    """Of several seeds or folds, the best on dev."""
    return max(all_runs(folder), key=lambda run: run.metrics["dev"][run.metric])
