"""`erc faces`: extract a recipe's faces, and show which were chosen."""

from __future__ import annotations

import numpy as np

from erc_platform import progress
from erc_platform.corpora.manifest import Manifest
from erc_platform.errors import UserError
from erc_platform.features.graph import FeatureGraph
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.io.outputs import Output
from erc_platform.recipe import Recipe
from erc_platform.reports.contact_sheet import Clip, as_page, as_picture, by_speaker
from erc_platform.results import Listing, Table
from erc_platform.workflows.checks import check_folder
from erc_platform.workflows.extraction import Extraction
from erc_platform.workflows.output_files import require_replaceable, write_output

PAGES, PICTURES = (".html", ".htm"), (".png", ".jpg", ".jpeg")
MOST_IN_A_PICTURE = 600
"""JPEG allows 65,500 pixels of height."""
SPEAKERS_PRINTED = 20


def faces(recipe: Recipe, manifest: Manifest, store: Store, out: Output, splits: list[str], most: int) -> Listing:
    """Coverage counts every clip of the splits, and the sheet shows `most` of them, evenly spread."""
    suffix = out.path.suffix.lower()
    if suffix not in PAGES + PICTURES or out.path.is_dir():
        raise UserError(f"--out is {out}, but it must be a file that ends in .html, .png or .jpg.")
    if suffix in PICTURES and most > MOST_IN_A_PICTURE:
        raise UserError(f"A picture holds {MOST_IN_A_PICTURE} clips at most. Lower --clips, or write .html.")
    check_folder(out.parent, "--out")
    require_replaceable(out)
    if unknown := [split for split in splits if not manifest.split(split).dialogues]:
        raise UserError(f"--split {unknown[0]}: {manifest.source} has no such split. Choose train, dev or test.")
    read = FeatureGraph(recipe.features, recipe.inputs.video).extractors
    if not (names := [name for name, extractor in read.items() if "crops" in extractor.columns]):
        raise UserError(f"Recipe {recipe.name} reads no faces. Name one that does, such as m2er-small.")

    extraction = Extraction(recipe, manifest, store, names[-1:])
    extraction.build_artifacts()
    chooser = extraction.run()[-1].spec
    clips = _clips(chooser, extraction.manifest, store, splits)
    shown = [clips[place] for place in np.linspace(0, len(clips) - 1, min(most, len(clips))).round().astype(int)]
    strips = []
    with progress.task("Drawing", len(shown), "clips") as advance:
        for clip in shown:
            strips.append(clip.strip())
            advance(1)

    models = ", ".join(model.name for model in (chooser.upstream or chooser).models.values()) or "no detector"
    about = f"{len(shown)} of {len(clips)} clips, by {models}. A green box was chosen, and a red one was not."
    title = f"Faces that {recipe.name} reads"
    page = suffix in PAGES
    write_output(out, as_page(title, about, clips, shown, strips) if page else as_picture(suffix, shown, strips))
    header, rows = by_speaker(clips)
    coverage = Table("Coverage by speaker", header, rows[: SPEAKERS_PRINTED + 1])
    return Listing([*[extraction.work_done()] * bool(extraction.computed), coverage, f"Wrote {out}: {about}"])


def _clips(chooser: FeatureSpec, manifest: Manifest, store: Store, splits: list[str]) -> list[Clip]:
    dialogues = [dialogue for dialogue in manifest.dialogues if not splits or dialogue[0].split in splits]

    def rows(spec: FeatureSpec) -> list[dict]:
        columns = [name for name in ("frames", "boxes", "method", "score") if name in spec.extractor.columns]
        tables = store.read_each(spec, dialogues, ["status", "reason", *columns])
        return [row for table in tables for row in table.to_pylist()]

    utterances = (utterance for dialogue in dialogues for utterance in dialogue)
    return [Clip(*parts) for parts in zip(utterances, rows(chooser.upstream or chooser), rows(chooser), strict=True)]
