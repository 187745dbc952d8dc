"""Decodes video, finds faces and stores their crops as JPEG, so that no raw frame travels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field, PositiveFloat, PositiveInt

from erc_platform.extractors.contract import SEQUENCE, VECTOR, Extract, Extractor, ModelName, Turn, batched, per_turn
from erc_platform.extractors.runtime import Runtime, to_numpy
from erc_platform.media import Absent, read_frames

JPEG_QUALITY = 90

Find = Callable[[list[np.ndarray]], list[np.ndarray]]
"""From BGR frames to each one's faces [F, 15], in its own pixels: the box, five landmarks and the score."""


def decode_crop(jpeg: bytes, size: int) -> np.ndarray:
    """A stored crop as RGB bytes [size, size, 3]."""
    import cv2

    crop: Any = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    return _resize(crop, size, size)


def _resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    import cv2

    shrinks = width * height < image.shape[0] * image.shape[1]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


class Faces(Extractor):
    kind: Literal["faces"] = "faces"
    crop: Literal["largest", "all", "frame"] = "largest"
    """`frame` takes the whole picture and needs no detector."""
    model: ModelName = "yakhyo/uniface-weights/retinaface_mnet025.onnx"
    every: PositiveInt = 5
    max_crops: PositiveInt = 30
    max_seconds: PositiveFloat = 30
    size: PositiveInt = 224
    margin: Annotated[float, Field(ge=0, le=2)] = 0.1
    """Added on each side of the face's square, as a share of its side."""
    detect_size: Annotated[int, Field(ge=64)] = 640
    """Frames are shrunk to this longer side for the detector, and cropped at their own size."""
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.6

    reads: ClassVar = ("video",)
    columns: ClassVar = {
        "frames": pa.list_(pa.int32()),
        "boxes": SEQUENCE,
        "landmarks": SEQUENCE,
        "scores": VECTOR,
        "crops": pa.list_(pa.binary()),
    }
    # A box that moves by a pixel changes its crop and all that is computed from it.
    uses_bf16: ClassVar = False
    batch_sizes: ClassVar = (4, 32)

    def models(self) -> dict[str, str]:
        return {} if self.crop == "frame" else super().models()

    def load(self, runtime: Runtime) -> Extract:
        find = _whole_frames if self.crop == "frame" else self._load_detector(runtime)

        def read(turn: Turn) -> dict[str, Any]:
            crops: list[tuple[int, np.ndarray, bytes]] = []
            with closing(read_frames(turn.segment("video"), self.every, self.max_seconds)) as frames:
                for number, frame, face in _each_face(frames, find, min(runtime.batch_size, self.max_crops)):
                    crops.append((number, face, self._crop(frame, face)))
                    if len(crops) == self.max_crops:
                        break
            if not crops:
                raise Absent("no face found")
            numbers, faces, jpegs = zip(*crops, strict=True)
            table = np.stack(faces)
            return {
                "frames": numbers,
                "boxes": table[:, :4],
                "landmarks": None if self.crop == "frame" else table[:, 4:14],
                "scores": None if self.crop == "frame" else table[:, 14],
                "crops": jpegs,
            }

        return per_turn(read, lambda rows: rows)

    def _load_detector(self, runtime: Runtime) -> Find:
        from erc_platform.extractors.networks.retinaface import MEAN_BGR, RetinaFace

        network = runtime.place(RetinaFace(runtime.models["model"]))

        def find(frames: list[np.ndarray]) -> list[np.ndarray]:
            scale = min(1, self.detect_size / max(frames[0].shape[:2]))
            height, width = (max(round(extent * scale), 1) for extent in frames[0].shape[:2])
            with runtime.inference():
                pixels = runtime.pixels([_resize(frame, width, height) for frame in frames], MEAN_BGR, (1, 1, 1))
                found = [to_numpy(faces) for faces in network.detect(pixels, self.threshold)]
            results = []
            for frame, faces in zip(frames, found, strict=True):
                faces = faces * np.array([frame.shape[1] / width, frame.shape[0] / height] * 7 + [1], np.float32)
                by_area = np.argsort(-np.prod(faces[:, 2:4] - faces[:, :2], axis=1), kind="stable")
                results.append(faces[by_area[: 1 if self.crop == "largest" else None]])
            return results

        return find

    def _crop(self, frame: np.ndarray, face: np.ndarray) -> bytes:
        import cv2

        if self.crop != "frame":
            left, top, right, bottom = face[:4].tolist()
            side = max(round(max(right - left, bottom - top) * (1 + 2 * self.margin)), 1)
            # Past the frame's edge the border is repeated, which keeps the face centred and square.
            frame = cv2.getRectSubPix(frame, (side, side), ((left + right) / 2, (top + bottom) / 2))
        _, jpeg = cv2.imencode(".jpg", _resize(frame, self.size, self.size), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        return jpeg.tobytes()


def _whole_frames(frames: list[np.ndarray]) -> list[np.ndarray]:
    return [np.array([[0, 0, frame.shape[1], frame.shape[0]]], np.float32) for frame in frames]


def _each_face(
    frames: Iterator[tuple[int, np.ndarray]], find: Find, batch_size: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    for batch in batched(frames, batch_size):
        for (number, frame), faces in zip(batch, find([frame for _, frame in batch]), strict=True):
            for face in faces:
                yield number, frame, face
