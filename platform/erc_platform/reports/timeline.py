"""Predictions as a page: each speaker's emotions along the conversation, and its transcript."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle, groupby
from typing import Any

import numpy as np

from erc_platform.corpora.targets import Targets
from erc_platform.reports.page import render
from erc_platform.runs.calibration import value_columns

TICKS = 4
USUAL_COLOURS = {
    "#a3abb8": ("neutral",),
    "#f0b400": ("joy", "happy", "happiness", "positive"),
    "#d62f2f": ("anger", "angry", "negative"),
    "#2f6fd6": ("sadness", "sad"),
    "#19b8c4": ("surprise", "surprised"),
    "#3d8b37": ("disgust", "disgusted"),
    "#8a4fc7": ("fear", "fearful"),
}
OTHER_COLOURS = ("#f2711c", "#8c564b", "#e45fb0", "#9db82a", "#1c2330")


def colours(labels: Sequence[str]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for colour, names in USUAL_COLOURS.items():
        if label := next((label for label in labels if label.casefold() in names), None):
            chosen[label] = colour
    spare = cycle([*OTHER_COLOURS, *(colour for colour in USUAL_COLOURS if colour not in chosen.values())])
    return {label: chosen.get(label) or next(spare) for label in labels}


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def said(row: Mapping[str, Any], targets: Targets) -> str:
    """A row's prediction in words."""
    if targets.task == "continuous":
        return ", ".join(f"{name} {row[f'predicted_{name}']:.2f}" for name in targets.names)
    names = [name for name in targets.names if name in targets.names_in(row["predicted"])]
    return "; ".join(f"{name}, {round(100 * row[f'p_{name}'])}%" for name in names) or row["predicted"]


def as_timeline(rows: Sequence[Mapping[str, Any]], targets: Targets, title: str, about: str) -> str:
    marked = zip(rows, _marks(rows, targets), strict=True)
    turns = [{**row, "said": said(row, targets), "marks": marks} for row, marks in marked]
    dialogues = [_dialogue(name, list(group)) for name, group in groupby(turns, lambda row: row["dialogue_id"])]
    return render(
        "timeline.html",
        title=title,
        about=about,
        dialogues=dialogues,
        colours=colours(targets.names),
        labelled=any(row["label"] for row in rows),
        continuous=targets.task == "continuous",
    )


def _marks(rows: Sequence[Mapping[str, Any]], targets: Targets) -> list[dict[str, int]]:
    """For each row, the height in percent of each of its bars, the tallest first so that it hides none."""
    if targets.task != "continuous":
        found = ({name: round(100 * row[f"p_{name}"]) for name in targets.names_in(row["predicted"])} for row in rows)
        return [dict(sorted(own.items(), key=lambda bar: (-bar[1], bar[0]))) for own in found]
    values = np.array([[row[name] for name in value_columns(targets)] for row in rows])
    heights = 10 + 90 * (values - values.min(axis=0)) / np.maximum(np.ptp(values, axis=0), 1e-12)
    return [dict(zip(targets.names, own, strict=True)) for own in heights.round().astype(int).tolist()]


def _dialogue(name: str, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Along its time if the turns have times that advance, else along the turns' numbers."""
    starts = [row["start"] for row in rows]
    timed = all(row["start"] is not None and row["end"] for row in rows) and starts == sorted(starts)
    timed = timed and (len(set(starts)) > 1 or len(rows) == 1)
    spans = [(row["start"], row["end"]) if timed else (turn, turn + 1) for turn, row in enumerate(rows)]
    first = spans[0][0]
    length = max(end for _, end in spans) - first or 1
    turns = [
        {
            **row,
            "when": clock(start) if timed else str(start + 1),
            "left": 100 * (start - first) / length,
            "width": 100 * (end - start) / length,
        }
        for row, (start, end) in zip(rows, spans, strict=True)
    ]
    speakers = {row["speaker"]: Counter[str]() for row in rows}
    for row in rows:
        speakers[row["speaker"]].update(row["marks"].keys())
    ticks = [clock(first + length * n / TICKS) for n in range(TICKS + 1)] if timed else ["turn 1", f"turn {len(rows)}"]
    return {"name": name, "turns": turns, "speakers": speakers, "ticks": ticks, "timed": timed}
