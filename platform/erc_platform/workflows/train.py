"""`erc train`: extract what is missing, train, and write a run folder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from erc_platform import console
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.digests import digest
from erc_platform.features.coverage import Coverage
from erc_platform.features.gallery_job import cast_digest
from erc_platform.features.store import Store
from erc_platform.recipe import Recipe, override
from erc_platform.runs import Run, finished_run, write_run
from erc_platform.training.experiment import Experiment
from erc_platform.weights import Weights
from erc_platform.workflows.checks import capacity, check_folder, require_labels
from erc_platform.workflows.extract import Extraction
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
    parent: Path = Path("runs"),
) -> list[Run]:
    """Without `out`, the run goes under `parent`, in a folder named by its identity. Rerunning resumes it."""
    check_folder(out or parent, "--out")
    if (recipe.compute.workers > 1 or recipe.compute.threads) and not dry_run:
        capacity(recipe.compute).workers()
    extractions = plan_seeds(recipe, manifest, store, seeds or 1, dry_run)
    if dry_run:
        extractions[0].show()
    if not out:
        if not dry_run:  # The folder's name depends on the Weights.
            extractions[0] = extractions[0].with_weights()
        name = "<hash>" if extractions[0].waiting else experiment_of(extractions[0]).identity[:8]
        out = parent / f"{recipe.name}-{name}"
    folders = [_folder(out, extraction, seeds) for extraction in extractions]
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
    others = [override(recipe, {"train.seed": recipe.train.seed + n}) for n in range(1, seeds)]
    if any(settings.seed is None for settings in recipe.finetune.values()):
        return [first, *(Extraction.plan(other, manifest, store, dry_run=dry_run) for other in others)]
    return [first, *(replace(first, recipe=other) for other in others)]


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
    if run := finished_run(folder, experiment.identity):
        console.say(f"{folder} is already finished", stderr=True)
        return run
    from erc_platform.distributed.train import train_on_ray
    from erc_platform.training.fit import Fit

    pool = capacity(experiment.recipe.compute).workers()
    console.say(f"Training {folder} ({pool.size} on {pool.device})", stderr=True)
    start = partial(Fit.of, experiment.without_test())
    weights, history = train_on_ray(start, experiment.store, checkpoints_name(experiment, folder), pool)
    return finish_run(experiment, folder, coverages, weights, history)


def checkpoints_name(experiment: Experiment, folder: Path) -> str:
    return f"train-{digest([experiment.identity, str(folder.resolve())])[:16]}"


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
    run = write_run(folder, experiment.recipe, record, weights, utterances(experiment), predictions, metrics, models)
    experiment.store.clear_scratch(checkpoints_name(experiment, folder))
    return run
