"""Rows with times as WebVTT, SRT and RTTM."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

from erc_platform.corpora.transcripts.tiers import rttm_name

Rows = Sequence[Mapping[str, Any]]


def _stamp(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def _cues(rows: Rows, point: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for number, row in enumerate(sorted(rows, key=lambda row: row["start"]), start=1):
        yield f"{number}\n{_stamp(row['start'], point)} --> {_stamp(row['end'], point)}\n", row


def _line(text: str) -> str:
    return escape(" ".join(text.split()), quote=False)


def as_vtt(rows: Rows) -> str:
    """A row's `said` is shown after its text, in a span that the transcript reader passes over."""
    cues = ["WEBVTT\n"]
    for timing, row in _cues(rows, "."):
        voice = f"<v {_line(row['speaker'])}>" if row["speaker"] else ""
        said = f" <c.erc>[{_line(row['said'])}]</c>" if row.get("said") else ""
        cues.append(f"{timing}{voice}{_line(row['text'])}{said}\n")
    return "\n".join(cues)


def as_srt(rows: Rows) -> str:
    return "\n".join(f"{timing}[{_line(row['speaker'])}]: {_line(row['text'])}\n" for timing, row in _cues(rows, ","))


def as_rttm(rows: Rows) -> str:
    return "".join(
        f"SPEAKER {rttm_name(row['dialogue_id'])} 1 {row['start']:.3f} {row['end'] - row['start']:.3f} "
        f"<NA> <NA> {rttm_name(row['speaker'])} <NA> <NA>\n"
        for row in rows
    )
