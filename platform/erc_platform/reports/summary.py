"""A report's figures, and the tables that every format shows."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, stdev
from typing import Any

from erc_platform.errors import UserError
from erc_platform.reports.statistics import Difference, Outcomes
from erc_platform.reports.systems import System
from erc_platform.results import Table
from erc_platform.runs.metrics import TITLES, heading, main_metrics, metrics_of
from erc_platform.runs.run import differing_settings

NONE = "-"
BY_TARGET = ({"f1": "f1", "recall": "recall"}, {"ccc": "ccc_by_target", "mae": "mae_by_target"})
"""For labels, and for continuous targets: a figure's name, and its key in the scores."""


@dataclass(frozen=True)
class SystemScores:
    system: System
    outcomes: Outcomes | None
    figures: dict[str, Any]
    """Flat and in percent, with a mean over seeds under a metric's name and its deviation under `<name>_sd`."""

    def show(self, name: str) -> str:
        if (value := self.figures.get(name)) is None:
            return NONE
        deviation = self.figures.get(f"{name}_sd")
        return f"{value:.2f}" if deviation is None else f"{value:.2f} ± {deviation:.2f}"

    def span(self, name: str, sign: str = "") -> str:
        low, high = self.figures.get(f"{name}_low"), self.figures.get(f"{name}_high")
        return NONE if low is None else f"{low:{sign}.2f} to {high:{sign}.2f}"


def _spread(name: str, values: Sequence[float]) -> dict[str, float | None]:
    return {name: 100 * mean(values), f"{name}_sd": 100 * stdev(values) if len(values) > 1 else None}


def _measure(system: System, outcomes: Outcomes, reference: Outcomes, metric: str) -> dict[str, Any]:
    scores, targets = outcomes.scores(), outcomes.targets
    figures: dict[str, Any] = {"seeds": len(system.seeds), "rows": scores[0]["rows"]}
    for name in metrics_of(targets):
        figures |= _spread(name, [each[name] for each in scores])
    for name, key in BY_TARGET[targets.task == "continuous"].items():
        for label in targets.names:  # An error is in the target's own units, not in percent.
            figures |= _spread(
                f"{name}[{label}]", [each[key][label] / (100 if name == "mae" else 1) for each in scores]
            )
    for name, value in (("shift", 1), ("steady", 0)) if targets.task == "classes" else ():
        part = outcomes.scores(outcomes.shifts == value)
        figures[f"{name}_rows"] = part[0]["rows"]
        for key in ("weighted_f1", "accuracy") if part[0]["rows"] else ():
            figures |= _spread(f"{name}_{key}", [each[key] for each in part])
    if metric not in figures:
        return figures
    if interval := outcomes.interval(metric):
        figures[f"{metric}_low"], figures[f"{metric}_high"] = (100 * bound for bound in interval)
        figures["resampled"] = str(outcomes.units)
    if system.averaged:
        figures[f"dev_{metric}"] = None if outcomes.folds else 100 * system.outcomes("dev").scores()[0][metric]
    elif all(metric in run.metrics["dev"] for run in system.runs):
        figures |= _spread(f"dev_{metric}", [mean(run.metrics["dev"][metric] for run in own) for own in system.seeds])
    figures[f"ensemble_{metric}"] = 100 * outcomes.ensemble().scores()[0][metric] if len(scores) > 1 else None
    parts = {fold: own for fold, where in outcomes.folds.items() if (own := outcomes.scores(where))[0]["rows"]}
    if by_fold := {fold: mean(each[metric] for each in own) for fold, own in parts.items()}:
        figures |= {"folds": len(by_fold), **_spread(f"fold_mean_{metric}", list(by_fold.values()))}
        figures |= {f"{metric}[fold {fold}]": 100 * value for fold, value in by_fold.items()}
    is_paired = outcomes is not reference and outcomes.pairs_with(reference)
    if is_paired and (gap := Difference.between(outcomes, reference, metric)):
        figures |= {"gain": 100 * gap.mean, "gain_low": 100 * gap.low, "gain_high": 100 * gap.high, "p": gap.p}
        figures["gain_resampled"] = str(gap.units)
    return figures


def _why_no_interval(name: str, outcomes: Outcomes, split: str) -> str | None:
    if outcomes.units is None:
        return (
            f"{name} is an export that does not record which rows share a speaker, so it has no interval. "
            "Report on the run that it came from, or export that run again."
        )
    if len(outcomes.units) < 2:
        return (
            f"An interval or a paired test needs at least two {outcomes.units.name}, and the {split} split has one. "
            "Cross-validate with --folds to get them."
        )
    return None


def _setting(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return NONE if value is ... else value if isinstance(value, str) else json.dumps(value)


def _format_p(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def _quote(paper: dict[str, Any]) -> dict[str, Any]:
    figures = {f"paper_{name}": value for name, value in paper.items() if name != "f1"}
    return figures | {f"paper_f1[{label}]": value for label, value in paper.get("f1", {}).items()}


@dataclass(frozen=True)
class Summary:
    title: str
    split: str
    results: Sequence[SystemScores]
    reference: str
    metric: str
    """The one that chose the reference's epoch."""
    task: str

    @classmethod
    def of(cls, title: str, systems: Sequence[System], split: str) -> Summary:
        outcomes = {system.name: system.outcomes(split) for system in systems if system.runs}
        if not outcomes:
            raise UserError(f"{title} has no row whose runs are all finished. Rerun `erc study` to finish them.")
        reference = next((s.name for s in systems if s.reference and s.runs), next(iter(outcomes)))
        first = next(system.runs[0] for system in systems if system.name == reference)
        if other := next((name for name, own in outcomes.items() if own.targets.task != first.targets.task), None):
            tasks = f"{first.targets.task} and {outcomes[other].targets.task}"
            raise UserError(f"{reference} and {other} have different tasks, {tasks}. Report on each by itself.")
        results = []
        for system in systems:
            figures = _measure(system, outcomes[system.name], outcomes[reference], first.metric) if system.runs else {}
            quoted = _quote(system.paper) if split == "test" else {}
            results.append(SystemScores(system, outcomes.get(system.name), figures | quoted))
        return cls(title, split, results, reference, first.metric, first.targets.task)

    @property
    def measured(self) -> list[SystemScores]:
        return [result for result in self.results if result.outcomes]

    def caveats(self) -> list[str]:
        sizes = [(len(r.outcomes.rows), r.system.paper_rows) for r in self.results if r.outcomes]
        notes = [
            f"This test split has {own:,} utterances and the paper's {paper:,}, so the figures are not comparable."
            for own, paper in sizes
            if self.split == "test" and paper not in (None, own)
        ]
        if any(r.system.averaged for r in self.measured):
            notes.append("A system's seeds are averaged into one ensemble, so its interval does not cover new seeds.")
        if self.split == "dev":
            notes.append("Epochs and weights were chosen on dev, so these scores are optimistic.")
        for result in self.results:
            if result.outcomes and (reason := _why_no_interval(result.system.name, result.outcomes, self.split)):
                notes.append(reason)
        reference = next(r.outcomes for r in self.results if r.outcomes and r.system.name == self.reference)
        notes += [
            f"{r.system.name} was scored on other rows or labels than {self.reference}, so the two are not comparable."
            for r in self.measured
            if r.outcomes and not r.outcomes.pairs_with(reference)
        ]
        return list(dict.fromkeys(notes))

    def tables(self) -> list[Table]:
        by_target = {"f1": "F1 by class"} | ({"recall": "Recall by class"} if self.metric == "uar" else {})
        if self.task == "continuous":
            by_target = {"ccc": "CCC by target", "mae": "Mean absolute error by target, in its own units"}
        tables = [
            self.scores_table(),
            self._paired(),
            self._settings(),
            self._by_fold(),
            *(self._by_target(name, title) for name, title in by_target.items()),
            self._shifts(),
            self._systems(),
        ]
        return [table for table in tables if table.rows]

    def scores_table(self) -> Table:
        metric, *others = main_metrics(self.task, self.metric)
        columns = {f"fold_mean_{metric}": "Mean of folds", f"paper_{metric}": "Paper"}
        columns |= {name: heading(name) for name in others}
        columns |= {"paper_accuracy": "Paper's accuracy"} if metric != "accuracy" else {}
        columns |= {f"ensemble_{metric}": "Seed ensemble"} | ({f"dev_{metric}": "Dev"} if self.split == "test" else {})
        shown = [key for key in columns if any(result.figures.get(key) is not None for result in self.results)]
        rows = [
            [
                result.system.name,
                str(result.figures.get("seeds", NONE)),
                result.show(metric) if result.outcomes else f"not measured: {result.system.missing}",
                result.span(metric),
                *map(result.show, shown),
            ]
            for result in self.results
        ]
        note = (
            f"Mean ± standard deviation over seeds. {self._describe_resampling('resampled')}"
            f"Columns that name no metric are {TITLES[metric]}."
        )
        if f"fold_mean_{metric}" in shown:
            note += (
                " Scores are of all folds' rows pooled, except for the mean of folds, whose deviation is over folds."
            )
        header = ["System", "Seeds", heading(metric), "95% interval", *(columns[key] for key in shown)]
        return Table(f"Scores on {self.split}, in percent", header, rows, note)

    def _describe_resampling(self, key: str) -> str:
        """Returns a sentence that names the units under this key of the figures, and their systems if they differ."""
        systems: dict[str, list[str]] = {}
        for result in self.measured:
            if key in result.figures:
                systems.setdefault(result.figures[key], []).append(result.system.name)
        if not systems:
            return ""
        units = [f"{unit} for {', '.join(names)}" if len(systems) > 1 else unit for unit, names in systems.items()]
        return f"Resampled by the jackknife, along with any seeds: {'; '.join(units)}. "

    def _by_fold(self) -> Table:
        systems = [result for result in self.measured if "folds" in result.figures]
        folds = dict.fromkeys(fold for result in systems if result.outcomes for fold in result.outcomes.folds)
        rows = [[fold, *(result.show(f"{self.metric}[fold {fold}]") for result in systems)] for fold in folds]
        return Table(f"{heading(self.metric)} by fold", ["Fold", *(result.system.name for result in systems)], rows)

    def _paired(self) -> Table:
        rows = [
            [r.system.name, f"{r.figures['gain']:+.2f}", r.span("gain", "+"), _format_p(r.figures["p"])]
            for r in self.measured
            if "gain" in r.figures
        ]
        note = (
            f"Points of {TITLES[self.metric]}, by a two-sided test on the same rows. "
            f"{self._describe_resampling('gain_resampled')}"
            "p is not corrected for the number of comparisons, and a system with one seed shows no variance over seeds."
        )
        return Table(f"Paired test against {self.reference}", ["System", "Difference", "95% interval", "p"], rows, note)

    def _by_target(self, name: str, title: str) -> Table:
        labels = list(dict.fromkeys(label for r in self.results if r.outcomes for label in r.outcomes.targets.names))
        rows = [
            [f"{result.system.name}{suffix}", *cells]
            for result in self.results
            for prefix, suffix in (("", ""), ("paper_", " (paper)"))
            if set(cells := [result.show(f"{prefix}{name}[{label}]") for label in labels]) != {NONE}
        ]
        counts = {
            r.system.name: Counter(label for row in o.rows for label in o.targets.names_in(row["label"]))
            for r in self.results
            if (o := r.outcomes)
        }
        alike = len({tuple(own[label] for label in labels) for own in counts.values()}) == 1
        for system, own in list(counts.items())[: 1 if alike else None]:
            rows.append([f"Rows in {self.split}{'' if alike else f' for {system}'}", *(f"{own[x]:,}" for x in labels)])
        return Table(title, ["System", *labels], rows)

    def _settings(self) -> Table:
        systems = [result.system for result in self.measured]
        rows = [
            [key, *map(_setting, values)]
            for key, values in differing_settings([system.runs[0] for system in systems]).items()
            if key != "train.seed"
        ]
        note = "A dash means that the system has no such setting."
        return Table("Settings that differ", ["Setting", *(system.name for system in systems)], rows, note, prose=True)

    def _shifts(self) -> Table:
        rows = [
            [r.system.name]
            + [
                cell
                for name in ("shift", "steady")
                for cell in (str(r.figures[f"{name}_rows"]), r.show(f"{name}_weighted_f1"), r.show(f"{name}_accuracy"))
            ]
            for r in self.measured
            if r.figures.get("shift_rows") or r.figures.get("steady_rows")
        ]
        header = ["System", "Shifts", "Weighted F1 at shifts", "Accuracy at shifts"]
        header += ["Other rows", "Weighted F1 on others", "Accuracy on others"]
        note = "A shift is an utterance whose label differs from that of the same speaker's previous one."
        return Table("Emotion shifts", header, rows, note)

    def _systems(self) -> Table:
        systems = [result.system for result in self.measured]
        rows = [[s.name, s.models(), s.protocol(), s.coverage(self.split)] for s in systems]
        header = ["System", "Models", "Protocol", f"Rows of {self.split} with each input"]
        return Table("What was measured", header, rows, prose=True)
