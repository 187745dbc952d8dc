"""`erc finetune`: train a recipe's text encoders on the train split, and publish them as Weights."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from erc_platform import console, mirrors
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.survey import require_text
from erc_platform.errors import UserError
from erc_platform.features.leases import lease
from erc_platform.features.store import Store
from erc_platform.pretrained import Pretrained, locate
from erc_platform.recipe import Compute, Recipe, dump_recipe, override
from erc_platform.reports.terminal import show_weights
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.weights import Weights
from erc_platform.workflows.checks import capacity, check_folder, check_nodes, check_store, require_labels
from erc_platform.workflows.task import with_labels


def finetune(recipe: Recipe, manifest: Manifest, store: Store, out: Path | None = None, dry_run: bool = False) -> None:
    """A recipe with no `finetune` section has the encoders of its text input fine-tuned, with default settings."""
    check_store(store)
    manifest = with_labels(recipe, manifest)
    if not recipe.finetune:
        texts = [name for name in recipe.inputs.text if recipe.features[name].kind == "text"]
        recipe = override(recipe, {f"finetune.{name}": {} for name in texts})
    models = locate({f"features.{name}.model": recipe.features[name].models()["model"] for name in recipe.finetune})
    if not (jobs := encoder_jobs(recipe, models, manifest)):
        raise UserError(
            f"Recipe {recipe.name} has no pretrained encoder to fine-tune. Name one: features.text.model=..."
        )
    copies = {name: out / name if jobs.keys() - {name} else out for name in jobs} if out else {}
    for name, folder in copies.items():
        _check_copy(mirrors.fetch(folder), jobs[name])
    if dry_run:
        console.say(dump_recipe(recipe))
        todo = [name for name, job in jobs.items() if not store.weights(job.folder)]
        console.say(f"Encoders still to fine-tune: {', '.join(todo) or 'none'}")
        return

    for name, job in jobs.items():
        address = publish(job, store, recipe.compute)
        folder = locate({name: address})[name].path
        if name in copies:
            _copy(folder, copies[name])
            mirrors.publish(copies[name])
            folder, address = copies[name], str(copies[name])
        weights = Weights.at(folder)
        assert weights is not None
        show_weights(weights)
        console.say(f"Any recipe can name them: features.{name}.model={address}")


def encoder_jobs(recipe: Recipe, models: Mapping[str, Pretrained], manifest: Manifest) -> dict[str, EncoderJob]:
    """For the features among `models` that the recipe fine-tunes. A model that is already Weights is used as it is."""
    bases = {name: base for name in recipe.finetune if (base := models.get(f"features.{name}.model"))}
    jobs = {name: EncoderJob.of(recipe, name, b, manifest) for name, b in bases.items() if not Weights.at(b.path)}
    if jobs:
        require_labels(manifest)
        require_text(manifest.without_test(), "use a recipe that reads no text")
    return jobs


def publish(job: EncoderJob, store: Store, compute: Compute) -> str:
    """The name of the job's Weights in the store, trained first unless they are there. Rerunning resumes."""
    if address := store.weights(job.folder):
        return address
    with lease(store, job.folder, f"the encoder of features.{job.feature}"):
        return store.weights(job.folder) or _train(job, store, compute)


def _train(job: EncoderJob, store: Store, compute: Compute) -> str:
    from erc_platform.distributed.train import train_on_ray
    from erc_platform.training.checkpoints import Checkpoints
    from erc_platform.training.finetune import FineTune, write_weights

    pool = capacity(compute).workers()
    check_nodes(store, compute, [str(job.base.path)] if job.base.is_named_by_path else [])
    console.say(
        f"Fine-tuning {job.base.name} for features.{job.feature}, by {job.context} ({pool.size} on {pool.device}). "
        "To use it frozen instead, set finetune=null.",
        stderr=True,
    )
    checkpoints = Checkpoints(store, name := f"finetune-{job.folder}", compute.checkpoint_seconds)
    weights, history = train_on_ray(partial(FineTune, job), checkpoints, pool)
    with tempfile.TemporaryDirectory() as folder:
        write_weights(job, weights, history, Path(folder))
        address = store.put_weights(job.folder, Path(folder))
    store.clear_scratch(name)
    return address


def _check_copy(folder: Path, job: EncoderJob) -> None:
    check_folder(folder, "--out")
    if folder.is_dir() and any(folder.iterdir()):
        present = Weights.at(folder)
        if not present or present.record["identity"] != job.identity:
            raise UserError(f"{folder} holds {'other Weights' if present else 'files'} already. Choose another --out.")


def _copy(source: Path, folder: Path) -> None:
    if not Weights.at(folder):
        folder = folder.resolve()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as staging:
            shutil.copytree(source, Path(staging, "weights")).replace(folder)
