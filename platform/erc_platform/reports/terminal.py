"""The tables that commands end with."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import mean, stdev
from typing import get_args

from erc_platform import console
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.corpora.survey import Problem
from erc_platform.extractors.contract import Status
from erc_platform.features.coverage import Coverage
from erc_platform.features.plan import Pass
from erc_platform.runs import Run, model_title
from erc_platform.sweeps.record import Sweep
from erc_platform.weights import Weights

EXAMPLES = 5
TRIALS_SHOWN = 10


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"


def show_manifest(manifest: Manifest, problems: Iterable[Problem]) -> None:
    rows = []
    for name in SPLITS:
        split = manifest.split(name)
        counts = Counter(u.label for u in split)
        rows.append([name, len(split.dialogues), counts.total(), *(counts[label] for label in manifest.labels)])
    console.table(f"Corpus {manifest.corpus}", ["split", "dialogues", "rows", *manifest.labels], rows)

    found = defaultdict(list)
    for problem in problems:
        found[problem.kind].append(f"{problem.utterance.dialogue_id}/{problem.utterance.utterance_id}")
    if found:
        listed = [[k, len(v), ", ".join(v[:EXAMPLES]) + (", ..." if v[EXAMPLES:] else "")] for k, v in found.items()]
        console.table("Problems", ["problem", "rows", "dialogue/utterance"], listed)
    if manifest.protocol:
        console.say(f"Protocol: {manifest.protocol}")
    for remark in manifest.remarks:
        console.say(remark)


def show_remarks(manifest: Manifest) -> None:
    for remark in manifest.remarks:
        console.say(remark, stderr=True)


def show_work(passes: Sequence[Pass], manifest: Manifest) -> None:
    rows = [
        [
            step.method.name,
            step.method.folder,
            ", ".join(model.name for model in step.method.models.values()) or "-",
            f"{len(step.todo)} of {len(manifest.dialogues)}",
            sum(map(len, step.todo)),
        ]
        for step in passes
    ]
    console.table("Extraction still to do", ["feature", "folder", "model", "dialogues", "rows"], rows)


def show_coverage(coverages: Sequence[Coverage], computed: Counter[str], store: str) -> None:
    statuses = get_args(Status)
    rows = [
        [
            coverage.method.name,
            coverage.method.folder,
            *(coverage.statuses()[status] for status in statuses),
            computed[coverage.method.name],
            coverage.reasons(),
        ]
        for coverage in coverages
    ]
    console.table(f"Rows in {store}/features", ["feature", "folder", *statuses, "computed now", "reasons"], rows)


def show_cuts(coverages: Sequence[Coverage]) -> None:
    for coverage in coverages:
        for reason, count in coverage.cuts().items():
            where = f"{count} of {coverage.counts.total()} rows"
            console.say(f"Not read to the end in {where}: {coverage.method.name}: {reason}", stderr=True)


def show_runs(runs: Sequence[Run], over_seeds: bool = False) -> None:
    if not runs:
        return
    columns = [("dev", "weighted_f1"), ("test", "weighted_f1"), ("test", "macro_f1"), ("test", "accuracy")]
    scores = [[run.metrics.get(split, {}).get(metric) for split, metric in columns] for run in runs]
    rows = [[run.folder, run.record["epoch"], *map(_percent, row)] for run, row in zip(runs, scores, strict=True)]
    if over_seeds and len(runs) > 1:
        spread = [
            "-" if None in c else f"{_percent(mean(c))} +/- {_percent(stdev(c))}" for c in zip(*scores, strict=True)
        ]
        rows.append(["mean +/- deviation", "", *spread])
    header = ["run", "epoch", "dev weighted F1", "test weighted F1", "test macro F1", "test accuracy"]
    console.table("Results in percent, at the epoch chosen on dev", header, rows)
    features = (feature for run in runs for feature in run.record["features"].values())
    names = dict.fromkeys(model_title(model) for feature in features for model in feature["models"].values())
    console.say(f"Pretrained models: {', '.join(names) or 'none'}")
    for name, feature in runs[0].record["features"].items():
        if masked := sum(n for counts in feature["rows"].values() for status, n in counts.items() if status != "ok"):
            console.say(f"Masked: {masked} rows lack {name}")


def show_weights(weights: Weights) -> None:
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
    console.table(title, ["epoch", "loss", "sample of train", "dev", "dev, averaged weights"], rows)
    for reason, count in record.get("cut", {}).items():
        console.say(f"Not read to the end in {count} train or dev rows: {reason}", stderr=True)


def show_sweep(sweep: Sweep) -> None:
    trials = sweep.ranked()
    shown = [trial for rank, trial in enumerate(trials) if rank < TRIALS_SHOWN or trial.number == 0]
    rows = [[t.number, *t.settings.values(), t.epoch or "-", t.error or _percent(t.dev_weighted_f1)] for t in shown]
    keys = [key.removeprefix("train.") for key in trials[0].settings]
    console.table(
        f"The best of {len(trials)} trials in {sweep.folder}; trial 0 is the recipe's own setting",
        ["trial", *keys, "epoch", "dev weighted F1"],
        rows,
    )
