"""The columns of a run's utterances from which a report finds the rows that were held out together.

They hold only numbers, so an export keeps them. The numbers are the same in every fold of a corpus.
"""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.splits import duplicates

NEW_SPEAKER = "new_speaker"
"""A number for each speaker who is not in train. It is empty for the others, and for rows that name nobody."""
COPY_GROUP = "copy_group"
"""A number that the copies of a dialogue share. It is empty for a dialogue that has no copy."""


def unit_columns(manifest: Manifest, rows: Sequence[Utterance]) -> dict[str, pa.Array]:
    """Returns both columns, for these rows of the manifest."""
    in_train = {utterance.speaker for utterance in manifest.split("train")}
    speakers = dict.fromkeys(utterance.speaker for utterance in manifest)
    new_speakers = {name: number for number, name in enumerate(speakers) if name and name not in in_train}

    # Dialogues that have only precomputed vectors would all look alike.
    comparable = [dialogue for dialogue in manifest.dialogues if any(u.text or u.audio_path for u in dialogue)]
    copies = [ids for ids in duplicates(comparable) if len(ids) > 1]
    copy_groups = {dialogue_id: number for number, ids in enumerate(copies) for dialogue_id in ids}
    return {
        NEW_SPEAKER: pa.array([new_speakers.get(row.speaker) for row in rows], pa.int32()),
        COPY_GROUP: pa.array([copy_groups.get(row.dialogue_id) for row in rows], pa.int32()),
    }
