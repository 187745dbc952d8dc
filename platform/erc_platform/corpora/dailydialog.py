"""DailyDialog (Li et al., 2017): 13,118 written dialogues between two people who take turns, with seven emotions.

Each split has a file with a dialogue on each line, and a file with its labels on the same line. Five in six utterances
are neutral, so the field's metric is micro F1 without that class.
"""

from __future__ import annotations

from collections.abc import Iterator

from erc_platform.corpora.dialogues import Utterance, group_dialogues
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.searching import only_file
from erc_platform.corpora.text_file import read_text
from erc_platform.errors import UserError
from erc_platform.io.locations import Location

LABELS = ("neutral", "anger", "disgust", "fear", "happiness", "sadness", "surprise")
"""In the order of their numbers in the files."""
NUMBERS = {str(number): label for number, label in enumerate(LABELS)}
SPLITS = {"train": "train", "dev": "validation", "test": "test"}
FILE = "dialogues_{}.txt"
END = "__eou__"
UNPACK = "Unpack ijcnlp_dailydialog.zip, then train.zip, validation.zip and test.zip inside it."


def read_dailydialog(path: Location, encoding: str | None = None) -> Manifest:
    remarks: list[str] = []
    rows = (u for split in SPLITS for u in _read_split(path, split, encoding, remarks))
    return Manifest(str(path), "dailydialog", LABELS, group_dialogues(rows), tuple(remarks))


def _read_split(path: Location, split: str, encoding: str | None, remarks: list[str]) -> Iterator[Utterance]:
    files = [only_file(path, FILE.format(part + SPLITS[split]), UNPACK) for part in ("", "emotion_")]
    texts = [read_text(file, encoding) for file in files]
    remarks += [remark for text in texts for remark in text.remarks]
    dialogues, labels = ([(n, s) for n, s in enumerate(t.content.split("\n"), start=1) if s.strip()] for t in texts)
    if len(dialogues) != len(labels) or not dialogues:
        raise UserError(f"{files[0]} has {len(dialogues):,} dialogues, and {files[1].name} {len(labels):,}. {UNPACK}")
    unequal = []
    for place, ((line, dialogue), (label_line, numbers)) in enumerate(zip(dialogues, labels, strict=True)):
        said = [text.strip() for text in dialogue.strip().removesuffix(END).split(END)]
        if wrong := [number for number in numbers.split() if number not in NUMBERS]:
            raise UserError(f"{files[1]}, line {label_line}: {wrong[0]!r} is not an emotion's number, from 0 to 6.")
        own: list[str | None] = [NUMBERS[number] for number in numbers.split()]
        if len(own) != len(said):  # Which utterance lacks its label cannot be told.
            unequal.append(line)
            own = [None] * len(said)
        for turn, (text, label) in enumerate(zip(said, own, strict=True)):
            yield Utterance(split, f"{split}_{place}", str(turn), turn, "AB"[turn % 2], text, label)
    if unequal[1:]:  # The corpus itself has one. More mean that the files' lines do not match.
        raise UserError(
            f"{files[0]}: {len(unequal):,} dialogues, first on lines {unequal[0]} and {unequal[1]}, have another "
            f"number of utterances than of labels. {UNPACK}"
        )
    remarks += [f"{files[0]}, line {n}: utterances and labels differ in number, so it is unlabelled." for n in unequal]
