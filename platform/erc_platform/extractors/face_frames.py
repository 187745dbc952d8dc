"""A vector for each face crop, from VGG16 or any other timm network. The LSTM over them is the model's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from erc_platform.extractors.contract import SEQUENCE, Extract, Extractor, ModelName, per_turn
from erc_platform.extractors.faces import decode_crop
from erc_platform.extractors.runtime import Runtime


class FaceFrames(Extractor):
    kind: Literal["face_frames"] = "face_frames"
    input: str = "faces"
    model: ModelName = "timm/vgg16.tv_in1k"
    size: int = Field(224, ge=32)

    upstream_kinds: ClassVar = ("faces", "speaker_faces")
    columns: ClassVar = {"values": SEQUENCE}
    batch_sizes: ClassVar = (16, 256)
    gpu_item_bytes: ClassVar = 35e6

    def load(self, runtime: Runtime) -> Extract:
        from erc_platform.extractors.image_encoder import ImageEncoder
        from erc_platform.extractors.networks.images import load_timm

        encode = ImageEncoder(load_timm(runtime.models["model"]), runtime)

        def compute(clips: Iterator[list[np.ndarray]]) -> Iterator[dict[str, Any]]:
            counts: list[int] = []

            def crops() -> Iterator[np.ndarray]:
                for clip in clips:
                    counts.append(len(clip))
                    yield from clip

            vectors = iter(list(encode(crops())))
            return ({"values": np.stack([next(vectors) for _ in range(count)])} for count in counts)

        return per_turn(
            lambda turn: [decode_crop(jpeg, self.size) for jpeg in turn.upstream.columns["crops"]],
            compute,
            runtime.readers,
        )
