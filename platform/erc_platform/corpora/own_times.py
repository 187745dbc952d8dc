"""The times in a user's own table: whether they fit its files, and the order of turns that they give."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice

from erc_platform.corpora.manifest import MEDIA
from erc_platform.corpora.own_columns import Rows, media_path, seconds_in_unit
from erc_platform.corpora.tables import Table
from erc_platform.corpora.times import seconds
from erc_platform.errors import UserError
from erc_platform.io.locations import Location, located
from erc_platform.io.media import Unreadable, duration

CLIPS_TRIED = 20
SLACK_SECONDS = 0.5

Times = Mapping[int, tuple[float, float]]
"""The start and the end by line, for the rows that have them."""


def read_times(path: Location, table: Table, guessed: bool) -> tuple[Times, str | None]:
    """If their columns were `guessed` from other headers and plainly cut no file, there are none, and a remark."""
    times, faults = {}, []
    units = [seconds_in_unit(table.headers.get(name, "")) for name in ("start", "end")]
    for line, row in table.rows.items():
        if row["start"] or row["end"]:
            try:
                times[line] = _start_and_end(row, units)
            except ValueError as error:
                faults.append(f"line {line}: {error}")
    misfit, are_clips = _misfit(path, table.rows, times)
    has_media = any(row[medium] for row in table.rows.values() for medium in MEDIA)
    if guessed and (are_clips or (faults and not has_media)):
        return {}, f"The times are not used, since {misfit or f'they cut no file and fail on {faults[0]}'}."
    if faults:
        raise UserError(f"{path}, {faults[0]}. Give a start and a later end, as 83.5 or 0:01:23.5.")
    if misfit:
        raise UserError(
            f"{path}: {misfit}. If the clips are cut already, ignore the times with --column start= --column end=."
        )
    return times, None


def _start_and_end(row: Mapping[str, str], units: Sequence[float]) -> tuple[float, float]:
    start, end = seconds(row["start"]), seconds(row["end"])
    if start is None or end is None:
        name = "start" if start is None else "end"
        raise ValueError(f"{name} is {row[name]!r}")
    start, end = (time if unit == 1 else round(time * unit, 6) for time, unit in zip((start, end), units, strict=True))
    if end <= start:
        raise ValueError(f"end, {row['end']}, is not after start, {row['start']}")
    return start, end


def cut_sounds(rows: Rows) -> set[int]:
    """The lines that have a sound clip of their own beside a shared video, whose times the row gives."""
    uses = Counter(cell for row in rows.values() for cell in {row["audio"], row["video"]} if cell)
    return {line for line, row in rows.items() if uses[row["audio"]] == 1 < uses[row["video"]]}


def _misfit(path: Location, rows: Rows, times: Times) -> tuple[str | None, bool]:
    """A table of clips may keep the times of the recording that they came from, which would cut them again.

    Returns an example, and whether the files are also about as short as their rows.
    """
    uncut = cut_sounds(rows)
    for medium in MEDIA:
        uses = Counter(row[medium] for row in rows.values())
        lines = [line for line in times if rows[line][medium] and not (medium == "audio" and line in uncut)]
        files = {line: media_path(path, rows[line][medium]) for line in lines if uses[rows[line][medium]] == 1}
        lengths = {line: length for line in islice(files, CLIPS_TRIED) if (length := _length(files[line]))}
        late = [line for line, length in lengths.items() if times[line][1] > length + SLACK_SECONDS]
        if len(late) > len(lengths) / 2:
            short = [line for line in late if lengths[line] < 1.5 * (times[line][1] - times[line][0]) + SLACK_SECONDS]
            example = f"{files[late[0]]} lasts {lengths[late[0]]:.1f} s, and its row ends at {times[late[0]][1]:g} s"
            return example, len(short) > len(lengths) / 2
    return None, False


def _length(file: str | None) -> float | None:
    with suppress(Unreadable):
        return duration(file) if file and located(file).is_file() else None
    return None


def in_order(rows: Rows, lines: Sequence[int], times: Times) -> Sequence[int]:
    """A dialogue's lines by time if they cut one recording, else by ids that are numbers, else as they stand."""
    numbered = all(re.fullmatch(r"\d+(\.0+)?", rows[line]["utterance_id"]) for line in lines)
    recordings = {rows[line]["video"] or rows[line]["audio"] for line in lines} - {""}
    one_sound = all(rows[line]["audio"] == rows[lines[0]]["audio"] != "" for line in lines)
    if (len(recordings) == 1 or one_sound or not (recordings or numbered)) and all(line in times for line in lines):
        return sorted(lines, key=lambda line: times[line][0])
    return sorted(lines, key=lambda line: float(rows[line]["utterance_id"])) if numbered else lines
