"""Fine-tunes a text encoder on the train split's labels."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from erc_models.batch import Batch, class_counts, labelled_rows
from erc_models.encoder import QueryClassifier, passage_batch
from erc_platform.errors import UserError
from erc_platform.extractors.base import Turn
from erc_platform.extractors.inference.runtime import best_precision
from erc_platform.extractors.text.encoder import Context
from erc_platform.extractors.text.passages import Reader
from erc_platform.training.data import label_tensor
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.training.encoder_models import build_classifier, open_reader
from erc_platform.training.steps import outputs, worker_share
from erc_platform.training.trainer import Trainer, read_tensors

AVERAGE_EVERY = 10
"""Steps between the snapshots that are averaged."""
EVALUATION_PASSAGES = 4
RECALL_ROWS = 500
"""About this many train rows are scored after each epoch, to show how far the encoder has memorised them."""
OFFSET_ROWS = 100


def _tokens(passage: Batch) -> int:
    return int(passage.features["tokens"].mask.sum())


def _load_passages(job: EncoderJob, reader: Reader, split: str) -> list[Batch]:
    """Those that have a labelled row, shortest first."""
    batches: list[Batch] = []
    for dialogue in job.manifest.split(split).dialogues:
        spoken = [u for u in dialogue if u.text.strip()]
        reading = reader.read([Turn(u.speaker, u.text) for u in spoken])
        # Each window of a long utterance has its label.
        windows = [u for u, count in zip(spoken, reading.windows, strict=True) for _ in range(count)]
        labels = label_tensor(windows, job.manifest.targets).split(list(map(len, reading.passages)))
        batches += [passage_batch([passage], own) for passage, own in zip(reading.passages, labels, strict=False)]
    if not (batches := [batch for batch in batches if batch.labelled.any()]):
        raise UserError(f"{job.manifest.source} has no {split} row with text and a label. Set finetune=null.")
    return sorted(batches, key=_tokens)


def _batches(
    passages: Sequence[Batch], context: Context, batch_tokens: int, random: np.random.Generator
) -> list[list[Batch]]:
    """Buckets by length so that little is padding, with jitter so that batches differ between epochs."""
    lengths = np.array([_tokens(passage) for passage in passages])
    # Lone utterances count as equally long. Else a batch would hold ten times as many short ones as long ones,
    # and each would weigh a tenth as much in its mean.
    sizes = lengths if context != "utterance" else np.full(len(lengths), lengths.mean())
    groups: list[list[int]] = [[]]
    for index in np.argsort(lengths * random.uniform(0.95, 1.05, len(lengths))):
        if groups[-1] and sizes[groups[-1]].sum() + sizes[index] / 2 > batch_tokens:
            groups.append([])
        groups[-1].append(index)
    return [[passages[index] for index in groups[place]] for place in random.permutation(len(groups))]


def greatest_speedup(job: EncoderJob, workers: int) -> float:
    """Divides an epoch's tokens by those of each step's busiest worker, for whom the others wait."""
    passages = _load_passages(job, open_reader(job), "train")
    waited_for = 0
    for batch in _batches(passages, job.context, job.settings.batch_tokens, np.random.default_rng([job.seed, 1])):
        waited_for += max(sum(map(_tokens, worker_share(batch, rank, workers))) for rank in range(workers))
    return sum(map(_tokens, passages)) / waited_for


class EncoderTrainer(Trainer):
    def __init__(self, job: EncoderJob, device: torch.device | str = "cpu") -> None:
        self.tuning = settings = job.settings
        self.context = job.context
        precision = best_precision(torch.device(device).type) if job.precision == "auto" else job.precision
        torch.manual_seed(job.seed)
        reader = open_reader(job)
        model = build_classifier(job, reader, torch.device(device), precision == "bf16")
        if job.context != "utterance":
            model.keep_all_attention()
            self.evaluation_batch = EVALUATION_PASSAGES
        body = [parameter for parameter in model.network.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in body if p.ndim > 1], "peak": settings.learning_rate},
            {"params": [p for p in body if p.ndim == 1], "peak": settings.learning_rate, "weight_decay": 0},
            {"params": model.head.parameters(), "peak": settings.head_learning_rate},
        ]
        optimizer = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
        train, dev = (_load_passages(job, reader, split) for split in ("train", "dev"))
        super().__init__(
            settings, f"finetune.{job.feature}", job.seed, model, optimizer, job.manifest.targets, train, dev
        )
        self.precision = precision
        self.average: dict[str, Tensor] = {}
        """In main memory, which leaves room for RoBERTa-large on a GPU of 8 GB."""
        self.snapshots = 0
        if isinstance(model, QueryClassifier):
            self._offset_words(model.head.bias)

    def _offset_words(self, bias: Tensor) -> None:
        """A language model finds some label words far likelier than others. Start from train's frequencies."""
        offsets = -outputs(self.model, self._sample(OFFSET_ROWS), len(bias), self.evaluation_batch).mean(dim=0)
        if self.targets.task == "classes":
            offsets += (class_counts(self.train, len(bias)) / labelled_rows(self.train) + 1e-3).log()
        bias.data += offsets.to(bias.device)

    def batches(self, random: np.random.Generator) -> list[list[Batch]]:
        return _batches(self.train, self.context, self.tuning.batch_tokens, random)

    def step(self, index: int, progress: float) -> None:
        warmup = self.tuning.warmup
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * (progress / warmup if progress < warmup else (1 - progress) / (1 - warmup))
        nn.utils.clip_grad_norm_(self.model.parameters(), self.tuning.clip_norm)
        self.optimizer.step()
        if progress > 1 - self.tuning.averaging and index % AVERAGE_EVERY == 0:
            self.snapshots += 1
            for name, parameter in self.model.named_parameters():
                if parameter.requires_grad:
                    value = parameter.detach().cpu()
                    if name not in self.average:
                        self.average[name] = value.clone()
                    self.average[name].lerp_(value, 1 / self.snapshots)

    def validate(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The better on dev of the latest weights and their average."""
        latest = chosen = self.weights()
        dev = {"latest": self.score(self.dev)}
        scores: dict[str, Any] = {f"train_{self.metric}": self.score(self._sample(RECALL_ROWS))}
        if self.average:
            self.load(self.average)
            dev["averaged"] = self.score(self.dev)
            if dev["averaged"] > dev["latest"]:
                chosen = self.weights()
            self.load(latest)
        return {f"dev_{self.metric}": max(dev.values()), "dev": dev, **scores, "precision": self.precision}, chosen

    def save(self, checkpoint: Path) -> None:
        super().save(checkpoint)
        save_file(self.average | {"snapshots": torch.tensor(self.snapshots)}, checkpoint / "average.safetensors")

    def restore(self, checkpoint: Path) -> None:
        super().restore(checkpoint)
        self.average = read_tensors(checkpoint / "average.safetensors")
        self.snapshots = int(self.average.pop("snapshots"))

    def weights(self) -> dict[str, Tensor]:
        return {n: p.detach().to("cpu", copy=True) for n, p in self.model.named_parameters() if p.requires_grad}

    def load(self, weights: dict[str, Tensor]) -> None:
        for name, value in weights.items():
            self.model.get_parameter(name).data.copy_(value)

    def _sample(self, rows: int) -> Sequence[Batch]:
        return self.train[:: max(sum(len(passage.labels) for passage in self.train) // rows, 1)]
