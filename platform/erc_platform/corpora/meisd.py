"""MEISD (Firdaus et al., 2020): 20,017 utterances from ten television series, as text.

The file has no speakers, splits or media, and up to three emotions to a row, in many spellings. By default a row's
label is its first emotion. Its `uttr_ids` repeat within a few dialogues, so turns follow the file's order.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from erc_platform.corpora.content_keys import keys_within_corpus
from erc_platform.corpora.dialogues import Utterance, group_dialogues
from erc_platform.corpora.manifest import DRAWN, Manifest
from erc_platform.corpora.overlap import copy_groups
from erc_platform.corpora.own_columns import some
from erc_platform.corpora.purging import purge
from erc_platform.corpora.searching import only_file
from erc_platform.corpora.splits import draw_splits, remarks_on_copies, with_splits
from erc_platform.corpora.tables import read_table
from erc_platform.corpora.targets import SEPARATOR, checked_task
from erc_platform.errors import UserError
from erc_platform.io.locations import Location

LABELS = ("neutral", "joy", "surprise", "anger", "sadness", "disgust", "fear", "acceptance")
FILE = "meisd_text.csv"
FURTHER = ("emotion2", "emotion3")
SPELLINGS = {
    **dict.fromkeys(("faer", "fera"), "fear"),
    **dict.fromkeys(("sadnes", "asadness"), "sadness"),
    "digust": "disgust",
    "anger1": "anger",
    "sur": "surprise",
    "like": "acceptance",
}
"""`like` is not among the corpus's labels, and stands where its nearest one would."""
HELD_OUT = {"dev": 0.1, "test": 0.2}


def read_meisd(path: Location, seed: int = 0, encoding: str | None = None, task: str = "classes") -> Manifest:
    """Both tasks have the same splits."""
    kind = checked_task(task, "MEISD", ("classes", "multilabel"))
    path = only_file(path, FILE, "Give that file, or its folder.") if path.is_dir() else path
    table = read_table(path, ("Utterances", "dialog_ids", "emotion"), FURTHER, encoding=encoding)
    turns: Counter[str] = Counter()
    utterances, every, unclear = [], {}, []
    for line, cells in table.rows.items():
        name, emotion = cells["dialog_ids"].removesuffix(".0"), cells["emotion"].lower()
        if not name:
            raise UserError(f"{path}, line {line}: dialog_ids is empty. Mend or delete the row.")
        if (label := SPELLINGS.get(emotion, emotion)) not in LABELS:
            raise UserError(f"{path}, line {line}: the emotion {cells['emotion']!r} is not one of {', '.join(LABELS)}.")
        own = {label, *(SPELLINGS.get(cell, cell) for column in FURTHER if (cell := cells.get(column, "").lower()))}
        unclear += [f"{cell!r} on line {line}" for cell in sorted(own - set(LABELS))]
        every[name, turns[name]] = SEPARATOR.join(label for label in LABELS if label in own)
        utterances.append(Utterance("train", name, str(turns[name]), turns[name], "", cells["Utterances"], label))
        turns[name] += 1
    dialogues = group_dialogues(utterances)
    keys = keys_within_corpus(dialogues)
    copies = copy_groups(keys, dialogues)
    splits, remarks = draw_splits(dialogues, HELD_OUT, seed, copies)
    remarks += remarks_on_copies(copies, splits)
    rows = with_splits(dialogues, splits)
    if kind == "multilabel":
        rows = (replace(u, label=every[u.dialogue_id, u.turn]) for u in rows)
        remarks += [f"These further emotions are unknown, and left out: {some(unclear)}."] * bool(unclear)
    elif several := sum(SEPARATOR in labels for labels in every.values()):
        remarks.append(f"{several:,} rows have several emotions, and the first is used. --task multilabel uses all.")
    protocol = f"{'first' if kind == 'classes' else 'every'} emotion, no speakers, {DRAWN} by dialogue with seed {seed}"
    manifest = Manifest(str(path), "meisd", LABELS, group_dialogues(rows), (*table.remarks, *remarks), protocol, kind)
    return purge(manifest, keys)
