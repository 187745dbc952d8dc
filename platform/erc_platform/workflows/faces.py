"""`erc faces`: extract a recipe's faces, and show which were chosen."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from erc_platform import console
from erc_platform.corpora.manifest import Manifest
from erc_platform.errors import UserError
from erc_platform.features.identity import Method
from erc_platform.features.plan import in_order
from erc_platform.features.store import Store
from erc_platform.recipe import Recipe
from erc_platform.reports.contact_sheet import Clip, as_page, as_picture, by_speaker
from erc_platform.workflows.checks import check_folder
from erc_platform.workflows.extract import Extraction
from erc_platform.workflows.outputs import require_replaceable, write_output

PAGES, PICTURES = (".html", ".htm"), (".png", ".jpg", ".jpeg")
MOST_IN_A_PICTURE = 600
"""JPEG allows 65,500 pixels of height."""
SPEAKERS_PRINTED = 20


def faces(recipe: Recipe, manifest: Manifest, store: Store, out: Path, splits: list[str], most: int) -> None:
    """Coverage counts every clip of the splits, and the sheet shows `most` of them, evenly spread."""
    suffix = out.suffix.lower()
    if suffix not in PAGES + PICTURES or out.is_dir():
        raise UserError(f"--out is {out}, but it must be a file that ends in .html, .png or .jpg.")
    if suffix in PICTURES and most > MOST_IN_A_PICTURE:
        raise UserError(f"A picture holds {MOST_IN_A_PICTURE} clips at most. Lower --clips, or write .html.")
    check_folder(out.parent, "--out")
    require_replaceable(out)
    if unknown := [split for split in splits if not manifest.split(split).dialogues]:
        raise UserError(f"--split {unknown[0]}: {manifest.source} has no such split. Choose train, dev or test.")
    read = in_order(recipe.features, recipe.inputs.video)
    if not (names := [name for name, extractor in read.items() if "crops" in extractor.columns]):
        raise UserError(f"Recipe {recipe.name} reads no faces. Name one that does, such as m2er-small.")

    extraction = Extraction.plan(recipe, manifest, store, names[-1:]).with_weights()
    extraction.run(quiet_if_done=True)
    chooser = extraction.passes[-1].method
    clips = _clips(chooser, extraction.manifest, store, splits)
    shown = [clips[place] for place in np.linspace(0, len(clips) - 1, min(most, len(clips))).round().astype(int)]
    strips = []
    with console.progress("Drawing", len(shown), "clips") as advance:
        for clip in shown:
            strips.append(clip.strip())
            advance(1)

    models = ", ".join(model.name for model in (chooser.upstream or chooser).models.values()) or "no detector"
    about = f"{len(shown)} of {len(clips)} clips, by {models}. A green box was chosen, and a red one was not."
    title = f"Faces that {recipe.name} reads"
    page = suffix in PAGES
    write_output(out, as_page(title, about, clips, shown, strips) if page else as_picture(suffix, shown, strips))
    header, rows = by_speaker(clips)
    console.table("Coverage by speaker", header, rows[: SPEAKERS_PRINTED + 1])
    console.say(f"Wrote {out}: {about}")


def _clips(chooser: Method, manifest: Manifest, store: Store, splits: list[str]) -> list[Clip]:
    dialogues = [dialogue for dialogue in manifest.dialogues if not splits or dialogue[0].split in splits]

    def rows(method: Method) -> list[dict]:
        columns = [name for name in ("frames", "boxes", "method", "score") if name in method.extractor.columns]
        tables = store.read_each(method, dialogues, ["status", "reason", *columns])
        return [row for table in tables for row in table.to_pylist()]

    utterances = (utterance for dialogue in dialogues for utterance in dialogue)
    return [Clip(*parts) for parts in zip(utterances, rows(chooser.upstream or chooser), rows(chooser), strict=True)]
