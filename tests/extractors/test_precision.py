"""The quick forms of networks against the plain ones in fp32, on real weights where rounding depends on them."""

import copy
import json
from collections import Counter, OrderedDict

import numpy as np
import pytest
import torch
from running import cosine, load, values
from torch import nn
from transformers import AutoModel, AutoTokenizer

from erc_models.kernels import HAS_ONEDNN
from erc_platform.extractors import FaceFrames, Faces, Text
from erc_platform.extractors.base import Turn
from erc_platform.extractors.inference import runtime as runtimes
from erc_platform.extractors.inference.backbones import load_timm
from erc_platform.extractors.inference.image_encoder import ImageEncoder
from erc_platform.extractors.inference.int8_vgg import Int8Convolution
from erc_platform.extractors.inference.runtime import Runtime, best_precision
from erc_platform.extractors.inference.winograd import Stack
from erc_platform.extractors.video.faces import decode_crop
from erc_platform.features.graph import FeatureGraph
from erc_platform.io.media import Segment
from erc_platform.pretrained import locate

UNSTABLE = ["Radiator.", "Ginger.", "Good choice.", "I don’t know.  Me neither."]
"""With every layer of roberta-base in bf16, these have cosines of 0.993 to 0.9985."""
needs_bf16 = pytest.mark.skipif(best_precision("cpu") != "bf16", reason="needs a CPU with bf16 instructions")


def test_text_that_magnifies_rounding_keeps_its_vector():
    folder = locate({"model": "FacebookAI/roberta-base"})["model"].path
    tokenizer, network = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    found = values(Text(model=str(folder)), [Turn(text=text) for text in UNSTABLE], precision="bf16")
    for text, vector in zip(UNSTABLE, found, strict=True):
        with torch.no_grad():
            layers = network(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states
        assert cosine(vector, torch.cat(layers[-4:]).mean(dim=(0, 1)).numpy()) > 0.9999


@pytest.mark.parametrize(("wanted", "halved"), [(0, []), (1, [4]), (6, [3, 4])])
def test_only_an_encoders_last_layers_are_in_bf16(models, wanted, halved):
    network = AutoModel.from_pretrained(models / "roberta")
    Text(bf16_layers=wanted).place(network, Runtime(precision="bf16"))
    kinds = [layer.output.dense.weight.dtype for layer in network.encoder.layer]
    assert [place for place, kind in enumerate(kinds) if kind == torch.bfloat16] == halved


@pytest.mark.parametrize(("precision", "lowest"), [("fp32", 0.999999), pytest.param("int8", 0.9995, marks=needs_bf16)])
def test_vgg16_keeps_every_pictures_vector_in_any_batch(shared, sample, precision, lowest):
    clip = Segment(str(sample / "dev_splits_complete" / "dia29_utt2.mp4"), "")
    detector = Faces(model=str(shared / "models" / "retinaface_mnet025.onnx"), crop="all", max_crops=8)
    faces = [decode_crop(jpeg, 224) for jpeg in load(detector)([[Turn(video=clip)]])[0].columns["crops"]]
    pictures = np.stack([*faces, faces[0] // 16, faces[1] // 4 + 190, np.zeros_like(faces[0])])
    folder = locate(FaceFrames().models())["model"].path
    plain, encode = load_timm(folder), ImageEncoder(load_timm(folder), Runtime(precision=precision))
    kinds = Counter(map(type, encode.backbone.network.modules()))
    assert (kinds[Stack], kinds[Int8Convolution]) == {"fp32": (1, 0), "int8": (0, 10)}[precision]
    with torch.no_grad():
        expected = plain.network.eval()(torch.tensor((pictures - plain.mean) / plain.std).float().movedim(-1, 1))
    found = list(encode(pictures))
    assert min(map(cosine, found, expected.numpy())) > lowest
    assert cosine(next(encode(pictures[8:9])), found[8]) > 0.99999


@needs_bf16
@pytest.mark.parametrize("brightest", [0, 1e-3, 1, 3e3])
def test_a_convolution_on_bytes_is_near_the_plain_one(brightest):
    torch.manual_seed(0)
    layer, maps = nn.Conv2d(32, 48, 3, padding=1).requires_grad_(False), brightest * torch.rand(2, 32, 9, 7)
    expected = layer(maps).relu()
    assert (Int8Convolution(layer)(maps) - expected).norm() < 0.015 * expected.norm()


@pytest.mark.parametrize(("architecture", "used"), [("vgg16", "int8"), ("vgg16_bn", "bf16")])
def test_int8_is_stored_as_int8_and_only_for_the_measured_weights(architecture, used, tmp_path, manifest, store):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text(
        json.dumps({"architecture": architecture, "pretrained_cfg": {"tag": "tv_in1k"}})
    )
    (folder / "model.safetensors").write_bytes(b"never loaded")

    def planned(precision):
        graph = FeatureGraph({"faces": Faces(crop="frame"), "frames": FaceFrames(model=str(folder))}, ["frames"])
        graph.locate_models()
        return [task.spec for task in graph.plan(manifest.dialogues, store, precision).values()]

    (faces, automatic), (_, asked) = planned(lambda: "int8"), planned("bf16")
    assert [spec.describe()["precision"] for spec in (faces, automatic, asked)] == ["fp32", used, "bf16"]
    assert (automatic.folder == asked.folder) == (used == "bf16")


@pytest.mark.parametrize("seed", range(6))
def test_winograd_computes_what_the_direct_convolutions_do(seed):
    torch.manual_seed(seed)
    width, odd = [5, 16, 24][seed % 3], seed == 5
    layers = [nn.Conv2d(3, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, 32, 3, padding=1), nn.MaxPool2d(2, 2)]
    layers += [nn.ReLU(), nn.Conv2d(32, 16, 3, padding=1, stride=1 + odd)]
    network = nn.Sequential(OrderedDict(features=nn.Sequential(*layers))).requires_grad_(False)
    placed = Runtime().place(copy.deepcopy(network))
    assert isinstance(placed.features, Stack) != odd
    for shape in [(2, 3, 17, 13), (1, 3, 3, 50), (3, 3, 32, 32)]:
        pixels = torch.randn(shape).contiguous(memory_format=torch.channels_last)
        torch.testing.assert_close(placed(pixels), network(pixels), atol=1e-4, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("seed", range(6))
def test_a_placed_network_computes_what_it_did(seed, precision):
    torch.manual_seed(seed)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=1 + seed % 2, padding=seed % 3),
        nn.LeakyReLU(0.3),
        nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=2 ** (seed % 4), bias=False),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, padding="same"),
        nn.Sequential(nn.Conv2d(8, 16, (1, 3), padding=1, padding_mode=["zeros", "reflect"][seed % 2]), nn.GELU()),
        nn.AdaptiveAvgPool2d((3, 2)),
        nn.Conv2d(16, 12, (3, 2)),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(12, 20),
        nn.LeakyReLU(0.2),
    ).requires_grad_(False)
    runtime = Runtime(precision=precision)
    placed = runtime.place(copy.deepcopy(network))
    for shape in [(2, 3, 17, 12), (1, 3, 9, 30), (5, 3, 17, 12)]:
        expected = network(pixels := 30 * torch.randn(shape))
        with runtime.inference():
            assert (placed(pixels) - expected).norm() < {"fp32": 1e-5, "bf16": 2e-2}[precision] * expected.norm()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_untested_torch_runs_on_public_operators(precision, monkeypatch):
    network = nn.Sequential(OrderedDict(features=nn.Sequential(nn.Conv2d(128, 8, 3), nn.ReLU()))).requires_grad_(False)
    expected, runtime = network(maps := torch.rand(2, 128, 6, 6)), Runtime(precision=precision)
    for version in (f"{runtimes.TESTED_TORCH[-1]}.0", "2.15.0"):
        monkeypatch.setattr(runtimes, "version", lambda package, version=version: version)
        monkeypatch.setattr(runtimes, "best_precision", lambda device: "bf16")
        assert runtimes.roughest_precision("cpu") == ("bf16" if version == "2.15.0" else "int8")
        with torch.profiler.profile() as profile:
            placed = runtime.place(copy.deepcopy(network))
            with runtime.inference():
                assert (placed(maps) - expected).norm() < 0.03 * expected.norm()
        private = any(event.name.startswith(("mkldnn::", "onednn::")) for event in profile.events())
        assert private == (HAS_ONEDNN and version != "2.15.0")
