"""Predictions summed up for each speaker of each dialogue."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean
from typing import Any

import pyarrow as pa

from erc_platform.corpora.targets import Targets
from erc_platform.results import Table

ABOUT = {"dialogue_id": pa.string(), "speaker": pa.string(), "turns": pa.int64(), "seconds": pa.float64()}
UNLABELLED = "turns_without_label"


def label_figures(rows: Sequence[Mapping[str, Any]], targets: Targets) -> Sequence[float | None]:
    """Returns each label's share, or each continuous target's mean, over the rows that have a prediction."""
    labelled = [row for row in rows if row["predicted"] is not None]
    if not labelled:
        return [None] * len(targets)
    if targets.task == "continuous":
        return [mean(row[f"predicted_{name}"] for row in labelled) for name in targets.names]
    counts = Counter(name for row in labelled for name in targets.names_in(row["predicted"]))
    return [counts[name] / len(labelled) for name in targets.names]


def format_figure(figure: float | None, targets: Targets) -> str:
    """Formats one of the `label_figures`."""
    if figure is None:
        return "-"
    return f"{figure:.2f}" if targets.task == "continuous" else f"{figure:.0%}"


def by_speaker(predictions: pa.Table, targets: Targets) -> pa.Table:
    """Returns each speaker's turns and seconds, their `label_figures`, and how many of the turns have no label."""
    prefix = "mean" if targets.task == "continuous" else "share"
    figure_columns = {f"{prefix}_{name}": pa.float64() for name in targets.names}
    schema = pa.schema({**ABOUT, **figure_columns, UNLABELLED: pa.int64()})
    groups = defaultdict(list)
    for row in predictions.to_pylist():
        groups[row["dialogue_id"], row["speaker"]].append(row)
    summary = []
    for (dialogue, speaker), rows in groups.items():
        timed = all(row["start"] is not None and row["end"] is not None for row in rows)
        seconds = round(sum(row["end"] - row["start"] for row in rows), 3) if timed else None
        unlabelled = sum(row["predicted"] is None for row in rows)
        cells = [dialogue, speaker, len(rows), seconds, *label_figures(rows, targets), unlabelled]
        summary.append(dict(zip(schema.names, cells, strict=True)))
    return pa.Table.from_pylist(summary, schema)


def speakers_table(summary: pa.Table, targets: Targets) -> Table:
    """Formats the result of `by_speaker`. Turns with no label get a column only if there are any."""
    has_unlabelled = any(summary[UNLABELLED].to_pylist())
    header = ["dialogue", "speaker", "turns", "seconds", *targets.names]
    if has_unlabelled:
        header.append("no label")
    rows = []
    for dialogue, speaker, turns, seconds, *figures, unlabelled in map(dict.values, summary.to_pylist()):
        row = [dialogue, speaker, turns, "-" if seconds is None else f"{seconds:.0f}"]
        row += [format_figure(figure, targets) for figure in figures]
        if has_unlabelled:
            row.append(unlabelled)
        rows.append(row)
    return Table(f"By speaker: {'mean values' if targets.task == 'continuous' else 'shares of turns'}", header, rows)
