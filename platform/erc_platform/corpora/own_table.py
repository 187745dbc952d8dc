"""A user's own table, with any labels: a row per utterance, and either a clip per row or times in a recording."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter

from erc_platform.corpora.dialogues import Utterance, group_dialogues
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.own_columns import Rows, guessed_columns, media_path, on_lines, read_columns, some
from erc_platform.corpora.own_labels import read_labels
from erc_platform.corpora.own_splits import with_missing_splits
from erc_platform.corpora.own_times import Times, cut_sounds, in_order, read_times
from erc_platform.corpora.spelling import commonest, folded
from erc_platform.corpora.splits import SPLIT_NAMES
from erc_platform.corpora.tables import Table
from erc_platform.corpora.targets import checked_task
from erc_platform.errors import UserError
from erc_platform.io.locations import Location


def read_own_table(
    path: Location,
    column: Mapping[str, str] | None = None,
    labels: Sequence[str] = (),
    seed: int = 0,
    encoding: str | None = None,
    draws_splits: bool = True,
    task: str | None = None,
) -> Manifest:
    """`column` gives the file's own header for any column, or "" to ignore one.

    `seed` draws missing splits. A table that is only to be labelled needs none. Without a `task`, the labels tell it.
    """
    kind = checked_task(task) if task else None
    table = read_columns(path, column or {}, labels, encoding, kind)
    guessed = guessed_columns(table, column or {})
    rows, lines_by_dialogue = table.rows, _dialogue_lines(path, table.rows)
    if "utterance_id" in table.headers:
        _check_ids(path, rows)
    times, on_times = read_times(path, table, guessed >= {"start", "end"})
    _check_shared_files(path, table, times)
    splits = _given_splits(path, rows, lines_by_dialogue)
    train = {line for name, split in splits.items() if split == "train" for line in lines_by_dialogue[name]}
    optional = not draws_splits and "label" not in (column or {}) and table.headers.get("label", "").lower() != "label"
    labelling = read_labels(path, table, labels, kind, optional, train)
    speakers, already_cut = commonest(row["speaker"] for row in rows.values()), cut_sounds(rows)

    utterances = []
    for name, lines in lines_by_dialogue.items():
        for turn, line in enumerate(in_order(rows, lines, times)):
            row, (start, end) = rows[line], times.get(line, (None, None))
            video = media_path(path, row["video"])
            utterances.append(
                Utterance(
                    split=splits.get(name, "test"),
                    dialogue_id=name,
                    utterance_id=row["utterance_id"] or str(turn),
                    turn=turn,
                    speaker=speakers[folded(row["speaker"])],
                    text=unicodedata.normalize("NFC", row["text"]),
                    label=labelling.by_line.get(line),
                    audio_path=media_path(path, row["audio"]) or video,
                    video_path=video,
                    start=start,
                    end=end,
                    audio_is_cut=line in already_cut or None,
                    extra={title: cells[line] for title, cells in table.extra.items() if line in cells} or None,
                )
            )
    targets = labelling.targets
    remarks = (*table.remarks, *filter(None, [on_times]), *labelling.remarks)
    manifest = Manifest(str(path), "csv", targets.names, group_dialogues(utterances), remarks, task=targets.task)
    return with_missing_splits(manifest, set(splits.values()), seed) if draws_splits else manifest


def _lines_by(rows: Rows, key: Callable[[Mapping[str, str]], str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for line, row in rows.items():
        groups[key(row)].append(line)
    return dict(groups)


def _dialogue_lines(path: Location, rows: Rows) -> dict[str, list[int]]:
    dialogues, first_spelling = _lines_by(rows, lambda row: row["dialogue_id"]), dict[str, str]()
    if "" in dialogues:
        raise UserError(f"{path}, {on_lines(dialogues[''])}: dialogue_id is empty. Fill it in on every row.")
    for name, lines in dialogues.items():
        if (other := first_spelling.setdefault(folded(name), name)) != name:
            raise UserError(
                f"{path}: dialogue_id is {other!r} on {on_lines(dialogues[other])}, and {name!r} on {on_lines(lines)}. "
                "Spell them alike if they are one dialogue, and otherwise give one another id."
            )
    return dialogues


def _check_shared_files(path: Location, table: Table, times: Times) -> None:
    """Rows with no times would each read the whole recording. Only a line that is repeated may share its clip."""
    rows = table.rows
    for medium in MEDIA:
        for file, lines in _lines_by(rows, itemgetter(medium)).items():
            untimed = [line for line in lines if line not in times]
            if not (file and untimed and lines[1:]):
                continue
            texts, dialogues = ({rows[line][name] for line in lines} for name in ("text", "dialogue_id"))
            if texts == {""} or len(texts) > 1 or len(dialogues) < len(lines):
                unused = f" These columns are not used: {', '.join(table.unused)}." if table.unused else ""
                raise UserError(
                    f"{path}: {len(lines)} rows share {file}, and there are no times on {on_lines(untimed)}.{unused} "
                    "Give each row a start and an end, name their columns with --column start=HEADER "
                    f"--column end=HEADER, or ignore the files with --column {medium}=."
                )


def _check_ids(path: Location, rows: Rows) -> None:
    if empty := [line for line, row in rows.items() if not row["utterance_id"]]:
        raise UserError(f"{path}, {on_lines(empty)}: utterance_id is empty. Fill it in, or delete the column.")
    groups = _lines_by(rows, lambda row: f"dialogue {row['dialogue_id']!r}, utterance {row['utterance_id']!r}")
    if twice := [f"{key} is on {on_lines(lines)}" for key, lines in groups.items() if len(lines) > 1]:
        raise UserError(
            f"{path}: {some(twice, '; ')}. Give each row its own utterance_id, or give --column utterance_id=."
        )


def _given_splits(path: Location, rows: Rows, dialogues: Mapping[str, list[int]]) -> dict[str, str]:
    """By dialogue; empty if the table gives none."""
    if not any(row["split"] for row in rows.values()):
        return {}
    splits = {}
    for name, lines in dialogues.items():
        given: dict[str, int] = {}
        for line in lines:
            if (cell := rows[line]["split"]) and cell.casefold() not in SPLIT_NAMES:
                raise UserError(f"{path}, line {line}: the split {cell!r} is not train, dev or test. Mend it.")
            if cell:
                given.setdefault(SPLIT_NAMES[cell.casefold()], line)
        if not given:
            raise UserError(f"{path}, {on_lines(lines)}: dialogue {name!r} has no split. Give it train, dev or test.")
        if len(given) > 1:
            places = " and ".join(f"{split} (line {line})" for split, line in given.items())
            raise UserError(f"{path}: dialogue {name!r} is in {places}. Keep each dialogue in one, under its own id.")
        (splits[name],) = given
    return splits
