"""The tables in which results show themselves, in a terminal or a notebook."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import mean, stdev
from typing import get_args

from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.survey import Problem
from erc_platform.extractors.base import Status
from erc_platform.features.coverage import Coverage
from erc_platform.features.graph import FeatureTask
from erc_platform.pretrained.weights import Weights
from erc_platform.results import Block, Table
from erc_platform.runs.run import Run, model_title
from erc_platform.runs.sweep import Sweep

EXAMPLES = 5
TRIALS_SHOWN = 10


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"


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


def describe_runs(runs: Sequence[Run], over_seeds: bool = True) -> Iterator[Block]:
    if not runs:
        return
    columns = [("dev", "weighted_f1"), ("test", "weighted_f1"), ("test", "macro_f1"), ("test", "accuracy")]
    scores = [[run.metrics.get(split, {}).get(metric) for split, metric in columns] for run in runs]
    rows = [[run.output, run.record["epoch"], *map(_percent, row)] for run, row in zip(runs, scores, strict=True)]
    if over_seeds and len(runs) > 1:
        spread = [
            "-" if None in c else f"{_percent(mean(c))} +/- {_percent(stdev(c))}" for c in zip(*scores, strict=True)
        ]
        rows.append(["mean +/- deviation", "", *spread])
    header = ["run", "epoch", "dev weighted F1", "test weighted F1", "test macro F1", "test accuracy"]
    yield Table("Results in percent, at the epoch chosen on dev", header, rows)
    features = (feature for run in runs for feature in run.record["features"].values())
    names = dict.fromkeys(model_title(model) for feature in features for model in feature["models"].values())
    yield f"Pretrained models: {', '.join(names) or 'none'}"
    for name, feature in runs[0].record["features"].items():
        if masked := sum(n for counts in feature["rows"].values() for status, n in counts.items() if status != "ok"):
            yield f"Masked: {masked} rows lack {name}"


def weights_table(weights: Weights) -> Table:
    record = weights.record
    rows = [
        [
            f"{epoch['epoch']}{' (kept)' if epoch['epoch'] == record['epoch'] else ''}",
            f"{epoch['loss']:.4f}",
            *map(_percent, (epoch["train_weighted_f1"], epoch["dev"]["latest"], epoch["dev"].get("averaged"))),
        ]
        for epoch in record["history"]
    ]
    title = f"{record['base']['name']} fine-tuned by {record['context']}: weighted F1 in percent"
    return Table(title, ["epoch", "loss", "sample of train", "dev", "dev, averaged weights"], rows)


def sweep_table(sweep: Sweep) -> Table:
    trials = sweep.ranked()
    shown = [trial for rank, trial in enumerate(trials) if rank < TRIALS_SHOWN or trial.number == 0]
    rows = [[t.number, *t.settings.values(), t.epoch or "-", t.error or _percent(t.dev_weighted_f1)] for t in shown]
    keys = [key.removeprefix("train.") for key in trials[0].settings]
    return Table(
        f"The best of {len(trials)} trials in {sweep.output}; trial 0 is the recipe's own setting",
        ["trial", *keys, "epoch", "dev weighted F1"],
        rows,
    )
