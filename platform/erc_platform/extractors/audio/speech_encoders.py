"""Speech encoders that read each sound at its real length, in batches whose padding changes no result.

Shapes: B sounds, T frames of 20 ms in the longest, D the encoder's width.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoFeatureExtractor, AutoModel

from erc_platform.extractors.inference.hugging_face import load_network, quieten
from erc_platform.extractors.inference.probe import check_network
from erc_platform.io.media import SAMPLE_RATE

MIN_SAMPLES = SAMPLE_RATE // 10
"""A shorter sound is padded with silence, since the encoders' first layers need several frames."""
WAVEFORM_FAMILIES = ("wav2vec2", "hubert", "wavlm")


def load_speech_encoder(folder: Path, layers: Sequence[int] | None) -> SpeechEncoder:
    quieten()
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.model_type not in ("whisper", *WAVEFORM_FAMILIES):
        raise ValueError(f"it is a {config.model_type} model, not Whisper, wav2vec 2.0, HuBERT or WavLM")
    if not (folder / "preprocessor_config.json").is_file() and not (folder / "processor_config.json").is_file():
        raise ValueError("it has no preprocessor_config.json, which says how its sound is prepared")
    depth = config.num_hidden_layers
    if wrong := [layer for layer in layers or () if not -depth - 1 <= layer <= depth]:
        raise ValueError(f"layers names {wrong[0]}, and its layers are 0 to {depth}")
    kept = sorted({layer % (depth + 1) for layer in layers or range(depth + 1)})
    preparation = AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
    if preparation.sampling_rate != SAMPLE_RATE:
        raise ValueError(f"it reads sound at {preparation.sampling_rate} Hz, and only {SAMPLE_RATE} is supported")
    encoder: SpeechEncoder
    if config.model_type == "whisper":
        encoder = Whisper(load_network(AutoModel, folder, unused=("decoder.",)).encoder, preparation, kept)
    else:
        encoder = Waveform(load_network(AutoModel, folder, unused=("masked_spec_embed",)), preparation, kept)
    _check_encoder(encoder.eval())
    return encoder


@torch.no_grad()
def _check_encoder(encoder: SpeechEncoder) -> None:
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, MIN_SAMPLES).astype(np.float32)
    tone = np.sin(2 * np.pi * 440 * np.arange(MIN_SAMPLES) / SAMPLE_RATE).astype(np.float32)
    check_network(lambda sound: encoder([sound]).numpy(), noise, tone)


class SpeechEncoder(nn.Module):
    """From sounds to [B, layers * 2 * D]: for each kept layer its mean over time, then its deviation."""

    def __init__(self, encoder: Any, kept: Sequence[int]) -> None:
        super().__init__()
        self.kept, self.depth = kept, len(encoder.layers)
        encoder.layers = encoder.layers[: max(kept[-1], 1)]
        self.layers = encoder.layers

    @property
    def device(self) -> torch.device:
        return next(self.layers.parameters()).device

    def forward(self, sounds: Sequence[np.ndarray]) -> Tensor:
        real, states = self.states([np.pad(sound, (0, max(MIN_SAMPLES - len(sound), 0))) for sound in sounds])
        shares = (real / real.sum(dim=1, keepdim=True))[..., None]
        statistics = []
        for state in (state.float() for number, state in enumerate(states) if number in self.kept):
            mean = (shares * state).sum(dim=1, keepdim=True)
            statistics += [mean[:, 0], (state - mean).square_().mul_(shares).sum(dim=1).sqrt()]
        return torch.cat(statistics, dim=1)

    def states(self, sounds: Sequence[np.ndarray]) -> tuple[Tensor, Iterator[Tensor]]:
        """Which frames are real, [B, T], and the hidden states [B, T, D] in order."""
        raise NotImplementedError

    def _padded(self, frames: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """[B, T, ...] with zeros after each one's end, and which frames are real."""
        lengths = torch.tensor(list(map(len, frames)))
        real = torch.arange(int(lengths.max())) < lengths[:, None]
        return pad_sequence(list(frames), batch_first=True).to(self.device), real.to(self.device)


class _OverTime(nn.Module):
    """A convolution over [B, T, channels] as a matrix multiplication, which needs no new plan for each length."""

    def __init__(self, convolution: Any) -> None:
        super().__init__()
        (self.width,), (self.stride,) = convolution.kernel_size, convolution.stride
        self.linear = nn.Linear(convolution.weight[0].numel(), convolution.out_channels, device="meta")
        self.linear.weight, self.linear.bias = nn.Parameter(convolution.weight.flatten(1)), convolution.bias

    def forward(self, frames: Tensor) -> Tensor:
        padded = F.pad(frames, (0, 0, self.width // 2, self.width // 2))
        return F.gelu(self.linear(padded.unfold(1, self.width, self.stride).flatten(2)))


class Whisper(SpeechEncoder):
    """Transformers' encoder takes only sound that is padded to 30 s, so its layers are called from here."""

    def __init__(self, encoder: Any, preparation: Any, kept: Sequence[int]) -> None:
        super().__init__(encoder, kept)
        self.preparation, self.positions, self.norm = preparation, encoder.embed_positions, encoder.layer_norm
        self.first, self.second = _OverTime(encoder.conv1), _OverTime(encoder.conv2)

    def states(self, sounds: Sequence[np.ndarray]) -> tuple[Tensor, Iterator[Tensor]]:
        with torch.autocast("cpu", enabled=False):
            mels, real = self._padded(list(map(self._log_mel, sounds)))
        # The second convolution must find zeros after a sound's end, as it does when the sound is alone.
        state, real = self.second(self.first(mels) * real[..., None]), real[:, ::2]
        return real, self._through_layers(state + self.positions.weight[: real.shape[1]], real)

    def _log_mel(self, sound: np.ndarray) -> Tensor:
        prepared = self.preparation(sound, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="np")
        return torch.from_numpy(prepared["input_features"][0].T)

    def _through_layers(self, state: Tensor, real: Tensor) -> Iterator[Tensor]:
        mask = real[:, None, None] if len(real) > 1 else None
        for layer in self.layers:
            yield state
            state = layer(state, mask)
        yield self.norm(state) if len(self.layers) == self.depth else state


class Waveform(SpeechEncoder):
    """wav2vec 2.0 and its kin. Their convolutions may normalise over time, so those read one sound at a time."""

    def __init__(self, network: Any, preparation: Any, kept: Sequence[int]) -> None:
        super().__init__(network.encoder, kept)
        self.preparation, self.encoder = preparation, network.encoder
        self.convolutions, self.projection = network.feature_extractor, network.feature_projection

    def states(self, sounds: Sequence[np.ndarray]) -> tuple[Tensor, Iterator[Tensor]]:
        frames, real = self._padded(list(map(self._frames, sounds)))
        states = [_first(self.projection(frames)).float()]

        def keep_input(module: nn.Module, inputs: tuple) -> None:
            states[0] = inputs[0]

        def keep_output(module: nn.Module, inputs: tuple, output: Any) -> None:
            states.append(_first(output))

        hooks = [self.layers[0].register_forward_pre_hook(keep_input)]
        hooks += [layer.register_forward_hook(keep_output) for layer in self.layers]
        # Some HuBERTs normalise before their positional convolution, which would then read padding that is not zero.
        if norm := getattr(self.encoder.pos_conv_embed, "batch_norm", None):
            hooks.append(norm.register_forward_hook(partial(_masked, real[:, None])))
        try:
            last = self.encoder(states[0], attention_mask=real).last_hidden_state
        finally:
            for hook in hooks:
                hook.remove()
        return real, iter([*states[:-1], last] if len(self.layers) == self.depth else states)

    def _frames(self, sound: np.ndarray) -> Tensor:
        prepared = self.preparation(sound, sampling_rate=SAMPLE_RATE, return_tensors="np")["input_values"]
        with torch.autocast(self.device.type, enabled=False):
            return self.convolutions(torch.from_numpy(prepared).to(self.device))[0].T


def _masked(real: Tensor, module: nn.Module, inputs: tuple, output: Tensor) -> Tensor:
    return output * real


def _first(output: Tensor | tuple) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
