"""Weights: an immutable folder with a fine-tuned encoder and a record of the dialogues that it saw, or a face gallery.

An encoder's folder is an ordinary Transformers checkpoint with one more file, so it is named like any other model.
An adapter's folder is a `peft` checkpoint with that file, which names the model that it adapts.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from erc_platform.errors import UserError
from erc_platform.io.digests import digest
from erc_platform.io.records import read_record

if TYPE_CHECKING:
    from erc_platform.corpora.dialogues import Dialogue
    from erc_platform.corpora.manifest import Manifest

FORMAT_VERSION = 1
RECORD = "weights.json"
BASE = "base"
"""Among a feature's models, the one that its adapter adapts."""
DISTINCTIVE_WORDS = 8
"""Unrelated dialogues share short lines such as "Hi!", so fewer words in common prove nothing."""


def _lines(dialogue: Dialogue) -> list[tuple[str, int]]:
    """Each utterance's digest and number of words. Case and punctuation differ between copies of a corpus."""
    lines = (re.findall(r"\w+", utterance.text.casefold()) for utterance in dialogue)
    return [(digest(words)[:12], len(words)) for words in lines if words]


def seen_in(manifest: Manifest) -> dict[str, str]:
    """By dialogue id, the digests of its lines: enough to recognise it, without storing the corpus's text."""
    return {d[0].dialogue_id: " ".join(line for line, _ in _lines(d)) for d in manifest.dialogues}


@dataclass(frozen=True)
class Weights:
    folder: Path
    record: dict[str, Any]

    @classmethod
    def at(cls, path: Path) -> Weights | None:
        """None for any other model."""
        return cls(path, read_record(path / RECORD, FORMAT_VERSION)) if (path / RECORD).is_file() else None

    @property
    def kind(self) -> str:
        return self.record.get("kind", "finetuned")

    @property
    def lora(self) -> dict[str, Any] | None:
        """An adapter's settings."""
        return self.record.get("settings", {}).get("lora")

    def summary(self) -> dict[str, Any]:
        return {key: value for key, value in self.record.items() if key not in ("format_version", "kind", "seen")}

    def trained_on(self, dialogues: Sequence[Dialogue]) -> list[str]:
        """The ids of those that were in its train split, under any name."""
        return _recognised(dialogues, self.record["seen"]["train"])

    def require_unseen(self, manifest: Manifest, key: str) -> None:
        """Refuse a corpus whose dev or test dialogues these were trained on, or whose test ones chose their epoch."""
        for role, verb, splits in (("train", "trained", ("dev", "test")), ("dev", "chosen", ("test",))):
            # Lines that the corpus itself has in several splits are allowed, as in published results.
            own = set(seen_in(manifest.split(role)).values())
            others = {name: lines for name, lines in self.record["seen"][role].items() if lines not in own}
            held_out = [dialogue for dialogue in manifest.dialogues if dialogue[0].split in splits]
            if found := _recognised(held_out, others):
                raise UserError(
                    f"{key}: the Weights {self.folder} were {verb} on {len(found)} of the {' or '.join(splits)} "
                    f"dialogues of {manifest.source}, such as {found[0]}, so its scores would be too high. "
                    "Fine-tune on this corpus's train split, or name another model."
                )


def _recognised(dialogues: Sequence[Dialogue], seen: dict[str, str]) -> list[str]:
    """The ids of those that have most of their words in one seen dialogue, whatever it was called there."""
    holders = defaultdict(set)
    for name, lines in seen.items():
        for line in lines.split():
            holders[line].add(name)
    found = []
    for dialogue in dialogues:
        name, shared = dialogue[0].dialogue_id, Counter[str]()
        for line, words in (own := _lines(dialogue)):
            shared.update(dict.fromkeys(holders[line], words))
        half = sum(words for _, words in own) / 2
        if any(words > half and (words >= DISTINCTIVE_WORDS or other == name) for other, words in shared.items()):
            found.append(name)
    return found
