"""The 6,373 ComParE 2016 functionals, from openSMILE."""

from __future__ import annotations

from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from erc_platform.extractors.base import Extract, Extractor, Input, Turn, per_turn
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.windows import MAX_WINDOWS, sound_windows
from erc_platform.io.media import SAMPLE_RATE, Unreadable

MIN_SAMPLES = 60 * SAMPLE_RATE // 1000
"""Below its 60 ms pitch window openSMILE returns NaNs."""


class ComParE(Extractor):
    kind: Literal["compare"] = "compare"
    max_seconds: PositiveFloat = 30
    """Longer sound is read in windows of up to this length, whose vectors are averaged."""
    max_windows: PositiveInt = MAX_WINDOWS

    version: ClassVar = 2
    reads: ClassVar = ("audio",)
    masks_silence: ClassVar = True
    pretrained: ClassVar = ()
    uses_gpu: ClassVar = False
    uses_bf16: ClassVar = False
    shard_rows: ClassVar = 64

    def load(self, runtime: Runtime) -> Extract:
        import opensmile

        smile = opensmile.Smile(opensmile.FeatureSet.ComParE_2016, opensmile.FeatureLevel.Functionals)

        def functionals(samples: np.ndarray) -> np.ndarray:
            padded = np.pad(samples, (0, max(MIN_SAMPLES - len(samples), 0)))
            return smile(padded, SAMPLE_RATE).astype(np.float32).ravel()

        def read(turn: Turn) -> Input[dict[str, np.ndarray]]:
            windows, cut = sound_windows(turn.segment("audio"), self.max_seconds, self.max_windows)
            values = np.mean(list(map(functionals, windows)), axis=0)
            if not np.isfinite(values).all():
                raise Unreadable("openSMILE gave values that are not finite")
            return Input({"values": values}, cut)

        return per_turn(read, lambda rows: rows, runtime.readers)
