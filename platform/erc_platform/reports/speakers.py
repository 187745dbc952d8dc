"""Predictions summed up for each speaker of each dialogue."""

from __future__ import annotations

from collections import Counter, defaultdict
from statistics import mean
from typing import Any

import pyarrow as pa

from erc_platform.corpora.targets import Targets
from erc_platform.results import Table


def by_speaker(predictions: pa.Table, targets: Targets) -> pa.Table:
    """Turns and seconds, and then each label's share of the turns, or each continuous target's mean."""
    groups = defaultdict(list)
    for row in predictions.to_pylist():
        groups[row["dialogue_id"], row["speaker"]].append(row)
    summary = []
    for (dialogue, speaker), rows in groups.items():
        timed = all(row["start"] is not None and row["end"] is not None for row in rows)
        seconds = round(sum(row["end"] - row["start"] for row in rows), 3) if timed else None
        own: dict[str, Any] = {"dialogue_id": dialogue, "speaker": speaker, "turns": len(rows), "seconds": seconds}
        if targets.task == "continuous":
            own |= {f"mean_{name}": mean(row[f"predicted_{name}"] for row in rows) for name in targets.names}
        else:
            counts = Counter(name for row in rows for name in targets.names_in(row["predicted"]))
            own |= {f"share_{name}": counts[name] / len(rows) for name in targets.names}
        summary.append(own)
    return pa.Table.from_pylist(summary)


def speakers_table(summary: pa.Table, targets: Targets) -> Table:
    is_mean = targets.task == "continuous"
    rows = [
        [dialogue, speaker, turns, "-" if seconds is None else f"{seconds:.0f}"]
        + [f"{value:.2f}" if is_mean else f"{value:.0%}" for value in values]
        for dialogue, speaker, turns, seconds, *values in map(dict.values, summary.to_pylist())
    ]
    title = f"By speaker: {'mean values' if is_mean else 'shares of turns'}"
    return Table(title, ["dialogue", "speaker", "turns", "seconds", *targets.names], rows)
