"""ELMo's bidirectional language model (Peters et al., 2018), read from AllenAI's HDF5 file."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import h5py
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

# Characters are UTF-8 bytes, and these five follow them.
SENTENCE_START, SENTENCE_END, WORD_START, WORD_END, PADDING = range(256, 261)
RELEASED_OPTIONS: dict[str, dict] = {
    "lstm": {"cell_clip": 3, "proj_clip": 3, "use_skip_connections": True},
    "char_cnn": {"activation": "relu", "max_characters_per_token": 50},
}


class BiLM(nn.Module):
    """Every sentence starts from a zero state, so none depends on those before it."""

    def __init__(self, weights: Path, options: Path | None = None) -> None:
        super().__init__()
        settings = json.loads(options.read_bytes()) if options else RELEASED_OPTIONS
        self.cell_clip, self.projection_clip = settings["lstm"]["cell_clip"], settings["lstm"]["proj_clip"]
        self.skips = settings["lstm"]["use_skip_connections"]
        self.activation = {"relu": torch.relu, "tanh": torch.tanh}[settings["char_cnn"]["activation"]]
        self.word_length = settings["char_cnn"]["max_characters_per_token"]
        self.weights = nn.ParameterDict()
        with h5py.File(weights) as file:
            names: list[str] = []
            file.visit(names.append)
            for name in names:
                if isinstance(file[name], h5py.Dataset):
                    self.weights[name] = nn.Parameter(torch.from_numpy(file[name][...]), requires_grad=False)
            self.filters = len(file["CNN"]) // 2
            self.highways = sum(name.startswith("CNN_high_") for name in file)
            self.layers = len(file["RNN_0/RNN/MultiRNNCell"])

    def forward(self, sentences: Sequence[Sequence[str]]) -> list[Tensor]:
        """For each sentence, [1 + LSTM layers, words, 2 * size]."""
        spelled = [[[SENTENCE_START], *(list(word.encode()) for word in words), [SENTENCE_END]] for words in sentences]
        return [layers[:, 1:-1] for layers in self.run(spelled)]

    def run(self, sequences: Sequence[Sequence[list[int]]]) -> list[Tensor]:
        """Like `forward`, for tokens given as character codes, with no markers added or removed."""
        lengths = [len(sequence) for sequence in sequences]
        tokens = self._embed([token for sequence in sequences for token in sequence]).split(lengths)
        ahead = self._read(pad_sequence(list(tokens), batch_first=True), direction=0)
        behind = self._read(pad_sequence([part.flip(0) for part in tokens], batch_first=True), direction=1)
        return [torch.cat([ahead[:, i, :n], behind[:, i, :n].flip(1)], dim=-1) for i, n in enumerate(lengths)]

    def _embed(self, tokens: Sequence[list[int]]) -> Tensor:
        w = self.weights
        codes = [[WORD_START, *token[: self.word_length - 2], WORD_END] for token in tokens]
        ids = torch.tensor([row + [PADDING] * (self.word_length - len(row)) for row in codes])
        distinct, places = ids.to(w["char_embed"].device).unique(dim=0, return_inverse=True)
        characters = w["char_embed"][distinct].mT
        pooled = [
            F.conv1d(characters, w[f"CNN/W_cnn_{i}"][0].permute(2, 1, 0), w[f"CNN/b_cnn_{i}"]).amax(dim=-1)
            for i in range(self.filters)
        ]
        x = self.activation(torch.cat(pooled, dim=-1))
        for name in (f"CNN_high_{i}" for i in range(self.highways)):
            gate = (x @ w[f"{name}/W_carry"] + w[f"{name}/b_carry"]).sigmoid()
            x = gate * (x @ w[f"{name}/W_transform"] + w[f"{name}/b_transform"]).relu() + (1 - gate) * x
        return (x @ w["CNN_proj/W_proj"] + w["CNN_proj/b_proj"])[places]

    def _read(self, tokens: Tensor, direction: int) -> Tensor:
        """One direction's stack: [B, T, size] to [1 + layers, B, T, size]. The clipping rules out nn.LSTM."""
        size = tokens.shape[-1]
        outputs = [tokens]
        for layer in range(self.layers):
            prefix = f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"
            kernel, bias, projection = (self.weights[f"{prefix}/{name}"] for name in ("W_0", "B", "W_P_0"))
            state, cell = tokens.new_zeros(len(tokens), size), tokens.new_zeros(len(tokens), len(projection))
            states = []
            for drive in (outputs[-1] @ kernel[:size] + bias).unbind(dim=1):
                # TensorFlow's order of gates, and its forget bias of 1.
                admit, candidate, keep, emit = (drive + state @ kernel[size:]).chunk(4, dim=-1)
                cell = (keep + 1).sigmoid() * cell + admit.sigmoid() * candidate.tanh()
                cell = cell.clamp(-self.cell_clip, self.cell_clip)
                state = ((emit.sigmoid() * cell.tanh()) @ projection).clamp(-self.projection_clip, self.projection_clip)
                states.append(state)
            output = torch.stack(states, dim=1)
            outputs.append(output + outputs[-1] if self.skips and layer else output)
        return torch.stack(outputs)
