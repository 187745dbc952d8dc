"""Full-size stand-ins, in the real files' formats, for the default models that the tests cannot download.

They prove the plumbing alone, and their features mean nothing. They are written into a test's own folder, and only
the test hosts' mock hub serves them.
"""

import json
import shutil

import h5py
import numpy as np
import onnx
import torch
from safetensors.torch import load_file
from torchvision.models.video import r3d_18

from erc_platform.extractors.commonsense import RELATIONS

ATOMIC_RELATIONS = 51


def write_comet(bart, folder):
    """BART-large-CNN's weights, with the relations added as AllenAI's script adds them."""
    folder.mkdir(parents=True)
    for name in ("vocab.json", "merges.txt"):
        shutil.copyfile(bart / name, folder / name)
    first = len(json.loads((folder / "vocab.json").read_bytes()))
    added = [*RELATIONS, *(f"Relation{number}" for number in range(len(RELATIONS), ATOMIC_RELATIONS))]
    (folder / "added_tokens.json").write_text(json.dumps({token: first + n for n, token in enumerate(added)}))
    size, weights = first + len(added), load_file(bart / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps(json.loads((bart / "config.json").read_bytes()) | {"vocab_size": size})
    )
    table = next(value for name, value in weights.items() if name.endswith(("shared.weight", "embed_tokens.weight")))
    table = torch.cat([table, table[1000 : 1000 + size - len(table)]])
    weights |= {f"model.{name}.weight": table for name in ("shared", "encoder.embed_tokens", "decoder.embed_tokens")}
    torch.save(weights | {"final_logits_bias": torch.zeros(1, size)}, folder / "pytorch_model.bin")


def write_r3d_18(path):
    torch.manual_seed(0)
    torch.save(r3d_18().state_dict(), path)


def write_elmo(path):
    """Random weights in the shapes of elmo_2x4096_512_2048cnn_2xhighway."""
    shapes = {"char_embed": (261, 16), "CNN_proj/W_proj": (2048, 512), "CNN_proj/b_proj": (512,)}
    for index, filters in enumerate([32, 32, 64, 128, 256, 512, 1024]):
        shapes |= {f"CNN/W_cnn_{index}": (1, index + 1, 16, filters), f"CNN/b_cnn_{index}": (filters,)}
    for index, gate in np.ndindex(2, 2):
        name = ("carry", "transform")[gate]
        shapes |= {f"CNN_high_{index}/W_{name}": (2048, 2048), f"CNN_high_{index}/b_{name}": (2048,)}
    for direction, layer in np.ndindex(2, 2):
        cell = f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"
        shapes |= {f"{cell}/W_0": (1024, 16384), f"{cell}/B": (16384,), f"{cell}/W_P_0": (4096, 512)}
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for name, shape in shapes.items():
            file[name] = random.standard_normal(shape, np.float32) / np.float32(shape[max(len(shape) - 2, 0)] ** 0.5)


def write_sface(path):
    """A MobileNet of SFace's size, with random weights. It is nearly linear, so faces that look alike stay close."""
    layers = [(3, 32, 3, 1, 1)]  # Inputs, outputs, side, stride and groups.
    for width, stride in [
        (64, 1),
        (128, 2),
        (128, 1),
        (256, 2),
        (256, 1),
        (512, 2),
        *[(512, 1)] * 5,
        (1024, 2),
        (1024, 1),
    ]:
        layers += [(before := layers[-1][1], before, 3, stride, before), (before, width, 1, 1, 1)]
    random, node = np.random.default_rng(0), onnx.helper.make_node
    values = {"middle": np.array([127.5])}
    nodes = [node("Sub", ["data", "middle"], ["x0"])]
    for n, (inputs, outputs, side, stride, groups) in enumerate(layers):
        weight = random.normal(size=(outputs, inputs // groups, side, side)) / (inputs // groups) ** 0.5 / side
        if groups > 1:
            weight = (
                np.full_like(weight, 1 / 9)
                if stride > 1
                else np.pad(np.ones((outputs, 1, 1, 1)), [(0, 0)] * 2 + [(1, 1)] * 2)
            )
        elif n == 0:  # Edges alone, since every face has much the same colours.
            weight -= weight.mean(axis=(2, 3), keepdims=True)
        values |= {f"w{n}": weight, f"slope{n}": np.full((outputs, 1, 1), 0.98)}
        shape = {"group": groups, "kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [side // 2] * 4}
        nodes += [
            node("Conv", [f"x{n}", f"w{n}"], [f"y{n}"], **shape),
            node("PRelu", [f"y{n}", f"slope{n}"], [f"x{n + 1}"]),
        ]
    inner = np.pad(np.ones((5, 5)), 1)
    values["dense"] = (random.normal(size=(128, 1024, 7, 7)) * inner).reshape(128, -1) / 200
    nodes += [node("Flatten", [f"x{len(layers)}"], ["flat"]), node("Gemm", ["flat", "dense"], ["fc1"], transB=1)]
    ends = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("data", [1, 3, 112, 112]), ("fc1", [1, 128]))
    ]
    tensors = [onnx.numpy_helper.from_array(value.astype(np.float32), name) for name, value in values.items()]
    path.parent.mkdir(parents=True)
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "stand-in", *ends, tensors)), path)
