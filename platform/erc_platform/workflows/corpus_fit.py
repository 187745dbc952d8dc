"""Fits a recipe and a corpus to each other."""

from __future__ import annotations

from dataclasses import replace

from erc_models.config import MODALITIES
from erc_platform import progress
from erc_platform.corpora.dialogues import Compressed
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.errors import UserError
from erc_platform.recipe import Recipe, override


def with_labels(recipe: Recipe, manifest: Manifest) -> Manifest:
    """Rows with a label that the recipe ignores stay as context, and leave the loss and the scores."""
    if not (ignored := {label.casefold() for label in recipe.ignore_labels}):
        return manifest
    known = {label.casefold() for label in manifest.labels}
    if unknown := sorted(ignored - known):
        raise UserError(f"ignore_labels names {unknown[0]}, but the labels are {', '.join(manifest.labels)}.")
    if len(known - ignored) < 2:
        raise UserError("ignore_labels leaves fewer than two labels. Keep at least two.")
    labels = tuple(label for label in manifest.labels if label.casefold() not in ignored)
    dialogues = tuple(
        Compressed(u if u.label in labels else replace(u, label=None) for u in d) for d in manifest.dialogues
    )
    return replace(manifest, labels=labels, dialogues=dialogues)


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
