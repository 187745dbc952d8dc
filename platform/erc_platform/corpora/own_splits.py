"""Draws the splits that a user's own table lacks."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from erc_platform.corpora.content_keys import keys_within_corpus
from erc_platform.corpora.dialogues import Dialogue, group_dialogues, split_of
from erc_platform.corpora.manifest import DRAWN, Manifest
from erc_platform.corpora.overlap import Groups, copy_groups
from erc_platform.corpora.purging import note_leaks, purge
from erc_platform.corpora.splits import (
    HELD_OUT,
    draw_splits,
    keeps_apart,
    remarks_on_copies,
    speaker_groups,
    with_splits,
)

FEWEST_SPEAKERS = 5
"""With fewer, a speaker each for dev and test would leave train too little."""


def with_missing_splits(manifest: Manifest, given: Collection[str], seed: int) -> Manifest:
    """Draws dev and test from the labelled dialogues, or only dev from train if the table has `given` other splits.

    Lone recordings are drawn by speaker, unless the user's own test split has the speakers of train.
    """
    labelled = [dialogue for dialogue in manifest.dialogues if any(u.label for u in dialogue)]
    keys = keys_within_corpus(labelled)
    if "dev" in given:
        return note_leaks(manifest, keys)

    pool = [dialogue for dialogue in labelled if not given or split_of(dialogue) == "train"]
    test = manifest.split("test").dialogues if given else ()
    shares_speakers = bool(test) and not keeps_apart(pool, test)
    are_lone = _are_lone_recordings(manifest.dialogues)
    copies = copy_groups(keys, pool)
    by_speaker = _speaker_groups(pool, copies) if are_lone and not shares_speakers else None
    shares = dict.fromkeys(["dev"] if given else ["dev", "test"], HELD_OUT)
    splits, on_labels = draw_splits(pool, shares, seed, by_speaker or copies, manifest.targets)

    protocol = "dev drawn from train" if given else DRAWN
    if by_speaker:
        protocol += " by speaker"
    elif not given:
        protocol += " by dialogue"
    protocol += f" with seed {seed}"
    has_speakers = any(u.speaker for dialogue in pool for u in dialogue)
    if are_lone and has_speakers and (shares_speakers or not (given or by_speaker)):
        protocol += ", with train's speakers in test"

    drawn = replace(
        manifest,
        dialogues=group_dialogues(with_splits(manifest.dialogues, splits)),
        remarks=(*manifest.remarks, *remarks_on_copies(copies, splits), *on_labels),
        protocol=protocol,
    )
    purged = purge(drawn, {name: keys[name] for name in splits})
    return note_leaks(purged, keys) if given else purged


def _are_lone_recordings(dialogues: Sequence[Dialogue]) -> bool:
    """Returns whether the dialogue ids group nothing: each dialogue is one row, or all that there is of one file."""
    if all(len(dialogue) == 1 for dialogue in dialogues):
        return True
    files = [{u.video_path or u.audio_path for u in dialogue} for dialogue in dialogues]
    return all(len(paths) == 1 and None not in paths for paths in files) and len(set().union(*files)) == len(files)


def _speaker_groups(dialogues: Sequence[Dialogue], copies: Groups) -> Groups | None:
    """Groups by speaker if there are enough speakers. Copies join two speakers' groups, if enough are then left."""
    for links in (copies, ()):
        groups = speaker_groups(dialogues, links)
        if len(groups) >= FEWEST_SPEAKERS:
            return groups
    return None
