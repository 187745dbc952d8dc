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
from erc_platform.runs.run import Run, finished_run, seed_folders
from erc_platform.workflows.checks import check_folder, listed_capacity, results_folder
from erc_platform.workflows.output_files import require_only
from erc_platform.workflows.runs import (
    Runs,
    by_seed,
    extraction_tables,
    plan_seeds,
    prepare_runs,
    train_alone,
    train_side_by_side,
    unfinished,
)


@dataclass(frozen=True)
class TrainResult(Result):
    """The finished `runs`, one for each seed, and the `output` folder that holds them. A dry run has no runs."""

    output: Output
    runs: Sequence[Run] = ()
    details: Sequence[Block] = field(default=(), repr=False)

    def blocks(self) -> Iterable[Block]:
        return [*self.details, *describe_runs(self.runs)]


def train(
    recipe: Recipe,
    manifest: Manifest,
    store: Store,
    out: Output | None = None,
    seeds: int | None = None,
    dry_run: bool = False,
    parent: Output | None = None,
) -> TrainResult:
    """Without `out`, the run goes under `parent`, in a folder named by its identity. Rerunning resumes it."""
    parent, compute = parent or results_folder("runs"), recipe.compute
    check_folder(out or parent, "--out", dry_run)
    if out:
        require_only("runs by seed" if seeds else "a single run", out.fetch())
    if (compute.workers > 1 or compute.threads) and not dry_run:
        listed_capacity(compute).workers()
    first, *others = plan_seeds(recipe, manifest, store, seeds or 1, dry_run)
    if not out:
        identity = first.identity if dry_run else first.experiment.identity
        out = (parent / f"{recipe.name}-{identity[:8] if identity else '<hash>'}").fetch()
    runs = by_seed(out, [first, *others]) if seeds else {out: first}
    for seed, folder in seed_folders(out).items() if seeds else ():
        if folder not in runs:  # Seeds that are there already are read together with the new ones.
            finished_run(folder, first.with_seed(seed).identity)
    todo = unfinished(runs)
    if dry_run:
        left = f"Runs still to train: {', '.join(map(str, todo)) or 'none'}"
        return TrainResult(out, details=[*first.extraction.work_to_do(), left])

    if todo:
        prepare_runs(todo)
        with lease(store, out.address, str(out)):
            out.fetch()
            _train(todo := unfinished(todo), side_by_side=bool(others) and compute.workers == 1 and not compute.threads)
    for folder in (folder for folder in runs if folder not in todo):
        progress.note(f"{folder} is already finished")
    return TrainResult(out, list(map(Run.load, runs)), extraction_tables(runs.values()))


def _train(runs: Runs, side_by_side: bool) -> None:
    if not side_by_side:
        for folder, plan in runs.items():
            train_alone(folder, plan)
    elif failures := train_side_by_side(runs):
        raise UserError(f"{len(failures)} of {len(runs)} runs failed. The first, {failures[0]}")
