"""The `seen` entry of a run or of Weights: by split and dialogue, the keys of the rows that it was made with."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from erc_platform.corpora.content_keys import SHORT_LINE, CorpusKeys, RowKeys, all_keys, content_keys, line_key
from erc_platform.corpora.dialogues import Dialogue, id_of
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.overlap import Repeats, Seen
from erc_platform.errors import UserError
from erc_platform.io.digests import digest
from erc_platform.pretrained.weights import Weights

SeenRecord = Mapping[str, Mapping[str, str]]
WRONG_GUESSES_PER_MATCH = 64
"""One wrong guess in so many matches a shortened key, or one in up to 16 times as many."""


def seen_record(manifest: Manifest, splits: Iterable[str], modalities: Sequence[str] = ("text",)) -> SeenRecord:
    """Lists these splits' dialogues by id, each with the keys of its rows."""
    record = {}
    for split in splits:
        keys = content_keys(manifest.split(split).dialogues, modalities)
        record[split] = {name: " ".join(all_keys(rows)) for name, rows in keys.items()}
    return record


def anonymised(record: SeenRecord) -> SeenRecord:
    """Numbers the train and dev dialogues in place of their ids, and shortens the keys of short lines.

    A short line, such as a name or a PIN, could be found by trying all of its kind. A shortened key matches too many
    wrong guesses for that, and still shows whether two corpora overlap.
    """
    key_count = sum(len(keys.split()) for dialogues in record.values() for keys in dialogues.values())
    digits = math.ceil(math.log(WRONG_GUESSES_PER_MATCH * max(key_count, 1), 16))

    def shortened(keys: str) -> str:
        return " ".join(key[: 1 + digits] if key.startswith(SHORT_LINE) else key for key in keys.split())

    result: dict[str, dict[str, str]] = {split: {} for split in record}
    for split, dialogues in record.items():
        for number, (name, keys) in enumerate(dialogues.items(), 1):
            result[split][name if split == "test" else f"{split} dialogue {number}"] = shortened(keys)
    return result


def repeats_of_weights(weights: Weights, split: str, dialogues: Sequence[Dialogue]) -> Repeats:
    """Finds the rows of these dialogues that repeat one split of the corpus that the Weights were fine-tuned on."""
    return Seen.stored(weights.record["seen"][split]).repeats(_keys_as_in(weights, dialogues))


def require_unseen(weights: Weights, manifest: Manifest, key: str) -> None:
    """Refuses Weights that were trained on the corpus's dev or test rows, or whose epoch its test rows chose."""
    for role, verb, splits in (("train", "trained", ("dev", "test")), ("dev", "chosen", ("test",))):
        held_out = [dialogue for split in splits for dialogue in manifest.split(split).dialogues]
        held_out_keys = _keys_as_in(weights, held_out)
        # Lines that the corpus itself has in several splits are allowed, as in published results.
        allowed = Seen.of(_keys_as_in(weights, manifest.split(role).dialogues))
        new_lines = {
            name: [row for row in rows if not allowed.holders(row.line)] for name, rows in held_out_keys.items()
        }
        repeats = Seen.stored(weights.record["seen"][role]).repeats(new_lines)
        if repeats:
            copies = [name for name, positions in repeats.items() if len(positions) > len(new_lines[name]) / 2]
            found = copies or list(repeats)
            raise UserError(
                f"{key}: the Weights {weights.folder} were {verb} on {'' if copies else 'lines of '}{len(found)} of "
                f"the {' or '.join(splits)} dialogues of {manifest.source}, such as {found[0]}, so its scores would be "
                "too high. Fine-tune on this corpus's train split, or name another model."
            )


def _keys_as_in(weights: Weights, dialogues: Sequence[Dialogue]) -> CorpusKeys:
    """Returns the dialogues' keys in the form that these Weights hold. Until version 0.2.0 a key had no kind."""
    stored = (keys for split in weights.record["seen"].values() for keys in split.values() if keys)
    if next(stored, "")[:1].isupper():
        return content_keys(dialogues, ["text"])

    def released_keys(text: str) -> RowKeys:
        words = re.findall(r"\w+", text.casefold())
        return RowKeys(digest(words)[:12], line_key(text)[1], ()) if words else RowKeys("", 0, ())

    return {id_of(dialogue): [released_keys(row.text) for row in dialogue] for dialogue in dialogues}
