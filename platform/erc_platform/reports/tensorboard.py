"""TensorBoard logs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from erc_platform.runs.metrics import dev_score, epoch_metric

FOLDER = "tensorboard"


def tagged(epoch: Mapping[str, Any]) -> dict[str, float]:
    return {"train/loss": epoch["loss"], f"dev/{epoch_metric(epoch)}": dev_score(epoch)}


def best_tag(metric: str) -> str:
    return f"dev/best_{metric}"


def write_board(folder: Path, history: Sequence[Mapping[str, Any]], settings: Mapping[str, Any] | None = None) -> None:
    """Adds the epochs that the folder's log lacks. `settings` are for the HParams tab, once the history is complete."""
    from tensorboardX import SummaryWriter
    from tensorboardX.summary import hparams

    folder.mkdir(parents=True, exist_ok=True)
    if len(history) == 1:  # What is there belongs to an abandoned run.
        for file in folder.glob("events.*.to.*"):
            file.unlink()
    logged = max((int(file.suffix[1:]) for file in folder.glob("events.*.to.*")), default=0)
    if logged >= len(history):
        return
    with SummaryWriter(str(folder), filename_suffix=f".to.{len(history):06}") as writer:
        for epoch in history[logged:]:
            for tag, value in tagged(epoch).items():
                writer.add_scalar(tag, value, epoch["epoch"])
        if settings:
            tag, best = best_tag(epoch_metric(history[0])), max(map(dev_score, history))
            plain = {
                key: value if isinstance(value, int | float | str) else str(value) for key, value in settings.items()
            }
            for summary in hparams(plain, {tag: best}):
                writer.file_writer.add_summary(summary)
            writer.add_scalar(tag, best, len(history))
