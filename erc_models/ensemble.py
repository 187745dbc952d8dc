"""Late fusion: a classifier for each feature, trained apart and weighed on dev.

A fine-tuned encoder has memorised its train rows, so on train every other feature looks useless beside it. Here no
member sees another, and the trust in each is set on rows that none of them has learnt.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from erc_models.batch import UNLABELLED, Batch, class_counts, collate
from erc_models.config import MODALITIES, EnsembleConfig, FeatureShape, Inputs
from erc_models.layers import ModalityProjection

WEIGHING_BATCH = 32
SHRINKAGE = 1.0
"""Of a normal prior on the weights; it keeps them finite when a small dev split can be fitted exactly."""


class Member(nn.Module):
    def __init__(self, config: EnsembleConfig, shape: FeatureShape, classes: int) -> None:
        super().__init__()
        self.projection = ModalityProjection([shape], config.hidden_size, config.frame_size, config.dropout)
        self.classifier = nn.Linear(config.hidden_size, classes)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        vectors, present = self.projection(batch)
        return self.classifier(vectors.tanh()).log_softmax(dim=-1), present


class Ensemble(nn.Module):
    log_prior: Tensor
    trust: Tensor

    def __init__(self, config: EnsembleConfig, inputs: Inputs, classes: int) -> None:
        super().__init__()
        shapes = [shape for modality in MODALITIES for shape in inputs.get(modality, ())]
        self.members = nn.ModuleList(Member(config, shape, classes) for shape in shapes)
        self.prior = config.prior
        self.register_buffer("log_prior", torch.zeros(classes))
        self.register_buffer("trust", torch.full((len(shapes),), 1 / len(shapes)))

    def forward(self, batch: Batch) -> Tensor:
        """Logits [N, classes]. In training they are each member's own, [members, N, classes]."""
        evidence = self._evidence(batch)
        if self.training:
            return self.log_prior + evidence
        return self.prior * self.log_prior + torch.einsum("m,mnc->nc", self.trust, evidence)

    def count_classes(self, train: Sequence[Batch]) -> None:
        counts = class_counts(train, len(self.log_prior)) + 1
        self.log_prior.copy_((counts / counts.sum()).log())

    def weigh(self, dev: Sequence[Batch]) -> None:
        """Set the members' weights, none negative, to those that make dev's labels most likely."""
        self.eval()
        starts = range(0, len(dev), WEIGHING_BATCH)
        with torch.no_grad():
            parts = [self._evidence(collate(dev[n : n + WEIGHING_BATCH]).to(self.trust.device)) for n in starts]
        evidence, log_prior = torch.cat(parts, dim=1).cpu().double(), self.log_prior.cpu()
        labels = torch.cat([dialogue.labels for dialogue in dev])
        root = torch.full((len(self.members),), len(self.members) ** -0.5, dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.LBFGS([root], max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            logits = log_prior + torch.einsum("m,mnc->nc", root.square(), evidence)
            total = nn.functional.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="sum")
            total = total + SHRINKAGE / 2 * root.pow(4).sum()
            total.backward()
            return total

        if evidence.isfinite().all():
            optimizer.step(loss)
        self.trust.copy_(root.detach().square())

    def _evidence(self, batch: Batch) -> Tensor:
        """[members, N, classes]: what each adds to the log prior; nothing where its feature is missing."""
        outputs = (member(batch) for member in self.members)
        return torch.stack([(log_p - self.log_prior) * present[:, None] for log_p, present in outputs])
