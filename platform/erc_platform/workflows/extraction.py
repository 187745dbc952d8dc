"""Checks that a corpus can feed a recipe's features, and brings the store up to date with them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

from erc_platform import progress
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.survey import require_media, require_text, require_tracks
from erc_platform.extractors.inference.runtime import Precision, roughest_precision
from erc_platform.features.coverage import Coverage
from erc_platform.features.gallery import gallery_jobs
from erc_platform.features.graph import FeatureGraph, FeatureTask
from erc_platform.features.store import Store
from erc_platform.hardware.gpu import local_device
from erc_platform.io.digests import hash_here
from erc_platform.io.locations import Location
from erc_platform.io.media import Segment
from erc_platform.recipe import Recipe, dump_recipe
from erc_platform.reports.tables import coverage_table, work_table
from erc_platform.results import Block
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.workflows.checks import capacity, check_nodes, check_store
from erc_platform.workflows.corpus_fit import without
from erc_platform.workflows.finetune import encoder_jobs, train_encoder
from erc_platform.workflows.launch import has_cluster

HASHED_ON_WORKERS_FROM = 64


class Extraction:
    """Making one checks the input and plans the work. Nothing is computed until `build_artifacts` or `run`."""

    def __init__(
        self,
        recipe: Recipe,
        corpus: Manifest,
        store: Store,
        only: Sequence[str] = (),
        limit: int | None = None,
        dry_run: bool = False,
    ) -> None:
        check_store(store)
        self.store, self.dry_run, self._only = store, dry_run, only
        self._counted: set[str] = set()
        """The folders of the features whose cuts have been noted."""
        graph = FeatureGraph(recipe.features, only or recipe.inputs.names())
        for medium in (media := graph.reads(MEDIA)):
            require_media(corpus, medium)
        if graph.reads(["text"]):
            require_text(corpus, without(recipe, corpus, "text"))
        manifest = replace(corpus, dialogues=corpus.dialogues[:limit]).with_digests(media, hash_media)
        for medium in media:
            require_tracks(manifest, medium, without(recipe, corpus, medium))
        if recipe.compute.gpus and not dry_run:
            capacity(recipe.compute)
        self._begin(recipe, corpus, manifest)

    def resplit(self, recipe: Recipe, corpus: Manifest) -> Extraction:
        """For the same rows and features with another seed or other splits, and so with artifacts of its own.

        The files are not checked or hashed again.
        """
        other = copy(self)
        other._begin(recipe, corpus, corpus.with_digests_of(self.manifest))
        return other

    def _begin(self, recipe: Recipe, corpus: Manifest, manifest: Manifest) -> None:
        self.recipe, self.corpus = recipe, corpus
        self.manifest = manifest
        """The part of the corpus to extract, with its digests."""
        self.graph = graph = FeatureGraph(recipe.features, self._only or recipe.inputs.names())
        graph.locate_models()
        graph.unbuilt = {**encoder_jobs(recipe, graph, corpus), **gallery_jobs(graph, self.manifest)}
        self.computed = Counter[str]()
        """By feature, the rows that have been computed so far."""
        self._coverages: list[Coverage] | None = None
        self._plan()

    @cached_property
    def _hardware_precision(self) -> Precision:
        return roughest_precision(local_device()) if self.dry_run else capacity(self.recipe.compute).precision()

    def _plan(self) -> None:
        chosen = self.recipe.compute.precision
        precision = (lambda: self._hardware_precision) if chosen == "auto" else chosen
        self.graph.plan(self.manifest.dialogues, self.store, precision)

    def build_artifacts(self, quick_only: bool = False) -> None:
        """Makes the Weights that features wait for, and adds those features' tasks."""
        if artifacts := [each for each in self.graph.unbuilt.values() if each.is_quick or not quick_only]:
            for artifact in artifacts:
                if not self.store.weights(artifact.folder):
                    artifact.build(self.store, self)
            self._plan()

    def train_encoder(self, job: EncoderJob) -> None:
        train_encoder(job, self.store, self.recipe.compute)

    def can_join(self, other: Extraction) -> bool:
        """A dialogue holds the digests of the media that its recipe reads, and of no others."""
        return self.recipe.compute == other.recipe.compute and self.graph.reads(MEDIA) == other.graph.reads(MEDIA)

    def compute_features(self) -> None:
        compute_together([self])

    def run(self) -> list[Coverage]:
        """Computes what is missing, and counts each feature's rows by status. A second call does neither again."""
        if self._coverages is None:
            self.compute_features()
            specs = [task.spec for task in self.graph.tasks.values()]
            self._coverages = [Coverage.of(spec, self.manifest, self.store) for spec in specs]
            for coverage in (each for each in self._coverages if each.spec.folder not in self._counted):
                self._counted.add(coverage.spec.folder)
                for reason, count in coverage.cuts().items():
                    where = f"{count} of {coverage.counts.total()} rows"
                    progress.note(f"Not read to the end in {where}: {coverage.spec.name}: {reason}")
        return self._coverages

    def work_to_do(self) -> Iterator[Block]:
        yield dump_recipe(self.recipe)
        yield work_table(self.graph.tasks.values(), self.manifest)
        for name, artifact in self.graph.unbuilt.items():
            yield f"Still to do for {name}: {artifact.task}, then extract every dialogue"

    def work_done(self) -> Block:
        return coverage_table(self.run(), self.computed, self.store.uri)


def compute_together(extractions: Sequence[Extraction]) -> None:
    """Stores every feature that waits for no artifact, in one pass over the media.

    They share their store and dialogues, and each `can_join` the others. Another job may have done some of the work
    since it was planned.
    """
    store, compute = extractions[0].store, extractions[0].recipe.compute
    store.check_writable()
    left = [
        (each, FeatureTask(task.spec, store.missing(task.spec, task.todo) if task.todo else ()))
        for each in extractions
        for task in each.graph.tasks.values()
    ]
    if work := [task for _, task in left if task.todo]:
        check_nodes(store, compute, _files_read(work))
    for each, task in left:
        store.create(task.spec)
        store.make_current(task.spec, each.manifest.dialogues)
    if work:
        from erc_platform.distributed.extract import run_tasks

        run_tasks(work, store, lambda: capacity(compute))
        for each, task in left:
            each.computed += Counter({task.spec.name: sum(map(len, task.todo))})


def hash_media(files: Sequence[Location]) -> list[str]:
    """On a cluster's workers, so that the driver reads no clip. A few are not worth starting a node for."""
    if len(files) < HASHED_ON_WORKERS_FROM or not has_cluster():
        return hash_here(files)
    from erc_platform.distributed.hashing import hash_on_workers

    return hash_on_workers(files)


def _files_read(tasks: Sequence[FeatureTask]) -> list[str]:
    """The models and files that are named by a path, and one clip of each folder, up to a few dozen."""
    files = [str(model.path) for task in tasks for model in task.spec.models.values() if model.is_named_by_path]
    files += [file for task in tasks for file in task.spec.extractor.files()]
    decoding = (task for task in tasks if task.spec.extractor.decodes)
    inputs = (value for task in decoding for d in task.todo for u in d for value in task.spec.inputs(u).values())
    clips = {value.path.rpartition("/")[0]: value.path for value in inputs if isinstance(value, Segment)}
    return [*files, *list(clips.values())[:: len(clips) // 50 + 1]]
