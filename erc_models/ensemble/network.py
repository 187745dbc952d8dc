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
from erc_models.ensemble.weighing import Part, fitted, surviving
from erc_models.kernels import matmul
from erc_models.layers import ModalityProjection
from erc_models.losses import Objective

WEIGHING_BATCH = 32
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
        self.cross_fit = config.cross_fit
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

    def weigh(self, dev: Sequence[Batch], objective: Objective) -> Tensor | None:
        """Sets the weights that make dev's labels most likely, with each class weighing as in `objective`.

        With `cross_fit`, it returns dev's logits [N, classes], each from weights that were fitted to the other folds.
        """
        self.eval()
        order = sorted(range(len(dev)), key=lambda n: len(dev[n].labels))
        count = min(self.cross_fit or 1, len(order))
        places = [order[fold::count] for fold in range(count)]
        folds = [list(map(self._part, in_parts([dev[n] for n in own], WEIGHING_BATCH))) for own in places]
        start = self._untrained_trust().to(self.trust.device, torch.float64)
        if not all(part.logits(start).isfinite().all() for fold in folds for part in fold):
            return None
        logits: dict[int, Tensor] = {}
        if count > 1:
            start, weights = surviving(folds, start, len(self.members), objective)
            for own, fold, trust in zip(places, folds, weights, strict=True):
                rows = torch.cat([part.logits(trust) for part in fold]) + (self.prior - 1) * self.log_prior
                logits.update(zip(own, rows.float().split([len(dev[n].labels) for n in own]), strict=True))
        self.trust.copy_(fitted(folds, start, objective))
        return torch.cat([logits[n] for n in sorted(logits)]).cpu() if logits else None

    @torch.no_grad()
    def _part(self, batch: Batch) -> Part:
        evidence = self._evidence(batch := batch.to(self.trust.device)).double()
        layout, nearby = replace(batch, features={}), neighbours(batch, torch.float64) if self.moods else None
        return Part(lambda trust: self.log_prior + self._fused(layout, evidence, nearby, trust), batch.labels)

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
