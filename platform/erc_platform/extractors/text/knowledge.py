"""Cleans generated commonsense into one paragraph per relation, and encodes the paragraphs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import pyarrow as pa

from erc_platform.extractors.base import SEQUENCE, Dialogues, Extract, Extractor, Input, Row, Turn
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.text.architectures import check_pooling
from erc_platform.extractors.text.encoder import Pooling, TextEncoder, checkpoint

# The order of the six steps is the one that erc_models.ssean.network reads.
SPEAKER_SENTENCES = {
    "xIntent": "The speaker wants {}.",
    "xAttr": "The speaker is seen as {}.",
    "xEffect": "As a result, the speaker {}.",
    "xReact": "The speaker feels {}.",
}
LISTENER_SENTENCES = {"oEffect": "As a result, the listener {}.", "oReact": "The listener feels {}."}
EMPTY_ANSWERS = {"none", "x", "y", "n/a"}
PAD = "[pad]"
HAS_SUBJECT = re.compile(r"(the speaker|the listener|he|she|they|it|i)\b", re.IGNORECASE)


def clean(answers: Sequence[str]) -> list[str]:
    """The answers that say something, each once."""
    kept: dict[str, str] = {}
    for answer in answers:
        answer = " ".join(answer.split()).strip(" .")
        for letter, role in (("x", "the speaker"), ("y", "the listener")):
            answer = re.sub(rf"\bperson ?{letter}\b", role, answer, flags=re.IGNORECASE)
        if answer.casefold() not in EMPTY_ANSWERS and any(character.isalnum() for character in answer):
            kept.setdefault(answer.casefold(), answer)
    return list(kept.values())


def _sentence(form: str, answer: str) -> str:
    return f"{answer[0].upper()}{answer[1:]}." if HAS_SUBJECT.match(answer) else form.format(answer)


def write_paragraphs(answers: Mapping[str, Sequence[str]]) -> list[str]:
    """SSEAN's algorithm 2. A relation with no answer is empty; a role with none at all has one [pad]."""
    paragraphs = []
    for forms in (SPEAKER_SENTENCES, LISTENER_SENTENCES):
        role = [" ".join(_sentence(form, a) for a in clean(answers[relation])) for relation, form in forms.items()]
        paragraphs += role if any(role) else [PAD, *role[1:]]
    return paragraphs


class Knowledge(TextEncoder):
    kind: Literal["knowledge"] = "knowledge"
    input: str = "commonsense"
    pooling: Pooling = "mean"

    version: ClassVar = 2
    upstream_kinds: ClassVar = ("commonsense",)
    columns: ClassVar = {"paragraphs": pa.list_(pa.string()), "mask": pa.list_(pa.bool_()), "values": SEQUENCE}
    shard_rows: ClassVar = 512

    def settled(self, models: Mapping[str, Path], source: Extractor | None = None) -> Self:
        check_pooling(self.pooling, checkpoint(models))
        return self

    def load(self, runtime: Runtime) -> Extract:
        encode = self.load_encoder(runtime, "utterance", self.pooling)

        def extract(dialogues: Dialogues) -> list[Row]:
            sources = [turn.upstream for turns in dialogues for turn in turns]
            written = [write_paragraphs(source.columns) if source.status == "ok" else [] for source in sources]
            vectors = iter(encode([[Turn(text=text) for texts in written for text in texts if text]]))
            return [_row(source, paragraphs, vectors) for source, paragraphs in zip(sources, written, strict=True)]

        return extract


def _row(source: Row, paragraphs: list[str], vectors: Iterator[Input[np.ndarray]]) -> Row:
    if not paragraphs:
        return Row(status=source.status, reason=source.reason)
    mask = [bool(paragraph) for paragraph in paragraphs]
    present = [next(vectors) for _ in range(sum(mask))]
    values = np.zeros((len(mask), len(present[0].item)), np.float32)
    values[mask] = [vector.item for vector in present]
    cut = next((vector.cut for vector in present if vector.cut), source.reason)
    return Row({"paragraphs": paragraphs, "mask": mask, "values": values}, reason=cut)
