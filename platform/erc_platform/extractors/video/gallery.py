"""A gallery is a face for each name. It is learnt from which faces speak in whose turns, with no labelled picture."""

from __future__ import annotations

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from erc_platform.extractors.video.embedders import unit

Gallery = dict[str, np.ndarray]
TRACK_COLUMNS = ("embeddings", "clarity", "speaking")
CLEAR = 0.5
"""A track that is less clear may be recognised, but nothing is learnt from it."""
SURE = 0.2
"""To learn a face, the cosine must be this much above the threshold for recognising one."""
CONTRAST = 0.15
"""How much more a face must speak in its owner's turns than in other people's, on average. Past nine turns, the
mean is surer and less will do."""
CANDIDATES = 256
REFINEMENTS = 3


def name_key(speaker: str) -> str:
    return " ".join(unicodedata.normalize("NFC", speaker).casefold().split())


@dataclass(frozen=True)
class Sighting:
    """The tracks of one turn."""

    dialogue: int
    name: str
    embeddings: np.ndarray
    clarity: np.ndarray
    speaking: np.ndarray

    @classmethod
    def of(cls, dialogue: int, speaker: str, columns: Mapping[str, Any]) -> Sighting:
        return cls(dialogue, name_key(speaker), *(np.asarray(columns[name], np.float32) for name in TRACK_COLUMNS))


def learn(
    sightings: Sequence[Sighting], threshold: float, known: Gallery, fewest_turns: int, fewest_dialogues: int
) -> Gallery:
    """Faces for the names that `known` lacks, each seen in this many of its owner's turns and dialogues.

    A listener in a reaction shot recurs too, but as much in other people's turns, and with a still mouth. So the face
    chosen is the one with the most speech in this name's turns, less that in the other turns of the same dialogues.
    Those who speak most choose first, and no face is given twice.
    """
    if not sightings:
        return {}
    turn = np.concatenate([np.full(len(s.speaking), index) for index, s in enumerate(sightings)])
    faces, clarity, speaking = (np.concatenate([getattr(s, name) for s in sightings]) for name in TRACK_COLUMNS)
    names, dialogues = np.array([s.name for s in sightings]), np.array([s.dialogue for s in sightings])
    taken = np.max([faces @ face for face in known.values()] or [np.zeros(len(faces))], axis=0)
    near = threshold + SURE

    learnt: Gallery = {}
    for name, _ in Counter(s.name for s in sightings if s.name and s.name not in known).most_common():
        own = names == name
        others = ~own & np.isin(dialogues, dialogues[own])
        usable = own[turn] & (clarity >= CLEAR) & (taken < near)
        if not usable.any():
            continue
        candidates = faces[usable][np.argsort(-speaking[usable], kind="stable")[:CANDIDATES]]
        contrast = np.zeros(len(candidates))
        for turns, sign in ((own, 1), (others, -1)):
            if (tracks := turns[turn]).any():
                speech = (candidates @ faces[tracks].T >= near) * speaking[tracks]
                firsts = np.unique(turn[tracks], return_index=True)[1]
                contrast += sign * np.maximum.reduceat(speech, firsts, axis=1).mean(axis=1)
        face = candidates[contrast.argmax()]
        for _ in range(REFINEMENTS):
            members = usable & (faces @ face >= near)
            face = unit(speaking[members] @ faces[members])
        support = np.unique(turn[members])
        enough = len(support) >= fewest_turns and len(set(dialogues[support])) >= fewest_dialogues
        if enough and contrast.max() >= CONTRAST * min(1, 3 / np.sqrt(own.sum())):
            learnt[name], taken = face, np.maximum(taken, faces @ face)
    return learnt


def write_gallery(gallery: Gallery, folder: Path) -> None:
    from safetensors.numpy import save_file

    (folder / "config.json").write_text(json.dumps({"names": list(gallery)}, indent=2))
    save_file({"faces": np.array(list(gallery.values()), np.float32)}, folder / "model.safetensors")


def read_gallery(folder: Path) -> Gallery:
    from safetensors.numpy import load_file

    names: Iterable[str] = json.loads((folder / "config.json").read_bytes())["names"]
    return dict(zip(names, load_file(folder / "model.safetensors")["faces"], strict=True))
