"""One colour spectrogram per utterance, into DenseNet or any other timm network."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from erc_platform.extractors.base import Extract, Extractor, Input, ModelName, Turn, per_turn
from erc_platform.extractors.inference.batching import by_group
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.windows import MAX_WINDOWS, sound_windows
from erc_platform.io.media import SAMPLE_RATE

# The colour scale is fixed, not set by each clip's peak, because loudness carries emotion.
QUIET_DB, LOUD_DB = -110.0, -30.0


class Spectrogram(Extractor):
    kind: Literal["spectrogram"] = "spectrogram"
    model: ModelName = "timm/densenet121.tv_in1k"
    pre_emphasis: Annotated[float, Field(ge=0, le=1)] = 0.97
    window_ms: Annotated[int, Field(ge=1)] = 25
    hop_ms: Annotated[int, Field(ge=1)] = 10
    size: Annotated[int, Field(ge=32)] = 224
    max_seconds: PositiveFloat = 30
    """Longer sound is read in windows of up to this length, whose vectors are averaged."""
    max_windows: PositiveInt = MAX_WINDOWS

    version: ClassVar = 2
    reads: ClassVar = ("audio",)
    masks_silence: ClassVar = True
    batch_sizes: ClassVar = (8, 256)
    gpu_item_bytes: ClassVar = 15e6
    shard_rows: ClassVar = 64

    def decibels(self, samples: np.ndarray) -> np.ndarray:
        """[frequencies, frames], relative to full scale. A sound shorter than one window is padded."""
        length, hop = self.window_ms * SAMPLE_RATE // 1000, self.hop_ms * SAMPLE_RATE // 1000
        emphasised = np.append(samples[:1], samples[1:] - self.pre_emphasis * samples[:-1])
        padded = np.pad(emphasised, (0, max(length - len(samples), 0)))
        window = np.hamming(length)
        frames = np.lib.stride_tricks.sliding_window_view(padded, length)[::hop] * window
        magnitudes = np.abs(np.fft.rfft(frames, n=1 << (length - 1).bit_length())) / window.sum()
        return 20 * np.log10(np.maximum(magnitudes.T, 1e-10))

    def picture(self, samples: np.ndarray) -> np.ndarray:
        """RGB bytes [size, size, 3], with time to the right and low frequencies at the bottom."""
        import cv2

        levels = np.clip((self.decibels(samples)[::-1] - QUIET_DB) / (LOUD_DB - QUIET_DB), 0, 1)
        grey = np.rint(255 * cv2.resize(levels, (self.size, self.size), interpolation=cv2.INTER_AREA))
        return cv2.cvtColor(cv2.applyColorMap(grey.astype(np.uint8), cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)

    def load(self, runtime: Runtime) -> Extract:
        from erc_platform.extractors.inference.backbones import load_timm
        from erc_platform.extractors.inference.image_encoder import ImageEncoder

        encode = ImageEncoder(load_timm(runtime.models["model"]), runtime)

        def read(turn: Turn) -> Input[list[np.ndarray]]:
            windows, cut = sound_windows(turn.segment("audio"), self.max_seconds, self.max_windows)
            return Input(list(map(self.picture, windows)), cut)

        return per_turn(
            read, lambda sounds: ({"values": v.mean(axis=0)} for v in by_group(sounds, encode)), runtime.readers
        )
