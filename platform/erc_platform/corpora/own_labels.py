"""The labels in a user's own table: one class to a row, several labels, or continuous values."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from erc_platform.corpora.label_spelling import NUMBER, LabelKey, key_for, label_key, plain_number
from erc_platform.corpora.own_columns import DIMENSIONS, label_columns, on_lines, some
from erc_platform.corpora.spelling import folded, visible
from erc_platform.corpora.tables import Table
from erc_platform.corpora.tables.grid import plain_name
from erc_platform.corpora.targets import NONE_APPLIES, SEPARATOR, Targets, Task
from erc_platform.errors import UserError
from erc_platform.io.locations import Location

MAX_LABELS = 100
WHOLE = re.compile(r"[+-]?\d+([.,]0+)?")
TWO_WHOLE_NUMBERS = re.compile(r"\d{1,2}(,(0|[1-9]\d?))?")
"""Such as 2,5, which may also be the numbers of two labels."""
BETWEEN_LABELS = re.compile(r"[;,|+/&]")
ON_OFF = {"0": False, "false": False, "1": True, "true": True, "": False}

Cells = Mapping[int, Sequence[str]]
"""By line, a cell for each label column. Rows with no label are left out."""


@dataclass(frozen=True)
class Labels:
    targets: Targets
    by_line: Mapping[int, str | None] = field(default_factory=dict)
    remarks: Sequence[str] = ()


def read_labels(
    path: Location, table: Table, given: Sequence[str], task: Task | None, optional: bool, train: Collection[int]
) -> Labels:
    """`given` are the only labels allowed. If the column is `optional`, it is ignored when it has others.

    `train` has the lines of the user's own train split.
    """
    columns = label_columns(table)
    titles = [table.headers[column] for column in columns]
    cells = {line: own for line, row in table.rows.items() if any(own := [row[column] for column in columns])}
    task, remarks = (task, list[str]()) if task else _task_of(path, titles, cells, given)
    if task == "continuous":
        return _continuous(path, titles, cells, given, optional, remarks)
    if task == "classes" and titles[1:]:
        raise UserError(f"{path}: --task classes takes one label column, and not {' and '.join(titles)}.")
    named: Cells = cells if task == "classes" else _label_sets(titles, cells)
    key = key_for(given)
    found = defaultdict[str, list[int]](list)
    for line, written in named.items():
        for name in dict.fromkeys(filter(None, map(key, written))):
            found[name].append(line)
    if optional and found.keys() - set(map(key, given)):
        return Labels(Targets(tuple(given), task), {}, [_unused(titles)])
    names = _label_names(path, named, found, given, key)
    remarks += _joined_numbers(named, names, key)
    if not given:
        _check_trained(path, found, train)
        alone = {label: lines for label, lines in found.items() if len(lines) == 1}
        remarks += [f"The label {name!r} is on {on_lines(at)} alone. Is it misspelt?" for name, at in alone.items()]
    if task == "classes":
        by_line = {line: names.get(key(cell)) for line, (cell,) in named.items()}
    else:
        sets = {line: set(map(key, own)) for line, own in named.items()}
        by_line = {
            n: SEPARATOR.join(v for k, v in names.items() if k in own) or NONE_APPLIES for n, own in sets.items()
        }
    return Labels(Targets(tuple(names.values()), task), by_line, remarks)


def _unused(titles: Sequence[str]) -> str:
    return f"The column {' and '.join(titles)} has labels that the run lacks, so it is not used."


def _task_of(path: Location, titles: Sequence[str], cells: Cells, given: Sequence[str]) -> tuple[Task, list[str]]:
    """What the cells look like, and a remark unless they are plainly classes."""
    values = {cell for own in cells.values() for cell in own if cell}
    columns = f"The column{'s' * (len(titles) > 1)} {', '.join(titles)}"
    if not values or (not titles[1:] and given and set(map(label_key, values)) <= set(map(label_key, given))):
        return "classes", []
    is_dimension = any(plain_name(title) in DIMENSIONS for title in titles)
    if not is_dimension and titles[1:] and set(map(label_key, values)) <= ON_OFF.keys():
        return "multilabel", []
    # One stray word among numbers is a fault to name, and no reason to take the numbers for classes.
    if len(numbers := list(filter(NUMBER.fullmatch, map(plain_number, values)))) > len(values) / 2:
        if not (is_dimension or titles[1:]) and all(map(WHOLE.fullmatch, numbers)):
            return "classes", [f"{columns} has whole numbers, read as classes. For ratings, give --task continuous."]
        if not (is_dimension or titles[1:]) and all(map(TWO_WHOLE_NUMBERS.fullmatch, numbers)):
            line, (cell,) = next((line, own) for line, own in cells.items() if "," in own[0])
            raise UserError(
                f"{path}, line {line}: the label {cell!r} may be a decimal number, or the numbers of two labels. "
                "Say which with --task continuous or --task multilabel."
            )
        return "continuous", [f"{columns}: numbers, read as continuous targets. For classes, give --task classes."]
    if titles[1:]:
        return "multilabel", []
    # A class may have a comma in its name, but then its parts occur in no other label.
    sets = {frozenset(map(label_key, _parts(value))) for value in values}
    uses = Counter(part for own in sets for part in own)
    if any(uses[part] > 1 for own in sets for part in own if len(own) > 1):
        lines = [line for line, own in cells.items() if _parts(own[0])[1:]]
        return "multilabel", [
            f"{columns} has several labels on {on_lines(lines)}, so the task is multi-label. "
            "To take each cell as one class, give --task classes."
        ]
    return "classes", []


def _parts(cell: str) -> list[str]:
    """Of `joy; anger`, and of `['joy', 'anger']` as pandas saves a list."""
    parts = (part.strip().strip("'\"").strip() for part in BETWEEN_LABELS.split(cell.strip("[]{}")))
    return [part for part in parts if part and part != NONE_APPLIES]


def _label_sets(titles: Sequence[str], cells: Cells) -> Cells:
    """Several columns either name labels, or are the labels and hold 0 or 1."""
    if titles[1:] and all(label_key(cell) in ON_OFF for own in cells.values() for cell in own):
        return {n: [t for t, c in zip(titles, own, strict=True) if ON_OFF[label_key(c)]] for n, own in cells.items()}
    return {line: [part for cell in own for part in _parts(cell)] for line, own in cells.items()}


def _continuous(
    path: Location, titles: Sequence[str], cells: Cells, given: Sequence[str], optional: bool, remarks: Sequence[str]
) -> Labels:
    targets = Targets(tuple(given or map(str.lower, titles)), "continuous")
    places = {plain_name(name): place for place, name in enumerate(targets.names)}
    if len(titles) == len(targets) == 1:
        places = {plain_name(titles[0]): 0}
    values = np.full((len(cells), len(targets)), np.nan)
    for row, (line, own) in zip(values, cells.items(), strict=True):
        for title, cell in zip(titles, own, strict=True):
            if cell and not (plain_name(title) in places and NUMBER.fullmatch(plain_number(cell))):
                if optional:
                    return Labels(targets, {}, [_unused(titles)])
                wanted = "a number" if plain_name(title) in places else f"a value of {', '.join(targets.names)}"
                raise UserError(f"{path}, line {line}: {title} is {cell!r}, not {wanted}. Mend or empty the cell.")
            if cell:
                row[places[plain_name(title)]] = float(plain_number(cell).replace(",", "."))
    return Labels(targets, dict(zip(cells, targets.decode(values), strict=True)) if cells else {}, remarks)


def _label_names(
    path: Location, cells: Cells, found: Mapping[str, list[int]], given: Sequence[str], key: LabelKey
) -> dict[str, str]:
    """Returns the labels in order, by key, each in its commonest spelling. `found` has the lines of each key."""
    counts = Counter(visible(name.lower()) for row in cells.values() for name in row)
    spellings = {key(name): name for name, _ in reversed(counts.most_common())}
    labels = given or sorted((spellings[label] for label in found), key=folded)
    names = {key(label): label for label in labels}
    if unknown := [f"{label!r} on {on_lines(lines)}" for label, lines in found.items() if label not in names]:
        raise UserError(
            f"{path} has unknown labels: {some(unknown, '; ')}. The labels are {', '.join(given)}. "
            "Mend or empty those cells, or ignore the column with --column label=."
        )
    if len(names) > MAX_LABELS:
        raise UserError(
            f"{path} has {len(names)} labels, and the limit is {MAX_LABELS}. Check the label column. "
            "If it holds ratings, give --task continuous."
        )
    return names


def _joined_numbers(cells: Cells, names: Mapping[str, str], key: LabelKey) -> list[str]:
    """Returns a remark on the numbers that were read as a label of another spelling, if there are any."""
    written = dict.fromkeys(name for row in cells.values() for name in row if key(name))
    joined = [f"{name} as {names[key(name)]}" for name in written if folded(name) != folded(names[key(name)])]
    if not joined:
        return []
    return [f"Labels that are the same number are one label: read {some(joined)}."]


def _check_trained(path: Location, found: Mapping[str, list[int]], train: Collection[int]) -> None:
    """In the user's own splits, a label that train lacks is most likely misspelt."""
    untrained = {label: lines for label, lines in found.items() if not any(line in train for line in lines)}
    if 0 < len(untrained) < len(found):
        unknown = [f"{label!r} on {on_lines(lines)}" for label, lines in untrained.items()]
        raise UserError(
            f"{path} has labels that no train row has: {some(unknown, '; ')}. "
            "Mend them, or list every label with `erc prepare --labels`."
        )
