"""The detectors, the embedders, tracks and mouths."""

import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from running import load
from support import unavailable

from erc_platform.corpora.fake import write_clip
from erc_platform.errors import UserError
from erc_platform.extractors import Faces
from erc_platform.extractors.base import Turn
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.video.detectors import load_detector
from erc_platform.extractors.video.embedders import DLIB_CENTRE, EMBEDDER_MODELS, load_embedder, unit
from erc_platform.extractors.video.mouths import jaw_steps, speech_odds
from erc_platform.extractors.video.tracks import Tracker, in_shots
from erc_platform.io.media import Segment, read_video
from erc_platform.pretrained import locate

FACE = np.float32([30, 20, 110, 120, 52, 55, 88, 55, 70, 75, 56, 95, 84, 95, 1])


def texture(seed, shape):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=shape), (0, 0), 2)
    return cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


@pytest.fixture(scope="module")
def dlib():
    return load_embedder("dlib", Runtime({"embedder_model": locate({"": EMBEDDER_MODELS["dlib"]})[""].path}))


def test_the_torch_network_gives_dlibs_descriptor(dlib):
    # Every eighth value of dlib 20.0.1's compute_face_descriptor for this picture.
    expected = [-0.03445, 0.06025, -0.13157, -0.10325, -0.13786, -0.14639, 0.04597, 0.03415]
    expected += [0.20106, -0.10843, -0.08103, 0.23662, -0.11775, -0.15365, 0.21471, -0.0452]
    y, x, channel = np.indices((150, 150, 3))
    rgb = ((x * (channel + 1) + y * y // 40) % 256).astype(np.uint8)
    found = (dlib.describe([rgb[..., ::-1]])[0] + DLIB_CENTRE)[::8]
    np.testing.assert_allclose(unit(found), unit(np.array(expected)), atol=1e-4)


def test_sface_on_stand_in_weights_is_aligned_as_opencv_aligns(tmp_path):
    weights = np.random.default_rng(0).normal(size=(128, 3, 112, 112)).astype(np.float32)
    weights = cv2.blur(weights.reshape(-1, 112), (5, 5)).reshape(weights.shape)
    nodes = [onnx.helper.make_node("Conv", ["data", "w"], ["x"]), onnx.helper.make_node("Flatten", ["x"], ["fc1"])]
    ends = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("data", [1, 3, 112, 112]), ("fc1", [1, 128]))
    ]
    graph = onnx.helper.make_graph(nodes, "sface", *ends, [onnx.numpy_helper.from_array(weights, "w")])
    onnx.save(onnx.helper.make_model(graph), path := tmp_path / "sface.onnx")
    embedder, picture = load_embedder("sface", Runtime({"embedder_model": path})), texture(0, (160, 160, 3))
    tilted = FACE + np.float32([0, 0, 0, 0, 2, -6, 1, 7, 0, 1, -4, -3, -5, 5, 0])
    reference = cv2.FaceRecognizerSF.create(str(path), "")
    expected = reference.alignCrop(picture, tilted)
    np.testing.assert_allclose(aligned := embedder.align(picture, tilted), expected, atol=2)
    assert embedder([[aligned]])[0] @ unit(reference.feature(expected)[0]) > 0.9999


def test_our_boxes_equal_the_retinaface_packages_on_equal_random_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    try:
        from retinaface.predict_single import Model
    except ImportError:
        unavailable("needs `pip install --no-deps retinaface-pytorch==0.0.8`")
    torch.manual_seed(0)
    predictor, frames = Model(max_size=200), [texture(seed, (120, 200, 3)) for seed in range(3)]
    for layer in predictor.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():  # Fits the batch norms, without which every score would be 0 or 1.
        predictor.model(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2) / 58 - 2)
    predictor.eval()
    torch.save(predictor.model.state_dict(), tmp_path / "weights.pth")
    with zipfile.ZipFile(tmp_path / "release.zip", "w") as archive:
        archive.write(tmp_path / "weights.pth", "weights.pth")

    for name in ("release.zip", "weights.pth"):
        find = load_detector("retinaface-pytorch", Runtime({"model": tmp_path / name}), 200, 0.7)
        for frame, ours in zip(frames, find(frames), strict=True):
            theirs = predictor.predict_jsons(np.ascontiguousarray(frame[..., ::-1]), 0.7)
            expected = [[*face["bbox"], *np.ravel(face["landmarks"]), face["score"]] for face in theirs]
            assert len(expected) > 3
            np.testing.assert_allclose(ours[np.argsort(-ours[:, 14])], expected, atol=0.05)


def test_a_missing_package_is_named_with_its_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "retinaface.network", None)
    with pytest.raises(UserError, match="pip install --no-deps retinaface-pytorch"):
        load_detector("retinaface-pytorch", Runtime({"model": Path()}), 640, 0.6)
    with pytest.raises(UserError, match=r"pip install no-such.*ERC_MODELS/a\.dat"):
        locate({"key": "package:no_such/models/a.dat"})


def test_a_track_follows_its_face_over_a_gap_but_not_over_a_cut(dlib, tmp_path):
    pan = [np.roll(texture(0, (160, 320, 3)) // 2, n, axis=1) for n in range(18)]
    write_clip(tmp_path / "clip.mp4", pan + [255 - frame for frame in pan[:7]], None)
    samples = list(in_shots(read_video(Segment(str(tmp_path / "clip.mp4"), ""), 30), 5))
    assert [(sample.shot, len(sample.lead_up)) for sample in samples] == [(0, 1), (0, 6), (0, 6), (0, 6), (1, 3)]
    tracker, right = Tracker(dlib), np.float32([1, 0] * 7 + [0])
    places = [[0, 150], [160, 10], [], [20], [20]]
    numbers = [
        [track.number for track in tracker.add(sample, FACE + np.float32(offsets)[:, None] * right)]
        for sample, offsets in zip(samples, places, strict=True)
    ]
    assert numbers == [[0, 1], [1, 0], [], [0], [2]]


def test_a_jaw_that_opens_with_the_sound_outranks_a_chewing_a_nodding_and_a_still_one():
    times, skin = np.arange(60) / 25, texture(0, (160, 160))
    moments = np.arange(40_000) / 16_000
    sound = np.sin(1500 * moments) * 0.1 * (1.1 + np.sin(2 * np.pi * 3 * (moments - 0.06)))

    def odds(jaw, head=0 * times, sound=sound):
        y, x = np.indices(skin.shape, np.float32)
        moved = (np.float32(y - drop * (y > 92) - nod) for drop, nod in zip(jaw, head, strict=True))
        frames = [cv2.remap(skin, x, rows, cv2.INTER_LINEAR) for rows in moved]
        return speech_odds(jaw_steps(list(zip(times, frames, strict=True)), FACE), sound)

    syllables = 1.5 * np.sin(2 * np.pi * 3 * times)
    assert odds(syllables) > odds(1.5 * np.sin(2 * np.pi * 4.3 * times)) + 1 > 1
    assert odds(syllables, sound=None) > 0 > max(odds(0 * times, head=syllables), odds(0 * times))


def test_a_video_that_changes_its_size_midway_is_read(shared, sample, ffmpeg, tmp_path):
    clip = sample / "dev_splits_complete" / "dia29_utt7.mp4"
    parts = [ffmpeg("-i", clip, "-t", 0.3, "-an", "-s", size, "-f", "h264", "-") for size in ("640x360", "480x270")]
    (tmp_path / "call.h264").write_bytes(b"".join(parts))
    faces = Faces(model=str(shared / "models" / "retinaface_mnet025.onnx"), crop="tracks", embedder="dlib")
    (row,) = load(faces)([[Turn(video=Segment(str(tmp_path / "call.h264"), ""))]])
    first, second = row.columns["embeddings"]
    assert row.columns["tracks"][:3] == [0, 0, 1] and first @ second > 0.7
