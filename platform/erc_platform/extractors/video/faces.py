"""Decodes video, finds faces and stores their crops as JPEG, so that no raw frame leaves the process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import attrgetter
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field, PositiveFloat, PositiveInt

from erc_platform.extractors.base import SEQUENCE, VECTOR, Extract, Extractor, Input, ModelName, Turn, per_turn
from erc_platform.extractors.inference.batching import batched
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.video.detectors import DETECTOR_MODELS, Detector, Find, load_detector, resize, shrunk
from erc_platform.extractors.video.embedders import EMBEDDER_MODELS, Embedder, EmbedderName, load_embedder
from erc_platform.extractors.video.tracks import Sample, Tracker, in_shots
from erc_platform.extractors.windows import MAX_WINDOWS, cut_at, spread
from erc_platform.io.media import Absent, Frame, Segment, Unreadable, read_audio, read_video

JPEG_QUALITY = 90
MOST_TRACKED = 8
"""The most faces that are tracked in one frame, from the largest down."""

Crop = tuple[int, np.ndarray, bytes]
"""A frame's number, a face in it, and the face's picture."""


def decode_crop(jpeg: bytes, size: int) -> np.ndarray:
    """A stored crop as RGB bytes [size, size, 3]."""
    import cv2

    crop: Any = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    return resize(crop, size, size)


class Faces(Extractor):
    kind: Literal["faces"] = "faces"
    crop: Literal["largest", "all", "tracks", "frame"] = "largest"
    """`tracks` follows every face, for `speaker_faces` to choose from. `frame` takes the whole picture."""
    detector: Detector = "mobilenet"
    model: ModelName | None = None
    """By default the detector's published weights."""
    embedder: EmbedderName = "sface"
    embedder_model: ModelName | None = None
    every: PositiveInt = 5
    max_crops: PositiveInt = 30
    """The most crops of a clip, or of each track. If `every` gives more, they are spread over the utterance."""
    max_seconds: PositiveFloat = 30
    max_windows: PositiveInt = MAX_WINDOWS
    """As for sound, an utterance is read up to this many times `max_seconds`."""
    size: PositiveInt = 224
    margin: Annotated[float, Field(ge=0, le=2)] = 0.1
    """Added on each side of the face's square, as a share of its side."""
    detect_size: Annotated[int, Field(ge=64)] = 640
    """Frames are shrunk to this longer side for the detector, and cropped at their own size."""
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.6

    version: ClassVar = 3
    reads: ClassVar = ("video",)
    pretrained: ClassVar = ("model", "embedder_model")
    columns: ClassVar = {
        "frames": pa.list_(pa.int32()),
        "boxes": SEQUENCE,
        "landmarks": SEQUENCE,
        "scores": VECTOR,
        "crops": pa.list_(pa.binary()),
        "tracks": pa.list_(pa.int32()),
        "embeddings": SEQUENCE,
        "clarity": VECTOR,
        "speaking": VECTOR,
    }
    # A box that moves by a pixel changes its crop and all that is computed from it.
    uses_bf16: ClassVar = False
    batch_sizes: ClassVar = (4, 32)
    shard_rows: ClassVar = 8

    @property
    def gpu_item_bytes(self) -> float:  # type: ignore[override]
        """Each of three readers runs the detector on a batch of its own."""
        return 3 * (11e6 if self.detector == "mobilenet" else 70e6) * (self.detect_size / 640) ** 2

    @property
    def decodes(self) -> tuple[str, ...]:
        return ("video", "audio") if self.crop == "tracks" else ("video",)

    def models(self) -> dict[str, str]:
        detector = {} if self.crop == "frame" else {"model": self.model or DETECTOR_MODELS[self.detector]}
        embedder = {"embedder_model": self.embedder_model or EMBEDDER_MODELS[self.embedder]}
        return detector | (embedder if self.crop == "tracks" else {})

    def load_recognition(self, runtime: Runtime) -> tuple[Find, Embedder]:
        return self._load_detector(runtime), load_embedder(self.embedder, runtime)

    def load(self, runtime: Runtime) -> Extract:
        if self.crop == "tracks":
            find, embedder = self.load_recognition(runtime)
            return per_turn(lambda turn: self._tracked(turn, find, embedder, runtime), iter, runtime.readers)
        find = _whole_frames if self.crop == "frame" else self._load_detector(runtime)
        return per_turn(lambda turn: self._untracked(turn, find, runtime), iter, runtime.readers)

    def _load_detector(self, runtime: Runtime) -> Find:
        return load_detector(self.detector, runtime, self.detect_size, self.threshold)

    @property
    def _limit(self) -> float:
        return self.max_seconds * self.max_windows

    def _frames(self, segment: Segment) -> tuple[Iterator[Frame], float, str | None]:
        """The frames, the seconds that they cover, and the reason if the segment is cut."""
        frames = read_video(segment, self._limit)
        first = next(frames)
        cut = cut_at(self._limit, "s") if first.span > self._limit else None
        return chain([first], frames), min(first.span, self._limit), cut

    def _untracked(self, turn: Turn, find: Find, runtime: Runtime) -> Input[dict[str, Any]]:
        segment = turn.segment("video")
        if not (cropper := runtime.handover.results.get((self, segment))):
            frames, seconds, cut = self._frames(segment)
            cropper = _Cropper(self, seconds / self.max_crops, cut)
            wanted = (frame for frame in frames if frame.number % self.every == 0 and cropper.takes(frame.time))
            samples = (Sample(frame.number, frame.time, frame.picture()) for frame in wanted)
            for sample, faces in _found(samples, find, min(runtime.batch_size, self.max_crops)):
                cropper.add(sample, faces)
        return Input(self._columns(_thinned(cropper.by_frame, self.max_crops)), cropper.cut)

    def _finds_faces_for(self, other: Extractor) -> bool:
        """Whether tracking looks at every frame that the other would, with the same detector."""
        if not (isinstance(other, Faces) and other.crop in ("largest", "all")):
            return False
        search = attrgetter("detector", "every", "detect_size", "threshold", "_limit")
        return (search(self), self.models()["model"]) == (search(other), other.models()["model"])

    def _tracked(self, turn: Turn, find: Find, embedder: Embedder, runtime: Runtime) -> Input[dict[str, Any]]:
        segment, tracker = turn.segment("video"), Tracker(embedder)
        frames, seconds, cut = self._frames(segment)
        others = filter(self._finds_faces_for, runtime.handover.extractors)
        croppers = [_Cropper(other, seconds / other.max_crops, cut) for other in others]
        crops: dict[tuple[int, float], Crop] = {}
        interval = seconds / self.max_crops
        for sample, faces in _found(in_shots(frames, self.every), find, runtime.batch_size):
            for cropper in croppers:
                if cropper.takes(sample.time):
                    cropper.add(sample, faces)
            for face, track in zip(faces, tracker.add(sample, faces[:MOST_TRACKED]), strict=False):
                if (place := (track.number, min(sample.time // interval, self.max_crops - 1))) not in crops:
                    crops[place] = self._crop(sample, face)
        runtime.handover.results.update({(cropper.settings, segment): cropper for cropper in croppers})
        columns = self._columns(list(crops.values())) | {"tracks": [track for track, _ in crops]}
        return Input(columns | tracker.columns(self._sound(segment)), cut)

    def _sound(self, video: Segment) -> np.ndarray | None:
        """The video file's own sound, since a separate audio file may not be in sync with the picture."""
        with suppress(Absent, Unreadable):
            return read_audio(video, self._limit)
        return None

    def _columns(self, crops: list[Crop]) -> dict[str, Any]:
        if not crops:
            raise Absent("no face found")
        numbers, faces, jpegs = zip(*crops, strict=True)
        table = np.stack(faces)
        detected = {} if self.crop == "frame" else {"landmarks": table[:, 4:14], "scores": table[:, 14]}
        return dict.fromkeys(self.columns) | {"frames": numbers, "boxes": table[:, :4], "crops": jpegs} | detected

    def _crop(self, sample: Sample, face: np.ndarray) -> Crop:
        import cv2

        if self.crop == "frame":
            picture = resize(sample.picture, self.size, self.size)
        else:
            left, top, right, bottom = face[:4].tolist()
            side = max(round(max(right - left, bottom - top) * (1 + 2 * self.margin)), 1)
            # Past the frame's edge the border is repeated, which keeps the face centred and square.
            square = cv2.getRectSubPix(sample.picture, (side, side), ((left + right) / 2, (top + bottom) / 2))
            picture = shrunk(square, self.size)
        return sample.number, face, cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


@dataclass
class _Cropper:
    """Crops one clip's faces without tracking them, in the first sampled frame of each interval."""

    settings: Faces
    interval: float
    cut: str | None
    by_frame: list[list[Crop]] = field(default_factory=list)
    latest: float | None = None

    def takes(self, time: float) -> bool:
        """Ask once for each sampled frame, in order."""
        before, self.latest = self.latest, time // self.interval
        return self.latest != before

    def add(self, sample: Sample, faces: np.ndarray) -> None:
        if len(kept := faces[: 1 if self.settings.crop == "largest" else self.settings.max_crops]):
            self.by_frame.append([self.settings._crop(sample, face) for face in kept])


def _thinned(by_frame: list[list[Crop]], most: int) -> list[Crop]:
    """All the crops of as many evenly spread frames as fit."""
    choices = ([c for place in spread(len(by_frame), n) for c in by_frame[place]] for n in range(len(by_frame), -1, -1))
    return next(crops for crops in choices if len(crops) <= most)


def _whole_frames(frames: list[np.ndarray]) -> list[np.ndarray]:
    return [np.array([[0, 0, frame.shape[1], frame.shape[0]]], np.float32) for frame in frames]


def _found(samples: Iterator[Sample], find: Find, batch_size: int) -> Iterator[tuple[Sample, np.ndarray]]:
    # A video call's recording changes its size midway.
    for _, alike in groupby(samples, lambda sample: sample.picture.shape):
        for batch in batched(alike, batch_size):
            yield from zip(batch, find([sample.picture for sample in batch]), strict=True)
