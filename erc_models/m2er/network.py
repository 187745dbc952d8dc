"""M2ER's attention-based fusion (Applied Sciences 2023, doi 10.3390/app132011340)."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from erc_models.batch import Batch
from erc_models.config import MODALITIES, Inputs
from erc_models.kernels import matmul
from erc_models.layers import ModalityProjection, masked_softmax
from erc_models.m2er import M2ERConfig


def cross_modal_attention(batch: Batch, own: Tensor, other: Tensor, both_present: Tensor) -> Tensor:
    """Eq. 1-3 within each dialogue: own and other [N, size], both_present [N], to [N, size].

    The keys are the other modality's and the values the own one's, so only utterances with both are attended to.
    """
    rows = batch.pad(own)
    attention = masked_softmax(matmul(rows, batch.pad(other).mT), batch.pad(both_present)[:, None])
    return matmul(attention, rows)[batch.turns] * own


class M2ER(nn.Module):
    def __init__(self, config: M2ERConfig, inputs: Inputs, classes: int) -> None:
        super().__init__()
        modalities = [m for m in MODALITIES if m in inputs]
        size = config.hidden_size
        self.projections = nn.ModuleDict(
            {m: ModalityProjection(inputs[m], size, config.frame_size, config.dropout) for m in modalities}
        )
        self.fusion = config.fusion
        interacting = modalities if config.fusion != "concat" else []
        weighed = modalities if config.fusion == "attention" else []
        self.interactions = nn.ModuleDict({m: nn.Linear(size * len(modalities), size) for m in interacting})
        self.importances = nn.ModuleDict({m: nn.Linear(size, 1) for m in weighed})
        self.dropout = nn.Dropout(config.dropout)
        self.classifier = nn.Linear(size if weighed else size * len(modalities), classes)

    def forward(self, batch: Batch) -> Tensor:
        """Logits [N, classes]."""
        vectors, present = {}, {}
        for modality, projection in self.projections.items():
            vectors[modality], present[modality] = projection(batch)
        if self.fusion == "concat":
            return self.classifier(self.dropout(torch.cat(list(vectors.values()), dim=-1)))

        fused = {}
        for m, own in vectors.items():  # Part 1
            attended = [
                cross_modal_attention(batch, own, other, present[m] & present[o])
                for o, other in vectors.items()
                if o != m
            ]
            fused[m] = self.interactions[m](self.dropout(torch.cat([own, *attended], dim=-1))).tanh()  # eq. 7-9
        if self.fusion == "interaction":
            return self.classifier(self.dropout(torch.cat([f * present[m][:, None] for m, f in fused.items()], dim=-1)))

        # Part 2, eq. 10-12
        scores = torch.cat([self.importances[m](vector).tanh() for m, vector in fused.items()], dim=-1)
        shares = masked_softmax(scores, torch.stack(list(present.values()), dim=-1))
        mixture = (shares[..., None] * torch.stack(list(fused.values()), dim=1)).sum(dim=1)
        return self.classifier(self.dropout(mixture))
