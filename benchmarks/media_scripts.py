"""The scripts that `media` races: the usual one, a good engineer's, and that one on ONNX Runtime.

They find, track and embed faces with the product's code, but look the speaker up in the product's result, so that the
vectors can be compared. So they measure no mouths. They do not pad a clip to 30 frames either.
"""

from __future__ import annotations

import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from benchmarks.contenders import best_autocast, export_onnx, in_pool, onnx_session, planned
from erc_platform.corpora.dialogues import Utterance
from erc_platform.extractors.inference.batching import batched
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.video.detectors import shrunk
from erc_platform.extractors.video.faces import JPEG_QUALITY, MOST_TRACKED, decode_crop
from erc_platform.extractors.video.tracks import Sample, Tracker
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.io.media import SAMPLE_RATE, read_audio, read_video

Style = Literal["usual", "good", "onnx"]
IMAGE_NETWORKS = ("face_frames", "spectrogram")


def scripts(recipe: str, data: str, store: str, out: str) -> None:
    """FFmpeg writes files, and fp32 models take a clip at a time."""
    _run("usual", recipe, data, store, out)


def good(recipe: str, data: str, store: str, out: str) -> None:
    """Decodes in its own process, batches the frames, and runs channels-last in the hardware's best precision."""
    _run("good", recipe, data, store, out)


def with_onnx(recipe: str, data: str, store: str, out: str) -> None:
    """The same, with the detector and networks that were exported beforehand."""
    _run("onnx", recipe, data, store, out)


RIVALS = {"scripts": scripts, "good script": good, "ONNX Runtime": with_onnx}


def vector_file(folder: Path | str, utterance: Utterance, name: str) -> Path:
    return Path(folder, f"{utterance.dialogue_id}-{utterance.utterance_id}-{name}.npy")


def model_paths(spec: FeatureSpec) -> dict[str, Path]:
    return {field: model.path for field, model in spec.models.items()}


def export_networks(recipe: str, data: str, folder: Path) -> None:
    import torch

    from erc_platform.extractors.inference.backbones import load_timm

    tasks = planned(recipe, data, str(folder / "store"))[1]
    for name in IMAGE_NETWORKS:
        network = load_timm(model_paths(tasks[name].spec)["model"]).network
        export_onnx(network, {"pixels": torch.zeros(1, 3, 224, 224)}, folder / f"{name}.onnx")


def _run(style: Style, recipe: str, data: str, store: str, out: str) -> None:
    manifest, tasks = planned(recipe, data, store)
    choices = (
        row
        for dialogue in manifest.dialogues
        for row in Store(store).read(tasks["speaker_faces"].spec, dialogue, ["frames", "boxes"]).to_pylist()
    )
    in_pool(_clip, [(style, (recipe, data, store), out, u, row) for u, row in zip(manifest, choices, strict=True)])


class _OnnxDetector(Runtime):
    def place(self, network: Any) -> Any:
        if not hasattr(network, "detect"):
            return super().place(network)
        session = onnx_session(self.models["model"])

        def forward(pixels: Any) -> tuple:
            import torch

            offsets, scores, landmarks = map(torch.cat, zip(*map(session, pixels.split(1)), strict=True))
            return offsets, scores[..., 1], landmarks

        network.forward = forward
        return network


@cache
def _models(style: Style, recipe: str, data: str, store: str) -> Namespace:
    import opensmile

    specs = {name: step.spec for name, step in planned(recipe, data, store)[1].items()}
    faces: Any = specs["faces"].extractor
    find, embedder = faces.load_recognition(
        (_OnnxDetector if style == "onnx" else Runtime)(model_paths(specs["faces"]))
    )
    images = {name: _network(style, specs[name], Path(recipe).with_name(f"{name}.onnx")) for name in IMAGE_NETWORKS}
    smile = opensmile.Smile(opensmile.FeatureSet.ComParE_2016, opensmile.FeatureLevel.Functionals)
    return Namespace(find=find, embedder=embedder, images=images, smile=smile, specs=specs)


def _network(style: Style, spec: FeatureSpec, exported: Path) -> Any:
    """From RGB pictures to their vectors. Both networks take ImageNet's scaling."""
    import torch

    if style == "onnx":
        session = onnx_session(exported)
    else:
        from erc_platform.extractors.inference.backbones import load_timm

        layout = torch.channels_last if style == "good" else torch.contiguous_format
        network: Any = load_timm(model_paths(spec)["model"]).network.eval()
        network.to(memory_format=layout)

    def vectors(pictures: list[np.ndarray]) -> np.ndarray:
        pixels = Runtime().pixels(pictures, (123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
        if style == "onnx":
            return session(pixels)[0].numpy()
        with torch.inference_mode(), best_autocast() if style == "good" else torch.no_grad():
            return network(pixels.contiguous(memory_format=layout)).float().numpy()

    return vectors


def _through_files(utterance: Utterance) -> tuple[np.ndarray, list[Any]]:
    import cv2
    import soundfile

    with tempfile.TemporaryDirectory() as folder:
        ffmpeg = ["ffmpeg", "-v", "error", "-threads", "1", "-t", "30", "-i", str(utterance.video_path)]
        subprocess.run([*ffmpeg, "-ac", "1", "-ar", "16000", f"{folder}/sound.wav"], check=True)
        sampled = ["-vf", "select=not(mod(n\\,5))", "-fps_mode", "passthrough", "-start_number", "0"]
        subprocess.run([*ffmpeg, *sampled, f"{folder}/%05d.bmp"], check=True)
        sound = soundfile.read(f"{folder}/sound.wav", dtype="float32")[0]
        return sound, [cv2.imread(str(file)) for file in sorted(Path(folder).glob("*.bmp"))]


def _in_memory(utterance: Utterance) -> tuple[np.ndarray, list[Any]]:
    segment: Any = utterance.segment("video")
    return read_audio(segment, 30), [frame.picture() for frame in read_video(segment, 30) if frame.number % 5 == 0]


def _crops(choice: dict[str, Any], frames: list[Any], found: list[np.ndarray]) -> Iterable[np.ndarray]:
    import cv2

    for number, box in zip(choice["frames"] or (), choice["boxes"] or (), strict=True):
        faces = found[number // 5]
        left, top, right, bottom = faces[np.abs(faces[:, :4] - box).sum(axis=1).argmin(), :4].tolist()
        side = round(max(right - left, bottom - top) * 1.2)
        square = cv2.getRectSubPix(frames[number // 5], (side, side), ((left + right) / 2, (top + bottom) / 2))
        jpeg = cv2.imencode(".jpg", shrunk(square, 224), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
        yield decode_crop(jpeg.tobytes(), 224)


def _clip(style: Style, places: tuple[str, str, str], out: str, utterance: Utterance, choice: dict[str, Any]) -> None:
    models = _models(style, *places)
    sound, frames = (_through_files if style == "usual" else _in_memory)(utterance)
    found = [faces for batch in batched(frames, 1 if style == "usual" else 4) for faces in models.find(batch)]
    tracker = Tracker(models.embedder)
    for number, (frame, faces) in enumerate(zip(frames, found, strict=True)):
        tracker.add(Sample(number, 0.0, frame), faces[:MOST_TRACKED])
    if tracker.tracks:
        tracker.columns(None)
    spectrogram = models.specs["spectrogram"].extractor.picture(sound)
    for name, pictures in {"face_frames": list(_crops(choice, frames, found)), "spectrogram": [spectrogram]}.items():
        if pictures:
            np.save(vector_file(out, utterance, name), models.images[name](pictures))
    np.save(vector_file(out, utterance, "compare"), models.smile(sound, SAMPLE_RATE))
