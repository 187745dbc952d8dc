"""Every hash that names something stored, for a recipe on a fixed corpus. A model's name stands for its bytes."""

from pathlib import Path
from unittest import mock

from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.features.gallery import gallery_jobs
from erc_platform.features.graph import FeatureGraph
from erc_platform.io.digests import digest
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
    found = {}
    for precision in ("bf16", "fp32"):
        graph = FeatureGraph(recipe.features, recipe.features)
        for name, extractor in graph.extractors.items():
            graph.models[name] = {
                f: Pretrained(m, Path(store.root), digest(m), 0) for f, m in extractor.models().items()
            }
        with mock.patch.object(store, "missing", lambda spec, dialogues: []):
            specs = {name: task.spec for name, task in graph.plan(DIALOGUES, store, precision).items()}
        for name, spec in specs.items():
            found[name] = f"{spec.folder} {found.get(name, spec.stem(DIALOGUES[0]))}"
    for name in recipe.finetune:
        found[f"{name}'s encoder"] = EncoderJob.of(recipe, name, graph.models[name]["model"], MANIFEST).folder
    found |= {f"{name}'s gallery": job.folder for name, job in gallery_jobs(graph, MANIFEST).items()}
    return found | {"run": Experiment(recipe, MANIFEST, store, specs).identity[:16]}
