"""M2ER's audio and video features, and ComParE."""

from __future__ import annotations

import subprocess
import tempfile
import time
from argparse import Namespace
from dataclasses import replace
from functools import cache
from itertools import accumulate, product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import best_batch, in_pool, planned, race
from benchmarks.measure import CORES, calling, compare, cosines, require_agreement
from erc_platform import console
from erc_platform.corpora import load_corpus
from erc_platform.corpora.dialogues import Utterance
from erc_platform.extractors.inference.batching import batched
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.video.detectors import shrunk
from erc_platform.extractors.video.faces import JPEG_QUALITY, MOST_TRACKED, decode_crop
from erc_platform.extractors.video.tracks import EMBEDDED, Sample, Tracker
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.io.media import SAMPLE_RATE, read_audio, read_video

RECIPE = """
extends: m2er
features: {faces: {embedder: dlib}, speaker_faces: {gallery: null}, compare: {kind: compare}}
inputs: {text: [], audio: [spectrogram, compare]}
"""
Job = tuple[Utterance, dict[str, dict[str, Any]]]
"""A clip, and by feature its row in the product's store."""


def run(options: Namespace, folder: Path) -> None:
    (recipe := folder / "media.yaml").write_text(RECIPE)
    corpus = load_corpus(options.data)
    usable = [d for d in reversed(corpus.dialogues) if all(u.video_path for u in d)]
    ends = accumulate(map(len, usable))
    whole = replace(
        corpus, dialogues=tuple(d for d, end in zip(usable, ends, strict=True) if end - len(d) < options.clips)
    )
    shortest = (min(d, key=lambda u: Path(u.video_path or "").stat().st_size) for d in usable[:CORES])
    costs = race(recipe, whole, replace(corpus, dialogues=tuple((u,) for u in shortest)), scripts, folder)
    places = [str(recipe), str(folder / "whole" / "data.parquet"), str(folder / "whole" / "store")]
    _, jobs = _jobs(*places)
    crops = sum(len(rows["speaker_faces"]["frames"] or ()) for _, rows in jobs)
    compare(f"{len(jobs)} clips with {crops} speaker crops", costs, least := calling(floor, *places))
    console.say("\n".join(["The floor's parts, on each core:", *sorted(least.output.splitlines()[:-1])]))
    found: dict[str, list[float]] = {"face_frames": [], "spectrogram": [], "compare": []}
    for (utterance, rows), name in product(jobs, found):
        if values := rows[name]["values"]:  # A cosine for each crop.
            plain = np.load(_file(folder / "whole" / "scripts", utterance, name))
            found[name] += cosines(vectors := np.atleast_2d(values), plain.reshape(vectors.shape)).tolist()
    require_agreement(found)


def _jobs(recipe: str, data: str, store: str) -> tuple[dict[str, FeatureSpec], list[Job]]:
    manifest, tasks = planned(recipe, data, store)
    jobs: list[Job] = []
    for dialogue in manifest.dialogues:
        tables = {name: Store(store).read(step.spec, dialogue).to_pylist() for name, step in tasks.items()}
        jobs += [(u, {name: rows[n] for name, rows in tables.items()}) for n, u in enumerate(dialogue)]
    return {name: step.spec for name, step in tasks.items()}, jobs


def _file(folder: Path | str, utterance: Utterance, name: str) -> Path:
    return Path(folder, f"{utterance.dialogue_id}-{utterance.utterance_id}-{name}.npy")


def _paths(spec: FeatureSpec) -> dict[str, Path]:
    return {field: model.path for field, model in spec.models.items()}


def scripts(recipe: str, data: str, store: str, out: str) -> None:
    """FFmpeg writes files, and fp32 models take a clip at a time.

    Faces are found, tracked and embedded, but the speaker is looked up in the product's result, so that the two can be
    compared. So the scripts measure no mouths. They do not pad a clip to 30 frames either.
    """
    manifest, tasks = planned(recipe, data, store)
    choices = (
        row
        for dialogue in manifest.dialogues
        for row in Store(store).read(tasks["speaker_faces"].spec, dialogue, ["frames", "boxes"]).to_pylist()
    )
    in_pool(_script, [(recipe, data, store, out, u, row) for u, row in zip(manifest, choices, strict=True)])


@cache
def _script_models(recipe: str, data: str, store: str) -> Namespace:
    import opensmile

    from erc_platform.extractors.inference.backbones import load_timm

    specs = {name: step.spec for name, step in planned(recipe, data, store)[1].items()}
    faces: Any = specs["faces"].extractor
    find, embedder = faces.load_recognition(Runtime(_paths(specs["faces"])))
    images = {name: load_timm(_paths(specs[name])["model"]) for name in ("face_frames", "spectrogram")}
    smile = opensmile.Smile(opensmile.FeatureSet.ComParE_2016, opensmile.FeatureLevel.Functionals)
    return Namespace(faces=faces, find=find, embedder=embedder, images=images, smile=smile, specs=specs)


def _script(recipe: str, data: str, store: str, out: str, utterance: Utterance, choice: dict[str, Any]) -> None:
    import cv2
    import soundfile
    import torch

    models = _script_models(recipe, data, store)
    with tempfile.TemporaryDirectory() as folder:
        ffmpeg = ["ffmpeg", "-v", "error", "-threads", "1", "-t", "30", "-i", str(utterance.video_path)]
        subprocess.run([*ffmpeg, "-ac", "1", "-ar", "16000", f"{folder}/sound.wav"], check=True)
        sampled = ["-vf", "select=not(mod(n\\,5))", "-fps_mode", "passthrough", "-start_number", "0"]
        subprocess.run([*ffmpeg, *sampled, f"{folder}/%05d.bmp"], check=True)
        sound = soundfile.read(f"{folder}/sound.wav", dtype="float32")[0]
        frames: list[Any] = [cv2.imread(str(file)) for file in sorted(Path(folder).glob("*.bmp"))]

    tracker, found = Tracker(models.embedder), [faces for frame in frames for faces in models.find([frame])]
    for number, (frame, faces) in enumerate(zip(frames, found, strict=True)):
        tracker.add(Sample(number, 0.0, frame), faces[:MOST_TRACKED])
    if tracker.tracks:
        tracker.columns(None)
    crops = []
    for number, box in zip(choice["frames"] or (), choice["boxes"] or (), strict=True):
        faces = found[number // 5]
        left, top, right, bottom = faces[np.abs(faces[:, :4] - box).sum(axis=1).argmin(), :4].tolist()
        side = round(max(right - left, bottom - top) * 1.2)
        square = cv2.getRectSubPix(frames[number // 5], (side, side), ((left + right) / 2, (top + bottom) / 2))
        jpeg = cv2.imencode(".jpg", shrunk(square, 224), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
        crops.append(decode_crop(jpeg.tobytes(), 224))

    pictures = {"face_frames": crops, "spectrogram": [models.specs["spectrogram"].extractor.picture(sound)]}
    for name, backbone in models.images.items():
        if pictures[name]:
            pixels = torch.from_numpy(((np.stack(pictures[name]) - backbone.mean) / backbone.std).astype(np.float32))
            with torch.no_grad():
                vectors = backbone.network.eval()(pixels.permute(0, 3, 1, 2).contiguous())
            np.save(_file(out, utterance, name), vectors.numpy())
    np.save(_file(out, utterance, "compare"), models.smile(sound, SAMPLE_RATE))


def floor(recipe: str, data: str, store: str) -> None:
    """Decoding, and as many forward passes as the product needs. Prints the cores' mean time."""
    specs, jobs = _jobs(recipe, data, store)
    print(np.mean(in_pool(_floor, [(specs, jobs[core::CORES]) for core in range(CORES)])))


def _floor(specs: dict[str, FeatureSpec], jobs: list[Job]) -> float:
    import opensmile
    import torch

    from erc_platform.extractors.inference.backbones import load_timm
    from erc_platform.extractors.video.dlib_resnet import load_dlib_resnet
    from erc_platform.extractors.video.retinaface import MobileNet

    keep_freed_memory()
    smile = opensmile.Smile(opensmile.FeatureSet.ComParE_2016, opensmile.FeatureLevel.Functionals)
    began, frames = time.perf_counter(), 0
    for utterance, _ in jobs:
        segment: Any = utterance.segment("video")
        frames += sum(frame.number % 5 == 0 for frame in read_video(segment, 30))
        smile(read_audio(segment, 30), SAMPLE_RATE)
    print(f"decoding and openSMILE: {(seconds := time.perf_counter() - began):.1f} s")

    embedded = sum(np.bincount(rows["faces"]["tracks"] or [0]).clip(max=EMBEDDED).sum() for _, rows in jobs)
    crops, paths = sum(len(rows["speaker_faces"]["frames"] or ()) for _, rows in jobs), _paths(specs["faces"])
    for name, network, shape, count in [
        ("faces", MobileNet(paths["model"]), (360, 640), frames),
        ("faces", load_dlib_resnet(paths["embedder_model"]), (150, 150), embedded),
        ("face_frames", load_timm(_paths(specs["face_frames"])["model"]).network, (224, 224), crops),
        ("spectrogram", load_timm(_paths(specs["spectrogram"])["model"]).network, (224, 224), len(jobs)),
    ]:
        runtime, pixels = Runtime(precision=specs[name].precision), torch.randn(16, *shape, 3).movedim(-1, 1)
        runtime.place(network)
        with runtime.inference():
            size = best_batch(lambda size: network(pixels[:size]), (1, 4, 16))  # noqa: B023
            began = time.perf_counter()
            for batch in batched(range(count), size):
                network(pixels[: len(batch)])
        seconds += (spent := time.perf_counter() - began)
        print(f"{name} {shape}: {spent:.1f} s at a batch of {size}")
    return seconds
