"""`erc extract`: bring the store up to date with a recipe's features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from erc_platform import console
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.survey import require_media
from erc_platform.errors import UserError
from erc_platform.extractors.runtime import Precision, best_precision
from erc_platform.features.coverage import Coverage
from erc_platform.features.plan import Pass, in_order, model_names, plan
from erc_platform.features.store import Store
from erc_platform.pretrained import locate
from erc_platform.recipe import Compute, Recipe, dump_recipe
from erc_platform.reports.tables import show_coverage, show_work
from erc_platform.workflows.outputs import check_folder

if TYPE_CHECKING:
    from erc_platform.distributed.capacity import Capacity


def capacity(compute: Compute) -> Capacity:
    """Connects to Ray, which is imported only here."""
    from erc_platform.distributed.capacity import Capacity

    return Capacity.of_cluster(compute)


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
    passes: Sequence[Pass]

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
        if "://" not in store.uri:
            check_folder(Path(store.uri), "--store")
        features = in_order(recipe.features, only or recipe.inputs.names())
        media = [medium for medium in MEDIA if any(medium in extractor.reads for extractor in features.values())]
        for medium in media:
            require_media(manifest, medium)
        compute = recipe.compute
        if compute.gpus and not dry_run:
            capacity(compute)
        models = locate(model_names(features))
        manifest = replace(manifest, dialogues=manifest.dialogues[:limit]).with_digests(media)
        hardware = _local_precision if dry_run else lambda: _cluster_precision(compute)
        precision = hardware if compute.precision == "auto" else compute.precision
        return cls(recipe, manifest, store, plan(features, models, manifest.dialogues, store, precision))

    def show(self) -> None:
        console.say(dump_recipe(self.recipe))
        show_work(self.passes, self.manifest)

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
        Extraction.plan(recipe, manifest, store, wanted, limit, dry_run)
        for recipe in recipes
        if (wanted := [name for name in only if name in recipe.features] if only else recipe.inputs.names())
    ]
    for extraction in extractions:
        if dry_run:
            extraction.show()
        else:
            extraction.run()
