"""A report as one HTML file that needs no network."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from erc_platform.corpora.targets import is_labelled
from erc_platform.reports.statistics import Outcomes
from erc_platform.reports.summary import Summary
from erc_platform.runs.metrics import TITLES, dev_score


def render(template: str, **values: Any) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=templates, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.get_template(template).render(values)


def as_html(summary: Summary) -> str:
    from plotly.offline import get_plotlyjs

    return render("report.html", summary=summary, data=_data(summary), plotly=get_plotlyjs())


def _data(summary: Summary) -> dict[str, Any]:
    """What the page's script draws. Systems that were scored on the same rows share one copy of them."""
    corpora: list[list[dict[str, Any]]] = []
    systems = []
    for result in summary.results:
        if not (outcomes := result.outcomes):
            continue
        if outcomes.rows not in corpora:
            corpora.append(outcomes.rows)
        system, is_classes = result.system, outcomes.targets.task == "classes"
        curves = [
            {
                "name": f"seed {run.seed}{f', fold {run.fold}' if run.fold else ''}",
                "epoch": run.record["epoch"],
                "history": [{"loss": epoch["loss"], "dev": dev_score(epoch)} for epoch in run.record["history"]],
            }
            for run in system.runs
        ]
        seeds = ["average"] if system.averaged else [runs[0].seed for runs in system.seeds]
        systems.append(
            {
                "name": system.name,
                "labels": outcomes.targets.names,
                "corpus": corpora.index(outcomes.rows),
                "shifts": outcomes.shifts.tolist() if is_classes else [],
                "confusion": outcomes.confusion().tolist() if is_classes else None,
                "curves": curves,
                "runs": [{"seed": seed, **_guesses(outcomes, n)} for n, seed in enumerate(seeds)],
            }
        )
    metrics = dict.fromkeys(TITLES[run.metric] for result in summary.measured for run in result.system.runs)
    return {"corpora": corpora, "systems": systems, "task": summary.task, "metric": " or ".join(metrics)}


def _guesses(outcomes: Outcomes, seed: int) -> dict[str, Any]:
    """A continuous prediction counts as an error if it misses a target by more than that target's deviation."""
    truth, predicted, targets = outcomes.truth, outcomes.predicted[seed], outcomes.targets
    if targets.task == "continuous":
        deviations = np.ma.masked_invalid(truth).std(axis=0).filled(0)
        wrong, predicted = abs(predicted - truth) > deviations, predicted.round(2)
    else:
        wrong = predicted != truth
    confidence = np.rint(100 * outcomes.values[seed].max(axis=-1)).astype(int) if targets.task == "classes" else None
    return {
        "predicted": targets.decode(predicted),
        "wrong": (wrong.reshape(len(truth), -1).any(axis=1) & is_labelled(truth)).astype(int).tolist(),
        "confidence": None if confidence is None else confidence.tolist(),
    }
