"""Turns aligned faces into unit vectors, whose cosine is high for one person and near zero for strangers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Literal

import numpy as np

from erc_platform.extractors.inference.batching import batched
from erc_platform.extractors.inference.probe import check_network, sample_pictures
from erc_platform.extractors.inference.runtime import Runtime, to_numpy

EmbedderName = Literal["sface", "dlib"]
EMBEDDER_MODELS: dict[EmbedderName, str] = {
    "sface": "opencv/face_recognition_sface/face_recognition_sface_2021dec.onnx",
    "dlib": "package:face_recognition_models/models/dlib_face_recognition_resnet_model_v1.dat",
}
# Where each network expects the eyes, the nose and the corners of the mouth, as x + yj.
SFACE_POINTS = (38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j)
DLIB_POINTS = (47.7 + 47.1j, 100.3 + 47.1j, 74 + 76.6j, 50.4 + 103j, 97.6 + 103j)
FACES_TO_A_FRAME = 8
"""A batch size counts the detector's frames, which are far larger."""
# fmt: off
DLIB_CENTRE = np.array([
    -72, 84, 57, -59, -91, 9, -24, -61, 110, -55, 131, -19, -169, 8, -22, 101, -111, -98, -79, -52, -3, 44, 9, 34,
    -111, -206, -53, -56, 31, -62, 16, 26, -116, -12, 28, 48, -41, -69, 129, 7, -131, -7, 51, 187, 141, 0, 28, -52,
    85, -195, 46, 100, 55, 57, 62, -110, 16, 114, -128, 57, 55, -43, -22, -39, 140, 74, -88, -107, 119, -104, -30, 65,
    -79, -116, -177, 24, 275, 101, -108, 10, -45, -6, 11, 51, -54, -31, -56, 32, 155, -18, -5, 170, 18, -26, 12, 43,
    -83, -15, -75, -8, 20, -47, 1, 79, -126, 123, -12, -16, -11, -7, -57, -21, 131, -175, 121, 115, 13, 85, 40, 47,
    14, -10, -84, -59, 26, -43, 12, 28,
], np.float32) / 1000
# fmt: on
"""The mean unit descriptor of clear faces in 247 MELD train clips. Until it is taken off, strangers have a cosine of
0.9, and a blurred face or a profile resembles everybody."""


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


@dataclass(frozen=True)
class Embedder:
    points: Sequence[complex]
    size: int
    describe: Callable[[list[np.ndarray]], np.ndarray]
    runtime: Runtime

    def align(self, picture: np.ndarray, face: np.ndarray) -> np.ndarray:
        """The face turned, scaled and moved so that its landmarks fall as near the network's points as they can."""
        import cv2

        found = face[4:14:2] + 1j * face[5:14:2].astype(float)
        (turn, shift), *_ = np.linalg.lstsq(np.column_stack([found, np.ones(5)]), np.array(self.points))
        matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
        return cv2.warpAffine(picture, matrix, (self.size, self.size))

    def __call__(self, people: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """One vector for each group of aligned BGR faces."""
        faces = (face for group in people for face in group)
        vectors = (
            vector
            for batch in batched(faces, FACES_TO_A_FRAME * self.runtime.batch_size)
            for vector in self.describe(batch)
        )
        return unit(np.stack([np.mean([next(vectors) for _ in group], axis=0) for group in people]))


def load_embedder(name: EmbedderName, runtime: Runtime) -> Embedder:
    embedder = _sface(runtime) if name == "sface" else _dlib(runtime)
    check_network(lambda face: embedder([[face]]), *sample_pictures((embedder.size, embedder.size)))
    return embedder


def _sface(runtime: Runtime) -> Embedder:
    import cv2

    network = cv2.FaceRecognizerSF.create(str(runtime.models["embedder_model"]), "")
    alone = Lock()

    def describe(faces: list[np.ndarray]) -> np.ndarray:
        with alone:  # OpenCV's network holds its input.
            return unit(np.concatenate([network.feature(face) for face in faces]))

    return Embedder(SFACE_POINTS, 112, describe, runtime)


def _dlib(runtime: Runtime) -> Embedder:
    from erc_platform.extractors.video.dlib_resnet import MEAN_RGB, SPREAD, load_dlib_resnet

    network = runtime.place(load_dlib_resnet(runtime.models["embedder_model"]))

    def describe(faces: list[np.ndarray]) -> np.ndarray:
        with runtime.inference():
            descriptors = network(runtime.pixels([face[..., ::-1] for face in faces], MEAN_RGB, SPREAD))
        return unit(to_numpy(descriptors)) - DLIB_CENTRE

    return Embedder(DLIB_POINTS, 150, describe, runtime)
