"""`erc extract`: bring the store up to date with a recipe's features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from erc_platform import console
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.survey import require_media
from erc_platform.errors import UserError
from erc_platform.extractors.runtime import Precision, best_precision
from erc_platform.features.coverage import Coverage
from erc_platform.features.plan import Pass, in_order, model_names, plan
from erc_platform.features.store import Store
from erc_platform.pretrained import Pretrained, locate
from erc_platform.recipe import Compute, Recipe, dump_recipe
from erc_platform.reports.terminal import show_coverage, show_work
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.workflows.checks import capacity, check_store
from erc_platform.workflows.finetune import encoder_jobs, publish
from erc_platform.workflows.task import with_labels, with_media


@cache
def _cluster_precision(compute: Compute) -> Precision:
    return capacity(compute).precision()


def _local_precision() -> Precision:
    import torch

    return best_precision("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Extraction:
    """A recipe's features over a manifest, checked and planned but not yet computed."""

    recipe: Recipe
    manifest: Manifest
    store: Store
    names: Sequence[str]
    models: Mapping[str, Pretrained]
    passes: Sequence[Pass]
    waiting: Mapping[str, EncoderJob]
    """The features that have no pass yet, since their encoders are still to be fine-tuned."""

    @classmethod
    def plan(
        cls,
        recipe: Recipe,
        manifest: Manifest,
        store: Store,
        only: Sequence[str] = (),
        limit: int | None = None,
        dry_run: bool = False,
    ) -> Extraction:
        check_store(store)
        features = in_order(recipe.features, only or recipe.inputs.names())
        media = [medium for medium in MEDIA if any(medium in extractor.fields for extractor in features.values())]
        for medium in media:
            require_media(manifest, medium)
        compute = recipe.compute
        if compute.gpus and not dry_run:
            capacity(compute)
        models = locate(model_names(features))
        jobs = encoder_jobs(recipe, models, manifest)
        published = {name: address for name, job in jobs.items() if (address := store.weights(job.folder))}
        models |= locate({f"features.{name}.model": address for name, address in published.items()})
        waiting = {name: job for name, job in jobs.items() if name not in published}

        manifest = replace(manifest, dialogues=manifest.dialogues[:limit]).with_digests(media)
        hardware = _local_precision if dry_run else lambda: _cluster_precision(compute)
        precision = hardware if compute.precision == "auto" else compute.precision
        ready = {name: extractor for name, extractor in features.items() if name not in waiting}
        passes = plan(ready, models, manifest.dialogues, store, precision)
        return cls(recipe, manifest, store, list(features), models, passes, waiting)

    def finetuned(self) -> Extraction:
        """Fine-tunes the encoders that it waits for, and plans their features too."""
        for job in self.waiting.values():
            publish(job, self.store, self.recipe.compute)
        return self.plan(self.recipe, self.manifest, self.store, self.names) if self.waiting else self

    def show(self) -> None:
        console.say(dump_recipe(self.recipe))
        show_work(self.passes, self.manifest)
        for name, job in self.waiting.items():
            console.say(f"Still to do for {name}: fine-tune {job.base.name}, then extract every dialogue")

    def run(self, quiet_if_done: bool = False) -> list[Coverage]:
        self.store.check_writable()
        done = []
        for step in self.passes:
            # An earlier recipe of this job, or another job, may have done some since the plan was made.
            done.append(Pass(step.method, self.store.missing(step.method, step.todo)))
            self.store.create(step.method)
            self.store.make_current(step.method, self.manifest.dialogues)
            if done[-1].todo:
                from erc_platform.distributed.extract import run_pass

                run_pass(done[-1], self.store, capacity(self.recipe.compute))
        coverages = [Coverage.of(step.method, self.manifest, self.store) for step in self.passes]
        if any(step.todo for step in done) or not quiet_if_done:
            show_coverage(done, coverages, self.store.uri)
        return coverages


def extract(
    recipes: Sequence[Recipe],
    manifest: Manifest,
    store: Store,
    only: Sequence[str] = (),
    limit: int | None = None,
    dry_run: bool = False,
) -> None:
    """Every recipe is checked before the first is run. `limit` keeps the first so many dialogues."""
    known = dict.fromkeys(name for recipe in recipes for name in recipe.features)
    if unknown := [name for name in only if name not in known]:
        raise UserError(f"--only {unknown[0]} is not a feature of the recipe. Choose from: {', '.join(known)}.")
    extractions = [
        Extraction.plan(recipe, with_labels(recipe, manifest), store, wanted, limit, dry_run)
        for recipe in (recipes if only else [with_media(recipe, manifest) for recipe in recipes])
        if (wanted := [name for name in only if name in recipe.features] if only else recipe.inputs.names())
    ]
    for extraction in extractions:
        if dry_run:
            extraction.show()
        elif limit:
            extraction.run()
            for name in extraction.waiting:
                console.say(f"--limit left out {name}, whose encoder is not fine-tuned yet. Run `erc finetune` first.")
        else:
            extraction.finetuned().run()
