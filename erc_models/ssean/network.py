"""SSEAN, the Scene-Speaker Emotion Aware Network (Electronics 2025, doi 10.3390/electronics14132660).

With text and knowledge alone it is SSEAN-Uni; with audio and video too, SSEAN-Multi.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from erc_models.batch import Batch
from erc_models.config import MODALITIES, Inputs
from erc_models.kernels import Dropout, Linear, linear
from erc_models.layers import ModalityProjection, Standardize, masked_softmax, over_turns
from erc_models.ssean import SSEANConfig

SPEAKER_KEYS = slice(0, 4)
"""The knowledge feature's steps for xIntent, xAttr, xEffect and xReact."""
LISTENER_KEYS = slice(4, 6)
"""Its steps for oEffect and oReact."""


class EmotionBlock(nn.Module):
    """Eq. 1. An utterance attends to itself alone, so the softmax is 1 and W_q and W_k drop out."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.value = Linear(size, size, bias=False)
        self.attention_norm = nn.LayerNorm(size)
        self.linear = Linear(size, size)
        self.output_norm = nn.LayerNorm(size)

    def forward(self, u: Tensor) -> Tensor:
        attended = self.attention_norm(u + self.value(u))
        return self.output_norm(u + self.linear(attended).relu())


class Screening(nn.Module):
    """Section 3.3: a fact attends over candidate knowledge, then a feed-forward network, with no residual."""

    def __init__(self, fact_size: int, size: int) -> None:
        super().__init__()
        self.query = Linear(fact_size, size, bias=False)
        self.key = Linear(size, size, bias=False)
        self.value = Linear(size, size, bias=False)
        self.feed_forward = nn.Sequential(Linear(size, size), nn.ReLU(), Linear(size, size))

    def forward(self, fact: Tensor, candidates: Tensor, mask: Tensor) -> Tensor:
        """fact [N, fact_size], candidates [N, K, size] and mask [N, K] to [N, size]; zero with no candidate."""
        # q . (W_k c) = (q W_k) . c and sum(a W_v c) = W_v sum(a c): one product per utterance instead of K.
        query = linear(self.query(fact), self.key.weight.T)
        scores = (query[:, None] * candidates).sum(dim=-1) / math.sqrt(query.shape[-1])
        chosen = (masked_softmax(scores, mask)[..., None] * candidates).sum(dim=1)
        return self.feed_forward(self.value(chosen)) * mask.any(dim=1, keepdim=True)


class Unscreened(nn.Module):
    """Screening's ablation: the candidates' mean."""

    def forward(self, fact: Tensor | None, candidates: Tensor, mask: Tensor) -> Tensor:
        return (candidates * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True).clamp_min(1)


class Commonsense(nn.Module):
    """The screened knowledge about the speaker and about the listener."""

    def __init__(self, config: SSEANConfig, inputs: Inputs) -> None:
        super().__init__()
        (shape,) = inputs["knowledge"]
        self.standardize = Standardize(shape)
        self.dropout = Dropout(config.dropout)
        self.linear = Linear(shape.size, config.knowledge_size)
        self.speaker, self.listener = (
            Screening(config.text_size, config.knowledge_size) if config.screening else Unscreened() for _ in range(2)
        )

    def forward(self, batch: Batch, text: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """CF^s and CF^l, each [N, knowledge_size], and where CF^l exists [N]."""
        values, mask = self.standardize(batch)
        candidates = self.linear(self.dropout(values))
        return (
            self.speaker(text, candidates[:, SPEAKER_KEYS], mask[:, SPEAKER_KEYS]),
            self.listener(
                text if text is None else batch.following(text), candidates[:, LISTENER_KEYS], mask[:, LISTENER_KEYS]
            ),
            mask[:, LISTENER_KEYS].any(dim=1),
        )


def _gate_inputs(cell: nn.GRUCell, batch: Batch, rows: Tensor) -> tuple[Tensor, ...]:
    """By turn, the input's half of the gates [B, 3 size]: one product over real rows, and not one a padded turn."""
    return batch.pad(linear(rows, cell.weight_ih, cell.bias_ih)).unbind(dim=1)


def _advance(cell: nn.GRUCell, gate_inputs: Tensor, state: Tensor) -> Tensor:
    """The rest of the cell's step."""
    sizes = [2 * cell.hidden_size, cell.hidden_size]
    (gates, candidate), (held_gates, held) = (
        part.split(sizes, dim=-1) for part in (gate_inputs, F.linear(state, cell.weight_hh, cell.bias_hh))
    )
    reset, keep = (gates + held_gates).sigmoid().chunk(2, dim=-1)
    return torch.lerp((candidate + reset * held).tanh(), state, keep)


class SpeakerStates(nn.Module):
    """Eq. 4-6: one state per speaker per dialogue, under shared weights. Without `identity` all share one state."""

    def __init__(self, input_size: int, listener_size: int, size: int, identity: bool) -> None:
        super().__init__()
        self.identity = identity
        self.speaker = nn.GRUCell(input_size, size)
        self.listener = nn.GRUCell(listener_size, size) if listener_size else None

    def forward(self, batch: Batch, spoken: Tensor, heard: Tensor | None, has_heard: Tensor | None) -> Tensor:
        """The speaker's state after each utterance [N, size], from `spoken` (eq. 4) and `heard` (eq. 5)."""
        speakers = batch.pad(batch.speakers) * self.identity
        dialogues = torch.arange(len(speakers), device=speakers.device)
        states = spoken.new_zeros(len(speakers), int(speakers.max()) + 1, self.speaker.hidden_size)
        if self.listener is not None and heard is not None and has_heard is not None:
            next_speakers = batch.following(batch.speakers)
            has_next = batch.following(torch.ones_like(has_heard))
            listens = batch.pad(has_heard & has_next & (next_speakers != batch.speakers))
            listeners = batch.pad(next_speakers) * self.identity
            heard_by_turn = _gate_inputs(self.listener, batch, heard)

        outputs = []
        # Padding turns go on updating speaker 0, which is harmless: no real turn follows them.
        for turn, said in enumerate(_gate_inputs(self.speaker, batch, spoken)):
            who = (dialogues, speakers[:, turn])
            outputs.append(_advance(self.speaker, said, states[who]))
            states = states.index_put(who, outputs[-1])
            if self.listener is not None:
                who = (dialogues, listeners[:, turn])
                before = states[who]
                after = _advance(self.listener, heard_by_turn[turn], before)
                states = states.index_put(who, torch.where(listens[:, turn, None], after, before))
        return torch.stack(outputs, dim=1)[batch.turns]


class SSEAN(nn.Module):
    """Text and video feed the scene branch, audio and knowledge the speaker branch. An unfed branch is left out."""

    def __init__(self, config: SSEANConfig, inputs: Inputs, classes: int) -> None:
        super().__init__()
        self.in_scene = [m for m in ("text", "video") if m in inputs and config.scene_vector]
        modelled = [*self.in_scene, *(["audio"] if "audio" in inputs and config.speaker_vector else [])]
        knowledge_size = config.knowledge_size if "knowledge" in inputs and config.speaker_vector else 0
        read = [*modelled, *(["text"] if knowledge_size and config.screening else [])]
        sizes = {m: getattr(config, f"{m}_size") for m in MODALITIES if m in read}
        self.projections = nn.ModuleDict(
            {m: ModalityProjection(inputs[m], size, config.frame_size, config.dropout) for m, size in sizes.items()}
        )
        self.emotion_vectors = nn.ModuleDict(
            {
                m: nn.Sequential(
                    EmotionBlock(size),
                    EmotionBlock(size),
                    Linear(size, size),
                    nn.ReLU(),
                    Linear(size, config.emotion_size),
                )
                for m, size in sizes.items()
                if m in modelled
            }
        )
        self.commonsense = Commonsense(config, inputs) if knowledge_size else None

        widths = {m: size + config.emotion_size for m, size in sizes.items()}
        scene_size = sum(widths[m] for m in self.in_scene)
        speaker_size = widths.get("audio", 0) + knowledge_size
        self.scene = (
            nn.LSTM(scene_size, config.hidden_size // 2, batch_first=True, bidirectional=True) if scene_size else None
        )
        self.speakers = (
            SpeakerStates(speaker_size, knowledge_size, config.hidden_size, config.speaker_identity)
            if speaker_size
            else None
        )
        self.dropout = Dropout(config.dropout)
        self.classifier = Linear(config.hidden_size, classes)

    def forward(self, batch: Batch) -> Tensor:
        """Logits [N, classes]."""
        raw, features = {}, {}
        for modality, projection in self.projections.items():
            raw[modality], present = projection(batch)
            if modality in self.emotion_vectors:
                emotion = self.emotion_vectors[modality](raw[modality]) * present[:, None]
                features[modality] = self.dropout(torch.cat([emotion, raw[modality]], dim=-1))  # eq. 2

        vectors = []
        if self.scene is not None:  # eq. 3
            vectors.append(over_turns(self.scene, batch, torch.cat([features[m] for m in self.in_scene], dim=-1)))
        if self.speakers is not None:
            spoken = [features["audio"]] if "audio" in features else []
            heard = has_heard = None
            if self.commonsense is not None:
                about_speaker, heard, has_heard = self.commonsense(batch, raw.get("text"))
                spoken.append(about_speaker)
            vectors.append(self.speakers(batch, torch.cat(spoken, dim=-1), heard, has_heard))
        return self.classifier(self.dropout(torch.stack(vectors).sum(dim=0)))  # eq. 7
