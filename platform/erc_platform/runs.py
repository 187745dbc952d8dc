"""A run folder: all that is needed to evaluate a trained model and to predict. It holds no pickle."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from erc_models.config import FeatureShape, Inputs
from erc_platform.errors import UserError
from erc_platform.model_copies import keep, recover
from erc_platform.pretrained import Pretrained
from erc_platform.recipe import Recipe, dump_recipe, load_recipe
from erc_platform.records import read_record, write_record

if TYPE_CHECKING:
    from torch import Tensor, nn

FORMAT_VERSION = 1
FILES = ("run.json", "recipe.yaml", "model.safetensors", "utterances.parquet", "predictions.parquet", "metrics.json")
"""In the order in which they appear: the first says whose folder it is, and the last that it is whole."""
MODELS = "models"


@dataclass(frozen=True)
class Run:
    folder: Path
    record: dict[str, Any]
    metrics: dict[str, Any]

    @classmethod
    def load(cls, folder: Path | str) -> Run:
        folder = Path(folder)
        if missing := [name for name in FILES if not (folder / name).is_file()]:
            raise UserError(f"{folder} is not a finished run: it lacks {', '.join(missing)}.")
        return cls(
            folder, read_record(folder / "run.json", FORMAT_VERSION), json.loads((folder / "metrics.json").read_bytes())
        )

    @cached_property
    def recipe(self) -> Recipe:
        return load_recipe(str(self.folder / "recipe.yaml"))

    @property
    def inputs(self) -> Inputs:
        return {role: [FeatureShape(**shape) for shape in shapes] for role, shapes in self.record["inputs"].items()}

    @property
    def temperature(self) -> float:
        return self.metrics["dev"]["temperature"]

    def model(self) -> nn.Module:
        """The chosen epoch's model, ready to evaluate."""
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        model, file = (
            self.recipe.model.build(self.inputs, len(self.record["labels"])),
            self.folder / "model.safetensors",
        )
        try:
            model.load_state_dict(load_file(file))
        except (SafetensorError, RuntimeError) as error:
            raise UserError(f"{file} is damaged, or its recipe.yaml was edited. Copy the run again.") from error
        return model.eval()

    def pretrained(self, feature: str) -> dict[str, Pretrained]:
        """By field, the very bytes that the feature was computed with: the run's own copy, or else fetched."""
        record = self.record["features"][feature]
        return {
            field: recover(
                f"{self.folder}: features.{feature}.{field}",
                model["name"],
                model["revision"],
                record["weights"][field],
                self.folder / MODELS,
            )
            for field, model in record["models"].items()
        }


def seed_folders(folder: Path) -> dict[int, Path]:
    """In the order of their seeds."""
    named = ((path.name.removeprefix("seed-"), path) for path in folder.glob("seed-*"))
    return dict(sorted((int(seed), path) for seed, path in named if seed.isdecimal()))


def runs_in(folder: Path) -> list[Run]:
    """One run, or the seeds of one setting."""
    seeds = list(seed_folders(folder).values())
    if (folder / "run.json").exists():
        run = Run.load(folder)
        if not (seeds := [path for path in seeds if (path / FILES[-1]).exists()]):
            return [run]
        if not any(Run.load(path).record["identity"] == run.record["identity"] for path in seeds):
            raise UserError(f"{folder} holds a run, and runs by seed with other settings. Move the seed-* folders out.")
    if not seeds:
        raise UserError(f"{folder} holds no finished run. Give the folder of a run, a sweep or a study.")
    runs = list(map(Run.load, seeds))
    unseeded: dict[str, Any] = {"train": {"seed"}, "name": True, "compute": True, "search": True}
    settings = [run.recipe.model_dump(exclude=unseeded) for run in runs]
    if other := next((run for run, each in zip(runs, settings, strict=True) if each != settings[0]), None):
        raise UserError(f"{runs[0].folder} and {other.folder} differ in more than the seed. Name each by itself.")
    return runs


def model_title(model: Mapping[str, Any]) -> str:
    """Of an entry in a feature's `models`."""
    if tuned := model.get("finetuned"):
        return f"{tuned['base']['name']} fine-tuned by {tuned['context']}"
    if gallery := model.get("gallery"):
        return f"a gallery of {gallery['faces']} faces from {gallery['source']}"
    return model["name"]


def finished_run(folder: Path, identity: str) -> Run | None:
    """The run with this identity if the folder holds it whole. A folder that holds any other is refused."""
    present = [name for name in FILES if (folder / name).exists()]
    if not present:
        return None
    if "run.json" not in present:
        raise UserError(f"{folder} already has a {present[0]}, which a run would replace. Choose another --out.")
    if read_record(folder / "run.json", FORMAT_VERSION)["identity"] != identity:
        raise UserError(f"{folder} holds a run with other settings, data or features. Choose another --out.")
    return Run.load(folder) if len(present) == len(FILES) else None


def write_run(
    folder: Path,
    recipe: Recipe,
    record: Mapping[str, Any],
    weights: dict[str, Tensor],
    utterances: pa.Table,
    predictions: pa.Table,
    metrics: Mapping[str, Any],
    models: Iterable[Pretrained] = (),
) -> Run:
    from safetensors.torch import save

    # Another job may have taken the folder while this one trained.
    if run := finished_run(folder, record["identity"]):
        return run
    staging = folder / ".partial"
    staging.mkdir(parents=True, exist_ok=True)
    write_record(staging / "run.json", FORMAT_VERSION, record)
    (staging / "recipe.yaml").write_text(dump_recipe(recipe), encoding="utf-8")
    (staging / "model.safetensors").write_bytes(save(weights))
    pq.write_table(utterances, staging / "utterances.parquet")
    pq.write_table(predictions, staging / "predictions.parquet")
    (staging / "metrics.json").write_text(json.dumps(metrics, indent=2))
    for model in models:
        keep(model, folder / MODELS)
    for name in FILES:
        (staging / name).replace(folder / name)
    shutil.rmtree(staging)
    return Run.load(folder)
