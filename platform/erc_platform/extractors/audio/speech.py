"""The mean and deviation over time of each layer of a speech encoder: Whisper, wav2vec 2.0, HuBERT or WavLM."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt, field_validator

from erc_platform.extractors.base import Extract, Extractor, Input, ModelName, Turn, per_turn
from erc_platform.extractors.inference.batching import batched, by_group, by_tokens
from erc_platform.extractors.inference.runtime import Runtime, to_numpy
from erc_platform.extractors.windows import MAX_WINDOWS, sound_windows
from erc_platform.io.media import SAMPLE_RATE

SAMPLES_TO_AN_ITEM = 3 * SAMPLE_RATE
"""A batch size counts utterances of about the usual length."""
SORTED_BATCHES = 16
"""So many batches are read ahead and sorted by length."""
PADDING = {"cpu": 1 / 64, "cuda": 1 / 4}
"""The share of a full batch that may be padding. A GPU gains more from full batches than it loses to padding."""


class Speech(Extractor):
    kind: Literal["speech"] = "speech"
    model: ModelName = "openai/whisper-small"
    layers: Annotated[tuple[int, ...], Field(min_length=1)] | None = None
    """Numbered as Transformers' hidden states: 0 is the first layer's input, and -1 the output. By default all."""
    max_seconds: Annotated[float, Field(ge=1, le=30)] = 30
    """Longer sound is read in windows of up to this length, whose vectors are averaged."""
    max_windows: PositiveInt = MAX_WINDOWS

    reads: ClassVar = ("audio",)
    masks_silence: ClassVar = True
    batch_sizes: ClassVar = (8, 64)
    gpu_item_bytes: ClassVar = 15e6
    shard_rows: ClassVar = 128

    @field_validator("layers", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return None if value == "all" else (value,) if isinstance(value, int) else value

    def load(self, runtime: Runtime) -> Extract:
        from erc_platform.extractors.audio.speech_encoders import load_speech_encoder

        encoder = runtime.place(load_speech_encoder(runtime.models["model"], self.layers))

        def vectors(windows: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
            most = runtime.batch_size * SAMPLES_TO_AN_ITEM
            for group in batched(windows, SORTED_BATCHES * runtime.batch_size):
                lengths, found = dict(enumerate(map(len, group))), dict[int, np.ndarray]()
                for places in by_tokens(lengths, most, PADDING[runtime.device] * most, runtime.batch_size):
                    with runtime.inference():
                        found.update(zip(places, to_numpy(encoder([group[n] for n in places])), strict=True))
                yield from map(found.__getitem__, lengths)

        def read(turn: Turn) -> Input[list[np.ndarray]]:
            return Input(*sound_windows(turn.segment("audio"), self.max_seconds, self.max_windows))

        return per_turn(
            read, lambda sounds: ({"values": v.mean(axis=0)} for v in by_group(sounds, vectors)), runtime.readers
        )
