"""Builds the classifier that fine-tuning trains, and stores what it has learnt."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM, AutoModelForMaskedLM

from erc_models.encoder import QueryClassifier, UtteranceClassifier, upper_layers
from erc_platform.corpora.dialogues import Dialogue
from erc_platform.corpora.seen_records import seen_record
from erc_platform.errors import loading
from erc_platform.extractors.base import Turn
from erc_platform.extractors.inference.hugging_face import load_network
from erc_platform.extractors.text.networks import check_text_network, load_headless, text_network
from erc_platform.extractors.text.passages import Reader
from erc_platform.io.records import write_record
from erc_platform.pretrained import weights as stored
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.training.trainer import History, best_epoch

MOST_TOKENS_TO_A_CHARACTER = 20
"""UTF-8 has up to four bytes to one, and a tokenizer's normalisation may spell it out."""


def _loading(job: EncoderJob) -> AbstractContextManager[None]:
    """Many checkpoints have no language-model head, which only a query needs."""
    key = f"features.{job.feature}"
    return loading(key, "text", [job.base.name], f"set {key}.pooling=mean" if job.pooling == "query" else "")


def open_reader(job: EncoderJob) -> Reader:
    folder = job.base.on_this_node()
    with _loading(job):
        return Reader(folder, job.max_tokens, job.max_windows, job.context, job.pooling, job.queries)


def _language_model_class(reader: Reader) -> Any:
    """Chooses the class whose head answers the queries. It is None if a new linear layer is to be trained instead."""
    if reader.position == "mask":
        return AutoModelForMaskedLM
    config = reader.config
    if reader.position != "last" or type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return None
    # A decoder that was saved as `MistralModel`, say, has no output layer, unless that is its embedding table.
    saved_without_head = any(
        not name.endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration")) for name in config.architectures or ()
    )
    if saved_without_head and not getattr(config, "tie_word_embeddings", False):
        return None
    return AutoModelForCausalLM


def build_classifier(job: EncoderJob, reader: Reader, device: torch.device, bf16: bool) -> UtteranceClassifier:
    folder, settings, lora = job.base.on_this_node(), job.settings, job.settings.lora
    language_model_class = _language_model_class(reader)
    # Weights that are trained themselves stay in fp32.
    options: dict[str, Any] = {"bf16": bf16 and bool(lora), "four_bit_on": device if lora and lora.four_bit else None}
    with _loading(job):
        if language_model_class:
            loaded = load_network(language_model_class, folder, **options)
        else:
            loaded = load_headless(folder, **options)
        network = text_network(loaded)
        layers = upper_layers(network, settings.frozen_layers)
        loaded.requires_grad_(False)
        if lora:
            from erc_platform.extractors.text.adapters import add_adapter

            add_adapter(network, layers, dict(lora))
        for layer in () if lora else layers:
            layer.requires_grad_(True)
        if settings.gradient_checkpointing:
            loaded.gradient_checkpointing_enable({"use_reentrant": False})
            loaded.disable_input_require_grads()
        check_text_network(network.to(device).eval(), reader, layers=1)
    if not language_model_class:
        return UtteranceClassifier(network, len(job.manifest.labels), reader.position, bf16).to(device)
    words = [reader.tokens(f" {label.lower().replace('_', ' ')}") for label in job.manifest.labels]
    return QueryClassifier(loaded, network, words, reader.position, bf16).to(device)


def _maybe_cut(job: EncoderJob, reader: Reader) -> Iterator[Dialogue]:
    """The dialogues with a line that is long enough to be worth counting its tokens again."""
    safe = reader.max_tokens * job.max_windows / MOST_TOKENS_TO_A_CHARACTER
    return (d for d in job.manifest.dialogues if any(len(u.speaker) + len(u.text) + 2 > safe for u in d))


def write_weights(job: EncoderJob, weights: dict[str, Tensor], history: History, folder: Path) -> None:
    reader = open_reader(job)
    learnt = {name.removeprefix("network."): value for name, value in weights.items() if name.startswith("network.")}
    folder.mkdir(parents=True, exist_ok=True)
    if job.settings.lora:
        from erc_platform.extractors.text.adapters import write_adapter

        write_adapter(learnt, dict(job.settings.lora), job.base.name, folder)
    else:
        torch.manual_seed(job.seed)  # For the pooler, which a checkpoint may lack and nothing reads.
        whole = load_headless(job.base.on_this_node())
        network = text_network(whole)
        network.load_state_dict(network.state_dict() | learnt)
        whole.save_pretrained(folder)
        reader.tokenizer.save_pretrained(folder)
    record = {
        "identity": job.identity,
        "base": {"name": job.base.name, "revision": job.base.revision, "digest": job.base.digest},
        "corpus": job.manifest.corpus,
        **job.describe(),
        "epoch": best_epoch(history)["epoch"],
        "history": history,
        "seen": seen_record(job.manifest, ("train", "dev")),
    }
    readings = (reader.read([Turn(u.speaker, u.text) for u in d]) for d in _maybe_cut(job, reader))
    if cuts := Counter(cut for reading in readings for cut in reading.cuts if cut):
        record["cut"] = cuts
    write_record(folder / stored.RECORD, stored.FORMAT_VERSION, record)
