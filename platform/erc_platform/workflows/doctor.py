"""`erc doctor`: load each of a recipe's models on a tiny input, and say what is missing."""

from __future__ import annotations

import platform
import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from erc_platform import console
from erc_platform.corpora.dialogues import Dialogue
from erc_platform.corpora.fake import write_meld
from erc_platform.corpora.manifest import SPLITS
from erc_platform.corpora.meld import read_meld
from erc_platform.errors import UserError
from erc_platform.extractors import Faces
from erc_platform.extractors.commonsense import RELATIONS
from erc_platform.extractors.contract import Extractor, Row
from erc_platform.extractors.runtime import Precision, best_precision
from erc_platform.features.extraction import LoadedMethod
from erc_platform.features.identity import Method
from erc_platform.features.plan import in_order, model_names, own_models
from erc_platform.gpu import local_device
from erc_platform.pretrained import locate
from erc_platform.recipe import Recipe

LINES = [("Ann", "You came back!", "joy"), ("Ben", "I said I would.", "neutral")]
LIBRARIES = ("erc-platform", "torch", "transformers", "ray")


def doctor(recipe: Recipe) -> None:
    """Every feature is tried, whatever became of the one that it reads."""
    import torch

    device = "cpu" if recipe.compute.gpus == 0 else local_device()
    precision = best_precision(device) if recipe.compute.precision == "auto" else recipe.compute.precision
    console.say(", ".join([f"Python {platform.python_version()}", *(f"{n} {version(n)}" for n in LIBRARIES)]))
    console.say(f"This machine runs on {torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}, in {precision}")

    rows, problems = [], []
    with tempfile.TemporaryDirectory() as folder:
        write_meld(Path(folder), dict.fromkeys(SPLITS, (LINES,)), clip_seconds=0.4)
        dialogue = read_meld(Path(folder)).with_digests().dialogues[0]
        upstream = _stand_ins(dialogue)
        for name, extractor in in_order(recipe.features, recipe.inputs.names()).items():
            source = [upstream[recipe.features[extractor.upstream].kind]] if extractor.upstream else []
            try:
                _load(name, extractor, device, precision)([dialogue], source)
                problem = ""
            except UserError as error:
                problem = str(error)
            except ImportError as error:
                problem = f"features.{name}: {error}. Install erc-platform again, with its dependencies."
            problems += [problem] if problem else []
            rows.append([name, ", ".join(extractor.models().values()) or "-", "does not run" if problem else "ok"])
    console.table(f"Features of {recipe.name}", ["feature", "models", "result"], rows)
    if problems:
        raise UserError("\n".join([f"{len(problems)} of {len(rows)} features do not run.", *problems]))


def _load(name: str, extractor: Extractor, device: str, precision: Precision) -> LoadedMethod:
    models = own_models(name, extractor, locate(model_names({name: extractor})))
    extractor = extractor.settled({field: model.path for field, model in models.items()})
    method = Method(name, extractor, models, precision if extractor.uses_bf16 else "fp32")
    return LoadedMethod(method, device if extractor.uses_gpu else "cpu")


def _stand_ins(dialogue: Dialogue) -> Mapping[str, list[Row]]:
    """By kind, rows that need no model. A real detector might find no face in the drawing."""
    (crops,) = LoadedMethod(Method("faces", Faces(crop="frame"), {}, "fp32"))([dialogue])
    answers = [Row({relation: ["glad"] for relation in RELATIONS})] * len(dialogue)
    return {"faces": crops, "speaker_faces": crops, "commonsense": answers}
