"""Each default network in its real shape, with random weights, and made-up inputs for it. Nothing is downloaded."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm
import torch
import torchvision
import transformers
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

from erc_platform.corpora.fake import write_clip
from erc_platform.extractors import Commonsense, FaceCnn3d, FaceFrames, Faces, Spectrogram, Speech, Text
from erc_platform.extractors.base import Extractor, Row, Turn
from erc_platform.extractors.inference.batching import batched
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.video.detectors import Detector, load_detector
from erc_platform.io.media import Segment

LARGE: dict[str, Any] = {"vocab_size": 50265, "pad_token_id": 1}
Compute = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Case:
    settings: Extractor
    load: Callable[[Runtime], Compute]
    """To a function from items to an output for each."""
    item: Callable[[int], Any]
    """From a seed."""


def _rows(extractor: Extractor, model: Path, item: Callable[[int], Turn], column: str = "values") -> Case:
    def load(runtime: Runtime) -> Compute:
        runtime.models = {"model": model}
        extract = extractor.load(runtime)
        return lambda turns: [row.columns[column] for row in extract([[turn] for turn in turns])]

    return Case(extractor, load, item)


def _picture(seed: int, height: int, width: int) -> np.ndarray:
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    return coarse.repeat(8, axis=0).repeat(8, axis=1)


def _crops(count: int) -> Callable[[int], Turn]:
    import cv2

    jpegs = [cv2.imencode(".jpg", _picture(seed, 224, 224))[1].tobytes() for seed in range(32)]
    return lambda seed: Turn(upstream=Row({"crops": [jpegs[(seed + n) % 32] for n in range(count)]}))


def words(seed: int) -> Turn:
    """A token to a letter, and about as many as in MELD."""
    random = np.random.default_rng(seed)
    return Turn("A", "".join(random.choice(list("abcdefgh"), random.integers(4, 24))))


def _vocabulary(folder: Path) -> None:
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    tokens += [f"w{number}" for number in range(len(tokens), LARGE["vocab_size"])]
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")


def _timm(name: str, folder: Path) -> Path:
    network: Any = timm.create_model(name)
    save_file(network.state_dict(), folder / "model.safetensors")
    settings = {key: network.pretrained_cfg[key] for key in ("mean", "std", "input_size", "classifier", "first_conv")}
    (folder / "config.json").write_text(
        json.dumps({"architecture": name, "num_classes": 1000, "pretrained_cfg": settings})
    )
    return folder


def roberta_large(folder: Path) -> Case:
    shape: dict[str, Any] = {
        "hidden_size": 1024,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "intermediate_size": 4096,
    }
    transformers.RobertaForMaskedLM(transformers.RobertaConfig(**LARGE, **shape)).save_pretrained(folder)
    _vocabulary(folder)
    return _rows(Text(), folder, words)


def qwen3(folder: Path) -> None:
    """The layers of Qwen3-0.6B. Those of the 8B model would take minutes to draw and to write."""
    shape: dict[str, Any] = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
    config = transformers.Qwen3Config(
        **LARGE, **shape, num_attention_heads=16, num_key_value_heads=8, tie_word_embeddings=True
    )
    transformers.Qwen3ForCausalLM(config).save_pretrained(folder)
    _vocabulary(folder)


def bart_large(folder: Path) -> Case:
    transformers.BartForConditionalGeneration(transformers.BartConfig(**LARGE)).save_pretrained(folder)
    _vocabulary(folder)
    return _rows(Commonsense(max_new_tokens=8), folder, words, "xReact")


def vgg16(folder: Path) -> Case:
    return _rows(FaceFrames(), _timm("vgg16", folder), _crops(1))


def r3d_18(folder: Path) -> Case:
    torch.save(torchvision.models.video.r3d_18().state_dict(), folder / "r3d.pth")
    return _rows(FaceCnn3d(), folder / "r3d.pth", _crops(16))


def _sounds(folder: Path) -> Callable[[int], Turn]:
    for seed in range(4):
        sound = np.random.default_rng(seed).normal(0, 0.05 * (seed + 1), (2, 3 * 8_000)).repeat(6, axis=1)
        write_clip(folder / f"{seed}.mp4", [_picture(seed, 16, 16)], sound)
    return lambda seed: Turn(audio=Segment(f"{folder}/{seed % 4}.mp4", ""))


def densenet121(folder: Path) -> Case:
    return _rows(Spectrogram(), _timm("densenet121", folder), _sounds(folder))


def whisper_small(folder: Path) -> Case:
    """Its decoder is never used, so it has the least one."""
    encoder: dict[str, Any] = {"encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}
    decoder: dict[str, Any] = {"decoder_layers": 1, "decoder_attention_heads": 1, "decoder_ffn_dim": 1}
    transformers.WhisperModel(transformers.WhisperConfig(d_model=768, **encoder, **decoder)).save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    return _rows(Speech(), folder, _sounds(folder))


def _detector(name: Detector, model: Path) -> Case:
    """The output is the best face's score and box. The threshold passes some dozens of the random network's boxes."""
    from erc_platform.extractors.video.retinaface import MobileNet, ResNet50

    network, frames = (
        (MobileNet if name == "mobilenet" else ResNet50)(model).eval(),
        [_picture(s, 360, 640) for s in range(8)],
    )
    with torch.no_grad():
        scores = network(Runtime().pixels(frames[:2], network.mean, network.std))[1]
    threshold = float(scores.topk(50).values.min())

    def load(runtime: Runtime) -> Compute:
        runtime.models = {"model": model}
        find = load_detector(name, runtime, 640, threshold)
        return lambda items: [
            faces[faces[:, 14].argmax()] for batch in batched(items, runtime.batch_size) for faces in find(batch)
        ]

    return Case(Faces(detector=name), load, lambda seed: frames[seed % 8])


def retinaface_mobilenet(folder: Path) -> Case:
    layers = [(3, 8, 3, 2, 1)]  # Inputs, outputs, side, stride and groups.
    for width, stride in [(16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), *[(128, 1)] * 5, (256, 2), (256, 1)]:
        layers += [(before := layers[-1][1], before, 3, stride, before), (before, width, 1, 1, 1)]
    layers += [(width, 64, 1, 1, 1) for width in (64, 128, 256)] + [(64, 64, 3, 1, 1)] * 2
    layers += [(*pair, 3, 1, 1) for pair in [(64, 32), (64, 16), (16, 16), (64, 16), (16, 16), (16, 16)]] * 3
    layers += [(64, width, 1, 1, 1) for width in (4, 8, 20) for _ in range(3)]
    nodes, tensors = [], []
    for number, (inputs, outputs, side, stride, groups) in enumerate(layers):
        weight = torch.randn(outputs, inputs // groups, side, side) * (1.5 * groups / inputs) ** 0.5 / side
        values = {f"w{number}": weight.numpy() / (1 if number else 16), f"b{number}": np.zeros(outputs, np.float32)}
        tensors += [onnx.numpy_helper.from_array(array, name) for name, array in values.items()]
        nodes.append(onnx.helper.make_node("Conv", ["x", *values], [f"y{number}"], group=groups, strides=[stride] * 2))
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "net", [], [], tensors)), folder / "net.onnx")
    return _detector("mobilenet", folder / "net.onnx")


def retinaface_resnet50(folder: Path) -> Case:
    from retinaface.network import RetinaFace

    network = RetinaFace("Resnet50", False, 256, {"layer2": 1, "layer3": 2, "layer4": 3}, 256)
    with torch.no_grad():  # Fits the batch norms, without which every score would be 0 or 1.
        for layer in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)):
            layer.momentum = None
        network(Runtime().pixels([_picture(9, 360, 640)], [115] * 3, [58] * 3))
    torch.save(network.state_dict(), folder / "net.pth")
    return _detector("retinaface-pytorch", folder / "net.pth")


BUILDERS = [
    retinaface_mobilenet,
    retinaface_resnet50,
    vgg16,
    r3d_18,
    densenet121,
    whisper_small,
    roberta_large,
    bart_large,
]
