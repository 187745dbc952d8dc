"""Full-size stand-ins, in the real files' formats, for the default models that the tests cannot download.

They prove the plumbing alone, and their features mean nothing. They are written into a test's own folder, and only
the test hosts' mock hub serves them.
"""

import json
import shutil
import warnings

import h5py
import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F
from torchvision.models.video import r3d_18

from erc_platform.extractors.text.commonsense import RELATIONS
from erc_platform.extractors.video.dlib_resnet import MEAN_RGB, load_dlib_resnet
from erc_platform.extractors.video.embedders import DLIB_CENTRE, EMBEDDER_MODELS
from erc_platform.pretrained import locate

ATOMIC_RELATIONS = 51
END_TOKEN = 2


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
    bias = torch.zeros(1, size)
    bias[0, END_TOKEN] = 7  # COMET answers in a few words, where a summariser would run to the limit.
    torch.save(weights | {"final_logits_bias": bias}, folder / "pytorch_model.bin")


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


class FaceStandIn(nn.Module):
    """dlib's real network under SFace's input and output, and a random MobileNet that brings it to SFace's size.

    With random weights alone, half of the clips have no confident match, and the product rightly refuses to train.
    """

    def __init__(self):
        super().__init__()
        self.dlib = load_dlib_resnet(locate({"dlib": EMBEDDER_MODELS["dlib"]})["dlib"].path)
        layers = [nn.Conv2d(3, before := 32, 3, 2, 1)]
        for width, stride in [
            (64, 1),
            (128, 2),
            (128, 1),
            (256, 2),
            (256, 1),
            (512, 2),
            *[(512, 1)] * 6,
            (1024, 2),
            (1024, 1),
        ]:
            layers += [
                nn.Conv2d(before, before, 3, stride, 1, groups=before),
                nn.Conv2d(before, width, 1),
                nn.PReLU(width),
            ]
            before = width
        self.ballast = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, 128))

    def forward(self, faces):
        scaled = (faces - torch.tensor(MEAN_RGB)[:, None, None]) / 256
        # SFace's landmarks, moved onto dlib's.
        aligned = F.pad(F.interpolate(scaled, size=(167, 167), mode="bilinear")[:, :, 30:, 9:159], (0, 0, 0, 13))
        return F.normalize(self.dlib(aligned)) - torch.from_numpy(DLIB_CENTRE) + 1e-3 * self.ballast(scaled)


def write_sface(path):
    torch.manual_seed(0)
    path.parent.mkdir(parents=True)
    with warnings.catch_warnings(action="ignore"):  # The newer exporter needs another package.
        names = {"input_names": ["data"], "output_names": ["fc1"]}
        torch.onnx.export(FaceStandIn().eval(), torch.zeros(1, 3, 112, 112), path, dynamo=False, **names)
