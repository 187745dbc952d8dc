"""Voice embeddings from Resemblyzer's speaker encoder, an LSTM trained with the GE2E loss (Wan et al., 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from transformers.audio_utils import mel_filter_bank

from erc_platform.extractors.inference.batching import batched
from erc_platform.io.media import SAMPLE_RATE

FFT, HOP, BANDS, SIZE = 400, 160, 40, 256
WINDOW_FRAMES, STEP_FRAMES = 160, 80
"""A window of 1.6 s, as in training, every 0.8 s."""
LEVEL = 10 ** (-30 / 20)
"""The network reads powers, not their logarithms, so each window is brought to the loudness of its training."""
BATCH = 64


class VoiceEncoder(nn.Module):
    def __init__(self, file: Path) -> None:
        super().__init__()
        self.lstm, self.linear = nn.LSTM(BANDS, SIZE, 3, batch_first=True), nn.Linear(SIZE, SIZE)
        stored = torch.load(file, "cpu", weights_only=True)["model_state"]
        self.load_state_dict({name: stored[name] for name in self.state_dict()})
        bank = mel_filter_bank(FFT // 2 + 1, BANDS, 0, SAMPLE_RATE / 2, SAMPLE_RATE, "slaney", "slaney")
        self.bank = torch.from_numpy(bank).float()

    def spectrogram(self, samples: np.ndarray) -> torch.Tensor:
        """[frames, BANDS]"""
        window = torch.hann_window(FFT)
        spectrum = torch.stft(
            torch.from_numpy(samples), FFT, HOP, window=window, pad_mode="constant", return_complex=True
        )
        return spectrum.abs().square().T @ self.bank

    @torch.inference_mode()
    def forward(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """[clips, SIZE]: unit vectors, each from the mean over a clip's windows."""
        owners, windows = [], []
        for number, samples in enumerate(clips):
            frames = self.spectrogram(samples)
            length = min(len(frames), WINDOW_FRAMES)
            count = round((len(frames) - length) / STEP_FRAMES) + 1
            for first in np.linspace(0, len(frames) - length, count).round().astype(int).tolist():
                power = np.square(samples[first * HOP : (first + length) * HOP]).mean()
                windows.append(frames[first : first + length] * (LEVEL**2 / max(float(power), 1e-10)))
                owners.append(number)
        sums = torch.zeros(len(clips), SIZE)
        for group in batched(sorted(range(len(windows)), key=lambda place: len(windows[place])), BATCH):
            states = self.lstm(nn.utils.rnn.pad_sequence([windows[place] for place in group], batch_first=True))[0]
            last = states[range(len(group)), [len(windows[place]) - 1 for place in group]]
            sums.index_add_(0, torch.tensor([owners[place] for place in group]), F.normalize(self.linear(last).relu()))
        return F.normalize(sums).numpy()
