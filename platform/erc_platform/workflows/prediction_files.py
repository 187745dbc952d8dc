"""Predictions as a page or as subtitles for each input, with an index page for a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

import pyarrow as pa

from erc_platform.corpora.manifest import Manifest
from erc_platform.errors import UserError
from erc_platform.io.locations import Location, is_uri
from erc_platform.io.outputs import Output
from erc_platform.reports.subtitles import as_vtt
from erc_platform.reports.timeline import as_index, as_timeline, credits, said
from erc_platform.runs.run import Run
from erc_platform.workflows.batches import own_file, path_from, write_each
from erc_platform.workflows.output_files import write_output

ONE_EACH = (".html", ".htm", ".vtt")


@dataclass(frozen=True)
class Labelled:
    path: Location
    name: str
    """Unique in its batch."""
    manifest: Manifest
    table: pa.Table
    transcribed_by: str | None

    def in_batch(self) -> pa.Table:
        """With its file, and with ids that no other input has."""
        alone = len(self.manifest.dialogues) == 1
        ids = [self.name if alone else f"{self.name}/{own}" for own in self.table["dialogue_id"].to_pylist()]
        table = self.table.set_column(0, "dialogue_id", pa.array(ids, pa.string()))
        return table.append_column("file", pa.repeat(str(self.path), len(table)))

    def recordings(self, page: Output) -> dict[str, str]:
        """By dialogue, the relative link to the one file in which all its turns have their times."""
        links = {}
        for dialogue in self.manifest.dialogues:
            (file, *others) = {u.video_path or u.audio_path for u in dialogue}
            if file and not (others or is_uri(file) or page.uri):
                links[dialogue[0].dialogue_id] = "./" + quote(path_from(page, file), errors="surrogateescape")
        return links


def require_times(outs: Sequence[Output], manifest: Manifest) -> None:
    if any(out.path.suffix.lower() == ".vtt" for out in outs):
        if any(u.start is None or u.end is None for u in manifest):
            raise UserError(f"{manifest.source} has rows with no start and end, which a .vtt file needs.")
        if len(manifest.dialogues) > 1 and len({u.video_path or u.audio_path for u in manifest} - {None}) != 1:
            raise UserError(
                f"{manifest.source} has several recordings, and a .vtt file is for one. Give each by itself."
            )


def write_predictions(
    out: Output, labelled: Sequence[Labelled], runs: Sequence[Run], failures: Mapping[str, str], several: bool
) -> Output:
    targets = runs[0].targets
    rows = {each.name: each.table.to_pylist() for each in labelled}
    if out.path.suffix.lower() == ".vtt":
        cues = {name: as_vtt([row | {"said": said(row, targets)} for row in own]) for name, own in rows.items()}
        return write_each(out, cues, several)
    for each in labelled:
        page, index = (own_file(out, each.name), f"../{quote(out.path.name)}") if several else (out, None)
        footer, title = credits(runs, each.transcribed_by), f"Emotions in {each.path.name}"
        write_output(page, as_timeline(rows[each.name], targets, title, footer, each.recordings(page), index).encode())
    if several:
        links = {name: f"./{quote(out.path.stem)}/{quote(own_file(out, name).path.name)}" for name in rows}
        footer = credits(runs, next((each.transcribed_by for each in labelled if each.transcribed_by), None))
        write_output(out, as_index(rows, links, targets, list(failures.values()), footer).encode())
    return out
