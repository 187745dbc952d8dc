"""A vector for each face crop, from VGG16 or any timm or Transformers network. The LSTM over them is the model's."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field

from erc_platform.extractors.base import SEQUENCE, Extract, Extractor, ModelName, per_turn
from erc_platform.extractors.inference.batching import by_group
from erc_platform.extractors.inference.runtime import Precision, Runtime
from erc_platform.extractors.video.faces import decode_crop

MEASURED_IN_INT8 = ("vgg16", "tv_in1k")
"""The only weights whose int8 features have been compared with fp32. All others stay in bf16."""


class FaceFrames(Extractor):
    kind: Literal["face_frames"] = "face_frames"
    input: str = "faces"
    model: ModelName = "timm/vgg16.tv_in1k"
    size: int = Field(224, ge=32)
    unmasked: bool = False
    """Filled in for ViT-MAE, which is shown every patch. It sets these rows apart from any of a random quarter."""

    upstream_kinds: ClassVar = ("faces", "speaker_faces")
    columns: ClassVar = {"values": SEQUENCE}
    batch_sizes: ClassVar = (16, 256)
    gpu_item_bytes: ClassVar = 35e6

    def settled(self, models: Mapping[str, Path], source: Extractor | None = None) -> Self:
        model_type = None
        with suppress(OSError, ValueError, LookupError, TypeError):  # Loading it will say what is wrong.
            model_type = json.loads((models["model"] / "config.json").read_bytes())["model_type"]
        return self.model_copy(update={"unmasked": model_type == "vit_mae"})

    def precisions(self, models: Mapping[str, Path]) -> tuple[Precision, ...]:
        with suppress(OSError, ValueError, LookupError, TypeError):  # Loading it will say what is wrong.
            config = json.loads((models["model"] / "config.json").read_bytes())
            if (config["architecture"], config["pretrained_cfg"]["tag"]) == MEASURED_IN_INT8:
                return "fp32", "bf16", "int8"
        return super().precisions(models)

    def load(self, runtime: Runtime) -> Extract:
        from erc_platform.extractors.inference.backbones import load_image_model
        from erc_platform.extractors.inference.image_encoder import ImageEncoder

        encode = ImageEncoder(load_image_model(runtime.models["model"], self.size), runtime)
        return per_turn(
            lambda turn: [decode_crop(jpeg, self.size) for jpeg in turn.upstream.columns["crops"]],
            lambda clips: ({"values": vectors} for vectors in by_group(clips, encode)),
            runtime.readers,
        )
