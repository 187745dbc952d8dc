"""`erc finetune`: train a recipe's text encoders on the train split, and publish them as Weights."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from erc_platform import progress
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.survey import require_text
from erc_platform.errors import UserError
from erc_platform.features.graph import FeatureGraph
from erc_platform.features.leases import lease
from erc_platform.features.store import Store
from erc_platform.hardware.gpu import release_memory
from erc_platform.io.outputs import Output
from erc_platform.pretrained import locate
from erc_platform.pretrained.weights import Weights
from erc_platform.recipe import Compute, Recipe, dump_recipe, override
from erc_platform.reports.tables import weights_table
from erc_platform.results import Block, Result
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.workflows.checks import capacity, check_folder, check_store, require_labels
from erc_platform.workflows.corpus_fit import with_labels, with_metric
from erc_platform.workflows.launch import train_one

LOW_UTILISATION = 0.7
"""If a fine-tuning's workers can be busy for less than this share of the time, the user is told."""


@dataclass(frozen=True)
class FinetuneResult(Result):
    """`weights` has, by feature, the path or URI that any recipe can give as that feature's `model`."""

    weights: Mapping[str, str]
    details: Sequence[Block] = field(repr=False)

    def blocks(self) -> Iterable[Block]:
        names = (f"Any recipe can name them: features.{name}.model={at}" for name, at in self.weights.items())
        return [*self.details, *names]


def finetune(
    recipe: Recipe, manifest: Manifest, store: Store, out: Output | None = None, dry_run: bool = False
) -> FinetuneResult:
    """A recipe with no `finetune` section has the encoders of its text input fine-tuned, with default settings."""
    check_store(store)
    manifest = with_labels(recipe, manifest)
    if not recipe.finetune:
        texts = [name for name in recipe.inputs.text if recipe.features[name].kind == "text"]
        recipe = override(recipe, {f"finetune.{name}": {} for name in texts})
    recipe = with_metric(recipe, manifest)
    graph = FeatureGraph(recipe.features, recipe.finetune)
    graph.locate_models()
    if not (jobs := encoder_jobs(recipe, graph, manifest)):
        raise UserError(
            f"Recipe {recipe.name} has no pretrained encoder to fine-tune. Name one: features.text.model=..."
        )
    copies = {name: out / name if jobs.keys() - {name} else out for name in jobs} if out else {}
    for name, copy in copies.items():
        _check_copy(copy.fetch(), jobs[name])
    if dry_run:
        todo = [name for name, job in jobs.items() if not store.weights(job.folder)]
        return FinetuneResult({}, [dump_recipe(recipe), f"Encoders still to fine-tune: {', '.join(todo) or 'none'}"])
    if recipe.compute.gpus:
        capacity(recipe.compute)

    addresses, tables = {}, []
    for name, job in jobs.items():
        addresses[name] = train_encoder(job, store, recipe.compute)
        weights = Weights.at(locate({name: addresses[name]})[name].path)
        assert weights is not None
        if name in copies:
            _copy(weights.folder, copies[name])
            addresses[name] = str(copies[name])
        tables.append(weights_table(weights))
        for reason, count in weights.record.get("cut", {}).items():
            progress.note(f"Not read to the end in {count} train or dev rows: {reason}")
    return FinetuneResult(addresses, tables)


def encoder_jobs(recipe: Recipe, graph: FeatureGraph, manifest: Manifest) -> dict[str, EncoderJob]:
    """For the graph's features that the recipe fine-tunes. A model that is already Weights is used as it is."""
    bases = {name: graph.models[name]["model"] for name in recipe.finetune if name in graph.models}
    jobs = {name: EncoderJob.of(recipe, name, b, manifest) for name, b in bases.items() if not Weights.at(b.path)}
    if jobs:
        require_labels(manifest)
        require_text(manifest.without_test(), "use a recipe that reads no text")
    return jobs


def train_encoder(job: EncoderJob, store: Store, compute: Compute) -> str:
    """The name of the job's Weights in the store, trained first unless they are there. Rerunning resumes."""
    if address := store.weights(job.folder):
        return address
    with lease(store, job.folder, f"the encoder of features.{job.feature}"):
        address = store.weights(job.folder) or _train(job, store, compute)
    release_memory("cpu")
    return address


def _train(job: EncoderJob, store: Store, compute: Compute) -> str:
    from erc_platform.training.encoder import EncoderTrainer
    from erc_platform.training.encoder_models import write_weights

    progress.note(f"To use {job.base.name} frozen, and not fine-tune it, set finetune=null.")
    if compute.workers > 1:
        _note_idle_workers(job, compute.workers)
    title = f"Fine-tuning {job.base.name} for features.{job.feature}, by {job.context}"
    name, files = f"finetune-{job.folder}", [str(job.base.path)] * job.base.is_named_by_path
    weights, history = train_one(title, partial(EncoderTrainer, job), job.settings.epochs, store, name, compute, files)
    with tempfile.TemporaryDirectory() as folder:
        write_weights(job, weights, history, Path(folder))
        address = store.put_weights(job.folder, Path(folder))
    store.clear_scratch(name)
    return address


def _note_idle_workers(job: EncoderJob, workers: int) -> None:
    """The batch is not enlarged for them, since the Weights must not depend on the number of workers."""
    from erc_platform.training.encoder import greatest_speedup

    speedup = greatest_speedup(job, workers)
    if speedup < LOW_UTILISATION * workers:
        progress.note(
            f"{workers} workers can be at most {speedup:.1f} times as fast as one, since a step holds few passages. "
            f"Raise finetune.{job.feature}.batch_tokens from {job.settings.batch_tokens}, or use fewer workers."
        )


def _check_copy(copy: Output, job: EncoderJob) -> None:
    check_folder(copy, "--out")
    if copy.glob("*"):
        present = Weights.at(copy.path)
        if not present or present.record["identity"] != job.identity:
            raise UserError(f"{copy} holds {'other Weights' if present else 'files'} already. Choose another --out.")


def _copy(source: Path, copy: Output) -> None:
    if not Weights.at(copy.path):
        folder = copy.path.resolve()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as staging:
            shutil.copytree(source, Path(staging, "weights")).replace(folder)
    copy.publish()
