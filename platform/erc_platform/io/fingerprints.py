"""Which settings enter the hashes that name features, Weights, runs and sweeps.

A setting that is added to a released class is left out while it has its default, so what users have stored keeps its
name. Its default must therefore give the results that the class gave without it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_SCHEDULE = "epochs patience learning_rate weight_decay focal_gamma class_weights"
_MODEL = "kind dropout frame_size"
_BASELINE = f"{_MODEL} filter_size utterance_size"
_ENCODER = "layers max_tokens bf16_layers pooling"

ALWAYS_HASHED = {
    "Commonsense": "prompt beams max_new_tokens",
    "ComParE": "max_seconds",
    "Elmo": "max_words",
    "FaceCnn3d": "network frames size",
    "FaceFrames": "size",
    "Faces": "crop detector embedder every max_crops max_seconds size margin detect_size threshold",
    "Knowledge": _ENCODER,
    "Precomputed": "path column content shape",
    "SpeakerFaces": "threshold max_crops",
    "Spectrogram": "pre_emphasis window_ms hop_ms size max_seconds",
    "Speech": "layers max_seconds",
    "Text": f"{_ENCODER} context",
    "Tokens": "max_tokens",
    "FineTuning": f"{_SCHEDULE} head_learning_rate batch_tokens warmup frozen_layers averaging seed",
    "LoRA": "rank alpha dropout four_bit",
    "Training": f"{_SCHEDULE} batch_size seed",
    "Inputs": "text audio video knowledge",
    "Search": "method space asha min_epochs",
    "Range": "low high log steps whole",
    "SSEANConfig": f"{_MODEL} text_size audio_size video_size knowledge_size emotion_size hidden_size "
    "screening speaker_identity speaker_vector scene_vector",
    "M2ERConfig": f"{_MODEL} hidden_size fusion",
    "EnsembleConfig": f"{_MODEL} hidden_size prior moods",
    "RidgeConfig": f"{_MODEL} penalty refit",
    "TextCNNConfig": _BASELINE,
    "BcLSTMConfig": f"{_BASELINE} hidden_size",
    "DialogueRNNConfig": f"{_BASELINE} state_size hidden_size",
}
"""By class, the settings that it was first released with. Never add to an entry. A class with none hashes them all."""


def hashed_settings(settings: Any, exclude: Collection[str] = ()) -> Any:
    """The JSON that stands for a part of a recipe in a hash, without the fields named in `exclude`."""
    if isinstance(settings, Mapping):
        return {key: hashed_settings(value) for key, value in settings.items()}
    if isinstance(settings, BaseModel):
        defaults = {n: f.get_default(call_default_factory=True) for n, f in type(settings).model_fields.items()}
    elif is_dataclass(settings):
        defaults = {field.name: field.default for field in fields(settings)}
    else:
        return to_jsonable_python(settings)
    classes = (kind.__name__ for kind in type(settings).__mro__)
    always = next((ALWAYS_HASHED[name].split() for name in classes if name in ALWAYS_HASHED), list(defaults))
    return {
        name: hashed_settings(getattr(settings, name))
        for name, default in defaults.items()
        if name not in exclude and (name in always or getattr(settings, name) != default)
    }
