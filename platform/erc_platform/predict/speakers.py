"""Decides which gallery, if any, a new conversation is read with. A stranger's "Ross" is not the run's."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from erc_platform.corpora.dialogues import Dialogue
from erc_platform.corpora.manifest import Manifest
from erc_platform.errors import UserError
from erc_platform.extractors.base import Row
from erc_platform.extractors.video.gallery import write_gallery
from erc_platform.features.extraction import LoadedExtractor
from erc_platform.features.gallery import cast_digest, photographed, photos_for
from erc_platform.features.spec import FeatureSpec
from erc_platform.pretrained import describe

ComputeRows = Callable[[Sequence[Dialogue], Sequence[Sequence[Row]]], list[list[Row]]]


def choose_speakers(
    trained: LoadedExtractor, faces: FeatureSpec, casts: Sequence[str], gallery: Path | str | None, manifest: Manifest
) -> ComputeRows:
    """By default the run's gallery serves the dialogues of its own corpus, which `casts` lists, and no others."""
    if gallery == "run" and "embedder_model" in faces.models and "gallery" not in trained.spec.models:
        raise UserError("The run has no gallery: it was trained or exported without one. Give a folder of photos.")
    if gallery == "run" or "embedder_model" not in faces.models:
        return trained
    if gallery:
        with tempfile.TemporaryDirectory() as folder:
            write_gallery(photographed(photos_for(Path(gallery), manifest), faces), Path(folder))
            return LoadedExtractor(replace(trained.spec, models={"gallery": describe(str(gallery), Path(folder))}))
    own, for_strangers = set(casts), LoadedExtractor(replace(trained.spec, models={}))

    def compute(dialogues: Sequence[Dialogue], upstream: Sequence[Sequence[Row]]) -> list[list[Row]]:
        return [
            (trained if cast_digest(dialogue) in own else for_strangers)([dialogue], [rows])[0]
            for dialogue, rows in zip(dialogues, upstream, strict=True)
        ]

    return compute
