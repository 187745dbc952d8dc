"""One vector for an utterance's face crops, from a 3D convolutional network."""

from __future__ import annotations

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt

from erc_platform.extractors.base import Extract, Extractor, ModelName, Turn, per_turn
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.video.faces import decode_crop

WEIGHTS = "https://download.pytorch.org/models/r3d_18-b3b3357e.pth#sha256=b3b3357e"


class FaceCnn3d(Extractor):
    kind: Literal["face_cnn3d"] = "face_cnn3d"
    input: str = "faces"
    network: Literal["r3d_18", "inflated"] = "r3d_18"
    """`r3d_18` reads torchvision's state dict; `inflated` a timm ResNet."""
    model: ModelName = WEIGHTS
    frames: PositiveInt = 16
    """Taken evenly from the crops, which repeat when they are fewer."""
    size: int = Field(112, ge=32)

    upstream_kinds: ClassVar = ("faces", "speaker_faces")
    batch_sizes: ClassVar = (4, 64)
    gpu_item_bytes: ClassVar = 85e6

    def load(self, runtime: Runtime) -> Extract:
        from erc_platform.extractors.inference.backbones import load_inflated, load_r3d_18
        from erc_platform.extractors.inference.image_encoder import ImageEncoder

        load_backbone = load_r3d_18 if self.network == "r3d_18" else load_inflated
        encode = ImageEncoder(load_backbone(runtime.models["model"]), runtime)

        def read(turn: Turn) -> np.ndarray:
            crops = turn.upstream.columns["crops"]
            places = np.linspace(0, len(crops) - 1, self.frames).round().astype(int)
            return np.stack([decode_crop(crops[place], self.size) for place in places])

        return per_turn(read, lambda clips: ({"values": vector} for vector in encode(clips)), runtime.readers)
