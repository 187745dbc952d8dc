"""An epoch of roberta-base by utterance: `erc finetune` against Transformers' `Trainer` with length grouping."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import last_rows
from benchmarks.measure import ERC, OUR_ALLOCATOR, Cost, as_command, compare, measured
from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.extractors.inference.runtime import best_precision
from erc_platform.pretrained import locate
from erc_platform.recipe import FineTuning

MODEL = "FacebookAI/roberta-base"


def run(options: Namespace, folder: Path) -> None:
    corpus, costs = load_corpus(options.text), dict[str, list[Cost]](Trainer=[], erc=[])
    for name, rows in (("token", 10), ("whole", options.utterances)):
        train, dev = last_rows(corpus.split("train"), rows), last_rows(corpus.split("dev"), rows // 9)
        write_manifest(replace(corpus, dialogues=train.dialogues + dev.dialogues), data := folder / f"{name}.parquet")
        settings = [f"features.text.model={MODEL}", "finetune.text={epochs: 1, averaging: 0}", "compute.gpus=0"]
        costs["erc"].append(
            measured([*ERC, "finetune", "m2er-text-small", "--data", data, "--store", folder, *settings])
        )
        costs["Trainer"].append(measured(as_command(with_trainer, data, folder / name), OUR_ALLOCATOR))
    title = f"An epoch on {sum(map(len, train.dialogues)):,} utterances, with the dev score"
    compare(title, {name: (whole, start) for name, (start, whole) in costs.items()})


def with_trainer(data: str, out: str) -> None:
    """As the product trains: frozen embeddings, the same number of updates, and the hardware's best precision."""
    import transformers

    corpus, folder = load_corpus(data), locate({"model": MODEL})["model"].path
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=len(corpus.labels))
    model.roberta.embeddings.requires_grad_(False)
    train, dev = (
        [{**tokenizer(u.text), "labels": corpus.labels.index(u.label)} for u in corpus.split(split) if u.label]
        for split in ("train", "dev")
    )
    batch = round(FineTuning().batch_tokens * len(train) / sum(len(row["input_ids"]) for row in train))
    settings = transformers.TrainingArguments(
        out,
        num_train_epochs=1,
        per_device_train_batch_size=batch,
        per_device_eval_batch_size=32,
        train_sampling_strategy="group_by_length",
        eval_strategy="epoch",
        save_strategy="epoch",
        optim="adamw_torch_fused",
        bf16=best_precision("cpu") == "bf16",
        use_cpu=True,
        report_to="none",
    )
    transformers.Trainer(model, settings, train_dataset=train, eval_dataset=dev, processing_class=tokenizer).train()
