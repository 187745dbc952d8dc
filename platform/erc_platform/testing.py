"""The contracts that every extractor, model and corpus reader must keep, as checks for a plug-in's own tests.

Each raises `AssertionError`, with the rule that was broken. The built-in kinds are tested with the same checks.
"""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from erc_models.config import FeatureShape, Inputs, ModelConfig
from erc_platform.corpora import load_corpus
from erc_platform.corpora.fake import write_meld
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.extractors.base import Extractor, Row
from erc_platform.features.extraction import LoadedExtractor
from erc_platform.features.graph import FeatureGraph
from erc_platform.features.tables import to_table

LINES = [
    ("Ann", "You came back!", "joy"),
    ("Ben", "I said I would, and I meant every word of it.", "neutral"),
    ("Ann", "No.", "anger"),
]


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise AssertionError(rule)


def check_extractor(
    extractor: Extractor, corpus: Manifest | None = None, upstream: Mapping[str, Extractor] | None = None
) -> None:
    """Runs it on the CPU, and checks its rows.

    Args:
        extractor: An instance, with its settings.
        corpus: A few dialogues. By default they are generated, with tones for voices and cartoons for faces.
        upstream: By name, the features that it reads through its `input` setting.

    Example:
        >>> check_extractor(WordCounts(size=64))
    """
    with tempfile.TemporaryDirectory() as folder:
        if corpus is None:
            write_meld(Path(folder), dict(zip(SPLITS, ([LINES], [LINES[1:]], [LINES[2:]]), strict=True)), 0.5)
        dialogues = (corpus or load_corpus(folder)).with_digests().dialogues
        graph = FeatureGraph({**(upstream or {}), "checked": extractor}, ["checked"])
        graph.locate_models()
        source: list[list[Row]] = []
        for name in list(graph.extractors)[:-1]:
            source = LoadedExtractor(graph.spec(name, "fp32"))(dialogues, source)
        spec = graph.spec("checked", "fp32")
        together, alone = LoadedExtractor(spec, batch_size=7), LoadedExtractor(spec, batch_size=1)
        found = together(dialogues, source)
        _check_rows(spec.extractor, dialogues, found)
        for place in reversed(range(len(dialogues))):
            (expected,) = alone([dialogues[place]], source[place : place + 1])
            _require(
                all(map(_alike, found[place], expected)),
                "A dialogue's rows must not depend on the other dialogues of a call, on the batch size or on chance.",
            )
        empty = [replace(u, text="", utterance_id="none", audio_digest=None, video_digest=None) for u in dialogues[0]]
        (rows,) = together([empty], [[Row(status="absent", reason="no file")] * len(empty)] if source else [])
        _require(
            not {"text", "audio", "video"} & set(spec.extractor.reads) or {row.status for row in rows} == {"absent"},
            "A turn with nothing to read must be absent. `turn.words()` and `turn.segment()` raise Absent for it.",
        )


def _check_rows(extractor: Extractor, dialogues: Sequence[Any], found: Sequence[Sequence[Row]]) -> None:
    rows = [row for own in found for row in own]
    _require(any(row.status == "ok" for row in rows), "No row is ok. Check `reads`, or give a corpus that suits it.")
    for row in rows:
        wanted = set(extractor.columns) if row.status == "ok" else set()
        _require(set(row.columns) == wanted, f"A row that is {row.status} must have the columns {sorted(wanted)}.")
        _require(row.status == "ok" or row.reason, "A row that is not ok must give its reason.")
    try:
        for dialogue, own in zip(dialogues, found, strict=True):
            to_table(extractor, dialogue, own)
    except (pa.ArrowException, TypeError) as error:
        raise AssertionError(f"The rows must have the types in `columns`: {error}") from error
    sizes = {np.shape(row.columns["values"])[-1] for row in rows if "values" in row.columns}
    _require(len(sizes) <= 1, f"Every vector must have one size, and these have {sorted(sizes)}.")


def _alike(row: Row, other: Row) -> bool:
    def close(a: Any, b: Any) -> bool:
        if np.shape(a) != np.shape(b):
            return False
        return np.allclose(a, b, 1e-3, 1e-4) if np.asarray(a).dtype.kind == "f" else np.array_equal(a, b)

    return row.status == other.status and all(close(value, other.columns[name]) for name, value in row.columns.items())


def check_model(config: ModelConfig, inputs: Inputs | None = None) -> None:
    """Builds it, and checks it on random dialogues in which some rows lack some features.

    Args:
        config: An instance, with its settings.
        inputs: The features by role. By default it gets a text vector, an audio vector and a video sequence.

    Example:
        >>> check_model(ContextMlp(hidden_size=8))
    """
    import torch

    from erc_models.batch import Batch, Feature, collate
    from erc_models.layers import fit_scalers

    roles = {"text": False, "audio": False, "video": True}
    inputs = inputs or {role: [FeatureShape(role, 5, sequence)] for role, sequence in roles.items()}

    def dialogue(turns: int) -> Batch:
        features = {}
        for shape in (shape for shapes in inputs.values() for shape in shapes):
            steps = turns + 1 if shape.sequence else 1
            mask = torch.arange(steps) < torch.randint(1, steps + 1, (turns, 1)) * (torch.arange(turns) != 1)[:, None]
            features[shape.name] = Feature(torch.randn(turns, steps, shape.size) * mask[..., None], mask)
        return Batch(features, torch.ones(1, turns, dtype=torch.bool), torch.arange(turns) % 2, torch.arange(turns) % 3)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        dialogues, model, again = [dialogue(n) for n in (4, 1, 7)], config.build(inputs, 3), config.build(inputs, 3)
    fit_scalers(model, dialogues)
    logits = model.eval()(batch := collate(dialogues))
    _require(logits.shape == (12, 3), f"12 utterances and 3 classes need logits [12, 3], not {list(logits.shape)}.")
    _require(logits.isfinite().all(), "The logits must be finite, even for an utterance that lacks every feature.")
    _require(
        torch.allclose(logits, torch.cat(list(map(model, dialogues))), 1e-3, 1e-5),
        "A dialogue's logits must not depend on padding, or on the other dialogues of its batch.",
    )
    _require(torch.equal(logits, model(replace(batch, labels=batch.labels.flip(0)))), "It must not read the labels.")
    again.load_state_dict(model.state_dict())
    _require(torch.equal(logits, again.eval()(batch)), "All that it learns or draws must be in its state_dict.")
    model.train()(batch).square().sum().backward()
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    _require(gradients and all(each.isfinite().all() for each in gradients), "It must have finite gradients.")


def check_corpus(path: Path | str, kind: str) -> None:
    """Reads it twice with the reader of that kind, and checks that it can be trained on.

    Example:
        >>> check_corpus("tests/chats", "chats")
    """
    corpus = load_corpus(path, kind)
    _require(corpus == load_corpus(path, kind), "Reading it again must give the same rows, in the same order.")
    keys = [(u.dialogue_id, u.utterance_id) for u in corpus]
    _require(len(set(keys)) == len(keys), "Each utterance must have its own pair of ids.")
    _require(all(len({u.split for u in d}) == 1 for d in corpus.dialogues), "A dialogue must be in one split.")
    _require({u.label for u in corpus} <= {*corpus.labels, None}, "Every row's label must be among the labels.")
    for split in ("train", "dev"):
        _require(any(u.label for u in corpus.split(split)), f"It must have labelled {split} rows.")
