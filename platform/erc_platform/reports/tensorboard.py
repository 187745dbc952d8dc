"""TensorBoard logs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

FOLDER = "tensorboard"
TAGS = {"loss": "train/loss", "dev_weighted_f1": "dev/weighted_f1"}
BEST = "dev/best_weighted_f1"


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
            for name, tag in TAGS.items():
                writer.add_scalar(tag, epoch[name], epoch["epoch"])
        if settings:
            best = max(epoch["dev_weighted_f1"] for epoch in history)
            plain = {
                key: value if isinstance(value, int | float | str) else str(value) for key, value in settings.items()
            }
            for summary in hparams(plain, {BEST: best}):
                writer.file_writer.add_summary(summary)
            writer.add_scalar(BEST, best, len(history))
