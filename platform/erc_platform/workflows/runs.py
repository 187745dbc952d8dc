"""Plans, trains and writes runs. A command's seeds, a study's rows and a sweep's winner are each a list of runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property, partial
from importlib.metadata import version
from time import monotonic
from typing import TYPE_CHECKING

from erc_models.config import MODALITIES
from erc_platform.corpora.folds import Fold, make_folds
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.corpora.seen_records import require_unseen, seen_record
from erc_platform.errors import UserError
from erc_platform.features.gallery import cast_digest
from erc_platform.features.store import Store
from erc_platform.io.digests import digest
from erc_platform.io.outputs import Output
from erc_platform.plugins.registry import EXTRACTORS, MODELS
from erc_platform.pretrained.weights import Weights
from erc_platform.recipe import Recipe, override
from erc_platform.reports.tensorboard import FOLDER, write_board
from erc_platform.results import Block
from erc_platform.runs import folds
from erc_platform.runs.run import Run, finished_run, write_run
from erc_platform.training.centring import require_speakers
from erc_platform.training.experiment import Experiment
from erc_platform.workflows.checks import require_labels
from erc_platform.workflows.corpus_fit import with_labels, with_media, with_metric
from erc_platform.workflows.extraction import Extraction
from erc_platform.workflows.launch import train_many, train_one
from erc_platform.workflows.seen_rows import compared_modalities

if TYPE_CHECKING:
    from erc_platform.training.trainer import History, Outcome

BOARD_SECONDS = 5
CENTRED = "features centred by speaker, which uses each test speaker's unlabelled test rows"


class RunPlan:
    """A recipe with one seed, and maybe one fold. Seeds that have the same features share an extraction."""

    def __init__(self, recipe: Recipe, extraction: Extraction, fold: Fold | None = None) -> None:
        self.recipe, self.extraction, self.fold = recipe, extraction, fold

    def folder(self, parent: Output, by_seed: bool) -> Output:
        own = parent / f"seed-{self.recipe.train.seed}" if by_seed else parent
        return folds.fold_folder(own, self.fold.name) if self.fold else own

    @property
    def identity(self) -> str | None:
        """None until its artifacts are built, since it depends on their weights."""
        return None if self.extraction.graph.unbuilt else self.experiment.identity

    @cached_property
    def experiment(self) -> Experiment:
        """It builds the artifacts if they are missing."""
        extraction = self.extraction
        extraction.build_artifacts()
        specs = {name: task.spec for name, task in extraction.graph.tasks.items()}
        return Experiment(self.recipe, extraction.manifest, extraction.store, specs)

    def with_seed(self, seed: int) -> RunPlan:
        recipe, shared = override(self.recipe, {"train.seed": seed}), self.extraction
        if any(settings.seed is None for settings in recipe.finetune.values()):
            shared = shared.resplit(recipe, shared.corpus)
        return RunPlan(recipe, shared, self.fold)

    def extract(self) -> None:
        self.extraction.build_artifacts()
        for coverage in self.extraction.run():
            coverage.require_most()


Runs = Mapping[Output, RunPlan]
"""By folder."""


def plan_seeds(
    recipe: Recipe, manifest: Manifest, store: Store, seeds: int, dry_run: bool = False, by: int | str | None = None
) -> list[RunPlan]:
    """A checked plan for each seed from train.seed on. With folds, drawn `by` that, each seed has one for each fold."""
    recipe = with_metric(with_media(recipe, manifest), with_labels(recipe, manifest))
    plans: list[RunPlan] = []
    for fold in make_folds(manifest, by) if by else [None]:
        own = with_labels(recipe, fold.manifest if fold else manifest)
        require_labels(own)
        if recipe.train.centre_speakers:
            require_speakers(own, own.source)
        extraction = (
            plans[0].extraction.resplit(recipe, own) if plans else Extraction(recipe, own, store, dry_run=dry_run)
        )
        for name, models in extraction.graph.models.items():
            for field, model in models.items():
                if (weights := Weights.at(model.path)) and weights.kind == "finetuned":
                    require_unseen(weights, own, f"features.{name}.{field}")
        plans.append(RunPlan(recipe, extraction, fold))
    return [*plans, *(plan.with_seed(recipe.train.seed + n) for n in range(1, seeds) for plan in plans)]


def first_seed(plans: Sequence[RunPlan]) -> list[RunPlan]:
    return [plan for plan in plans if plan.recipe.train.seed == plans[0].recipe.train.seed]


def short_identity(plans: Sequence[RunPlan]) -> str:
    """It names a setting's folder, whatever its number of seeds. It builds the artifacts if they are missing."""
    first, *others = identities = [plan.experiment.identity for plan in first_seed(plans)]
    return (digest(identities) if others else first)[:8]


def by_seed(parent: Output, plans: Sequence[RunPlan]) -> dict[Output, RunPlan]:
    return {plan.folder(parent, by_seed=True): plan for plan in plans}


def cross_validations(runs: Runs) -> dict[Output, list[Fold]]:
    """The folds among these runs, by the folder that holds them."""
    grouped = defaultdict(list)
    for folder, plan in runs.items():
        if plan.fold:
            grouped[folder.parent].append(plan.fold)
    return grouped


@contextmanager
def cross_validating(runs: Runs) -> Iterator[None]:
    """Around the training. Afterwards each cross-validation whose folds are all finished gets its scores."""
    for folder, own in (grouped := cross_validations(runs)).items():
        folds.begin(folder, own)
    yield
    for folder, own in grouped.items():
        folds.finish(folder, own)


def unfinished(runs: Runs) -> dict[Output, RunPlan]:
    """Refuses a folder that holds another run."""
    return {folder: plan for folder, plan in runs.items() if not finished_run(folder, plan.identity)}


def prepare_runs(runs: Runs) -> None:
    """Fine-tunes and extracts for those that are unfinished."""
    for plan in unfinished(runs).values():
        plan.extract()


def extraction_tables(plans: Iterable[RunPlan]) -> list[Block]:
    return [each.work_done() for each in dict.fromkeys(plan.extraction for plan in plans) if each.computed]


def train_alone(folder: Output, plan: RunPlan) -> None:
    """With all the workers and threads that the recipe allows."""
    from erc_platform.training.classifier import ClassifierTrainer

    written = -float("inf")

    def on_epoch(history: History) -> None:
        nonlocal written
        if monotonic() - written > BOARD_SECONDS:
            write_board(folder.path / FOLDER, history)
            (folder / FOLDER).publish()
            written = monotonic()

    experiment, recipe = plan.experiment, plan.recipe
    start, name = partial(ClassifierTrainer.of, experiment.without_test()), _checkpoints_name(folder, plan)
    outcome = train_one(
        f"Training {folder}", start, recipe.train.epochs, experiment.store, name, recipe.compute, on_epoch=on_epoch
    )
    finish_run(folder, plan, outcome)


def train_side_by_side(runs: Runs) -> list[str]:
    """Returns the failures; the other runs go on after one."""
    folders, failures = {_checkpoints_name(folder, plan): folder for folder, plan in runs.items()}, []
    for name, outcome in train_many({n: runs[folder].experiment for n, folder in folders.items()}) if runs else ():
        if isinstance(outcome, UserError):
            failures.append(f"{folders[name]}: {outcome}")
        else:
            finish_run(folders[name], runs[folders[name]], outcome)
    return failures


def _checkpoints_name(folder: Output, plan: RunPlan) -> str:
    return f"train-seed-{plan.recipe.train.seed}-{digest([plan.identity, folder.address])[:12]}"


def finish_run(folder: Output, plan: RunPlan, outcome: Outcome) -> Run:
    """Scores the chosen weights, writes the run, and removes its checkpoints."""
    from erc_platform.training.evaluation import evaluate, utterances
    from erc_platform.training.trainer import best_epoch

    (weights, history), experiment = outcome, plan.experiment
    kinds = dict.fromkeys(spec.extractor.kind for spec in experiment.specs.values())
    plugins = [MODELS.describe(plan.recipe.model.kind), *map(EXTRACTORS.describe, kinds)]
    read = plan.extraction.graph.reads(MODALITIES)
    record = {
        "identity": experiment.identity,
        "corpus": experiment.manifest.corpus,
        "protocol": "; ".join(
            filter(None, [experiment.manifest.protocol, CENTRED * plan.recipe.train.centre_speakers])
        ),
        "labels": experiment.manifest.labels,
        "task": experiment.manifest.task,
        "fold": plan.fold and plan.fold.name,
        "dialogues": {split: len(experiment.manifest.split(split).dialogues) for split in SPLITS},
        "inputs": {role: [asdict(shape) for shape in shapes] for role, shapes in experiment.inputs.items()},
        "features": {
            c.spec.name: {**c.spec.describe(), "rows": {split: dict(c.statuses(split)) for split in SPLITS}}
            for c in plan.extraction.run()
        },
        "plugins": list(filter(None, plugins)),
        "casts": [cast_digest(d) for d in experiment.manifest.dialogues if any(u.video_digest for u in d)],
        "seen": seen_record(experiment.manifest, SPLITS, compared_modalities(read)),
        "epoch": best_epoch(history)["epoch"],
        "history": history,
        "versions": {package: version(package) for package in ("erc-platform", "torch", "transformers", "ray")},
    }
    models = [model for spec in experiment.specs.values() for model in spec.models.values()]
    predictions, metrics = evaluate(experiment, weights)
    write_board(folder.path / FOLDER, history)
    run = write_run(folder, plan.recipe, record, weights, utterances(experiment), predictions, metrics, models)
    folder.publish()
    experiment.store.clear_scratch(_checkpoints_name(folder, plan))
    return run
