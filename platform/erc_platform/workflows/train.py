"""`erc train`: extract what is missing, train, and write a run folder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from erc_platform import console, mirrors
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.digests import digest
from erc_platform.errors import UserError
from erc_platform.features.coverage import Coverage
from erc_platform.features.gallery_job import cast_digest
from erc_platform.features.leases import lease
from erc_platform.features.store import Store
from erc_platform.recipe import Recipe, override
from erc_platform.reports.boards import FOLDER, write_board
from erc_platform.runs import Run, finished_run, seed_folders, write_run
from erc_platform.training.experiment import Experiment
from erc_platform.weights import Weights
from erc_platform.workflows.checks import (
    capacity,
    check_folder,
    check_nodes,
    listed_capacity,
    require_labels,
    results_folder,
)
from erc_platform.workflows.extract import Extraction
from erc_platform.workflows.outputs import require_only
from erc_platform.workflows.task import with_labels, with_media

if TYPE_CHECKING:
    from torch import Tensor

    from erc_platform.training.loop import History


def train(
    recipe: Recipe,
    manifest: Manifest,
    store: Store,
    out: Path | None = None,
    seeds: int | None = None,
    dry_run: bool = False,
    parent: Path | None = None,
) -> list[Run]:
    """Without `out`, the run goes under `parent`, in a folder named by its identity. Rerunning resumes it."""
    parent = parent or results_folder("runs")
    check_folder(out or parent, "--out", dry_run)
    kind = "runs by seed" if seeds else "a single run"
    if out:
        require_only(kind, mirrors.fetch(out))
    if (recipe.compute.workers > 1 or recipe.compute.threads) and not dry_run:
        listed_capacity(recipe.compute).workers()
    extractions = plan_seeds(recipe, manifest, store, seeds or 1, dry_run)
    if dry_run:
        extractions[0].show()
    if not out:
        if not dry_run:  # The folder's name depends on the Weights.
            extractions[0] = extractions[0].with_weights()
        name = "<hash>" if extractions[0].waiting else experiment_of(extractions[0]).identity[:8]
        out = mirrors.fetch(parent / f"{recipe.name}-{name}")
    folders = [_folder(out, extraction, seeds) for extraction in extractions]
    for seed, folder in seed_folders(out).items() if seeds else ():
        if folder not in folders:  # Seeds that are there already are read together with the new ones.
            _finished(_with_seed(extractions[0], seed, dry_run), folder)
    unfinished = [folder for folder, each in zip(folders, extractions, strict=True) if not _finished(each, folder)]
    if dry_run:
        console.say(f"Runs still to train: {', '.join(map(str, unfinished)) or 'none'}")
        return []

    return [
        run_experiment(experiment, folder, coverages)
        for folder, experiment, coverages in made_ready(folders, extractions)
    ]


def _folder(out: Path, extraction: Extraction, seeds: int | None) -> Path:
    return out / f"seed-{extraction.recipe.train.seed}" if seeds else out


def _finished(extraction: Extraction, folder: Path) -> Run | None:
    """Refuses a folder that holds another run, as any must be whose Weights are not in the store."""
    return finished_run(folder, "" if extraction.waiting else experiment_of(extraction).identity)


def plan_seeds(recipe: Recipe, manifest: Manifest, store: Store, seeds: int, dry_run: bool) -> list[Extraction]:
    """The checked features of a run for each seed from train.seed on."""
    recipe, manifest = with_media(recipe, manifest), with_labels(recipe, manifest)
    require_labels(manifest)
    first = Extraction.plan(recipe, manifest, store, dry_run=dry_run)
    for key, model in first.models.items():
        if (weights := Weights.at(model.path)) and weights.kind == "finetuned":
            weights.require_unseen(manifest, key)
    return [first, *(_with_seed(first, recipe.train.seed + n, dry_run) for n in range(1, seeds))]


def _with_seed(first: Extraction, seed: int, dry_run: bool) -> Extraction:
    recipe = override(first.recipe, {"train.seed": seed})
    if any(settings.seed is None for settings in recipe.finetune.values()):
        return Extraction.plan(recipe, first.corpus, first.store, dry_run=dry_run)
    return replace(first, recipe=recipe, computed=Counter())


def experiment_of(extraction: Extraction) -> Experiment:
    methods = {step.method.name: step.method for step in extraction.passes}
    return Experiment(extraction.recipe, extraction.manifest, extraction.store, methods)


def extract_for_training(extraction: Extraction) -> list[Coverage]:
    coverages = extraction.run(quiet_if_done=True)
    for coverage in coverages:
        coverage.require_most()
    return coverages


def made_ready(
    folders: Sequence[Path], extractions: Sequence[Extraction]
) -> Iterator[tuple[Path, Experiment, Sequence[Coverage]]]:
    """Fine-tunes and extracts for each run in turn. Rows are counted once for runs that share them."""
    coverages: dict[str, Sequence[Coverage]] = {}
    for folder, extraction in zip(folders, extractions, strict=True):
        experiment = experiment_of(extraction := extraction.with_weights())
        if (data := experiment.data_identity) not in coverages and not finished_run(folder, experiment.identity):
            coverages[data] = extract_for_training(extraction)
        yield folder, experiment, coverages.get(data, ())


def run_experiment(experiment: Experiment, folder: Path, coverages: Sequence[Coverage]) -> Run:
    def on_epoch(history: History) -> None:
        write_board(folder / FOLDER, history)
        mirrors.publish(folder / FOLDER)

    if not finished_run(folder, experiment.identity):
        from erc_platform.distributed.train import train_on_ray
        from erc_platform.training.checkpoints import Checkpoints
        from erc_platform.training.fit import Fit

        store, compute = experiment.store, experiment.recipe.compute
        with lease(store, mirrors.address(folder), str(folder)):
            if not finished_run(mirrors.fetch(folder), experiment.identity):
                check_nodes(store, compute)
                pool, start = capacity(compute).workers(), partial(Fit.of, experiment.without_test())
                console.say(f"Training {folder} ({pool.size} on {pool.device})", stderr=True)
                checkpoints = Checkpoints(store, checkpoints_name(experiment, folder), compute.checkpoint_seconds)
                outcome = train_on_ray(start, checkpoints, pool, on_epoch)
                return finish_run(experiment, folder, coverages, *outcome)
    console.say(f"{folder} is already finished", stderr=True)
    return Run.load(folder)


def train_together(work: Mapping[Path, tuple[Experiment, Sequence[Coverage]]]) -> list[str]:
    """Side by side, each on one thread. Returns the failures; the other runs go on after one."""
    if not work:
        return []
    from erc_platform.distributed.side_by_side import train_side_by_side

    folders = {checkpoints_name(experiment, folder): folder for folder, (experiment, _) in work.items()}
    experiments = {name: work[folder][0] for name, folder in folders.items()}
    first = next(iter(experiments.values()))
    check_nodes(first.store, first.recipe.compute)
    pool, failures = capacity(first.recipe.compute).trials(), []
    with console.progress(f"Training (up to {pool.size} on {pool.device})", len(work), "runs") as advance:
        for name, outcome in train_side_by_side(experiments, pool):
            if isinstance(outcome, UserError):
                failures.append(f"{folders[name]}: {outcome}")
            else:
                finish_run(experiments[name], folders[name], work[folders[name]][1], *outcome)
            advance(1)
    return failures


def checkpoints_name(experiment: Experiment, folder: Path) -> str:
    key = digest([experiment.identity, mirrors.address(folder)])[:12]
    return f"train-seed-{experiment.recipe.train.seed}-{key}"


def finish_run(
    experiment: Experiment, folder: Path, coverages: Sequence[Coverage], weights: dict[str, Tensor], history: History
) -> Run:
    """Scores the chosen weights, writes the run, and removes its checkpoints."""
    from erc_platform.training.evaluation import evaluate, utterances
    from erc_platform.training.loop import best_epoch

    record = {
        "identity": experiment.identity,
        "corpus": experiment.manifest.corpus,
        "protocol": experiment.manifest.protocol,
        "labels": experiment.manifest.labels,
        "dialogues": {split: len(experiment.manifest.split(split).dialogues) for split in SPLITS},
        "inputs": {role: [asdict(shape) for shape in shapes] for role, shapes in experiment.inputs.items()},
        "features": {
            c.method.name: {**c.method.describe(), "rows": {split: dict(c.statuses(split)) for split in SPLITS}}
            for c in coverages
        },
        "casts": [cast_digest(d) for d in experiment.manifest.dialogues if any(u.video_digest for u in d)],
        "epoch": best_epoch(history)["epoch"],
        "history": history,
        "versions": {package: version(package) for package in ("erc-platform", "torch", "transformers", "ray")},
    }
    models = [model for method in experiment.methods.values() for model in method.models.values()]
    predictions, metrics = evaluate(experiment, weights)
    write_board(folder / FOLDER, history)
    run = write_run(folder, experiment.recipe, record, weights, utterances(experiment), predictions, metrics, models)
    mirrors.publish(folder)
    experiment.store.clear_scratch(checkpoints_name(experiment, folder))
    return run
