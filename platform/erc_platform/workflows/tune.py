"""`erc tune`: search a recipe's space on dev, compare the best trials over seeds, and score the winner on test."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from time import monotonic
from typing import TYPE_CHECKING, Any

from erc_platform import progress
from erc_platform.corpora.manifest import Manifest
from erc_platform.errors import UserError
from erc_platform.features.leases import lease
from erc_platform.features.store import Store
from erc_platform.io.digests import digest
from erc_platform.io.fingerprints import hashed_settings
from erc_platform.io.outputs import Output
from erc_platform.io.records import write_whole
from erc_platform.recipe import Recipe, dump_recipe, override
from erc_platform.recipe.search import Range
from erc_platform.reports.sweep_page import as_sweep_page, verdict
from erc_platform.reports.tables import finalists_table, sweep_table
from erc_platform.reports.tensorboard import FOLDER, write_board
from erc_platform.results import Block
from erc_platform.runs.metrics import dev_score
from erc_platform.runs.run import Run
from erc_platform.runs.search import SearchState, trial_count, value_at
from erc_platform.runs.sweep import PAGE, WINNER, WINNING_RECIPE, Sweep, Trial
from erc_platform.workflows.checks import capacity, check_folder, check_nodes, results_folder
from erc_platform.workflows.corpus_fit import with_labels, with_metric
from erc_platform.workflows.launch import train_many
from erc_platform.workflows.output_files import require_only
from erc_platform.workflows.runs import (
    RunPlan,
    by_seed,
    extraction_tables,
    plan_seeds,
    prepare_runs,
    train_side_by_side,
    unfinished,
)
from erc_platform.workflows.train import TrainResult

if TYPE_CHECKING:
    import pandas as pd

PAGE_SECONDS = 15


@dataclass(frozen=True)
class TuneResult(TrainResult):
    """The winner's `runs`, one for each seed, and the `sweep` in the `output` folder. A dry run has neither."""

    sweep: Sweep | None = field(default=None, repr=False)

    @property
    def best_settings(self) -> dict[str, Any]:
        """The winner's values by dotted key, which `train` takes as its overrides."""
        return self.sweep.winner.settings if self.sweep and self.sweep.winner else {}

    def to_pandas(self) -> pd.DataFrame:
        """A row for each trial, best first, with its settings, its state and its dev score."""
        import pandas as pd

        return pd.DataFrame(
            {"trial": t.number, **t.settings, "state": t.state, "epoch": t.epoch, f"dev_{t.metric}": t.score}
            for t in (self.sweep.ranked() if self.sweep else ())
        )


def tune(
    recipe: Recipe,
    manifest: Manifest,
    store: Store,
    out: Output | None = None,
    dry_run: bool = False,
    parent: Output | None = None,
) -> TuneResult:
    """Rerunning skips finished trials, and more trials extend it."""
    parent = parent or results_folder("sweeps")
    check_folder(out or parent, "--out", dry_run)
    if out:
        require_only("a sweep", out.fetch())
    recipe = _with_checked_space(with_metric(recipe, with_labels(recipe, manifest)))
    plans = _feature_sets(recipe, manifest, store, dry_run)
    first = next(iter(plans.values()))
    if not all(plan.identity for plan in plans.values()):
        if out:
            Sweep.open(out, identity=None)  # Any sweep there had other Weights.
        if dry_run:
            left = f"Trials still to run: all {trial_count(recipe)}"
            return TuneResult(out or parent, details=[*first.extraction.work_to_do(), left])
    search = hashed_settings(recipe.search, exclude={"trials", "seeds", "finalists"})
    identity = digest([[plan.experiment.identity for plan in plans.values()], search])
    folder = out or parent / f"{recipe.name}-{identity[:8]}"
    sweep = Sweep.open(folder.fetch(), identity)
    if dry_run:
        left = f"Trials still to run in {folder}: {SearchState(recipe, sweep).remaining} of {trial_count(recipe)}"
        return TuneResult(folder, details=[*first.extraction.work_to_do(), left])

    for plan in plans.values():
        plan.extract()
    with lease(store, folder.address, str(folder)):
        sweep, winners = Sweep.open(folder.fetch(), identity), list[Run]()
        try:
            _search(first.recipe, sweep, plans)
            _compare_finalists(first.recipe, sweep, plans)
            winners = _train_winner(first.recipe, sweep, manifest, store)
        finally:
            if sweep.trials:
                _write_page(first.recipe, sweep, running=False, winners=winners)
    where = f"The sweep's page is {folder / PAGE}, and its winner is the recipe {folder / WINNING_RECIPE}"
    details: list[Block] = [*extraction_tables(plans.values()), sweep_table(sweep)]
    details += filter(None, [finalists_table(sweep), verdict(sweep), where])
    return TuneResult(folder, winners, details, sweep)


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


def _feature_sets(recipe: Recipe, manifest: Manifest, store: Store, dry_run: bool) -> dict[str, RunPlan]:
    """The recipe's own, and one for each combination of the searched keys that change the features."""
    keys = recipe.search.feature_keys
    combinations = [[value_at(recipe, key) for key in keys], *product(*(recipe.search.dimensions[key] for key in keys))]
    distinct = {_features_key(recipe, s): s for s in (dict(zip(keys, values, strict=True)) for values in combinations)}
    return {key: plan_seeds(override(recipe, s), manifest, store, 1, dry_run)[0] for key, s in distinct.items()}


def _search(recipe: Recipe, sweep: Sweep, plans: Mapping[str, RunPlan]) -> None:
    if todo := SearchState(recipe, sweep).remaining:
        from erc_platform.distributed.tune import tune_on_ray

        check_nodes(next(iter(plans.values())).extraction.store, recipe.compute)
        pool, began, earlier = capacity(recipe.compute).trials(), monotonic(), dict(sweep.trials)
        sweep.finalists = sweep.finalists or []
        experiments = {key: plan.experiment for key, plan in plans.items()}
        progress.note(f"Sweeping (up to {pool.size} on {pool.device}). Watch {sweep.output / PAGE}")
        with progress.task("Sweep", todo, "trials") as advance:
            search = SearchState(recipe, sweep, _recorder(recipe, sweep, advance))
            tune_on_ray(search, experiments, lambda trial: _features_key(recipe, trial.settings), pool)
        training = sum(trial.seconds for n, trial in sweep.trials.items() if trial is not earlier.get(n))
        progress.note(f"{todo} trials took {monotonic() - began:.0f} s; their epochs add up to {training:.0f} s")
    if crashed := [trial for trial in sweep.ranked() if not trial.settled]:
        cause = crashed[0].error or "Its worker died."
        raise UserError(f"{len(crashed)} trials could not finish, and a rerun tries them again. The first: {cause}")
    if not sweep.winner:
        raise UserError(f"Every trial failed. The first: {sweep.trials[0].error}")


def _compare_finalists(recipe: Recipe, sweep: Sweep, plans: Mapping[str, RunPlan]) -> None:
    """The best of many single scores is mostly noise. New seeds train on the trials' own features, and see no test."""
    if sweep.finalists is None:
        return
    contenders = sweep.contenders(recipe.search.finalists)
    contenders, first = contenders if len(contenders) > 1 else [], recipe.train.seed + 1
    wanted, experiments = {}, {}
    for trial, seed in product(contenders, range(first, first + recipe.search.seeds)):
        if seed not in sweep.repeats.get(trial.number, ()):
            experiment = plans[_features_key(recipe, trial.settings)].experiment
            name = f"repeat-{digest([sweep.identity, sweep.output.address, trial.settings, seed])[:12]}"
            wanted[name] = trial.number, seed
            experiments[name] = experiment.with_recipe(
                override(experiment.recipe, trial.settings | {"train.seed": seed})
            )
    if experiments:
        from erc_platform.training.trainer import Diverged

        progress.note(f"Comparing trials {', '.join(str(trial.number) for trial in contenders)} over new seeds")
        for name, outcome in train_many(experiments):
            if isinstance(outcome, UserError) and not isinstance(outcome, Diverged):
                raise outcome
            number, seed = wanted[name]
            score = 0 if isinstance(outcome, UserError) else max(map(dev_score, outcome[1]))
            sweep.repeats.setdefault(number, {})[seed] = score
            sweep.save()
            experiments[name].store.clear_scratch(name)
    sweep.finalists = [trial.number for trial in contenders]
    sweep.save()


def _recorder(recipe: Recipe, sweep: Sweep, advance: Callable[[int], None]) -> Callable[[Trial], None]:
    drawn = -float("inf")

    def record(trial: Trial) -> None:
        nonlocal drawn
        if trial.state != "running" or not trial.curve:
            sweep.save()
        if trial.scored:
            write_board(sweep.output.path / FOLDER / f"trial-{trial.number}", trial.history, trial.settings)
        advance(trial.state != "running")
        if monotonic() - drawn > PAGE_SECONDS:
            _write_page(recipe, sweep, running=True)
            drawn = monotonic()

    return record


def _write_page(recipe: Recipe, sweep: Sweep, running: bool, winners: Sequence[Run] = ()) -> None:
    write_whole(sweep.output.path / PAGE, as_sweep_page(recipe, sweep, running, winners).encode())
    sweep.output.publish()


def _train_winner(recipe: Recipe, sweep: Sweep, manifest: Manifest, store: Store) -> list[Run]:
    """Each seed on one thread, as in the trial, so that the first repeats it. An earlier winner is kept."""
    assert sweep.winner is not None
    best, folder = override(recipe, sweep.winner.settings), sweep.output / WINNER
    runs = by_seed(folder, plan_seeds(best, manifest, store, recipe.search.seeds))
    for earlier in (Run.load(file.parent) for file in folder.glob("seed-*/metrics.json")):
        if any(value_at(earlier.recipe, key) != value_at(best, key) for key in sweep.winner.settings):
            folder.rename(sweep.output / f"earlier-best-{earlier.record['identity'][:8]}")
            break
    write_whole(sweep.output.path / WINNING_RECIPE, dump_recipe(best).encode())
    prepare_runs(runs)
    if failures := train_side_by_side(unfinished(runs)):
        raise UserError(f"The winner could not be trained again. {failures[0]}")
    return list(map(Run.load, runs))
