"""MEISD (Firdaus et al., 2020): 20,017 utterances from ten television series, as text.

The file has no speakers, splits or media, and up to three emotions to a row, in many spellings. A row's label is its
first emotion. Its `uttr_ids` repeat within a few dialogues, so turns follow the file's order.
"""

from __future__ import annotations

from collections import Counter

from erc_platform.corpora.dialogues import Utterance, group_dialogues
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.splits import draw_splits, with_splits
from erc_platform.corpora.tables import read_table
from erc_platform.errors import UserError
from erc_platform.io.locations import Location

LABELS = ("neutral", "joy", "surprise", "anger", "sadness", "disgust", "fear", "acceptance")
SPELLINGS = {"faer": "fear", "fera": "fear", "like": "acceptance"}
"""`like` is not among the corpus's labels, and stands where its nearest one would."""
HELD_OUT = {"dev": 0.1, "test": 0.2}


def read_meisd(path: Location, seed: int = 0, encoding: str | None = None) -> Manifest:
    if path.is_dir():
        tables = [file for file in path.iterdir() if file.name.lower() == "meisd_text.csv"]
        if not tables:
            raise UserError(f"{path} has no MEISD_text.csv. Give that file, or its folder.")
        path = tables[0]
    table = read_table(path, ("Utterances", "dialog_ids", "emotion"), encoding=encoding)
    turns: Counter[str] = Counter()
    utterances = []
    for line, cells in table.rows.items():
        name, emotion = cells["dialog_ids"].removesuffix(".0"), cells["emotion"].lower()
        if not name:
            raise UserError(f"{path}, line {line}: dialog_ids is empty. Mend or delete the row.")
        if (label := SPELLINGS.get(emotion, emotion)) not in LABELS:
            raise UserError(f"{path}, line {line}: the emotion {cells['emotion']!r} is not one of {', '.join(LABELS)}.")
        utterances.append(Utterance("train", name, str(turns[name]), turns[name], "", cells["Utterances"], label))
        turns[name] += 1
    splits, remarks = draw_splits(dialogues := group_dialogues(utterances), HELD_OUT, seed)
    dialogues = group_dialogues(with_splits(dialogues, splits))
    protocol = f"first emotion, no speakers, splits drawn by dialogue with seed {seed}"
    return Manifest(str(path), "meisd", LABELS, dialogues, (*table.remarks, *remarks), protocol)
