"""Reads what a report compares. A system is one setting, with a run for each of its seeds and folds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.io.records import read_record
from erc_platform.reports.statistics import Outcomes
from erc_platform.runs import study as studies
from erc_platform.runs.folds import runs_in
from erc_platform.runs.metrics import DEFAULT, TITLES
from erc_platform.runs.run import Run, model_title
from erc_platform.runs.sweep import RECORD, WINNER, Sweep


@dataclass(frozen=True)
class System:
    name: str
    runs: Sequence[Run] = ()
    missing: str | None = None
    """Why it has no runs."""
    paper: dict[str, Any] = field(default_factory=dict)
    paper_rows: int | None = None
    reference: bool = False
    trials: int = 0
    """How many settings it was chosen from."""
    averaged: bool = False
    """Whether its seeds are scored as one ensemble."""

    @property
    def seeds(self) -> list[list[Run]]:
        """Each seed's run, or its folds."""
        return [[run for run in self.runs if run.seed == seed] for seed in dict.fromkeys(run.seed for run in self.runs)]

    def outcomes(self, split: str) -> Outcomes:
        each = Outcomes.of(self.seeds, split)
        return each.ensemble() if self.averaged else each

    def models(self) -> str:
        settings, features = self.runs[0].settings, self.runs[0].record["features"]
        parts = [f"{name}: {model_title(m)}" for name, feature in features.items() for m in feature["models"].values()]
        parts += [f"{name}: openSMILE ComParE 2016" for name, f in features.items() if f["kind"] == "compare"]
        return "; ".join([settings["model"]["kind"], *parts])

    def protocol(self) -> str:
        record, ignored = self.runs[0].record, self.runs[0].settings["ignore_labels"]
        sizes = ", ".join(f"{count:,} {split}" for split, count in record["dialogues"].items())
        if len(self.seeds[0]) > 1:
            sizes = f"{sum(record['dialogues'].values()):,}"
        parts = [f"{record['corpus']} with {sizes} dialogues", str(self.runs[0].targets)]
        if ignored:
            parts[-1] += f" ({' and '.join(ignored)} only as context)"
        if record["protocol"]:
            parts.insert(1, record["protocol"])
        seeds = [str(runs[0].seed) for runs in self.seeds]
        parts.append(f"seed{'s' * (len(seeds) > 1)} {', '.join(seeds)}{' averaged' * self.averaged}")
        if len(seeds) > 1 and (encoders := [_encoders(runs[0]) for runs in self.seeds])[0]:
            shared = [name for name in encoders[0] if len({each[name] for each in encoders}) == 1]
            if own := [name for name in encoders[0] if name not in shared]:
                parts[-1] += f", each with its own fine-tuning of {' and '.join(own)}"
            if shared:
                parts[-1] += f", sharing one fine-tuning of {' and '.join(shared)}"
        by = f" by {TITLES[self.runs[0].metric]}" * (self.runs[0].metric != DEFAULT)
        chosen = f"epoch{f' and best of {self.trials} trials' if self.trials else ''} chosen on dev{by}"
        if (model := self.runs[0].settings["model"])["kind"] == "ridge":
            chosen = f"best of {self.trials} trials chosen on dev{by}" if self.trials else "penalty chosen on dev"
            chosen = "fixed penalty" if model["penalty"] and not self.trials else chosen
            chosen += ", then refitted on train and dev" * model["refit"]
        parts.append(chosen)
        return "; ".join(parts)

    def coverage(self, split: str) -> str:
        record, parts = self.runs[0].record, []
        for role, shapes in record["inputs"].items():
            for name in (shape["name"] for shape in shapes):
                counts = sum((Counter(run.record["features"][name]["rows"][split]) for run in self.seeds[0]), Counter())
                parts.append(f"{role}{f' ({name})' if name != role else ''} {counts['ok']:,} of {counts.total():,}")
        return "; ".join(parts)


def _encoders(run: Run) -> dict[str, str]:
    """The identity of each feature's fine-tuned Weights."""
    models = ((name, model) for name, feature in run.record["features"].items() for model in feature["models"].values())
    return {name: model["finetuned"]["identity"] for name, model in models if "finetuned" in model}


def load_systems(sources: Sequence[Output]) -> tuple[str, list[System]]:
    """A title, and the systems in runs, folders of seeds, sweeps and studies."""
    loaded = [(folder, *_load(folder)) for folder in dict.fromkeys(sources)]
    names = Counter(system.name for _, _, systems in loaded for system in systems)
    systems = [
        replace(system, name=f"{system.name} ({folder})") if names[system.name] > 1 else system
        for folder, _, systems in loaded
        for system in systems
    ]
    return loaded[0][1] if len(loaded) == 1 else "Comparison", systems


def _load(folder: Output) -> tuple[str, list[System]]:
    if not folder.path.is_dir():
        raise UserError(f"{folder} is not a folder (from {Path.cwd()}). Give the folder of a run, a sweep or a study.")
    if (folder / studies.RECORD).exists():
        record = read_record(folder.path / studies.RECORD, studies.FORMAT_VERSION, folder / studies.RECORD)
        return record["title"], [_row(folder, row, record) for row in record["rows"]]
    if (folder / RECORD).exists():
        trials = len(Sweep.load(folder).trials)
        runs = runs_in(folder / WINNER)
        name = f"{runs[0].name}, tuned"
        return name, [System(name, runs, trials=trials)]
    runs = runs_in(folder)
    return runs[0].name, [System(runs[0].name, runs)]


def _row(folder: Output, row: dict[str, Any], record: dict[str, Any]) -> System:
    """A row with seeds still to run, or that failed, has no figure: a mean of the survivors would flatter it."""
    done = [path for path in row["runs"] if (folder / path / "metrics.json").exists()]
    missing = row["missing"] if done == row["runs"] else f"{len(done)} of {len(row['runs'])} runs finished"
    runs = [] if missing else [Run.load(folder / path) for path in done]
    reference = row["name"] == record["reference"]
    return System(row["name"], runs, missing, row["paper"] or {}, record["test_rows"], reference)
