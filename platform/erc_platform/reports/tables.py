"""The tables in which results show themselves, in a terminal or a notebook."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import mean, stdev
from typing import Any, get_args

import numpy as np

from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.survey import Problem
from erc_platform.corpora.targets import Targets
from erc_platform.extractors.base import Status
from erc_platform.features.coverage import Coverage
from erc_platform.features.graph import FeatureTask
from erc_platform.pretrained.weights import Weights
from erc_platform.results import Block, Table
from erc_platform.runs.folds import CrossValidation
from erc_platform.runs.metrics import TITLES, epoch_metric, main_metrics, percent
from erc_platform.runs.run import Run, model_title, tuning_title
from erc_platform.runs.sweep import Sweep

EXAMPLES = 5
TRIALS_SHOWN = 10


def problems_table(problems: Iterable[Problem]) -> Table:
    found = defaultdict(list)
    for problem in problems:
        found[problem.kind].append(f"{problem.utterance.dialogue_id}/{problem.utterance.utterance_id}")
    rows = [[k, len(v), ", ".join(v[:EXAMPLES]) + (", ..." if v[EXAMPLES:] else "")] for k, v in found.items()]
    return Table("Problems", ["problem", "rows", "dialogue/utterance"], rows)


def work_table(tasks: Iterable[FeatureTask], manifest: Manifest) -> Table:
    rows = [
        [
            task.spec.name,
            task.spec.folder,
            ", ".join(model.name for model in task.spec.models.values()) or "-",
            f"{len(task.todo)} of {len(manifest.dialogues)}",
            sum(map(len, task.todo)),
        ]
        for task in tasks
    ]
    return Table("Extraction still to do", ["feature", "folder", "model", "dialogues", "rows"], rows)


def coverage_table(coverages: Sequence[Coverage], computed: Counter[str], store: str) -> Table:
    statuses = get_args(Status)
    rows = [
        [
            coverage.spec.name,
            coverage.spec.folder,
            *(coverage.statuses()[status] for status in statuses),
            computed[coverage.spec.name],
            coverage.reasons(),
        ]
        for coverage in coverages
    ]
    return Table(f"Rows in {store}/features", ["feature", "folder", *statuses, "computed now", "reasons"], rows)


def describe_runs(
    runs: Sequence[Run], cross_validations: Sequence[CrossValidation] = (), with_mean: bool = True
) -> Iterator[Block]:
    if not runs:
        return
    shown = main_metrics(runs[0].targets.task, runs[0].metric)
    columns = [("dev", shown[0]), *(("test", metric) for metric in shown)]
    scores = [[run.metrics.get(split, {}).get(metric) for split, metric in columns] for run in runs]
    rows = [[run.output, run.record["epoch"], *map(percent, row)] for run, row in zip(runs, scores, strict=True)]
    if with_mean and len(runs) > 1:
        known = ([value for value in column if value is not None] for column in zip(*scores, strict=True))
        spread = [f"{percent(mean(own))} +/- {percent(stdev(own))}" if own[1:] else "-" for own in known]
        rows.append(["mean +/- deviation", "", *spread])
    if pooled := [each.metrics["pooled"] for each in cross_validations]:
        rows.append(["all folds' rows pooled", "", "", *(percent(mean(own[m] for own in pooled)) for m in shown)])
    header = ["run", "epoch", *(f"{split} {TITLES[metric]}" for split, metric in columns)]
    yield Table("Results in percent, with the epoch or penalty chosen on dev", header, rows)
    if protocol := runs[0].record["protocol"]:
        yield f"Protocol: {protocol}"
    features = (feature for run in runs for feature in run.record["features"].values())
    names = dict.fromkeys(model_title(model) for feature in features for model in feature["models"].values())
    yield f"Pretrained models: {', '.join(names) or 'none'}"
    for name, feature in runs[0].record["features"].items():
        if masked := sum(n for counts in feature["rows"].values() for status, n in counts.items() if status != "ok"):
            yield f"Masked: {masked} rows lack {name}"


def by_target_table(scores: Mapping[str, Any], truth: np.ndarray, targets: Targets) -> Table:
    if targets.task == "continuous":
        rows = [
            [name, *(percent(scores[f"{m}_by_target"][name]) for m in ("ccc", "pearson")), f"{error:.3g}"]
            for name, error in scores["mae_by_target"].items()
            if not np.isnan(truth[:, targets.names.index(name)]).all()
        ]
        return Table("By target", ["Target", "CCC", "Pearson's r", "Mean absolute error"], rows)
    counts = Counter(name for label in targets.decode(truth) for name in targets.names_in(label))
    rows = [
        [n, counts[n], *(percent(scores[m][n] if counts[n] else None) for m in ("recall", "f1"))] for n in targets.names
    ]
    return Table("By label", ["Label", "Rows", "Recall", "F1"], rows)


def weights_table(weights: Weights) -> Table:
    record, metric = weights.record, epoch_metric(weights.record["history"][0])
    rows = [
        [
            f"{epoch['epoch']}{' (kept)' if epoch['epoch'] == record['epoch'] else ''}",
            f"{epoch['loss']:.4f}",
            *map(percent, (epoch[f"train_{metric}"], epoch["dev"]["latest"], epoch["dev"].get("averaged"))),
        ]
        for epoch in record["history"]
    ]
    title = f"{tuning_title(record)}: {TITLES[metric]} in percent"
    return Table(title, ["epoch", "loss", "sample of train", "dev", "dev, averaged weights"], rows)


def sweep_table(sweep: Sweep) -> Table:
    trials = sweep.ranked()
    shown = [trial for rank, trial in enumerate(trials) if rank < TRIALS_SHOWN or trial.number == 0]
    rows = [[t.number, *t.settings.values(), t.epoch or "-", t.error or percent(t.score)] for t in shown]
    keys = [key.removeprefix("train.") for key in trials[0].settings]
    return Table(
        f"The best of {len(trials)} trials in {sweep.output}; trial 0 is the recipe's own setting",
        ["trial", *keys, "epoch", f"dev {TITLES[trials[0].metric]}"],
        rows,
    )


def finalists_table(sweep: Sweep) -> Table | None:
    rows = []
    for number in sorted(sweep.finalists or (), key=sweep.repeated, reverse=True):
        scores = list(sweep.repeats[number].values())
        name = f"{number} (the recipe)" if number == 0 else number
        deviation = percent(stdev(scores)) if scores[1:] else "-"
        rows.append([name, percent(sweep.trials[number].score), len(scores), percent(mean(scores)), deviation])
    return Table("Finalists on dev", ["trial", "as a trial", "new seeds", "mean", "deviation"], rows) if rows else None
