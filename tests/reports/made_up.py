"""Run folders with made-up predictions, so that a report has something to read."""

import numpy as np
import pyarrow as pa
import torch

from erc_platform.corpora.targets import Targets
from erc_platform.io.outputs import Output
from erc_platform.recipe import load_recipe
from erc_platform.runs.metrics import score
from erc_platform.runs.run import write_run

LABELS = ["calm", "=1+1", "<b>R&D_50%</b>|"]
TARGETS = Targets(tuple(LABELS))
TEXTS = ["NA", "007", '</script><img src=x onerror="document.title=1">', "two\nlines 🙂", "=1+1"]


def rows(dialogues=40):
    random = np.random.default_rng(0)
    return [
        {
            "split": split,
            "dialogue_id": f"{split}_{dialogue}",
            "utterance_id": str(turn),
            "speaker": str(random.choice(["A", "B", "<i>"])),
            "text": str(random.choice(TEXTS)),
            "label": None if random.random() < 0.1 else LABELS[random.choice(3, p=[0.6, 0.3, 0.1])],
        }
        for split in ("dev", "test")
        for dialogue in range(dialogues)
        for turn in range(random.integers(1, 9))
    ]


def truth(table):
    return np.array([LABELS.index(row["label"]) if row["label"] else -1 for row in table])


def guesses(table, skill, seed):
    logits = np.random.default_rng(seed).normal(size=(len(table), 3)) + skill * np.eye(3)[truth(table)]
    return torch.from_numpy(logits).softmax(dim=1).numpy()


def write_system(folder, skill, seeds=3, dialogues=40, overrides=()):
    table = pa.Table.from_pylist(listed := rows(dialogues))
    for seed in range(seeds):
        shares = guesses(listed, skill, [seed, int(100 * skill)])
        predictions = table.drop_columns(["speaker", "text"]).to_pydict()
        predictions["predicted"] = [LABELS[n] for n in shares.argmax(axis=1)]
        predictions |= {f"p_{label}": shares[:, n] for n, label in enumerate(LABELS)}
        splits = {split: np.array(predictions["split"]) == split for split in ("dev", "test")}
        statuses = {split: {"ok": int(where.sum()) - 1, "absent": 1} for split, where in splits.items()}
        record = {
            "identity": str(seed),
            "corpus": "made-up",
            "protocol": "",
            "labels": LABELS,
            "dialogues": {"dev": dialogues, "test": dialogues},
            "inputs": {"text": [{"name": "text", "size": 1}]},
            "features": {"text": {"kind": "text", "models": {"model": {"name": "some/encoder"}}, "rows": statuses}},
            "epoch": 2,
            "history": [{"epoch": n, "loss": 1 / n, "dev_weighted_f1": 0.5 - abs(n - 2) / 9} for n in (1, 2, 3)],
        }
        metrics = {split: score(truth(listed)[w], shares.argmax(axis=1)[w], TARGETS) for split, w in splits.items()}
        recipe = load_recipe("m2er-text", [f"train.seed={seed}", f"name={folder.name}", *overrides])
        said = table.drop_columns("label")
        write_run(Output(folder) / f"seed-{seed}", recipe, record, {}, said, pa.table(predictions), metrics)
    return folder
