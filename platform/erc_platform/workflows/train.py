"""`erc train`: extract what is missing, train, and write a run folder."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from erc_platform import console
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.digests import digest
from erc_platform.errors import UserError
from erc_platform.features.coverage import Coverage
from erc_platform.features.store import Store
from erc_platform.recipe import Recipe, override
from erc_platform.runs import Run, finished_run, write_run
from erc_platform.training.experiment import Experiment
from erc_platform.workflows.extract import Extraction, capacity
from erc_platform.workflows.outputs import check_folder


def train(
    recipe: Recipe,
    manifest: Manifest,
    store: Store,
    out: Path | None = None,
    seeds: int | None = None,
    dry_run: bool = False,
    parent: Path = Path("runs"),
) -> list[Run]:
    """Without `out`, the run goes under `parent`, in a folder named by its identity. Rerunning resumes it."""
    check_folder(out or parent, "--out")
    if (recipe.compute.workers > 1 or recipe.compute.threads) and not dry_run:
        capacity(recipe.compute).workers()
    extraction, experiment = plan_experiment(recipe, manifest, store, dry_run)
    out = out or parent / f"{recipe.name}-{experiment.identity[:8]}"
    experiments = {out: experiment}
    if seeds:
        numbers = range(recipe.train.seed, recipe.train.seed + seeds)
        experiments = {
            out / f"seed-{n}": replace(experiment, recipe=override(recipe, {"train.seed": n})) for n in numbers
        }
    unfinished = [folder for folder, each in experiments.items() if not finished_run(folder, each.identity)]
    if dry_run:
        extraction.show()
        console.say(f"Runs still to train: {', '.join(map(str, unfinished)) or 'none'}")
        return []

    coverages = extract_for_training(extraction)
    return [run_experiment(each, folder, coverages) for folder, each in experiments.items()]


def plan_experiment(recipe: Recipe, manifest: Manifest, store: Store, dry_run: bool) -> tuple[Extraction, Experiment]:
    for split in ("train", "dev"):
        if not any(u.label for u in manifest.split(split)):
            raise UserError(
                f"{manifest.source} has no labelled {split} row. Give it train rows, and dev rows to choose the epoch."
            )
    extraction = Extraction.plan(recipe, manifest, store, dry_run=dry_run)
    methods = {step.method.name: step.method for step in extraction.passes}
    return extraction, Experiment(recipe, extraction.manifest, store, methods)


def extract_for_training(extraction: Extraction) -> list[Coverage]:
    coverages = extraction.run(quiet_if_done=True)
    for coverage in coverages:
        coverage.require_most()
    return coverages


def run_experiment(experiment: Experiment, folder: Path, coverages: Sequence[Coverage]) -> Run:
    if run := finished_run(folder, experiment.identity):
        console.say(f"{folder} is already finished", stderr=True)
        return run
    from erc_platform.distributed.train import train_on_ray
    from erc_platform.training.evaluation import evaluate
    from erc_platform.training.loop import best_epoch

    recipe, store = experiment.recipe, experiment.store
    pool = capacity(recipe.compute).workers()
    console.say(f"Training {folder} ({pool.size} on {pool.device})", stderr=True)
    checkpoints = f"train-{digest([experiment.identity, str(folder.resolve())])[:16]}"
    weights, history = train_on_ray(experiment, checkpoints, pool)
    record = {
        "identity": experiment.identity,
        "corpus": experiment.manifest.corpus,
        "labels": experiment.manifest.labels,
        "inputs": {role: [asdict(shape) for shape in shapes] for role, shapes in experiment.inputs.items()},
        "features": {
            c.method.name: {**c.method.describe(), "rows": {split: dict(c.statuses(split)) for split in SPLITS}}
            for c in coverages
        },
        "epoch": best_epoch(history)["epoch"],
        "history": history,
        "versions": {package: version(package) for package in ("erc-platform", "torch", "transformers", "ray")},
    }
    run = write_run(folder, recipe, record, weights, *evaluate(experiment, weights))
    with suppress(OSError):
        store.fs.delete_dir(f"{store.scratch}/{checkpoints}")
    return run
