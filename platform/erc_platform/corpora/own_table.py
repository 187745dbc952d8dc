"""A user's own table, with any labels: a row per utterance, and either a clip per row or times in a recording."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from erc_platform.corpora.dialogues import Utterance, group_dialogues
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.splits import draw_splits
from erc_platform.corpora.table import plain_name, read_table
from erc_platform.corpora.times import seconds
from erc_platform.errors import UserError
from erc_platform.locations import Location, beside, is_uri, located
from erc_platform.media import Unreadable, duration

REQUIRED = ("dialogue_id", "text")
COLUMNS = (*REQUIRED, "utterance_id", "speaker", "label", "split", "audio", "video", "start", "end")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
HELD_OUT = 0.1
MAX_LABELS = 100
EXAMPLES = 5
CLIPS_TRIED = 20
SLACK_SECONDS = 0.5

Rows = Mapping[int, Mapping[str, str]]
"""Cells by line number."""


def read_own_table(
    path: Location, column: Mapping[str, str] | None = None, labels: Sequence[str] = (), seed: int = 0
) -> Manifest:
    """`column` gives the file's own header for any of COLUMNS, or "" to ignore one. `seed` draws missing splits."""
    rows, present = _read_rows(path, column or {})
    dialogues = _lines_by(rows, lambda row: row["dialogue_id"])
    if "" in dialogues:
        raise UserError(f"{path}, {_lines(dialogues[''])}: dialogue_id is empty. Fill it in on every row.")
    if "utterance_id" in present:
        _check_ids(path, rows)
    found = _lines_by(rows, lambda row: row["label"].casefold())
    found.pop("", None)
    names = _label_names(path, rows, found, labels)
    splits, protocol = _splits(path, rows, dialogues, seed)
    if not labels:
        _check_trained(path, rows, found)
    speakers = _spellings(row["speaker"] for row in rows.values())
    uses = Counter(cell for row in rows.values() for cell in {row["audio"], row["video"]} if cell)

    utterances = []
    for name, lines in dialogues.items():
        times = {line: _times(f"{path}, line {line}", rows[line]) for line in lines}
        for turn, line in enumerate(_in_order(rows, times)):
            row = rows[line]
            video = _media(path, row["video"])
            utterances.append(
                Utterance(
                    split=splits[name],
                    dialogue_id=name,
                    utterance_id=row["utterance_id"] or str(turn),
                    turn=turn,
                    speaker=speakers[row["speaker"].casefold()],
                    text=row["text"],
                    label=names.get(row["label"].casefold()),
                    audio_path=_media(path, row["audio"]) or video,
                    video_path=video,
                    start=times[line][0],
                    end=times[line][1],
                    audio_is_cut=uses[row["audio"]] == 1 < uses[row["video"]] or None,
                )
            )
    _check_times_fit(path, utterances)
    remarks = [
        f"There is no {name} column. If it has another header, give --column {name}=HEADER."
        for name in ("speaker", "label")
        if name not in present and name not in (column or {})
    ]
    remarks += [
        f"The label {label!r} is on {_lines(lines)} alone. Is it misspelt?"
        for label, lines in found.items()
        if len(lines) == 1 and not labels
    ]
    return Manifest(str(path), "csv", tuple(names.values()), group_dialogues(utterances), tuple(remarks), protocol)


def _read_rows(path: Location, mapped: Mapping[str, str]) -> tuple[Rows, set[str]]:
    """Every row has all of COLUMNS. Also returns those that the file has."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the table's own file.")
    if unknown := [name for name in mapped if name not in COLUMNS or (name in REQUIRED and not mapped[name])]:
        raise UserError(f"--column {unknown[0]}={mapped[unknown[0]]} is not NAME=HEADER for {', '.join(COLUMNS)}.")
    taken = set(map(plain_name, mapped.values()))
    headers = {name: name for name in COLUMNS if name in REQUIRED or plain_name(name) not in taken} | dict(mapped)
    required = [header for name, header in headers.items() if header and (name in REQUIRED or name in mapped)]
    optional = [header for header in headers.values() if header and header not in required]
    table = read_table(path, required, optional, remedy="Name other headers with --column NAME=HEADER.")
    rows = {line: {name: cells.get(headers.get(name, ""), "") for name in COLUMNS} for line, cells in table}
    return rows, {name for name, header in headers.items() if header in table[0][1]}


def _lines_by(rows: Rows, key: Callable[[Mapping[str, str]], str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for line, row in rows.items():
        groups[key(row)].append(line)
    return dict(groups)


def _some(items: Sequence[object], separator: str = ", ") -> str:
    return separator.join(map(str, items[:EXAMPLES])) + (
        f" and {len(items) - EXAMPLES} more" if items[EXAMPLES:] else ""
    )


def _lines(lines: Sequence[int]) -> str:
    return f"line{'s' * (len(lines) > 1)} {_some(lines)}"


def _check_ids(path: Location, rows: Rows) -> None:
    if empty := [line for line, row in rows.items() if not row["utterance_id"]]:
        raise UserError(f"{path}, {_lines(empty)}: utterance_id is empty. Fill it in, or delete the column.")
    groups = _lines_by(rows, lambda row: f"dialogue {row['dialogue_id']!r}, utterance {row['utterance_id']!r}")
    if twice := [f"{key} is on {_lines(lines)}" for key, lines in groups.items() if len(lines) > 1]:
        raise UserError(f"{path}: {_some(twice, '; ')}. Give each row its own utterance_id.")


def _label_names(path: Location, rows: Rows, found: Mapping[str, list[int]], given: Sequence[str]) -> dict[str, str]:
    """The labels in order, by their folded form. `found` has the lines of each that occurs."""
    names = {label.casefold(): label for label in given} or {
        label: rows[found[label][0]]["label"].lower() for label in sorted(found)
    }
    if unknown := [f"{label!r} on {_lines(lines)}" for label, lines in found.items() if label not in names]:
        raise UserError(
            f"{path} has unknown labels: {_some(unknown, '; ')}. The labels are {', '.join(given)}. "
            "Mend or empty those cells, or ignore the column with --column label=."
        )
    if len(names) > MAX_LABELS:
        raise UserError(f"{path} has {len(names)} labels, and the limit is {MAX_LABELS}. Check the label column.")
    return names


def _check_trained(path: Location, rows: Rows, found: Mapping[str, list[int]]) -> None:
    """In the user's own splits, a label that train lacks is most likely misspelt."""
    train = {row["dialogue_id"] for row in rows.values() if SPLIT_NAMES.get(row["split"].casefold()) == "train"}
    trained = {row["label"].casefold() for row in rows.values() if row["dialogue_id"] in train} - {""}
    unknown = [f"{label!r} on {_lines(lines)}" for label, lines in found.items() if label not in trained]
    if trained and unknown:
        raise UserError(
            f"{path} has labels that no train row has: {_some(unknown, '; ')}. "
            "Mend them, or list every label with `erc prepare --labels`."
        )


def _splits(path: Location, rows: Rows, dialogues: Mapping[str, list[int]], seed: int) -> tuple[dict[str, str], str]:
    """Each dialogue's split, and the protocol in words."""
    labelled = [name for name, lines in dialogues.items() if any(rows[line]["label"] for line in lines)]
    if not any(row["split"] for row in rows.values()):
        drawn = draw_splits(labelled, {"dev": HELD_OUT, "test": HELD_OUT}, seed)
        return dict.fromkeys(dialogues, "test") | drawn, f"splits drawn by dialogue with seed {seed}"
    splits = {}
    for name, lines in dialogues.items():
        given: dict[str, int] = {}
        for line in lines:
            if (cell := rows[line]["split"]) and cell.casefold() not in SPLIT_NAMES:
                raise UserError(f"{path}, line {line}: the split {cell!r} is not train, dev or test. Mend it.")
            if cell:
                given.setdefault(SPLIT_NAMES[cell.casefold()], line)
        if not given:
            raise UserError(f"{path}, {_lines(lines)}: dialogue {name!r} has no split. Give it train, dev or test.")
        if len(given) > 1:
            places = " and ".join(f"{split} (line {line})" for split, line in given.items())
            raise UserError(f"{path}: dialogue {name!r} is in {places}. Keep each dialogue in one, under its own id.")
        (splits[name],) = given
    if "dev" in splits.values():
        return splits, ""
    drawn = draw_splits((name for name in labelled if splits[name] == "train"), {"dev": HELD_OUT}, seed)
    return splits | drawn, f"dev drawn from train with seed {seed}"


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """Each name's commonest spelling, by its folded form."""
    return {name.casefold(): name for name, _ in reversed(Counter(names).most_common())}


def _times(where: str, row: Mapping[str, str]) -> tuple[float | None, float | None]:
    if not row["start"] and not row["end"]:
        return None, None
    start, end = seconds(row["start"]), seconds(row["end"])
    if start is None or end is None:
        name = "start" if start is None else "end"
        raise UserError(f"{where}: {name} is {row[name]!r}. Give both start and end, as 83.5 or 0:01:23.5.")
    if end <= start:
        raise UserError(f"{where}: end, {row['end']}, is not after start, {row['start']}. Mend the times.")
    return start, end


def _check_times_fit(path: Location, utterances: Sequence[Utterance]) -> None:
    """A table of clips may keep the times of the recording that they came from, which would cut them again."""
    for medium in MEDIA:
        timed = [u for u in utterances if u.end and not (medium == "audio" and u.audio_is_cut)]
        files = Counter(getattr(u, f"{medium}_path") for u in timed)
        clips = [(file, u.end) for u in timed if (file := getattr(u, f"{medium}_path")) and files[file] == 1]
        lengths = {}
        for file, end in [clip for clip in clips[:CLIPS_TRIED] if located(clip[0]).is_file()]:
            with suppress(Unreadable):
                lengths[file] = (duration(file) or math.inf, end or 0)
        late = [file for file, (length, end) in lengths.items() if end > length + SLACK_SECONDS]
        if len(late) > len(lengths) / 2:
            raise UserError(
                f"{path}: {late[0]} lasts {lengths[late[0]][0]:.1f} s, and its row ends at {lengths[late[0]][1]:g} s. "
                "If the clips are cut already, ignore the times with --column start= --column end=."
            )


def _in_order(rows: Rows, times: Mapping[int, tuple[float | None, float | None]]) -> list[int]:
    """A dialogue's lines by time if they cut one recording, else by ids that are numbers, else as they stand."""
    lines = list(times)
    if len({(rows[line]["audio"], rows[line]["video"]) for line in lines}) == 1 and (None, None) not in times.values():
        return sorted(lines, key=lambda line: times[line][0] or 0)
    if all(re.fullmatch(r"\d+(\.0+)?", rows[line]["utterance_id"]) for line in lines):
        return sorted(lines, key=lambda line: float(rows[line]["utterance_id"]))
    return lines


def _media(table: Location, cell: str) -> str | None:
    if not cell or is_uri(cell):
        return cell or None
    return beside(table, str(Path(PureWindowsPath(cell).as_posix()).expanduser()))
