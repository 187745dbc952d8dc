"""`erc train`: extract what is missing, train, and write a run folder for each seed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from erc_platform import progress
from erc_platform.corpora.manifest import Manifest
from erc_platform.errors import UserError
from erc_platform.features.leases import lease
from erc_platform.features.store import Store
from erc_platform.io.outputs import Output
from erc_platform.recipe import Recipe
from erc_platform.reports.tables import describe_runs
from erc_platform.results import Block, Result
from erc_platform.runs.folds import METRICS, CrossValidation, require_same_folds
from erc_platform.runs.run import Run, seed_folders
from erc_platform.workflows.checks import check_folder, listed_capacity, results_folder
from erc_platform.workflows.output_files import require_only
from erc_platform.workflows.runs import (
    Runs,
    by_seed,
    cross_validating,
    cross_validations,
    extraction_tables,
    first_seed,
    plan_seeds,
    prepare_runs,
    short_identity,
    train_alone,
    train_side_by_side,
    unfinished,
)


@dataclass(frozen=True)
class TrainResult(Result):
    """The finished `runs`, one for each seed and fold, and the `output` folder that holds them. A dry run has none."""

    output: Output
    runs: Sequence[Run] = ()
    details: Sequence[Block] = field(default=(), repr=False)

    @property
    def cross_validations(self) -> list[CrossValidation]:
        """With folds, one for each seed."""
        return list(map(CrossValidation.load, dict.fromkeys(run.output.parent for run in self.runs if run.fold)))

    def blocks(self) -> Iterable[Block]:
        return [*self.details, *describe_runs(self.runs, self.cross_validations)]


def train(
    recipe: Recipe,
    manifest: Manifest,
    store: Store,
    out: Output | None = None,
    seeds: int | None = None,
    dry_run: bool = False,
    parent: Output | None = None,
    folds: int | str | None = None,
) -> TrainResult:
    """Without `out`, the run goes under `parent`, in a folder named by its identity. Rerunning resumes it."""
    parent, compute = parent or results_folder("runs"), recipe.compute
    check_folder(out or parent, "--out", dry_run)
    if out:
        kinds = ("folds", "folds by seed") if folds else ("a single run", "runs by seed")
        require_only(kinds[bool(seeds)], out.fetch())
    if (compute.workers > 1 or compute.threads) and not dry_run:
        listed_capacity(compute).workers()
    plans = plan_seeds(recipe, manifest, store, seeds or 1, dry_run, folds)
    if not out:
        known = not dry_run or all(plan.identity for plan in first_seed(plans))
        out = (parent / f"{recipe.name}-{short_identity(plans) if known else '<hash>'}").fetch()
    runs = {plan.folder(out, bool(seeds)): plan for plan in plans}
    for seed in seed_folders(out) if seeds else ():
        if seed not in {plan.recipe.train.seed for plan in plans}:  # It will be read together with the new ones.
            unfinished(by_seed(out, [plan.with_seed(seed) for plan in first_seed(plans)]))
    for folder, own in cross_validations(runs).items():
        require_same_folds(folder, own)
    todo = unfinished(runs)
    if dry_run:
        left = f"Runs still to train: {', '.join(map(str, todo)) or 'none'}"
        return TrainResult(out, details=[*plans[0].extraction.work_to_do(), left])

    if todo or not all((folder / METRICS).exists() for folder in cross_validations(runs)):
        prepare_runs(todo)
        with lease(store, out.address, str(out)):
            out.fetch()
            with cross_validating(runs):
                _train(todo := unfinished(todo), len(runs) > 1 and compute.workers == 1 and not compute.threads)
    for folder in (folder for folder in runs if folder not in todo):
        progress.note(f"{folder} is already finished")
    return TrainResult(out, list(map(Run.load, runs)), extraction_tables(runs.values()))


def _train(runs: Runs, side_by_side: bool) -> None:
    if not side_by_side:
        for folder, plan in runs.items():
            train_alone(folder, plan)
    elif failures := train_side_by_side(runs):
        raise UserError(f"{len(failures)} of {len(runs)} runs failed. The first, {failures[0]}")
