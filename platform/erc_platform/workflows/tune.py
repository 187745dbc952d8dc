"""`erc tune`: search a recipe's space on dev, then train the winner over seeds and score it on test."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path
from time import monotonic
from typing import Any

from erc_platform import console, mirrors
from erc_platform.corpora.manifest import Manifest
from erc_platform.digests import digest
from erc_platform.errors import UserError
from erc_platform.features.leases import lease
from erc_platform.features.store import Store
from erc_platform.fingerprints import hashed_settings
from erc_platform.recipe import Recipe, dump_recipe, override
from erc_platform.recipe.search import Range
from erc_platform.records import write_whole
from erc_platform.reports.boards import FOLDER, write_board
from erc_platform.reports.sweep_page import as_sweep_page
from erc_platform.reports.terminal import show_sweep
from erc_platform.runs import Run, finished_run
from erc_platform.sweeps.record import PAGE, RECORD, WINNER, WINNING_RECIPE, Sweep, Trial
from erc_platform.sweeps.search import Searching, trial_count, value_at
from erc_platform.workflows.checks import capacity, check_folder, check_nodes, results_folder
from erc_platform.workflows.extract import Extraction
from erc_platform.workflows.outputs import require_only
from erc_platform.workflows.train import experiment_of, extract_for_training, made_ready, plan_seeds, train_together

PAGE_SECONDS = 15


def tune(
    recipe: Recipe,
    manifest: Manifest,
    store: Store,
    out: Path | None = None,
    dry_run: bool = False,
    parent: Path | None = None,
) -> list[Run]:
    """Returns the winner's runs; none on a dry run. Rerunning skips finished trials, and more trials extend it."""
    parent = parent or results_folder("sweeps")
    check_folder(out or parent, "--out", dry_run)
    if out:
        require_only("a sweep", mirrors.fetch(out))
    recipe = _with_checked_space(recipe)
    plans = _feature_sets(recipe, manifest, store, dry_run)
    if any(extraction.waiting for extraction in plans.values()):
        if out:
            Sweep.open(mirrors.fetch(out), identity="")  # Any sweep there had other Weights.
        if dry_run:
            next(iter(plans.values())).show()
            console.say(f"Trials still to run: all {trial_count(recipe)}")
            return []
    plans = {key: extraction.with_weights() for key, extraction in plans.items()}
    first, search = next(iter(plans.values())), hashed_settings(recipe.search, exclude={"trials", "seeds"})
    identity = digest([[experiment_of(extraction).identity for extraction in plans.values()], search])
    folder = out or parent / f"{recipe.name}-{identity[:8]}"
    sweep = Sweep.open(mirrors.fetch(folder), identity)
    if dry_run:
        first.show()
        console.say(f"Trials still to run in {folder}: {Searching(recipe, sweep).remaining} of {trial_count(recipe)}")
        return []

    for extraction in plans.values():
        extract_for_training(extraction)
    with lease(store, mirrors.address(folder), str(folder)):
        sweep, winners = Sweep.open(mirrors.fetch(folder), identity), list[Run]()
        try:
            _search(first.recipe, sweep, plans)
            winners = _train_winner(first.recipe, sweep, manifest, store)
        finally:
            if sweep.trials:
                _write_page(first.recipe, sweep, running=False, winners=winners)
    console.say(f"The sweep's page is {folder / PAGE}, and its winner is the recipe {folder / WINNING_RECIPE}")
    return winners


def _with_checked_space(recipe: Recipe) -> Recipe:
    """Every choice, and both ends of every range, must make a recipe. A key that takes no fraction gets none."""
    whole = {}
    for key, values in recipe.search.dimensions.items():
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            try:
                taken = value_at(override(recipe, {key: value}), key)
            except UserError as error:
                raise UserError(f"search.space has a value for {key} that does not work. {error}") from error
            if isinstance(values, Range) and isinstance(taken, int):
                whole[key] = values.model_dump() | {"whole": True}
    return override(recipe, {"search.space": whole})


def _features_key(recipe: Recipe, settings: Mapping[str, Any]) -> str:
    return json.dumps([settings[key] for key in recipe.search.feature_keys], sort_keys=True)


def _feature_sets(recipe: Recipe, manifest: Manifest, store: Store, dry_run: bool) -> dict[str, Extraction]:
    """The recipe's own, and one for each combination of the searched keys that change the features."""
    keys = recipe.search.feature_keys
    combinations = [[value_at(recipe, key) for key in keys], *product(*(recipe.search.dimensions[key] for key in keys))]
    distinct = {_features_key(recipe, s): s for s in (dict(zip(keys, values, strict=True)) for values in combinations)}
    return {key: plan_seeds(override(recipe, s), manifest, store, 1, dry_run)[0] for key, s in distinct.items()}


def _search(recipe: Recipe, sweep: Sweep, plans: Mapping[str, Extraction]) -> None:
    if todo := Searching(recipe, sweep).remaining:
        from erc_platform.distributed.tune import tune_on_ray

        check_nodes(next(iter(plans.values())).store, recipe.compute)
        pool, began, earlier = capacity(recipe.compute).trials(), monotonic(), dict(sweep.trials)
        experiments = {key: experiment_of(extraction) for key, extraction in plans.items()}
        console.say(f"Sweeping (up to {pool.size} on {pool.device}). Watch {sweep.folder / PAGE}", stderr=True)
        with console.progress("Sweep", todo, "trials") as advance:
            searching = Searching(recipe, sweep, _recorder(recipe, sweep, advance))
            tune_on_ray(searching, experiments, lambda trial: _features_key(recipe, trial.settings), pool)
        training = sum(trial.seconds for n, trial in sweep.trials.items() if trial is not earlier.get(n))
        console.say(
            f"{todo} trials took {monotonic() - began:.0f} s; their epochs add up to {training:.0f} s", stderr=True
        )
    show_sweep(sweep)
    if unfinished := [trial for trial in sweep.ranked() if not trial.settled]:
        cause = unfinished[0].error or "Its worker died."
        raise UserError(f"{len(unfinished)} trials could not finish, and a rerun tries them again. The first: {cause}")
    if not sweep.winner:
        raise UserError(f"Every trial failed. The first: {sweep.trials[0].error}")


def _recorder(recipe: Recipe, sweep: Sweep, advance: Callable[[int], None]) -> Callable[[Trial], None]:
    drawn = -float("inf")

    def record(trial: Trial) -> None:
        nonlocal drawn
        if trial.state != "running" or not trial.curve:
            sweep.save()
            mirrors.publish(sweep.folder / RECORD)
        if trial.scored:
            epochs = enumerate(zip(trial.losses, trial.curve, strict=True), start=1)
            history = [{"epoch": number, "loss": loss, "dev_weighted_f1": score} for number, (loss, score) in epochs]
            write_board(sweep.folder / FOLDER / f"trial-{trial.number}", history, trial.settings)
        advance(trial.state != "running")
        if monotonic() - drawn > PAGE_SECONDS:
            _write_page(recipe, sweep, running=True)
            drawn = monotonic()

    return record


def _write_page(recipe: Recipe, sweep: Sweep, running: bool, winners: Sequence[Run] = ()) -> None:
    write_whole(sweep.folder / PAGE, as_sweep_page(recipe, sweep, running, winners).encode())
    mirrors.publish(sweep.folder)


def _train_winner(recipe: Recipe, sweep: Sweep, manifest: Manifest, store: Store) -> list[Run]:
    """Each seed on one thread, as in the trial, so that the first repeats it. An earlier winner is kept."""
    assert sweep.winner is not None
    best, folder = override(recipe, sweep.winner.settings), sweep.folder / WINNER
    extractions = plan_seeds(best, manifest, store, recipe.search.seeds, dry_run=False)
    folders = [folder / f"seed-{extraction.recipe.train.seed}" for extraction in extractions]
    for earlier in (Run.load(path.parent) for path in folder.glob("seed-*/metrics.json")):
        if any(value_at(earlier.recipe, key) != value_at(best, key) for key in sweep.winner.settings):
            mirrors.rename(folder, sweep.folder / f"earlier-best-{earlier.record['identity'][:8]}")
            break
    write_whole(sweep.folder / WINNING_RECIPE, dump_recipe(best).encode())
    work = {place: (experiment, coverages) for place, experiment, coverages in made_ready(folders, extractions)}
    if failures := train_together({p: job for p, job in work.items() if not finished_run(p, job[0].identity)}):
        raise UserError(f"The winner could not be trained again. {failures[0]}")
    return [Run.load(place) for place in folders]
