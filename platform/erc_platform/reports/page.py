"""A report as one HTML file that needs no network."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from erc_platform.reports.summary import Summary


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
        runs = [
            {
                "seed": run.seed,
                "epoch": run.record["epoch"],
                "history": run.record["history"],
                "predicted": shares.argmax(axis=-1).tolist(),
                "confidence": np.rint(100 * shares.max(axis=-1)).astype(int).tolist(),
            }
            for run, shares in zip(result.system.runs, outcomes.probabilities, strict=True)
        ]
        systems.append(
            {
                "name": result.system.name,
                "labels": outcomes.labels,
                "corpus": corpora.index(outcomes.rows),
                "shifts": outcomes.shifts.tolist(),
                "confusion": outcomes.confusion().tolist(),
                "runs": runs,
            }
        )
    return {"corpora": corpora, "systems": systems}
