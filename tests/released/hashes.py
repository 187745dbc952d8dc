"""Every hash that names something stored, for a recipe on a fixed corpus. A model's name stands for its bytes."""

from pathlib import Path
from unittest import mock

from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.digests import digest
from erc_platform.features.gallery_job import gallery_jobs
from erc_platform.features.plan import in_order, model_names, plan
from erc_platform.pretrained import Pretrained
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.training.experiment import Experiment

DIALOGUES = tuple(
    tuple(
        Utterance(split, split, str(n), n, "AB"[n], f"Line {n}.", "xy"[n], "a.mp4", "a.mp4", n, n + 1.5, None, "1", "2")
        for n in range(2)
    )
    for split in SPLITS
)
MANIFEST = Manifest("fixed", "csv", ("x", "y"), DIALOGUES)


def hashes(recipe, store):
    features = in_order(recipe.features, recipe.features)
    models = {key: Pretrained(name, Path(store.root), digest(name), 0) for key, name in model_names(features).items()}
    found = {}
    for precision in ("bf16", "fp32"):
        with mock.patch.object(store, "missing", lambda method, dialogues: []):
            methods = {step.method.name: step.method for step in plan(features, models, DIALOGUES, store, precision)}
        for name, method in methods.items():
            found[name] = f"{method.folder} {found.get(name, method.stem(DIALOGUES[0]))}"
    for name in recipe.finetune:
        found[f"{name}'s encoder"] = EncoderJob.of(recipe, name, models[f"features.{name}.model"], MANIFEST).folder
    found |= {f"{name}'s gallery": job.folder for name, job in gallery_jobs(features, models, MANIFEST).items()}
    return found | {"run": Experiment(recipe, MANIFEST, store, methods).identity[:16]}
