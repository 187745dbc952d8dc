"""The columns of a run's utterances from which a report finds the rows that were held out together.

They hold only numbers, so an export keeps them. They count through the whole corpus, so folds can be pooled.
"""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from erc_platform.corpora.content_keys import keys_within_corpus
from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.overlap import copy_groups

NEW_SPEAKER = "new_speaker"
"""A number for each speaker who is not in train. It is empty for the others, and for rows that name nobody."""
COPY_GROUP = "copy_group"
"""A number that the copies of a dialogue share. It is empty for a dialogue that has no copy."""


def unit_columns(manifest: Manifest, rows: Sequence[Utterance]) -> dict[str, pa.Array]:
    """Returns both columns, for these rows of the manifest."""
    places: dict[str, int] = {}
    speakers: dict[str, int] = {}
    in_train = set()
    for utterance in manifest:
        places.setdefault(utterance.dialogue_id, len(places))
        speakers.setdefault(utterance.speaker, len(speakers))
        if utterance.split == "train":
            in_train.add(utterance.speaker)
    new_speakers = {name: number for name, number in speakers.items() if name and name not in in_train}

    held_out = [*manifest.split("dev").dialogues, *manifest.split("test").dialogues]
    copies = copy_groups(keys_within_corpus(held_out), held_out)
    copy_numbers = {name: places[group[0]] for group in copies if len(group) > 1 for name in group}
    return {
        NEW_SPEAKER: pa.array([new_speakers.get(row.speaker) for row in rows], pa.int32()),
        COPY_GROUP: pa.array([copy_numbers.get(row.dialogue_id) for row in rows], pa.int32()),
    }
