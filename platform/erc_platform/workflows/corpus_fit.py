"""Fits a recipe and a corpus to each other."""

from __future__ import annotations

from typing import Any

from erc_models.config import MODALITIES
from erc_platform import progress
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.targets import Targets
from erc_platform.errors import UserError
from erc_platform.recipe import Recipe, override
from erc_platform.runs.metrics import DEFAULT, metrics_of

CORPUS_METRICS = {"dailydialog": "micro_f1_without_neutral"}
"""The corpora whose published results use another metric than weighted F1."""


def with_labels(recipe: Recipe, manifest: Manifest) -> Manifest:
    """Rows with a label that the recipe ignores stay as context, and leave the loss and the scores."""
    if not (ignored := {label.casefold() for label in recipe.ignore_labels}):
        return manifest
    known = {label.casefold() for label in manifest.labels}
    if unknown := sorted(ignored - known):
        raise UserError(f"ignore_labels names {unknown[0]}, but the labels are {', '.join(manifest.labels)}.")
    if len(known - ignored) < (fewest := 2 if manifest.task == "classes" else 1):
        raise UserError(f"ignore_labels leaves fewer than {['one label', 'two labels'][fewest - 1]}. Keep more.")
    kept = {label: label for label in manifest.labels if label.casefold() not in ignored}
    return manifest.relabelled(Targets(tuple(kept), manifest.task), kept)


def with_metric(recipe: Recipe, manifest: Manifest) -> Recipe:
    """With the metric that chooses its epochs. Fine-tuning takes the classifier's, unless it names its own.

    A metric of classes means nothing to another task, so one recipe serves them all with each task's usual metric.
    """
    offered = metrics_of(manifest.targets)
    usual = next(name for name in (CORPUS_METRICS.get(manifest.corpus), DEFAULT, "ccc") if name in offered)

    def settled(key: str, asked: str | None, otherwise: str) -> str:
        if asked and asked not in offered and manifest.task == "classes":
            raise UserError(f"{key} is {asked}, and {manifest.source} can be scored by {', '.join(offered)}.")
        return asked if asked in offered and asked else otherwise

    own = settled("train.metric", recipe.train.metric, usual)
    sections = {"train": recipe.train, **{f"finetune.{name}": each for name, each in recipe.finetune.items()}}
    changes: dict[str, Any] = {
        f"{key}.metric": metric
        for key, section in sections.items()
        if (metric := settled(f"{key}.metric", section.metric, own)) != (section.metric or DEFAULT)
    }
    if manifest.task == "continuous":  # Its loss has neither, so a sweep need not search them.
        changes["search.space"] = {"train.focal_gamma": None, "train.class_weights": None}
    return override(recipe, changes) if changes else recipe


def lacking(recipe: Recipe, manifest: Manifest) -> list[str]:
    """The media among the recipe's inputs of which the corpus names no file at all."""
    media = [medium for medium in MEDIA if getattr(recipe.inputs, medium)]
    return [medium for medium in media if not any(getattr(u, f"{medium}_path") for u in manifest)]


def with_media(recipe: Recipe, manifest: Manifest) -> Recipe:
    """Without the optional inputs that the corpus lacks."""
    if not (left_out := [medium for medium in lacking(recipe, manifest) if medium in recipe.optional_inputs]):
        return recipe
    progress.note(f"{manifest.source} has no {' or '.join(left_out)}, so {recipe.name} goes without.")
    return override(recipe, {f"inputs.{medium}": [] for medium in left_out})


def without(recipe: Recipe, manifest: Manifest, modality: str) -> str:
    """In words, how to train this corpus without a modality that it lacks."""
    others = [other for other in MODALITIES if other != modality and getattr(recipe.inputs, other)]
    if not (usable := [other for other in others if other not in lacking(recipe, manifest)]):
        return f"use a recipe that reads no {modality}"
    roles = [modality, *["knowledge"] * (modality == "text" and bool(recipe.inputs.knowledge))]
    roles += [other for other in others if other not in usable]
    return f"train on {' and '.join(usable)} alone with {' '.join(f'inputs.{role}=null' for role in roles)}"
