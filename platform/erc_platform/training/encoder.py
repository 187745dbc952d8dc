"""Fine-tunes a text encoder on the train split's labels, and writes it as Weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from erc_models.batch import Batch
from erc_models.encoder import UtteranceClassifier, passage_batch
from erc_platform.errors import UserError, loading
from erc_platform.extractors.base import Turn
from erc_platform.extractors.inference.runtime import best_precision
from erc_platform.extractors.text.passages import Reader
from erc_platform.io.records import write_record
from erc_platform.pretrained import weights as stored
from erc_platform.training.data import label_tensor
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.training.trainer import History, Trainer, best_epoch, read_tensors

AVERAGE_EVERY = 10
"""Steps between the snapshots that are averaged."""
EVALUATION_PASSAGES = 4
RECALL_ROWS = 500
"""About this many train rows are scored after each epoch, to show how far the encoder has memorised them."""


def _tokens(passage: Batch) -> int:
    return int(passage.features["tokens"].mask.sum())


def _load_passages(job: EncoderJob, reader: Reader, split: str) -> list[Batch]:
    """Those that have a labelled row, shortest first."""
    batches: list[Batch] = []
    for dialogue in job.manifest.split(split).dialogues:
        spoken = [u for u in dialogue if u.text.strip()]
        reading = reader.read([Turn(u.speaker, u.text) for u in spoken], job.context)
        # Each window of a long utterance has its label.
        windows = [u for u, count in zip(spoken, reading.windows, strict=True) for _ in range(count)]
        labels = label_tensor(windows, job.manifest.targets).split(list(map(len, reading.passages)))
        batches += map(passage_batch, reading.passages, labels)
    if not (batches := [batch for batch in batches if batch.labelled.any()]):
        raise UserError(f"{job.manifest.source} has no {split} row with text and a label. Set finetune=null.")
    return sorted(batches, key=_tokens)


def _build(job: EncoderJob, bf16: bool) -> tuple[Reader, UtteranceClassifier]:
    folder = job.base.on_this_node()
    with loading(job.feature, "text", [job.base.name]):
        reader = Reader(folder, job.max_tokens, job.max_windows)
        classes, frozen = len(job.manifest.labels), job.settings.frozen_layers
        return reader, UtteranceClassifier(reader.network, classes, job.pooling, frozen, bf16)


class EncoderTrainer(Trainer):
    def __init__(self, job: EncoderJob, device: torch.device | str = "cpu") -> None:
        self.tuning = settings = job.settings
        self.context = job.context
        precision = best_precision(torch.device(device).type) if job.precision == "auto" else job.precision
        torch.manual_seed(job.seed)
        reader, model = _build(job, precision == "bf16")
        model.to(device)
        if job.context == "dialogue":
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
        self.precision, self.lengths = precision, np.array([_tokens(passage) for passage in train])
        self.average: dict[str, Tensor] = {}
        """In main memory, which leaves room for RoBERTa-large on a GPU of 8 GB."""
        self.snapshots = 0

    def batches(self, random: np.random.Generator) -> list[list[Batch]]:
        """Of similar lengths, so that little is padding; the noise gives a passage other mates in each epoch."""
        # Lone utterances count as equally long. Else a batch would hold ten times as many short ones as long ones,
        # and each would weigh a tenth as much in its mean.
        sizes = self.lengths if self.context == "dialogue" else np.full(len(self.lengths), self.lengths.mean())
        groups: list[list[int]] = [[]]
        for index in np.argsort(self.lengths * random.uniform(0.95, 1.05, len(self.lengths))):
            if groups[-1] and sizes[groups[-1]].sum() + sizes[index] / 2 > self.tuning.batch_tokens:
                groups.append([])
            groups[-1].append(index)
        return [[self.train[index] for index in groups[place]] for place in random.permutation(len(groups))]

    def step(self, index: int, progress: float) -> None:
        warmup = self.tuning.warmup
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * (progress / warmup if progress < warmup else (1 - progress) / (1 - warmup))
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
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
        scores: dict[str, Any] = {f"train_{self.metric}": self.score(self._recalled())}
        if self.average:
            self._load(self.average)
            dev["averaged"] = self.score(self.dev)
            if dev["averaged"] > dev["latest"]:
                chosen = self.weights()
            self._load(latest)
        return {f"dev_{self.metric}": max(dev.values()), "dev": dev, **scores, "precision": self.precision}, chosen

    def save(self, checkpoint: Path) -> None:
        super().save(checkpoint)
        save_file(self.average | {"snapshots": torch.tensor(self.snapshots)}, checkpoint / "average.safetensors")

    def restore(self, checkpoint: Path) -> None:
        super().restore(checkpoint)
        self.average = read_tensors(checkpoint / "average.safetensors")
        self.snapshots = int(self.average.pop("snapshots"))

    def _load(self, weights: dict[str, Tensor]) -> None:
        self.model.load_state_dict(weights, strict=False)

    def _recalled(self) -> Sequence[Batch]:
        return self.train[:: max(sum(len(passage.labels) for passage in self.train) // RECALL_ROWS, 1)]


def write_weights(job: EncoderJob, weights: dict[str, Tensor], history: History, folder: Path) -> None:
    torch.manual_seed(job.seed)  # For the pooler, which a checkpoint may lack and nothing reads.
    reader, model = _build(job, bf16=False)
    model.load_state_dict(model.state_dict() | weights)
    reader.network.save_pretrained(folder)
    reader.tokenizer.save_pretrained(folder)
    record = {
        "identity": job.identity,
        "base": {"name": job.base.name, "revision": job.base.revision, "digest": job.base.digest},
        "corpus": job.manifest.corpus,
        **job.describe(),
        "epoch": best_epoch(history)["epoch"],
        "history": history,
        "seen": {split: stored.seen_in(job.manifest.split(split)) for split in ("train", "dev")},
    }
    readings = (reader.read([Turn(u.speaker, u.text) for u in d], job.context) for d in job.manifest.dialogues)
    if cuts := Counter(cut for reading in readings for cut in reading.cuts if cut):
        record["cut"] = cuts
    write_record(folder / stored.RECORD, stored.FORMAT_VERSION, record)
