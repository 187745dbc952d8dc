"""EmoryNLP (Zahiri and Choi, 2018): scenes from Friends with seven emotions, as text.

These are the three CSVs of declare-lab/MELD, with 9,489 of the original's 12,606 utterances. A dialogue is a scene.
"""

from __future__ import annotations

import re
from collections import Counter

from erc_platform.corpora.dialogues import Utterance, group_dialogues
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.corpora.searching import only_file, whole_number
from erc_platform.corpora.tables import read_table
from erc_platform.errors import UserError
from erc_platform.io.locations import Location

LABELS = ("neutral", "joyful", "peaceful", "powerful", "scared", "mad", "sad")
FILE = "emorynlp_{}_final.csv"
KEYS = ("Season", "Episode", "Scene_ID", "Utterance_ID")
QUOTED = re.compile(r"""(['"])(.*?)\1(?=,|\])""")
"""A name in a list such as ['Monica Geller', "Phoebe's Assistant"]."""


def read_emorynlp(path: Location, encoding: str | None = None) -> Manifest:
    utterances, remarks, seen = [], list[str](), dict[tuple[int, ...], str]()
    scenes: dict[str, str] = {}
    for split in SPLITS:
        file = only_file(path, FILE.format(split), "Fetch it with `erc download emorynlp --out DIR`.")
        table = read_table(file, ("Utterance", "Speaker", "Emotion", *KEYS), encoding=encoding)
        remarks += table.remarks
        rows = {}
        for line, cells in table.rows.items():
            where = f"{file}, line {line}"
            if (key := tuple(whole_number(cells, column, where) for column in KEYS)) in seen:
                raise UserError(f"{where} has the season, episode, scene and utterance of {seen[key]}. Keep one.")
            if cells["Emotion"].lower() not in LABELS:
                raise UserError(f"{where}: the emotion {cells['Emotion']!r} is not one of {', '.join(LABELS)}.")
            seen[key], rows[key] = where, cells
        turns: Counter[str] = Counter()
        for (season, episode, scene, number), cells in sorted(rows.items()):
            name, label = f"s{season:02}_e{episode:02}_c{scene:02}", cells["Emotion"].lower()
            if scenes.setdefault(name, split) != split:
                raise UserError(f"{file}: the scene {name} is in {scenes[name]} too. Download the files again.")
            speaker = " and ".join(found[2] for found in QUOTED.finditer(cells["Speaker"])) or cells["Speaker"]
            utterances.append(Utterance(split, name, str(number), turns[name], speaker, cells["Utterance"], label))
            turns[name] += 1
    return Manifest(str(path), "emorynlp", LABELS, group_dialogues(utterances), tuple(remarks))
