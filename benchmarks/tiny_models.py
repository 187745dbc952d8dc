"""Models that cost almost nothing, so that a timing shows the platform's own cost. Their weights are random."""

from __future__ import annotations

from pathlib import Path

from erc_platform.pretrained import locate

WIDTH = 16
TINY_CLASSIFIER = [f"model.hidden_size={WIDTH}"]


def tiny_text(folder: Path) -> list[str]:
    """Writes an encoder with roberta-base's tokenizer and one thin layer, and returns the settings that name it."""
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    base = locate({"model": "FacebookAI/roberta-base"})["model"].path
    AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    shape = {"num_hidden_layers": 1, "num_attention_heads": 1, "hidden_size": WIDTH, "intermediate_size": WIDTH}
    AutoModel.from_config(AutoConfig.from_pretrained(base, **shape)).save_pretrained(folder)
    return [f"features.text.model={folder}", "features.text.layers=1"]
