"""A sweep as one HTML file that needs no network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from statistics import mean, stdev, variance

from erc_platform.recipe import Recipe
from erc_platform.recipe.search import Range
from erc_platform.reports.page import render
from erc_platform.reports.tables import finalists_table
from erc_platform.runs.metrics import DEFAULT, heading
from erc_platform.runs.run import Run
from erc_platform.runs.search import fewest_for_importance, importance, trial_count
from erc_platform.runs.sweep import Sweep


def verdict(sweep: Sweep) -> str | None:
    """Whether tuning gained anything over the recipe's own setting, which is trial 0. It reads dev scores alone."""
    if not (winner := sweep.winner) or not sweep.trials[0].scored:
        return None
    if winner.number == 0:
        how = "over new seeds" if sweep.finalists else "with one seed"
        return f"Tuning gained nothing: no trial beat the recipe's own setting on dev {how}. The recipe is the winner."
    if not sweep.finalists:
        return "The winner was chosen on one seed, so its lead over the recipe's own setting may be noise."
    scores = [list(sweep.repeats[number].values()) for number in (winner.number, 0)]
    gain = sweep.repeated(winner.number) - sweep.repeated(0)
    lead = f"Over new seeds, trial {winner.number} leads the recipe's own setting by {100 * gain:.2f} points on dev"
    if min(map(len, scores)) == 1:
        return f"{lead}. With one seed each, that may be noise."
    error = sum(variance(own) / len(own) for own in scores) ** 0.5
    return f"{lead}, with a standard error of {100 * error:.2f}." + " That is within the noise." * (gain < 2 * error)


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
        verdict=None if running else verdict(sweep),
        finalists=finalists_table(sweep),
        fewest_for_importance=fewest_for_importance(recipe),
        data=data,
        plotly=get_plotlyjs(),
    )
