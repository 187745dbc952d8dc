"""MELD (Poria et al., 2019): 13,708 utterances from Friends, with seven emotions.

Each split has a CSV and a folder of clips named diaN_uttM.mp4, and the names repeat from split to split. The CSVs
decide what the corpus holds: a row without a clip is kept, and a clip without a row is ignored.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from erc_platform.corpora.dialogues import Utterance, group_dialogues
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.corpora.searching import entries, whole_number
from erc_platform.corpora.tables import read_table
from erc_platform.corpora.times import seconds
from erc_platform.errors import UserError
from erc_platform.io.locations import Location
from erc_platform.io.media import Unreadable, duration

LABELS = ("neutral", "joy", "surprise", "anger", "sadness", "disgust", "fear")
CLIP_FOLDERS = {"train": "train_splits", "dev": "dev_splits_complete", "test": "output_repeated_splits_test"}
TWIN_PREFIX = "final_videos_test"
ARCHIVES = (".tar.gz", ".tgz", ".tar")
UNPACK = (
    "Unpack MELD.Raw.tar.gz, then the train, dev and test archives inside it (the train CSV is in train.tar.gz), "
    "each with `tar xf`. If tar reports an unexpected end, the download was cut short: fetch it again."
)
# The archive's CSVs hold U+0080-9F where the cp1252 characters with those codes were meant.
REPAIRS = {code: bytes([code]).decode("cp1252", errors="ignore") for code in range(0x80, 0xA0)}


@dataclass(frozen=True)
class Row:
    dialogue: int
    utterance: int
    speaker: str
    text: str
    label: str
    seconds: float | None


def read_meld(path: Location, plain_names: bool = False, encoding: str | None = None) -> Manifest:
    """`plain_names` keeps every test clip's plain name, as published results do, even where it is the wrong cut."""
    if path.is_file():
        if path.name.lower().endswith(ARCHIVES):
            raise UserError(f"{path} is a packed archive. {UNPACK}")
        raise UserError(
            f"{path} is a file. Give the folder that holds MELD's three CSVs, or a .parquet manifest. "
            "For a table of your own, add --corpus csv."
        )
    found = list(entries(path.resolve(), closed=CLIP_FOLDERS.values()))
    archives = [entry for entry in found if entry.name.lower().endswith(ARCHIVES)]

    utterances: list[Utterance] = []
    remarks: list[str] = []
    for split in SPLITS:
        name = f"{split}_sent_emo.csv"
        tables = [entry for entry in found if entry.name.lower() == name]
        if not tables:
            remedy = f"{archives[0]} is still packed. {UNPACK}" if archives else "Give the folder that holds MELD."
            raise UserError(f"{path} has no {name}, here or in its subfolders. {remedy}")
        rows, on_text = _read_rows(tables[0], encoding)
        remarks += on_text
        if other := next((table for table in tables[1:] if _read_rows(table, encoding)[0] != rows), None):
            raise UserError(f"{tables[0]} and {other} differ. Give the folder of one copy of MELD.")

        folders = [entry for entry in found if entry.name.lower() == CLIP_FOLDERS[split] and entry.is_dir()]
        if len({folder.resolve() for folder in folders}) > 1:
            raise UserError(f"{folders[0]} and {folders[1]} both hold {split} clips. Give the folder of one copy.")
        if not folders:
            packed = [archive for archive in archives if archive.name.lower().startswith(split)]
            remarks.append(
                f"{packed[0]} is still packed: unpack it with `tar xf`."
                if packed
                else f"There is no folder {CLIP_FOLDERS[split]}, so the {split} split has text only."
            )
        clips = {file.name.lower(): file for file in folders[0].iterdir()} if folders else {}

        turns: Counter[int] = Counter()
        for row in rows:
            clip, note = _choose_clip(row, clips, twins=split == "test" and not plain_names)
            utterances.append(
                Utterance(
                    split=split,
                    dialogue_id=f"{split}_{row.dialogue}",
                    utterance_id=str(row.utterance),
                    turn=turns[row.dialogue],
                    speaker=row.speaker,
                    text=row.text,
                    label=row.label,
                    audio_path=clip,
                    video_path=clip,
                    note=note,
                    stated_seconds=row.seconds,
                )
            )
            turns[row.dialogue] += 1
    return Manifest(str(path), "meld", LABELS, group_dialogues(utterances), tuple(remarks))


def _read_rows(path: Location, encoding: str | None) -> tuple[list[Row], Sequence[str]]:
    """In order of their ids: the ids have gaps, and the times overlap. Also returns remarks."""
    rows = []
    lines: dict[tuple[int, ...], int] = {}
    columns = ("Utterance", "Speaker", "Emotion", "Dialogue_ID", "Utterance_ID")
    table = read_table(path, columns, optional=("StartTime", "EndTime"), encoding=encoding)
    for line, cells in table.rows.items():
        where = f"{path}, line {line}"
        key = dialogue, utterance = tuple(whole_number(cells, name, where) for name in columns[-2:])
        if key in lines:
            raise UserError(
                f"{where}: dialogue {dialogue}, utterance {utterance} is on line {lines[key]} too. Keep one."
            )
        lines[key] = line
        if (label := cells["Emotion"].lower()) not in LABELS:
            raise UserError(f"{where}: the emotion {cells['Emotion']!r} is not one of {', '.join(LABELS)}.")
        start, end = (seconds(t) if ":" in (t := cells.get(name, "")) else None for name in ("StartTime", "EndTime"))
        length = None if start is None or end is None else end - start
        speaker, text = cells["Speaker"].translate(REPAIRS), cells["Utterance"].translate(REPAIRS)
        rows.append(Row(dialogue, utterance, speaker, text, label, length))
    return sorted(rows, key=lambda row: (row.dialogue, row.utterance)), table.remarks


def _choose_clip(row: Row, clips: dict[str, Location], twins: bool) -> tuple[str | None, str | None]:
    """The clip's path, and a note if it is the twin. Of 124 test clips the twin is the right cut."""
    name = f"dia{row.dialogue}_utt{row.utterance}.mp4"
    plain, twin = clips.get(name), clips.get(TWIN_PREFIX + name) if twins else None
    if twin and not plain:
        return str(twin), f"{twin.name} chosen: there is no {name}"
    if twin and plain:
        if row.seconds is None:
            raise UserError(
                f"{plain} has a twin, and its row has no readable StartTime and EndTime to choose by. "
                "Restore the times, or keep the plain names with `erc prepare --plain-names`."
            )
        # Lengths within a frame or two of each other are the same cut.
        if _mismatch(twin, row.seconds) + 0.1 < _mismatch(plain, row.seconds):
            return str(twin), f"{twin.name} chosen: its length is nearer the row's {row.seconds:.2f} s"
    return str(plain) if plain else None, None


def _mismatch(clip: Location, seconds: float) -> float:
    try:
        return abs(duration(str(clip)) - seconds)
    except Unreadable:
        return math.inf
