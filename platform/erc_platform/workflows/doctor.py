"""`erc doctor`: load each of a recipe's models on a tiny input, and say what is missing."""

from __future__ import annotations

import platform
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from erc_platform.corpora.dialogues import Dialogue
from erc_platform.corpora.fake import write_meld
from erc_platform.corpora.manifest import SPLITS
from erc_platform.corpora.meld import read_meld
from erc_platform.errors import UserError
from erc_platform.extractors import Faces
from erc_platform.extractors.base import Row
from erc_platform.extractors.inference.runtime import best_precision, roughest_precision
from erc_platform.extractors.text.commonsense import RELATIONS
from erc_platform.features.extraction import LoadedExtractor
from erc_platform.features.graph import FeatureGraph
from erc_platform.features.spec import FeatureSpec
from erc_platform.hardware.gpu import local_device
from erc_platform.recipe import Recipe
from erc_platform.results import Block, Result, Table

LINES = [("Ann", "You came back!", "joy"), ("Ben", "I said I would.", "neutral")]
LIBRARIES = ("erc-platform", "torch", "transformers", "ray")


@dataclass(frozen=True)
class Diagnosis(Result):
    """`problems` has the cause and the remedy for each feature that does not run. It is empty if all of them do."""

    problems: Sequence[str]
    features: int
    details: Sequence[Block] = field(repr=False)

    def blocks(self) -> Iterable[Block]:
        return self.details


def doctor(recipe: Recipe) -> Diagnosis:
    """Every feature is tried, whatever became of the one that it reads."""
    import torch

    device = local_device(recipe.compute.gpus)
    chosen = recipe.compute.precision
    precision, roughest = (best_precision(device), roughest_precision(device)) if chosen == "auto" else (chosen, chosen)
    graph, rows, problems = FeatureGraph(recipe.features, recipe.inputs.names()), [], []
    with tempfile.TemporaryDirectory() as folder:
        write_meld(Path(folder), dict.fromkeys(SPLITS, (LINES,)), clip_seconds=0.4)
        dialogue = read_meld(Path(folder)).with_digests().dialogues[0]
        stand_ins, computed = _stand_ins(dialogue), dict[str, list[Row]]()
        for name, extractor in graph.extractors.items():
            source, problem = [], ""
            if upstream := extractor.upstream:
                absent = [Row(status="absent", reason="no input")] * len(dialogue)
                source = [stand_ins.get(recipe.features[upstream].kind) or computed.get(upstream, absent)]
            try:
                graph.locate_models([name])
                (computed[name],) = LoadedExtractor(graph.spec(name, roughest), device)([dialogue], source)
            except UserError as error:
                problem = str(error)
            except ImportError as error:
                problem = f"features.{name}: {error}. Install erc-platform again, with its dependencies."
            problems += [problem] if problem else []
            rows.append([name, ", ".join(extractor.models().values()) or "-", "does not run" if problem else "ok"])
    details: list[Block] = [
        ", ".join([f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in LIBRARIES)]),
        f"This machine runs on {torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}, in {precision}",
        Table(f"Features of {recipe.name}", ["feature", "models", "result"], rows),
    ]
    return Diagnosis(problems, len(rows), details)


def _stand_ins(dialogue: Dialogue) -> Mapping[str, list[Row]]:
    """By kind, rows that need no model. A real detector might find no face in the drawing."""
    (crops,) = LoadedExtractor(FeatureSpec("faces", Faces(crop="frame"), {}, "fp32"))([dialogue])
    answers = [Row({relation: ["glad"] for relation in RELATIONS})] * len(dialogue)
    return {"faces": crops, "speaker_faces": crops, "commonsense": answers}
