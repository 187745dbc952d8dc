"""Predictions as a page: each speaker's emotions along the conversation, and its transcript."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle, groupby
from typing import Any

from erc_platform.reports.page import render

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


def as_timeline(rows: Sequence[Mapping[str, Any]], labels: Sequence[str], title: str, about: str) -> str:
    dialogues = [_dialogue(name, list(group)) for name, group in groupby(rows, lambda row: row["dialogue_id"])]
    labelled = any(row["label"] for row in rows)
    return render(
        "timeline.html", title=title, about=about, dialogues=dialogues, colours=colours(labels), labelled=labelled
    )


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
            "confidence": round(100 * row[f"p_{row['predicted']}"]),
        }
        for row, (start, end) in zip(rows, spans, strict=True)
    ]
    speakers = {row["speaker"]: Counter[str]() for row in rows}
    for row in rows:
        speakers[row["speaker"]][row["predicted"]] += 1
    ticks = [clock(first + length * n / TICKS) for n in range(TICKS + 1)] if timed else ["turn 1", f"turn {len(rows)}"]
    return {"name": name, "turns": turns, "speakers": speakers, "ticks": ticks, "timed": timed}
