"""`erc export`: a copy of a run that is safe to share, with a model card."""

from __future__ import annotations

import copy
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from erc_platform.corpora.seen_records import anonymised
from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.io.records import write_record
from erc_platform.recipe.files import as_yaml
from erc_platform.reports.model_card import as_model_card
from erc_platform.reports.units import with_unit_columns
from erc_platform.results import Block, Result
from erc_platform.runs.anonymising import copy_models, private_names, without_paths
from erc_platform.runs.run import FORMAT_VERSION, MODELS, Run
from erc_platform.workflows.checks import check_folder

COPIED = ("model.safetensors", "predictions.parquet", "metrics.json")
TEXT, FACES = "the corpus's text and speakers' names", "the face gallery"


@dataclass(frozen=True)
class ExportResult(Result):
    """The `output` folder, which is a run like any other, and what was `withheld` from it."""

    output: Output
    withheld: Sequence[str]

    def blocks(self) -> Iterable[Block]:
        yield f"Wrote {self.output}{f', without {_listed(self.withheld)}' if self.withheld else ''}."
        yield f"Read {self.output / 'README.md'} before you share it, and add a licence there."


def _listed(things: Sequence[str]) -> str:
    return ", or ".join(things)


def export(run: Run, out: Output, with_text: bool = False, with_faces: bool = False) -> ExportResult:
    check_folder(out, "--out")
    if out.fetch().glob("*"):
        raise UserError(f"{out} holds files already. Choose another --out.")
    record, withheld = copy.deepcopy(run.record), [] if with_text else [TEXT]
    if not with_text:  # A fold may be named after a speaker, and a short line can be guessed from its hash.
        record = {key: value for key, value in record.items() if key not in ("fold", "contents")}
        if "seen" in record:
            record["seen"] = anonymised(record["seen"])
    copies = (run.output / MODELS).fetch().path
    private = private_names(record, run.settings, copies)
    if not with_faces:
        record["casts"] = []
        for feature in record["features"].values():
            if feature["models"].pop("gallery", None):
                del feature["weights"]["gallery"]
                withheld.append(FACES)
    record["withheld"] = withheld = list(dict.fromkeys([*record.get("withheld", ()), *withheld]))
    # A feature that the model does not read may name a plug-in or a path that the receiver has no use for.
    used, settings = record["features"], dict(run.settings)
    settings |= {
        key: {name: v for name, v in settings[key].items() if name in used} for key in ("features", "finetune")
    }
    digests = {digest for feature in used.values() for digest in feature["weights"].values()}
    models = {digest: copies / digest[:16] for digest in digests if (copies / digest[:16]).exists()}

    target = out.path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as staging:
        (folder := Path(staging, "run")).mkdir()
        for name in COPIED:
            shutil.copyfile(run.folder / name, folder / name)
        new_digests = copy_models(models, folder / MODELS, private, with_ids=with_text)
        utterances = with_unit_columns(run)
        pq.write_table(utterances if with_text else _without_text(utterances), folder / "utterances.parquet")
        write_record(folder / "run.json", FORMAT_VERSION, without_paths(record, private, new_digests))
        (folder / "recipe.yaml").write_text(as_yaml(without_paths(settings, private, {})), encoding="utf-8")
        (folder / "README.md").write_text(as_model_card(Run.load(folder)), encoding="utf-8")
        folder.replace(target)
    out.publish()
    return ExportResult(out, withheld)


def _without_text(utterances: pa.Table) -> pa.Table:
    """Speakers are numbered within each dialogue, which is all that a report needs to find emotion shifts."""
    rows, numbers = utterances.to_pylist(), dict[str, dict[str, int]]()
    for row in rows:
        own = numbers.setdefault(row["dialogue_id"], {})
        row |= {"text": "", "speaker": f"Speaker {own.setdefault(row['speaker'], len(own) + 1)}"}
    return pa.Table.from_pylist(rows, utterances.schema)
