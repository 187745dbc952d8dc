"""`erc extract`: bring the store up to date with a recipe's features."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from textwrap import shorten

from erc_platform import console
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.survey import require_media, require_text, require_tracks
from erc_platform.errors import UserError
from erc_platform.extractors.runtime import Precision, best_precision
from erc_platform.features.coverage import Coverage
from erc_platform.features.gallery_job import GalleryJob, gallery_jobs
from erc_platform.features.plan import Pass, in_order, model_names, plan
from erc_platform.features.store import Store
from erc_platform.gpu import local_device
from erc_platform.media import Segment
from erc_platform.pretrained import Pretrained, locate
from erc_platform.recipe import Compute, Recipe, dump_recipe
from erc_platform.reports.terminal import show_coverage, show_cuts, show_work
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.workflows.checks import capacity, check_nodes, check_store
from erc_platform.workflows.finetune import encoder_jobs, publish
from erc_platform.workflows.task import with_labels, with_media, without


@cache
def _cluster_precision(compute: Compute) -> Precision:
    return capacity(compute).precision()


@cache
def _local_precision() -> Precision:
    return best_precision(local_device())


@dataclass(frozen=True)
class Extraction:
    """A recipe's features over a manifest, checked and planned but not yet computed."""

    recipe: Recipe
    corpus: Manifest
    manifest: Manifest
    """The part of the corpus to extract, with its digests."""
    store: Store
    names: Sequence[str]
    models: Mapping[str, Pretrained]
    passes: Sequence[Pass]
    waiting: Mapping[str, EncoderJob | GalleryJob]
    """The features whose Weights are still to be made. They have no pass yet, and nor has what reads them."""
    computed: Counter[str] = field(default_factory=Counter)
    """By feature, the rows that this command has computed so far."""

    @classmethod
    def plan(
        cls,
        recipe: Recipe,
        corpus: Manifest,
        store: Store,
        only: Sequence[str] = (),
        limit: int | None = None,
        dry_run: bool = False,
    ) -> Extraction:
        check_store(store)
        features = in_order(recipe.features, only or recipe.inputs.names())
        media = [medium for medium in MEDIA if any(medium in extractor.reads for extractor in features.values())]
        for medium in media:
            require_media(corpus, medium)
        if any("text" in extractor.reads for extractor in features.values()):
            require_text(corpus, without(recipe, corpus, "text"))
        manifest = replace(corpus, dialogues=corpus.dialogues[:limit]).with_digests(media)
        for medium in media:
            require_tracks(manifest, medium, without(recipe, corpus, medium))
        compute = recipe.compute
        if compute.gpus and not dry_run:
            capacity(compute)
        models = locate(model_names(features))
        jobs: dict[str, EncoderJob | GalleryJob] = {**encoder_jobs(recipe, models, corpus)}
        jobs |= gallery_jobs(features, models, manifest)
        published = {name: address for name, job in jobs.items() if (address := store.weights(job.folder))}
        models |= locate({f"features.{name}.{features[name].pretrained[0]}": at for name, at in published.items()})
        waiting = {name: job for name, job in jobs.items() if name not in published}

        hardware = _local_precision if dry_run else lambda: _cluster_precision(compute)
        precision = hardware if compute.precision == "auto" else compute.precision
        ready = {
            name: extractor for name, extractor in features.items() if not waiting.keys() & in_order(features, [name])
        }
        passes = plan(ready, models, manifest.dialogues, store, precision)
        return cls(recipe, corpus, manifest, store, list(features), models, passes, waiting)

    def without(self, names: Sequence[str]) -> Extraction:
        waiting = {name: job for name, job in self.waiting.items() if name not in names}
        return replace(self, names=[name for name in self.names if name not in names], waiting=waiting)

    def with_weights(self) -> Extraction:
        """Makes the Weights that it waits for, and plans their features too."""
        if not self.waiting:
            return self
        for job in self.waiting.values():
            if isinstance(job, EncoderJob):
                publish(job, self.store, self.recipe.compute)
            elif not self.store.weights(job.folder):
                if job.train:
                    self._complete()
                names = ", ".join(job.publish(self.store))
                console.say(f"The gallery knows {shorten(names, 200) or 'nobody'}", stderr=True)
        planned = self.plan(self.recipe, self.corpus, self.store, self.names, len(self.manifest.dialogues))
        return replace(planned, computed=self.computed)

    def show(self) -> None:
        console.say(dump_recipe(self.recipe))
        show_work(self.passes, self.manifest)
        for name, job in self.waiting.items():
            console.say(f"Still to do for {name}: {job.task}, then extract every dialogue")

    def run(self, quiet_if_done: bool = False) -> list[Coverage]:
        self._complete()
        coverages = [Coverage.of(step.method, self.manifest, self.store) for step in self.passes]
        if self.computed or not quiet_if_done:
            show_coverage(coverages, self.computed, self.store.uri)
        show_cuts(coverages)
        return coverages

    def _complete(self) -> None:
        """An earlier recipe, or another job, may have done some of the work since it was planned."""
        self.store.check_writable()
        left = [Pass(step.method, self.store.missing(step.method, step.todo)) for step in self.passes]
        if work := [step for step in left if step.todo]:
            check_nodes(self.store, self.recipe.compute, _files_read(work))
        for step in left:
            self.store.create(step.method)
            self.store.make_current(step.method, self.manifest.dialogues)
        if work:
            from erc_platform.distributed.extract import run_passes

            run_passes(work, self.store, lambda: capacity(self.recipe.compute))
            self.computed.update({step.method.name: sum(map(len, step.todo)) for step in work})


def _files_read(passes: Sequence[Pass]) -> list[str]:
    """The models that are named by a path, and one clip of each folder, up to a few dozen."""
    models = [m for step in passes for m in step.method.models.values() if m.is_named_by_path]
    inputs = (value for step in passes for d in step.todo for u in d for value in step.method.inputs(u).values())
    clips = {value.path.rpartition("/")[0]: value.path for value in inputs if isinstance(value, Segment)}
    return [*(str(model.path) for model in models), *list(clips.values())[:: len(clips) // 50 + 1]]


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
        elif limit and (left_out := [name for name, job in extraction.waiting.items() if isinstance(job, EncoderJob)]):
            extraction.without(left_out).with_weights().run()
            for name in left_out:
                console.say(f"--limit left out {name}, whose encoder is not fine-tuned yet. Run `erc finetune` first.")
        else:
            extraction.with_weights().run()
