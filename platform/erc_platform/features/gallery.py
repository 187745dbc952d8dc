"""Makes a corpus's gallery, from its train split or from photos, and publishes it as Weights."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from textwrap import shorten
from typing import ClassVar

from erc_platform import progress
from erc_platform.corpora.dialogues import Dialogue
from erc_platform.corpora.manifest import Manifest
from erc_platform.errors import UserError, loading
from erc_platform.extractors import Faces, SpeakerFaces
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.video.gallery import TRACK_COLUMNS, Gallery, Sighting, learn, name_key, write_gallery
from erc_platform.extractors.video.photos import from_photos, list_photos
from erc_platform.features.artifacts import Artifact, Builder
from erc_platform.features.graph import FeatureGraph
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.io.digests import digest, file_digests
from erc_platform.io.records import write_record
from erc_platform.pretrained import weights

FEWEST_TURNS, FEWEST_DIALOGUES = 3, 2
"""A name like "Waiter" is another person in each dialogue, so a name must occur in several."""


def cast_digest(dialogue: Dialogue) -> str:
    """Identifies a dialogue by who speaks in which recording, whatever its ids and paths."""
    return digest(sorted({(name_key(u.speaker), u.video_digest or "") for u in dialogue}))[:16]


def photos_for(folder: Path, manifest: Manifest) -> dict[str, list[Path]]:
    photos = list_photos(folder.expanduser())
    if not any(name_key(u.speaker) in photos for u in manifest):
        raise UserError(
            f"The gallery {folder} has photos of {', '.join(list(photos)[:5])}, and none of them speaks in "
            f"{manifest.source}. Name each person's folder as the speaker is named there."
        )
    return photos


def photographed(photos: Mapping[str, Sequence[Path]], faces: FeatureSpec) -> Gallery:
    assert isinstance(faces.extractor, Faces)
    runtime = Runtime({field: model.on_this_node() for field, model in faces.models.items()})
    with loading(faces.name, "faces", [model.name for model in faces.models.values()]):
        find, embedder = faces.extractor.load_recognition(runtime)
    return from_photos(photos, find, embedder)


@dataclass(frozen=True)
class GalleryJob(Artifact):
    is_quick: ClassVar = True

    faces: FeatureSpec
    version: int
    threshold: float
    train: Sequence[Dialogue]
    photos: Mapping[str, Sequence[Path]]
    """If there are any, the train split is not used."""

    @classmethod
    def of(cls, extractor: SpeakerFaces, faces: FeatureSpec, manifest: Manifest) -> GalleryJob:
        assert extractor.threshold is not None
        if extractor.gallery == "train":
            return cls(faces, extractor.rows_version, extractor.threshold, manifest.split("train").dialogues, {})
        return cls(
            faces, extractor.rows_version, extractor.threshold, (), photos_for(Path(extractor.gallery or ""), manifest)
        )

    @property
    def task(self) -> str:
        return f"make a gallery from {'photos' if self.photos else 'the train split'}"

    @cached_property
    def identity(self) -> str:
        train = [[self.faces.stem(d), [name_key(u.speaker) for u in d]] for d in self.train]
        photos = {name: sorted(file_digests(files).values()) for name, files in self.photos.items()}
        return digest([self.version, self.faces.folder, self.threshold, train, photos])

    @property
    def folder(self) -> str:
        return f"gallery-{self.identity[:16]}"

    def build(self, store: Store, builder: Builder) -> None:
        if self.train:
            builder.compute_features()
        gallery = photographed(self.photos, self.faces) if self.photos else self._learnt(store)
        record = {"kind": "gallery", "identity": self.identity, "source": "photos" if self.photos else "train"}
        with tempfile.TemporaryDirectory() as folder:
            write_gallery(gallery, Path(folder))
            write_record(Path(folder, weights.RECORD), weights.FORMAT_VERSION, {**record, "faces": len(gallery)})
            store.put_weights(self.folder, Path(folder))
        progress.note(f"The gallery knows {shorten(', '.join(gallery), 200) or 'nobody'}")

    def _learnt(self, store: Store) -> Gallery:
        tables = store.read_each(self.faces, self.train, TRACK_COLUMNS)
        sightings = [
            Sighting.of(number, utterance.speaker, row)
            for number, (dialogue, table) in enumerate(zip(self.train, tables, strict=True))
            for utterance, row in zip(dialogue, table.to_pylist(), strict=True)
            if row["embeddings"] is not None
        ]
        return learn(sightings, self.threshold, {}, FEWEST_TURNS, FEWEST_DIALOGUES)


def gallery_jobs(graph: FeatureGraph, manifest: Manifest) -> dict[str, GalleryJob]:
    """By the feature that needs it."""
    jobs = {}
    for name, extractor in graph.extractors.items():
        if isinstance(extractor, SpeakerFaces) and extractor.gallery:
            faces = graph.extractors[extractor.input]
            if isinstance(faces, Faces) and faces.crop == "tracks":
                jobs[name] = GalleryJob.of(extractor.settled({}, faces), graph.spec(extractor.input, "fp32"), manifest)
    return jobs
