"""The 6,373 ComParE 2016 functionals, from openSMILE."""

from __future__ import annotations

from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveFloat

from erc_platform.extractors.contract import Extract, Extractor, Turn, per_turn
from erc_platform.extractors.runtime import Runtime
from erc_platform.media import SAMPLE_RATE, Unreadable, read_audio

MIN_SAMPLES = 60 * SAMPLE_RATE // 1000
"""Below its 60 ms pitch window openSMILE returns NaNs."""


class ComParE(Extractor):
    kind: Literal["compare"] = "compare"
    max_seconds: PositiveFloat = 30

    reads: ClassVar = ("audio",)
    pretrained: ClassVar = ()
    uses_gpu: ClassVar = False
    uses_bf16: ClassVar = False
    shard_rows: ClassVar = 64

    def load(self, runtime: Runtime) -> Extract:
        import opensmile

        smile = opensmile.Smile(opensmile.FeatureSet.ComParE_2016, opensmile.FeatureLevel.Functionals)

        def read(turn: Turn) -> dict[str, np.ndarray]:
            samples = read_audio(turn.segment("audio"), self.max_seconds)
            padded = np.pad(samples, (0, max(MIN_SAMPLES - len(samples), 0)))
            values = smile(padded, SAMPLE_RATE).astype(np.float32).ravel()
            if not np.isfinite(values).all():
                raise Unreadable("openSMILE gave values that are not finite")
            return {"values": values}

        return per_turn(read, lambda rows: rows)
