"""Runs either RetinaFace over batches of frames."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from erc_platform.extractors.inference.probe import check_network, sample_pictures
from erc_platform.extractors.inference.runtime import Runtime, to_numpy

Detector = Literal["mobilenet", "retinaface-pytorch"]
DETECTOR_MODELS: dict[Detector, str] = {
    "mobilenet": "yakhyo/uniface-weights/retinaface_mnet025.onnx",
    "retinaface-pytorch": "https://github.com/ternaus/retinaface/releases/download/0.01/"
    "retinaface_resnet50_2020-07-20-f168fae3c.zip#sha256=f168fae3ce6d6d3af69dd712049bfe85",
}

Find = Callable[[list[np.ndarray]], list[np.ndarray]]
"""From BGR frames of one size to each one's faces [F, 15], largest first: the box, five landmarks and the score."""


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    import cv2

    shrinks = width * height < image.shape[0] * image.shape[1]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def shrunk(image: np.ndarray, longer_side: int) -> np.ndarray:
    scale = min(1, longer_side / max(image.shape[:2]))
    height, width = (max(round(extent * scale), 1) for extent in image.shape[:2])
    return resize(image, width, height)


def areas(boxes: np.ndarray) -> np.ndarray:
    return np.prod(boxes[..., 2:4] - boxes[..., :2], axis=-1)


def load_detector(detector: Detector, runtime: Runtime, size: int, threshold: float) -> Find:
    """Frames are shrunk to the longer side `size`, and their faces are given in their own pixels."""
    from erc_platform.extractors.video.retinaface import MobileNet, ResNet50

    network = runtime.place((MobileNet if detector == "mobilenet" else ResNet50)(runtime.models["model"]))

    def box_offsets(picture: np.ndarray) -> np.ndarray:
        with runtime.inference():
            return to_numpy(network(runtime.pixels([picture], network.mean, network.std))[0])

    check_network(box_offsets, *sample_pictures((64, 64)))

    def find(frames: list[np.ndarray]) -> list[np.ndarray]:
        pictures = [shrunk(frame, size) for frame in frames]
        with runtime.inference():
            found = network.detect(runtime.pixels(pictures, network.mean, network.std), threshold)
        scale = np.append(np.tile(np.divide(frames[0].shape[1::-1], pictures[0].shape[1::-1]), 7), 1).astype("f4")
        return [faces[np.argsort(-areas(faces), kind="stable")] * scale for faces in map(to_numpy, found)]

    return find
