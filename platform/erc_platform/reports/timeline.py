"""Predictions as a page that plays the recording beside each speaker's emotions and the transcript."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle, groupby
from statistics import mean
from typing import Any

import numpy as np

from erc_platform.corpora.targets import Targets
from erc_platform.reports.caveats import CENTRING, NO_LABEL, describe_unlabelled
from erc_platform.reports.page import render
from erc_platform.reports.speakers import format_figure, label_figures
from erc_platform.reports.systems import System
from erc_platform.runs.calibration import value_columns
from erc_platform.runs.metrics import TITLES
from erc_platform.runs.run import Run

Rows = Sequence[Mapping[str, Any]]
UNSURE = 0.5
"""A label that is more likely wrong than right is shown as unsure."""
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
    if row["predicted"] is None:
        return NO_LABEL
    if targets.task == "continuous":
        return ", ".join(f"{name} {row[f'predicted_{name}']:.2f}" for name in targets.names)
    shares = {name: row[f"p_{name}"] for name in targets.names if name in targets.names_in(row["predicted"])}
    return "; ".join(f"{n}{'?' if p < UNSURE else ','} {int(100 * p)}%" for n, p in shares.items()) or row["predicted"]


def credits(runs: Sequence[Run], transcribed_by: str | None) -> str:
    """Names the models and the score that the run was measured at, and says if it centres by speaker."""
    run = runs[0]
    split = "test" if all(run.metric in each.metrics.get("test", ()) for each in runs) else "dev"
    score = 100 * mean(each.metrics[split][run.metric] for each in runs)
    whose = "its" if len(runs) == 1 else f"its {len(runs)} averaged runs' mean"
    sentences = [
        f"Model-labelled by {run.name} ({System(run.name, runs).models()}). It was trained on {run.record['corpus']}, "
        f"where {whose} {TITLES[run.metric]} on {split} is {score:.1f}. Expect less on other recordings."
    ]
    if transcribed_by:
        sentences.append(f"Words and speakers are model-transcribed, by {transcribed_by} and Resemblyzer.")
    if run.recipe.train.centre_speakers:
        sentences.append(CENTRING)
    return " ".join(sentences)


def _unlabelled_note(rows: Rows) -> str:
    count = sum(row["predicted"] is None for row in rows)
    return describe_unlabelled(count, len(rows)) if count else ""


def as_timeline(
    rows: Rows, targets: Targets, title: str, footer: str, recordings: Mapping[str, str], index: str | None = None
) -> str:
    """`recordings` has, by dialogue, a link to the file that its times are in. An empty one is still to be given."""
    bars = iter(_marks([row for row in rows if row["predicted"] is not None], targets))
    marks = [[] if row["predicted"] is None else next(bars) for row in rows]
    marked = groupby(zip(rows, marks, strict=True), lambda pair: pair[0]["dialogue_id"])
    data = {
        "labels": [{"name": name, "colour": colour} for name, colour in colours(targets.names).items()],
        "continuous": targets.task == "continuous",
        "unsure": UNSURE,
        "dialogues": [_dialogue(name, list(pairs), targets, recordings.get(name)) for name, pairs in marked],
    }
    return render("timeline.html", title=title, footer=footer, index=index, data=data, note=_unlabelled_note(rows))


def _marks(rows: Rows, targets: Targets) -> list[list[tuple[int, float, float]]]:
    """For each row's bars: the label's place, the height from 0 to 1, and the value. The tallest comes first."""
    if not rows:
        return []
    values = np.array([[row[name] for name in value_columns(targets)] for row in rows])
    if targets.task == "continuous":
        heights = 0.1 + 0.9 * (values - values.min(axis=0)) / np.maximum(np.ptp(values, axis=0), 1e-12)
        shown = [frozenset(targets.names)] * len(rows)
    else:
        heights, shown = values, [targets.names_in(row["predicted"]) for row in rows]
    return [
        sorted(
            ((n, round(height[n], 4), round(value[n], 4)) for n, name in enumerate(targets.names) if name in names),
            key=lambda mark: -mark[1],
        )
        for height, value, names in zip(heights.tolist(), values.tolist(), shown, strict=True)
    ]


def _dialogue(name: str, pairs: Sequence[tuple[Any, list]], targets: Targets, recording: str | None) -> dict[str, Any]:
    """Along its time if the turns have times that advance, else along the turns' numbers."""
    starts = [row["start"] for row, _ in pairs]
    timed = all(row["start"] is not None and row["end"] for row, _ in pairs) and starts == sorted(starts)
    timed = timed and (len(set(starts)) > 1 or len(pairs) == 1)
    turns = [
        {
            "start": row["start"] if timed else place,
            "end": row["end"] if timed else place + 1,
            **{key: row[key] for key in ("speaker", "text", "label", "missing", "cut")},
            "said": said(row, targets),
            "labelled": row["predicted"] is not None,
            "marks": marks,
        }
        for place, (row, marks) in enumerate(pairs)
    ]
    return {"name": name, "turns": turns, "timed": timed, "recording": recording if timed or len(turns) == 1 else None}


def as_index(
    rows: Mapping[str, Rows], links: Mapping[str, str], targets: Targets, failures: Sequence[str], footer: str
) -> str:
    """A batch's inputs, by name, each with a link to its timeline."""
    inputs = []
    for name, own in rows.items():
        cells = [format_figure(figure, targets) for figure in label_figures(own, targets)]
        counts: Counter[str] = Counter()
        if targets.task != "continuous":
            counts.update(label for row in own for label in targets.names_in(row["predicted"]))
        end, speakers = max(row["end"] or 0 for row in own), len({row["speaker"] for row in own})
        about = [clock(end) if end else "-", speakers, len(own)]
        unlabelled = sum(row["predicted"] is None for row in own)
        inputs.append(
            {"name": name, "link": links[name], "cells": [*about, *cells], "counts": counts, "unlabelled": unlabelled}
        )
    title = f"Emotions in {len(inputs)} input{'s' * (len(inputs) > 1)}"
    note = _unlabelled_note([row for input_rows in rows.values() for row in input_rows])
    legend = colours(targets.names)
    return render("index.html", title=title, inputs=inputs, colours=legend, failures=failures, footer=footer, note=note)
