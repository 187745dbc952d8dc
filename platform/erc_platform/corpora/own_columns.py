"""The columns of a user's own table, under the headers that they usually have."""

from __future__ import annotations

import mimetypes
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from erc_platform.corpora.spelling import folded, visible
from erc_platform.corpora.tables import Table, read_table
from erc_platform.corpora.tables.grid import plain_name
from erc_platform.corpora.targets import Task
from erc_platform.errors import UserError
from erc_platform.io.locations import Location, beside, is_uri


def _each(stems: str, endings: str, others: str = "") -> list[str]:
    """Each stem with each ending, of which `-` is none, and then the others."""
    return [*(f"{stem}_{ending}".rstrip("_-") for stem in stems.split() for ending in endings.split()), *others.split()]


TIME_ENDINGS = "- time times timestamp s sec secs seconds time_s time_sec time_seconds at ms msec time_ms milliseconds"
FILE_ENDINGS = "- path file filename filepath clip url uri"
SPELLINGS = {
    "dialogue_id": _each("dialogue dialog conversation conv dia session call meeting interview", "id ids - no number"),
    "text": _each("text utterance transcript transcription sentence content message", "- text", "utterances"),
    "utterance_id": _each("utterance utt turn", "id no number index idx", "turn"),
    "speaker": _each("speaker spk participant character person", "- name id label")
    + _each("actor talker", "- name id", "subject_id client_id who name role"),
    "label": _each("label emotion", "- label name class category", "labels emotions class"),
    "split": ["split", "data_split", "partition", "subset"],
    "audio": _each("audio wav sound", FILE_ENDINGS),
    "video": _each("video mp4", FILE_ENDINGS),
    "start": _each("start begin onset", TIME_ENDINGS, "time_start t_start tmin xmin"),
    "end": _each("end stop finish", TIME_ENDINGS, "time_end t_end tmax xmax"),
}
"""By column, best first."""
VAGUE_SPEAKER_HEADERS = ("who", "name", "role")
FEWEST_ROWS_TO_REPEAT_A_SPEAKER = 10
MEDIA_FILE = _each("file media recording clip", "- path name file", "path")
"""Of a column that may name sound or video. It serves where there is neither of those two."""
USUALLY_REQUIRED = ("dialogue_id", "text")
"""A table that names recordings needs neither."""
DIMENSIONS = ("valence", "arousal", "activation", "dominance")
"""The usual headers of continuous targets."""
TARGET = "label:"
"""Begins the name of a column that holds one of several labels or targets."""
UNUSED = "These columns are not used: "
REMEDY = "Name other headers with --column NAME=HEADER."
NO_VALUE = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}
"""How R, pandas, Excel and databases write an empty cell. In text, ids and names these stay text."""
MAY_HAVE_NO_VALUE = ("label", "split", "audio", "video", "start", "end")
TOTAL = re.compile(r"(grand |sub ?)?(totals?|sum|count|gesamt|summe)\b[\s\d:.,()]*(rows)?", re.IGNORECASE)
NUMERIC = re.compile(r"[\d\s:.,%-]*|=.*")
EXAMPLES = 5

Rows = Mapping[int, Mapping[str, str]]
"""Cells by line number."""


def some(items: Sequence[object], separator: str = ", ") -> str:
    more = f" and {len(items) - EXAMPLES} more" if items[EXAMPLES:] else ""
    return separator.join(map(str, items[:EXAMPLES])) + more


def on_lines(lines: Sequence[int]) -> str:
    return f"line{'s' * (len(lines) > 1)} {some(lines)}"


def seconds_in_unit(header: str) -> float:
    return 0.001 if plain_name(header).endswith(("ms", "msec", "milliseconds")) else 1


def guessed_columns(table: Table, mapped: Mapping[str, str]) -> set[str]:
    """Those that were found under another of their usual headers."""
    own = {name: title for name, title in table.headers.items() if name not in mapped and not name.startswith(TARGET)}
    return {name for name, title in own.items() if plain_name(title) != plain_name(name)}


def media_path(table: Location, cell: str) -> str | None:
    if not cell or is_uri(cell):
        return cell or None
    return beside(table, str(Path(PureWindowsPath(cell).as_posix()).expanduser()))


def remarks_using(remarks: Sequence[str], column: str | None) -> Iterator[str]:
    """A reader's remarks, for a command that does use this further column."""
    for remark in remarks:
        if not (column and remark.startswith(UNUSED)):
            yield remark
        elif rest := [t for t in remark[len(UNUSED) : -1].split(", ") if plain_name(t) != plain_name(column)]:
            yield f"{UNUSED}{', '.join(rest)}."


def label_columns(table: Table) -> list[str]:
    return [name for name in table.headers if name == "label" or name.startswith(TARGET)]


def read_columns(
    path: Location, mapped: Mapping[str, str], labels: Sequence[str], encoding: str | None, task: Task | None = None
) -> Table:
    """Every row gets every column. Where the table has no dialogues, each of its files is one.

    `mapped` gives the file's own header for any column, or "" to ignore one. `labels` are never taken for empty.
    """
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the table's own file.")
    if unknown := [name for name in mapped if name not in SPELLINGS]:
        raise UserError(f"--column {unknown[0]}={mapped[unknown[0]]} is not NAME=HEADER for {', '.join(SPELLINGS)}.")
    several = [part.strip() for part in mapped["label"].split(",")] if "," in mapped.get("label", "") else []
    taken = set(map(plain_name, [*mapped.values(), *several]))
    usual = SPELLINGS | ({} if mapped.keys() & {"audio", "video"} else {"file": MEDIA_FILE})
    if "label" not in mapped and task in (None, "continuous"):
        usual |= {TARGET + name: [name] for name in (labels if task and labels else DIMENSIONS)}
        usual["label"] = [name for name in usual["label"] if TARGET + name not in usual]
    spellings = {name: [s for s in own if plain_name(s) not in taken] for name, own in usual.items()}
    spellings |= {name: [header] * bool(header) for name, header in mapped.items()}
    spellings |= {TARGET + header: [header] for header in several}
    asked = [name for name in spellings if mapped.get(name) and not (name == "label" and several)]
    required = [name for name in spellings if (name in USUALLY_REQUIRED and spellings[name]) or name in asked]
    optional = [name for name in spellings if name not in required]
    files = [name for name in ("audio", "video", "file") if spellings.get(name)]
    table = read_table(path, required or files[:1], optional, spellings, encoding, REMEDY, files, may_list="label")
    asked += [TARGET + header for header in several if "label" not in table.headers]
    if lacking := [spellings[name][0] for name in asked if name not in table.headers]:
        raise UserError(f"{path} has no column {', '.join(lacking)}. {REMEDY}")
    table = _with_no_values(_with_one_kind_of_label(table, task), set(map(folded, labels)))
    table = _with_files(_without_totals(table))
    if "speaker" in guessed_columns(table, mapped):
        table = _without_file_names_as_speakers(table)

    renamed = [f"{title} as {name}" for name, title in table.headers.items() if name in guessed_columns(table, mapped)]
    remarks = [f"Read the column{'s' * (len(renamed) > 1)} {', '.join(renamed)}."] * bool(renamed)
    remarks += [f"{UNUSED}{', '.join(table.unused)}."] * bool(table.unused)
    rows = {line: dict.fromkeys(SPELLINGS, "") | row for line, row in table.rows.items()}
    if lacking := [name for name in USUALLY_REQUIRED if name not in table.headers]:
        if not table.headers.keys() & {"audio", "video"}:
            raise UserError(f"{path} has no column {', '.join(lacking)}, and none that names recordings. {REMEDY}")
        if "dialogue_id" in lacking:
            _name_dialogues_by_file(path, rows)
    for row in rows.values():
        row["dialogue_id"], row["utterance_id"] = visible(row["dialogue_id"]), visible(row["utterance_id"])
    return replace(table, rows=rows, remarks=(*table.remarks, *remarks))


def _with_one_kind_of_label(table: Table, task: Task | None) -> Table:
    """A table with both a label and ratings is read for its label, unless the task is continuous."""
    targets = [name for name in table.headers if name.startswith(TARGET)]
    if not (targets and "label" in table.headers):
        return table
    dropped = ["label"] if task == "continuous" else targets
    headers = {name: title for name, title in table.headers.items() if name not in dropped}
    rows = {line: {name: row[name] for name in row if name not in dropped} for line, row in table.rows.items()}
    return replace(table, rows=rows, headers=headers, unused=[*table.unused, *map(table.headers.__getitem__, dropped)])


def _without_file_names_as_speakers(table: Table) -> Table:
    """Ignores a column such as `name` that was taken for the speaker, if it names the rows' files or the rows."""
    title, rows = table.headers["speaker"], table.rows.values()

    def names_its_file(row: Mapping[str, str]) -> bool:
        file = PureWindowsPath(row.get("video") or row.get("audio") or "")
        return bool(file.name) and folded(row["speaker"]) in (folded(file.name), folded(file.stem))

    files = {row.get("video") or row.get("audio") for row in rows}
    has_a_file_for_each_row = len(files) == len(rows) and all(files)
    all_differ = len({folded(row["speaker"]) for row in rows}) == len(rows) >= FEWEST_ROWS_TO_REPEAT_A_SPEAKER
    is_vague = plain_name(title) in VAGUE_SPEAKER_HEADERS
    if not (is_vague and has_a_file_for_each_row and (all_differ or sum(map(names_its_file, rows)) > len(rows) / 2)):
        return table
    remark = (
        f"The column {title} names the clips, so it is not read as the speaker, and one voice may be in train and in "
        "test. Name the speakers' column with --column speaker=HEADER."
    )
    return replace(
        table,
        rows={line: {name: row[name] for name in row if name != "speaker"} for line, row in table.rows.items()},
        headers={name: header for name, header in table.headers.items() if name != "speaker"},
        remarks=(*table.remarks, remark),
    )


def _name_dialogues_by_file(path: Location, rows: Mapping[int, dict[str, str]]) -> None:
    """By the file's name, with as many of its folders as tell the files apart."""
    files = {line: PureWindowsPath(row["video"] or row["audio"]) for line, row in rows.items()}
    if empty := [line for line, file in files.items() if not re.search(r"\w", file.name)]:
        raise UserError(f"{path}, {on_lines(empty)}: there is no file, and no dialogue_id. Fill in or delete the row.")
    distinct = {file.as_posix(): file for file in files.values()}
    names = {key: key for key in distinct}
    for depth in range(1, max(len(file.parts) for file in distinct.values())):
        short = {key: "/".join([*file.parts[-depth:-1], file.stem]) for key, file in distinct.items()}
        if len(set(map(folded, short.values()))) == len(short):
            names = short
            break
    else:
        stems = {key: key.removesuffix(file.suffix) for key, file in distinct.items()}
        names = stems if len(set(map(folded, stems.values()))) == len(stems) else names
    for line, row in rows.items():
        row["dialogue_id"] = names[files[line].as_posix()]


def _with_files(table: Table) -> Table:
    """Each cell of the general file column goes to audio or video, by its ending."""
    if "file" not in table.headers:
        return table
    headers = dict(table.headers)
    title, has_own = headers.pop("file"), bool(headers.keys() & {"audio", "video"})
    for row in table.rows.values():
        cell = row.pop("file")
        if not has_own and (medium := medium_of(cell)):
            row[medium], headers[medium] = cell, title
    return replace(table, headers=headers, unused=table.unused + [title] * (title not in headers.values()))


def medium_of(file: str) -> str | None:
    """Either "audio" or "video", by its ending."""
    ending = file.rpartition(".")[2].lower()
    if ending in ("flac", "m4a", "ogg", "opus", "oga", "wma", "mka", "amr"):
        return "audio"
    if ending in ("mkv", "m4v", "wmv", "flv", "ts", "mts", "m2ts", "vob"):
        return "video"
    kind = mimetypes.types_map.get(f".{ending}", "").partition("/")[0]
    return kind if kind in ("audio", "video") and "." in file else None


def _with_no_values(table: Table, labels: set[str]) -> Table:
    unlabelled, names = [], {*MAY_HAVE_NO_VALUE, *label_columns(table)}
    for line, row in table.rows.items():
        for name in names:
            if row.get(name) in NO_VALUE and not (name == "label" and folded(row[name]) in labels):
                unlabelled += [(line, row[name])] * (name == "label")
                row[name] = ""
    if not unlabelled:
        return table
    remark = (
        f"{unlabelled[0][1]} on {on_lines([line for line, _ in unlabelled])} is read as no label. "
        "If it is one, list it with `erc prepare --labels`."
    )
    return replace(table, remarks=(*table.remarks, remark))


def _without_totals(table: Table) -> Table:
    def is_total(row: Mapping[str, str]) -> bool:
        words = [name for name, cell in row.items() if not NUMERIC.fullmatch(cell)]
        spoken = words == ["text"] and bool(row.get("dialogue_id"))
        return len(words) == 1 and not spoken and bool(TOTAL.fullmatch(row[words[0]]))

    lines = [
        line for line, row in table.rows.items() if not (row.get("text", "")[:1].isalpha() and row.get("dialogue_id"))
    ]
    if not (totals := [line for line in lines if is_total(table.rows[line])]) or len(totals) == len(table.rows):
        return table
    rows = {line: table.rows[line] for line in sorted(table.rows.keys() - totals)}
    return replace(table, rows=rows, remarks=(*table.remarks, f"The total on {on_lines(totals)} is left out."))
