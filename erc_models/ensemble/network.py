"""Late fusion: a classifier for each feature, trained apart and weighed on dev.

A fine-tuned encoder has memorised its train rows, so on train every other feature looks useless beside it. Here no
member sees another, and the trust in each is set on rows that none of them has learnt.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from erc_models.batch import Batch, class_counts, in_parts, labelled_rows
from erc_models.config import MODALITIES, FeatureShape, Inputs, Task
from erc_models.ensemble import EnsembleConfig
from erc_models.kernels import matmul
from erc_models.layers import ModalityProjection
from erc_models.losses import Objective

WEIGHING_BATCH = 32
SHRINKAGE = 1.0
"""Of a normal prior on the weights; it keeps them finite when a small dev split can be fitted exactly."""
FADING = 0.7
REACH = 20
MOOD_SHARE = 0.7
"""The rest of a mood is the prior, so that no neighbour can rule a class out."""


class Member(nn.Module):
    def __init__(self, config: EnsembleConfig, shape: FeatureShape, classes: int) -> None:
        super().__init__()
        self.projection = ModalityProjection([shape], config.hidden_size, config.frame_size, config.dropout)
        self.classifier = nn.Linear(config.hidden_size, classes)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        vectors, present = self.projection(batch)
        return self.classifier(vectors.tanh()), present


def neighbours(batch: Batch, dtype: torch.dtype) -> Tensor:
    """[2, B, T, T]: the weight of each other turn, of the same speaker and of the rest. It fades with distance."""
    places = torch.arange(batch.turns.shape[1], device=batch.turns.device, dtype=dtype)
    distance = (places[:, None] - places).abs()
    near = FADING ** (distance.clamp(1, REACH) - 1.0) * (distance > 0) * (distance <= REACH) * batch.turns[:, None]
    speakers = batch.pad(batch.speakers)
    same = speakers[:, :, None] == speakers[:, None]
    weights = torch.stack([near * same, near * ~same])
    return weights / weights.sum(dim=-1, keepdim=True).clamp_min(1)


class Ensemble(nn.Module):
    log_prior: Tensor
    trust: Tensor
    """A weight for each member, then for the speaker's own mood and the others'."""

    def __init__(self, config: EnsembleConfig, inputs: Inputs, classes: int, task: Task = "classes") -> None:
        super().__init__()
        shapes = [shape for modality in MODALITIES for shape in inputs.get(modality, ())]
        self.members = nn.ModuleList(Member(config, shape, classes) for shape in shapes)
        self.task, self.prior, self.moods = task, config.prior, config.moods and task == "classes"
        self.register_buffer("log_prior", torch.zeros(classes))
        self.register_buffer("trust", self._untrained_trust())

    def forward(self, batch: Batch) -> Tensor:
        """Logits [N, classes]. In training they are each member's own, [members, N, classes]."""
        evidence = self._evidence(batch)
        if self.training:
            return self.log_prior + evidence
        nearby = neighbours(batch, evidence.dtype) if self.moods else None
        return self.prior * self.log_prior + self._fused(batch, evidence, nearby, self.trust)

    def count_classes(self, train: Sequence[Batch]) -> None:
        """The prior of a label among several is its log-odds, and that of a standardised target is 0."""
        counts = class_counts(train, len(self.log_prior)) + 1
        if self.task == "classes":
            self.log_prior.copy_((counts / counts.sum()).log())
        elif self.task == "multilabel":
            self.log_prior.copy_((counts / (labelled_rows(train) + 2)).logit())

    def weigh(self, dev: Sequence[Batch], objective: Objective) -> None:
        """Set the weights, none negative, to those that make dev's labels most likely."""
        self.eval()
        parts = []
        for batch in in_parts(sorted(dev, key=lambda dialogue: len(dialogue.labels)), WEIGHING_BATCH):
            with torch.no_grad():
                evidence = self._evidence(batch := batch.to(self.trust.device))
            nearby = neighbours(batch, torch.float64) if self.moods else None
            parts.append((replace(batch, features={}), evidence.double(), nearby))
        root = self._untrained_trust().to(self.trust.device, torch.float64).sqrt().requires_grad_()
        optimizer = torch.optim.LBFGS([root], max_iter=100, tolerance_change=1e-6, line_search_fn="strong_wolfe")
        likelihood_loss = objective.plain()

        def loss() -> Tensor:
            optimizer.zero_grad()
            total = SHRINKAGE / 2 * root.pow(4).sum()
            for batch, evidence, nearby in parts:
                logits = self.log_prior + self._fused(batch, evidence, nearby, root.square())
                total = total + likelihood_loss(logits, batch.labels)
            total.backward()
            return total

        if all(evidence.isfinite().all() for _, evidence, _ in parts):
            optimizer.step(loss)
        self.trust.copy_(root.detach().square())

    def _untrained_trust(self) -> Tensor:
        return torch.tensor([1 / len(self.members)] * len(self.members) + [0.25] * 2 * self.moods)

    def _evidence(self, batch: Batch) -> Tensor:
        """[members, N, classes]: what each adds to the log prior; nothing where its feature is missing."""
        outputs = [member(batch) for member in self.members]
        if self.task == "classes":
            outputs = [(logits.log_softmax(dim=-1), present) for logits, present in outputs]
        return torch.stack([(log_p - self.log_prior) * present[:, None] for log_p, present in outputs])

    def _fused(self, batch: Batch, evidence: Tensor, nearby: Tensor | None, trust: Tensor) -> Tensor:
        """[N, classes]. A mood is how much likelier than usual each class is in the turns nearby."""
        pooled = (trust[: len(self.members), None, None] * evidence).sum(dim=0)
        if nearby is None:
            return pooled
        excess = ((self.log_prior + pooled).log_softmax(dim=-1) - self.log_prior).expm1()
        moods = matmul(MOOD_SHARE * nearby, batch.pad(excess)).log1p()[:, batch.turns]
        return pooled + (trust[len(self.members) :, None, None] * moods).sum(dim=0)
