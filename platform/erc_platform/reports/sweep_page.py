"""A sweep as one HTML file that needs no network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from statistics import mean, stdev

from erc_platform.recipe import Recipe
from erc_platform.recipe.search import Range
from erc_platform.reports.page import render
from erc_platform.runs import Run
from erc_platform.sweeps.record import Sweep
from erc_platform.sweeps.search import importance, trial_count


def as_sweep_page(recipe: Recipe, sweep: Sweep, running: bool, winners: Sequence[Run] = ()) -> str:
    """While `running`, the page reloads itself."""
    from plotly.offline import get_plotlyjs

    scores = {}
    for split in ("dev", "test"):
        if values := [100 * run.metrics[split]["weighted_f1"] for run in winners if split in run.metrics]:
            scores[split] = f"{mean(values):.2f}" + (f" ± {stdev(values):.2f}" if values[1:] else "")
    axes = [
        {"key": key, "log": values.log} if isinstance(values, Range) else {"key": key, "choices": values}
        for key, values in recipe.search.dimensions.items()
    ]
    data = {
        "axes": axes,
        "trials": [asdict(t) | {"score": t.dev_weighted_f1, "epoch": t.epoch} for t in sweep.ranked()],
        "best": sweep.winner and sweep.winner.number,
        "importance": importance(recipe, sweep),
        "running": running,
    }
    return render(
        "sweep.html",
        title=f"Sweep of {recipe.name}",
        sweep=sweep,
        planned=max(trial_count(recipe), len(sweep.trials)),
        scores=scores,
        seeds=len(winners),
        data=data,
        plotly=get_plotlyjs(),
    )
