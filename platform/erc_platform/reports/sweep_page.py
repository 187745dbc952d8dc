"""A sweep as one HTML file that needs no network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from statistics import mean, stdev

from erc_platform.recipe import Recipe
from erc_platform.recipe.search import Range
from erc_platform.reports.page import render
from erc_platform.runs.metrics import DEFAULT, heading
from erc_platform.runs.run import Run
from erc_platform.runs.search import fewest_for_importance, importance, trial_count
from erc_platform.runs.sweep import Sweep


def verdict(sweep: Sweep, winners: Sequence[Run]) -> str | None:
    """Says so if tuning gained nothing over the recipe's own setting, which is trial 0. It reads dev scores alone."""
    if not sweep.winner or (own := sweep.trials[0].score) is None:
        return None
    if sweep.winner.number == 0:
        return "Tuning gained nothing: no trial beat the recipe's own setting on dev."
    # The first seed repeats the winning trial, so it carries that trial's luck.
    fresh = [run.metrics["dev"][run.metric] for run in winners[1:]]
    if fresh and mean(fresh) <= own:
        return (
            f"Tuning gained nothing that repeats: with new seeds the winner scores {100 * mean(fresh):.2f} on dev, "
            f"and the recipe's own setting scored {100 * own:.2f}."
        )
    return None


def as_sweep_page(recipe: Recipe, sweep: Sweep, running: bool, winners: Sequence[Run] = ()) -> str:
    """While `running`, the page reloads itself."""
    from plotly.offline import get_plotlyjs

    scores = {}
    for split in ("dev", "test"):
        if values := [
            100 * run.metrics[split][run.metric] for run in winners if run.metric in run.metrics.get(split, ())
        ]:
            scores[split] = f"{mean(values):.2f}" + (f" ± {stdev(values):.2f}" if values[1:] else "")
    axes = [
        {"key": key, "log": values.log} if isinstance(values, Range) else {"key": key, "choices": values}
        for key, values in recipe.search.dimensions.items()
    ]
    data = {
        "axes": axes,
        "trials": [asdict(t) | {"score": t.score, "epoch": t.epoch} for t in sweep.ranked()],
        "best": sweep.winner and sweep.winner.number,
        "importance": importance(recipe, sweep),
        "running": running,
    }
    return render(
        "sweep.html",
        title=f"Sweep of {recipe.name}",
        sweep=sweep,
        metric=heading(recipe.train.metric or DEFAULT),
        planned=max(trial_count(recipe), len(sweep.trials)),
        scores=scores,
        seeds=len(winners),
        verdict=None if running else verdict(sweep, winners),
        fewest_for_importance=fewest_for_importance(recipe),
        data=data,
        plotly=get_plotlyjs(),
    )
