"""`erc tune`: search the loss and the learning rate on dev, then train the winner and score it on test."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from erc_platform import console
from erc_platform.corpora.manifest import Manifest
from erc_platform.digests import digest
from erc_platform.errors import UserError
from erc_platform.features.store import Store
from erc_platform.recipe import Recipe, override
from erc_platform.reports.terminal import show_sweep
from erc_platform.runs import Run
from erc_platform.sweeps import Sweep, Trial, propose
from erc_platform.workflows.checks import capacity, check_folder
from erc_platform.workflows.train import experiment_of, extract_for_training, plan_seeds, run_experiment


def tune(
    recipe: Recipe,
    manifest: Manifest,
    store: Store,
    out: Path | None = None,
    dry_run: bool = False,
    parent: Path = Path("sweeps"),
) -> list[Run]:
    """Returns the winner's run; none on a dry run. Rerunning skips finished trials, and more trials extend it."""
    check_folder(out or parent, "--out")
    (extraction,) = plan_seeds(recipe, manifest, store, 1, dry_run)
    if extraction.waiting and out:
        Sweep.open(out, identity="")  # Any sweep there had another encoder.
    if extraction.waiting and dry_run:
        extraction.show()
        console.say(f"Trials still to run: all {recipe.search.trials}")
        return []
    extraction = extraction.with_weights()
    recipe, experiment = extraction.recipe, experiment_of(extraction)
    identity = digest([experiment.identity, recipe.search.model_dump(mode="json", exclude={"trials"})])
    sweep = Sweep.open(out or parent / f"{recipe.name}-{identity[:8]}", identity)
    todo = [trial for trial in propose(recipe) if trial.number not in sweep.trials]
    if dry_run:
        extraction.show()
        console.say(f"Trials still to run in {sweep.folder}: {len(todo)} of {recipe.search.trials}")
        return []

    coverages = extract_for_training(extraction)
    if todo:
        from erc_platform.distributed.tune import tune_on_ray

        pool = capacity(recipe.compute).trials()
        with console.progress(f"Sweep ({pool.size} on {pool.device})", len(todo), "trials") as advance:

            def finished(trial: Trial) -> None:
                sweep.add(trial)
                advance(1)

            tune_on_ray(experiment, todo, pool, finished)
    show_sweep(sweep)
    if (winner := sweep.ranked()[0]).error:
        raise UserError("Every trial diverged. Lower train.learning_rate and the range in search.learning_rate.")

    # One worker with one thread, as in the trial, so that the run repeats it.
    best = replace(experiment, recipe=override(recipe, {**winner.settings, "compute.workers": 1, "compute.threads": 1}))
    folder = sweep.folder / "best"
    if (folder / "metrics.json").exists() and (earlier := Run.load(folder).record["identity"]) != best.identity:
        folder.rename(sweep.folder / f"earlier-best-{earlier[:8]}")
    run = run_experiment(best, folder, coverages)
    return [run]
