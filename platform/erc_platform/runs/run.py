"""A run folder: all that is needed to evaluate a trained model and to predict. It holds no pickle."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from erc_models.config import FeatureShape, Inputs
from erc_platform import progress
from erc_platform.corpora.targets import Targets
from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.io.records import read_record, write_record
from erc_platform.plugins.registry import EXTRACTORS, REGISTRIES
from erc_platform.pretrained import Pretrained
from erc_platform.recipe import Recipe, dump_recipe
from erc_platform.recipe.files import read_yaml, validate_recipe
from erc_platform.results import Block, Result
from erc_platform.runs.calibration import Calibration
from erc_platform.runs.metrics import DEFAULT, scores_table
from erc_platform.runs.model_copies import keep, recover
from erc_platform.runs.opening import open_result

if TYPE_CHECKING:
    import pandas as pd
    from torch import Tensor, nn

FORMAT_VERSION = 1
FILES = ("run.json", "recipe.yaml", "model.safetensors", "utterances.parquet", "predictions.parquet", "metrics.json")
"""In the order in which they appear: the first says whose folder it is, and the last that it is whole."""
MODELS = "models"


@dataclass(frozen=True, repr=False)
class Run(Result):
    """A trained model with its scores. `metrics` has the scores by split, and `record` says how it was made.

    Example:
        >>> run = erc.Run.load("runs/a")
        >>> run.metrics["test"]["weighted_f1"]
    """

    output: Output
    record: dict[str, Any]
    metrics: dict[str, Any]

    @classmethod
    def load(cls, folder: Output | Path | str) -> Run:
        """From a folder, a URI or a hub id. It needs no plug-in, and runs no code.

        Raises:
            UserError: If there is no finished run there.
        """
        output = open_result(folder)
        if missing := [name for name in FILES if not (output.path / name).is_file()]:
            raise UserError(f"{output} is not a finished run: it lacks {', '.join(missing)}.")
        return cls(output, _record(output), json.loads((output.path / "metrics.json").read_bytes()))

    def __repr__(self) -> str:
        return f"<Run {self.output}>"

    def blocks(self) -> Iterable[Block]:
        return [scores_table(str(self.output), self.metrics, self.targets, self.metric)]

    @property
    def folder(self) -> Path:
        """Where its files are on this machine. For a run in a bucket, that is a temporary copy."""
        return self.output.path

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Its recipe as plain data, which can be read without the plug-ins that it names."""
        settings = read_yaml(self.folder / "recipe.yaml")
        if not isinstance(settings, dict) or not settings.keys() >= {"name", "features", "model", "train"}:
            raise UserError(f"{self.output / 'recipe.yaml'} is damaged. Copy the run again.")
        return settings

    @property
    def name(self) -> str:
        return self.settings["name"]

    @property
    def seed(self) -> int:
        return self.settings["train"]["seed"]

    @property
    def targets(self) -> Targets:
        return Targets(tuple(self.record["labels"]), self.record.get("task", "classes"))

    @property
    def metric(self) -> str:
        """The key of the metric that chose its epoch."""
        return self.settings["train"].get("metric") or DEFAULT

    @property
    def fold(self) -> str | None:
        return self.record.get("fold")

    def flat_settings(self) -> dict[str, Any]:
        """By dotted key, the settings that decided its result."""
        settings = {key: value for key, value in self.settings.items() if key not in ("name", "compute", "search")}
        for key in ("features", "finetune"):
            settings[key] = {name: own for name, own in settings[key].items() if name in self.record["features"]}
        # A run from before these two settings has their defaults, and differs from a run that has others.
        return {"train.centre_speakers": False, **dict(_flattened(settings)), "train.metric": self.metric}

    @cached_property
    def recipe(self) -> Recipe:
        """Raises `UserError`, with the remedy, if it needs a plug-in that this process lacks."""
        for plugin in self.record.get("plugins", ()):
            if not REGISTRIES[plugin["type"]].find(plugin["kind"]):
                needed = f"the {plugin['type']} {plugin['kind']!r}"
                raise UserError(f"{self.output} needs {needed}, which is a plug-in. To add it, {plugin['remedy']}.")
        # The recipe may define more features than the model reads, and those need no plug-in.
        features = self.settings["features"]
        kept = {n: f for n, f in features.items() if n in self.record["features"] or f["kind"] in EXTRACTORS.built_in}
        kept = {name: own for name, own in kept.items() if own.get("input", name) in kept}
        return validate_recipe(self.settings | {"features": kept}, str(self.output / "recipe.yaml"))

    def require_same_plugins(self) -> None:
        """Refuses a plug-in that was edited since training, which may give the model other inputs than it learnt."""
        for recorded in self.record.get("plugins", ()):
            name = f"the {recorded['type']} {recorded['kind']!r}"
            plugin = REGISTRIES[recorded["type"]].plugins.get(recorded["kind"])
            code = plugin.code if plugin else None
            if code and code.digest == recorded["code"]:
                continue
            if code and "hash_version" not in recorded and code.former_digest == recorded["code"]:
                progress.note(
                    f"{self.output} is from an earlier release, which hashed only part of the code of {name}. That "
                    "part is unchanged. If you have edited a decorator or a decorated function since, train again."
                )
                continue
            raise UserError(
                f"The code of {name} has changed since {self.output} was trained. "
                f"Go back to that code ({recorded['remedy']}), or train again. If the change cannot alter its "
                "results, pass --allow-changed-plugins."
            )

    def predictions(self) -> pd.DataFrame:
        """The dev and test rows, with their speaker, text, label, predicted label and probabilities."""
        table, said = (pq.read_table(self.folder / f"{name}.parquet") for name in ("predictions", "utterances"))
        return table.add_column(3, "speaker", said["speaker"]).add_column(4, "text", said["text"]).to_pandas()

    @property
    def inputs(self) -> Inputs:
        return {role: [FeatureShape(**shape) for shape in shapes] for role, shapes in self.record["inputs"].items()}

    @property
    def temperature(self) -> float:
        return self.metrics["dev"]["temperature"]

    @property
    def calibration(self) -> Calibration:
        return Calibration(self.targets, self.metrics["dev"])

    def model(self) -> nn.Module:
        """The chosen epoch's model, ready to evaluate."""
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        model = self.recipe.model.build_for(self.inputs, len(self.targets), self.targets.task)
        file = self.folder / "model.safetensors"
        try:
            model.load_state_dict(load_file(file))
        except (SafetensorError, RuntimeError) as error:
            raise UserError(
                f"{self.output / file.name} is damaged, or its recipe.yaml was edited. Copy the run again."
            ) from error
        return model.eval()

    @cached_property
    def _models(self) -> Output:
        return (self.output / MODELS).fetch()

    def pretrained(self, feature: str) -> dict[str, Pretrained]:
        """By field, the very bytes that the feature was computed with: the run's own copy, or else fetched."""
        record = self.record["features"][feature]
        return {
            field: recover(
                f"{self.output}: features.{feature}.{field}",
                model["name"],
                model["revision"],
                record["weights"][field],
                self._models.path,
            )
            for field, model in record["models"].items()
        }


def _record(folder: Output) -> dict[str, Any]:
    return read_record(folder.path / "run.json", FORMAT_VERSION, folder / "run.json")


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]


def seed_folders(folder: Output) -> dict[int, Output]:
    """In the order of their seeds."""
    named = ((each.path.name.removeprefix("seed-"), each) for each in folder.glob("seed-*"))
    return dict(sorted(((int(seed), each) for seed, each in named if seed.isdecimal()), key=itemgetter(0)))


def differing_settings(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """By dotted key, each run's value, or `...` if it has none. That some runs lack a key is no difference in itself.

    Such a key belongs to another kind of model or feature, which does differ, or was added by a later release.
    """
    settings = [run.flat_settings() | {"finetune": list(run.settings["finetune"])} for run in runs]
    values = {key: [own.get(key, ...) for own in settings] for each in settings for key in each}
    return {key: own for key, own in values.items() if len({repr(value) for value in own if value is not ...}) > 1}


def tuning_title(record: Mapping[str, Any]) -> str:
    how = "on each turn's past" if record["context"] == "past" else f"by {record['context']}"
    return f"{record['base']['name']} fine-tuned {how}{' with LoRA' * bool(record['settings'].get('lora'))}"


def model_title(model: Mapping[str, Any]) -> str:
    """Of an entry in a feature's `models`."""
    if tuned := model.get("finetuned"):
        return tuning_title(tuned)
    if gallery := model.get("gallery"):
        return f"a gallery of {gallery['faces']} faces from {gallery['source']}"
    return model["name"]


def finished_run(folder: Output, identity: str | None) -> Run | None:
    """The run with this identity if the folder holds it whole. A folder that holds any other is refused.

    A run whose artifacts are not in the store has no identity yet, so any run that exists is another.
    """
    present = [name for name in FILES if (folder / name).exists()]
    if not present:
        return None
    if "run.json" not in present:
        raise UserError(f"{folder} already has a {present[0]}, which a run would replace. Choose another --out.")
    if _record(folder)["identity"] != identity:
        raise UserError(f"{folder} holds a run with other settings, data or features. Choose another --out.")
    return Run.load(folder) if len(present) == len(FILES) else None


def write_run(
    folder: Output,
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
    staging = folder.path / ".partial"
    staging.mkdir(parents=True, exist_ok=True)
    write_record(staging / "run.json", FORMAT_VERSION, record)
    (staging / "recipe.yaml").write_text(dump_recipe(recipe), encoding="utf-8")
    (staging / "model.safetensors").write_bytes(save(weights))
    pq.write_table(utterances, staging / "utterances.parquet")
    pq.write_table(predictions, staging / "predictions.parquet")
    (staging / "metrics.json").write_text(json.dumps(metrics, indent=2))
    for model in models:
        keep(model, folder.path / MODELS)
    for name in FILES:
        (staging / name).replace(folder.path / name)
    shutil.rmtree(staging)
    return Run.load(folder)
