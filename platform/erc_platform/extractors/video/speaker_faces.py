"""Keeps the crops of the speaker's own tracks: by a gallery, or else by what the conversation itself shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, PositiveInt, field_validator

from erc_platform.extractors.base import SEQUENCE, Extract, Extractor, Row, Turn
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.video.faces import Faces
from erc_platform.extractors.video.gallery import CLEAR, SURE, Gallery, Sighting, learn, read_gallery
from erc_platform.extractors.windows import spread

MOUTH_WEIGHT = 0.3
"""A mouth that surely speaks adds half of this to a track's cosine, and one that is surely still takes half off."""
SAME_PERSON = 0.2
"""Another track is the speaker's too if it scores within this much of the best."""
SPEAKS, LEAD = 0.55, 0.15
"""For an unknown face: the lowest probability of speaking, and the least lead over any other person's track."""
DLIB_THRESHOLD = 0.3
"""Chosen on MELD's train clips, for the cosine and the mouth together."""
SFACE_THRESHOLD = 0.363
"""OpenCV's figure for the same person, which is for the cosine alone."""
PER_CROP = ("frames", "tracks", "boxes", "crops")


class SpeakerFaces(Extractor):
    kind: Literal["speaker_faces"] = "speaker_faces"
    input: str = "faces"
    gallery: Annotated[str, Field(min_length=1)] | None = "train"
    """`train` learns it from that split; otherwise a folder of photos, or none."""
    threshold: Annotated[float, Field(gt=0, lt=0.8)] | None = None
    """The lowest score at which a track is a known face. By default the embedder's own."""
    min_cosine: Annotated[float, Field(ge=-1, lt=1)] | None = None
    """The lowest cosine, however surely the mouth speaks. By default SFace's own, unless `threshold` is lower."""
    max_crops: PositiveInt = 30

    version: ClassVar = 2
    former_values: ClassVar = {"min_cosine": -1}
    reads: ClassVar = ("speaker",)
    upstream_kinds: ClassVar = ("faces",)
    pretrained: ClassVar = ("gallery",)
    columns: ClassVar = {
        "method": pa.string(),
        "score": pa.float32(),
        "frames": pa.list_(pa.int32()),
        "tracks": pa.list_(pa.int32()),
        "boxes": SEQUENCE,
        "crops": pa.list_(pa.binary()),
    }
    uses_gpu: ClassVar = False
    uses_bf16: ClassVar = False
    shard_rows: ClassVar = 256

    @field_validator("gallery")
    @classmethod
    def _spelt_out(cls, value: str | None) -> str | None:
        return {"none": None, "train": "train"}.get((value or "").lower(), value)

    def models(self) -> dict[str, str]:
        """The gallery is made for a corpus, and has no name to be found by."""
        return {}

    def settled(self, models: Mapping[str, Path], source: Extractor | None = None) -> Self:
        sface = isinstance(source, Faces) and source.crop == "tracks" and source.embedder == "sface"
        threshold = self.threshold or (SFACE_THRESHOLD if sface else DLIB_THRESHOLD)
        usual_floor = SFACE_THRESHOLD if sface and threshold >= SFACE_THRESHOLD else -1.0
        min_cosine = usual_floor if self.min_cosine is None else self.min_cosine
        return self.model_copy(update={"threshold": threshold, "min_cosine": min_cosine})

    def load(self, runtime: Runtime) -> Extract:
        gallery = read_gallery(runtime.models["gallery"]) if "gallery" in runtime.models else {}
        chooser = _Chooser(**self.settled({}).model_dump(include={"threshold", "min_cosine", "max_crops"}))
        return lambda dialogues: [row for turns in dialogues for row in chooser.rows(turns, gallery)]


@dataclass(frozen=True)
class _Chooser:
    threshold: float
    min_cosine: float
    max_crops: int

    def rows(self, turns: Sequence[Turn], gallery: Gallery) -> list[Row]:
        sightings = {
            index: Sighting.of(0, turn.speaker, turn.upstream.columns)
            for index, turn in enumerate(turns)
            if turn.upstream.columns.get("embeddings") is not None
        }
        recurring = learn(list(sightings.values()), self.threshold, gallery, fewest_turns=2, fewest_dialogues=1)
        faces, rows = gallery | recurring, []
        for index, turn in enumerate(turns):
            source, sighting = turn.upstream, sightings.get(index)
            if source.status != "ok":
                rows.append(Row(status=source.status, reason=source.reason))
            elif not sighting:
                as_cropped = {name: source.columns[name] for name in PER_CROP}
                rows.append(Row({"method": "untracked", "score": None, **as_cropped}))
            elif sighting.name in faces:
                method = "gallery" if sighting.name in gallery else "recurrence"
                rows.append(self._row(source.columns, method, self._by_face(sighting, faces)))
            else:
                rows.append(self._row(source.columns, "mouth", self._by_mouth(sighting, faces)))
        return [replace(row, reason=row.reason or turn.upstream.reason) for row, turn in zip(rows, turns, strict=True)]

    def _by_face(self, sighting: Sighting, faces: Gallery) -> dict[int, float]:
        """The scores of the tracks that resemble the speaker, and nobody else more."""
        cosines = sighting.embeddings @ np.stack(list(faces.values())).T
        own = cosines[:, list(faces).index(sighting.name)]
        scores = own + MOUTH_WEIGHT * (sighting.speaking - 0.5)
        scores[own < cosines.max(axis=1, initial=self.min_cosine)] = -1
        lowest = max(self.threshold, scores.max() - SAME_PERSON)
        return {track: score for track, score in enumerate(scores.tolist()) if score >= lowest}

    def _by_mouth(self, sighting: Sighting, faces: Gallery) -> dict[int, float]:
        """The scores of the one track that clearly speaks, unless it is somebody else's, and of its look-alikes."""
        near, speaking = self.threshold + SURE, sighting.speaking.copy()
        for face in faces.values():
            speaking[sighting.embeddings @ face >= near] = 0
        best = speaking.argmax()
        alike = sighting.embeddings @ sighting.embeddings[best] >= near
        if speaking[best] < max(SPEAKS, speaking[~alike].max(initial=0) + LEAD):
            return {}
        tracks = [best, *np.flatnonzero(alike & (sighting.clarity >= CLEAR) & (speaking > 0))]
        return {int(track): float(speaking[track]) for track in tracks}

    def _row(self, source: Mapping[str, Any], method: str, scores: Mapping[int, float]) -> Row:
        """Nobody is in a frame twice, so of tracks that share one, the best is kept."""
        if not scores:
            return Row(status="absent", reason="no confident match")
        frames, tracks = np.array(source["frames"]), np.array(source["tracks"])
        kept = np.zeros(len(tracks), bool)
        for track in sorted(scores, key=lambda track: -scores[track]):
            if not np.isin(frames[tracks == track], frames[kept]).any():
                kept |= tracks == track
        places = np.flatnonzero(kept)[spread(kept.sum(), self.max_crops)]
        crops = {name: [source[name][place] for place in places] for name in PER_CROP}
        return Row({"method": method, "score": max(scores.values()), **crops})
