"""`erc extract`: bring the store up to date with some recipes' features."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from erc_platform.corpora.manifest import Manifest
from erc_platform.errors import UserError
from erc_platform.features.store import Store
from erc_platform.features.stored import StoredFeature
from erc_platform.recipe import Recipe
from erc_platform.results import Block, Result
from erc_platform.workflows.corpus_fit import with_labels, with_media, with_metric
from erc_platform.workflows.extraction import Extraction, compute_together


class Features(Mapping[str, StoredFeature], Result):
    """The extracted features, by their names in the recipe. After a dry run there are none."""

    def __init__(self, features: Mapping[str, StoredFeature], shown: Sequence[Block]) -> None:
        self._features, self._shown = features, shown

    def __getitem__(self, name: str) -> StoredFeature:
        if name not in self._features:
            raise KeyError(f"{name} was not extracted. The features are {', '.join(self) or 'none'}.")
        return self._features[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)

    def __repr__(self) -> str:
        return f"<Features: {', '.join(self)}>"

    def blocks(self) -> Iterable[Block]:
        return self._shown


def extract(
    recipes: Sequence[Recipe],
    manifest: Manifest,
    store: Store,
    only: Sequence[str] = (),
    limit: int | None = None,
    dry_run: bool = False,
) -> Features:
    """Every recipe is checked before the first is run. `limit` is how many dialogues to take."""
    known = dict.fromkeys(name for recipe in recipes for name in recipe.features)
    if unknown := [name for name in only if name not in known]:
        raise UserError(f"--only {unknown[0]} is not a feature of the recipe. Choose from: {', '.join(known)}.")
    extractions = [
        Extraction(with_metric(recipe, own := with_labels(recipe, manifest)), own, store, wanted, limit, dry_run)
        for recipe in (recipes if only else [with_media(recipe, manifest) for recipe in recipes])
        if (wanted := [name for name in only if name in recipe.features] if only else recipe.inputs.names())
    ]
    if dry_run:
        return Features({}, [block for extraction in extractions for block in extraction.work_to_do()])
    features, shown = {}, list[Block]()
    for first in extractions:
        if len(alike := [each for each in extractions if each.can_join(first)]) > 1 and alike[0] is first:
            compute_together(alike)
    for extraction in extractions:
        extraction.build_artifacts(quick_only=bool(limit))
        shown.append(extraction.work_done())
        for name in extraction.graph.unbuilt:
            shown.append(f"--limit left out {name}, whose encoder is not fine-tuned yet. Run `erc finetune` first.")
        prefix = f"{extraction.recipe.name}/" if recipes[1:] else ""
        for name, task in extraction.graph.tasks.items():
            features[prefix + name] = StoredFeature(task.spec, extraction.manifest, store, _as_dataset)
    return Features(features, shown)


def _as_dataset(*arguments: Any) -> Any:
    from erc_platform.distributed.datasets import as_dataset

    return as_dataset(*arguments)
