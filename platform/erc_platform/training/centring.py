"""Centres each speaker's features on that speaker's own mean, which takes out much of the voice and the face."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from erc_platform.corpora.dialogues import Dialogue, Utterance
from erc_platform.errors import UserError
from erc_platform.training.shared_arrays import Padded

FEWEST_ROWS = 5
"""The mean of fewer would take the emotion out too. Such a speaker is centred on the mean of all the rows."""


def require_speakers(rows: Iterable[Utterance], where: str) -> None:
    counts = Counter(u.speaker for u in rows)
    if (few := sum(n for name, n in counts.items() if n < FEWEST_ROWS or not name)) > counts.total() / 2:
        raise UserError(
            f"{where}: train.centre_speakers needs named speakers with at least {FEWEST_ROWS} rows each, and {few} of "
            f"{counts.total()} rows have none. Give more rows of each speaker, or train without that setting."
        )


@dataclass(frozen=True)
class Centres:
    """Of one feature. They are computed from features alone, and read no label."""

    by_speaker: Mapping[str, np.ndarray]
    overall: np.ndarray | float

    @classmethod
    def of(cls, dialogues: Iterable[tuple[Dialogue, Padded]]) -> Centres:
        sums, counts = dict[str, np.ndarray](), Counter[str]()
        for dialogue, (values, mask) in dialogues:
            for u, steps, real in zip(dialogue, values, mask, strict=True):
                if real.any():
                    sums[u.speaker] = sums.get(u.speaker, 0) + steps[real].mean(axis=0, dtype=np.float64)
                    counts[u.speaker] += 1
        known = {name: sums[name] / count for name, count in counts.items() if name and count >= FEWEST_ROWS}
        return cls(known, sum(sums.values()) / max(counts.total(), 1))

    def apply(self, dialogue: Dialogue, arrays: Padded) -> Padded:
        values, mask = arrays
        centres = np.stack(
            [np.broadcast_to(self.by_speaker.get(u.speaker, self.overall), values.shape[2]) for u in dialogue]
        )
        return ((values - centres[:, None]) * mask[..., None]).astype(np.float32), mask
