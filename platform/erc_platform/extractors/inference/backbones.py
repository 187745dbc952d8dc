"""Image and video networks without their classifiers."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

SAMPLE_CLIP = (4, 32, 32)


@dataclass(frozen=True)
class Backbone:
    network: nn.Module
    mean: list[float]
    """Of RGB bytes."""
    std: list[float]
    sample_shape: tuple[int, ...]
    """A picture's height and width, after a clip's frames, at which the network is tried as it loads."""


class _Uninitialised(TorchFunctionMode):
    """Draws no random weights, which takes VGG16 seconds. timm refuses a checkpoint that does not replace them all."""

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if getattr(func, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else (kwargs or {})["tensor"]
        return func(*args, **(kwargs or {}))


def load_timm(folder: Path) -> Backbone:
    """Gives what the classifier would read: VGG16's second fully connected layer, DenseNet's pooled features."""
    with _Uninitialised():
        network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    settings = timm.data.resolve_model_data_config(network)
    mean, std = ([255 * value for value in settings[key]] for key in ("mean", "std"))
    return Backbone(network, mean, std, tuple(settings["input_size"][1:]))


def load_image_model(folder: Path, size: int) -> Backbone:
    """Loads a timm or a Transformers checkpoint, for square pictures of this size."""
    if "architecture" in json.loads((folder / "config.json").read_bytes()):
        return replace(load_timm(folder), sample_shape=(size, size))
    from transformers import AutoImageProcessor, AutoModel

    from erc_platform.extractors.inference.hugging_face import load_network

    network = load_network(AutoModel, folder, unused=("pooler.dense", "mask_token"))
    if (
        getattr(network := getattr(network, "vision_model", network), "main_input_name", "pixel_values")
        != "pixel_values"
    ):
        raise ValueError(f"{type(network).__name__} does not read pictures")
    settings = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    scale = 1 / settings.rescale_factor if settings.do_rescale else 1
    mean, std = (settings.image_mean, settings.image_std) if settings.do_normalize else (0, 1)
    mean, std = ((scale * np.broadcast_to(values, 3)).tolist() for values in (mean, std))
    return Backbone(_Pooled(network).eval(), mean, std, (size, size))


class _Pooled(nn.Module):
    """Gives what a Transformers image classifier would read: the pooled features, or else the class token."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        if hasattr(getattr(network, "pooler", None), "dense"):  # ViT's classifiers skip it, and lack its weights.
            network.pooler = None
        self.masks_patches = network.config.model_type == "vit_mae"
        if self.masks_patches:
            network.config.mask_ratio = 0.0

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = {"pixel_values": pixels}
        if self.masks_patches:  # It sorts the patches by this noise, and the order would change the rounding.
            patches = self.network.embeddings.patch_embeddings.num_patches
            inputs["noise"] = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
        output = self.network(**inputs)
        if (pooled := getattr(output, "pooler_output", None)) is not None:
            return pooled.flatten(1)
        state = output.last_hidden_state
        return state[:, 0] if state.ndim == 3 else state.mean(dim=(2, 3))


def load_r3d_18(path: Path) -> Backbone:
    """torchvision's 3D ResNet-18, from its Kinetics-400 state dict."""
    from torchvision.models.video import R3D_18_Weights, r3d_18

    network = r3d_18()
    network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    network.fc = nn.Identity()
    settings = R3D_18_Weights.KINETICS400_V1.transforms()
    return Backbone(network, [255 * v for v in settings.mean], [255 * v for v in settings.std], SAMPLE_CLIP)


def load_inflated(folder: Path) -> Backbone:
    """A timm ResNet with its 3x3 filters spread evenly over three frames. A still clip gives the image's features."""
    backbone = load_timm(folder)
    if not isinstance(backbone.network, timm.models.ResNet):
        raise ValueError(f"only a ResNet can be inflated, and this is a {type(backbone.network).__name__}")
    for parent in list(backbone.network.modules()):
        for name, child in list(parent.named_children()):
            setattr(parent, name, _inflate(child))
    backbone.network.global_pool = nn.Sequential(nn.AdaptiveAvgPool3d(1), nn.Flatten())
    return replace(backbone, sample_shape=SAMPLE_CLIP)


def _inflate(layer: nn.Module) -> nn.Module:
    if isinstance(layer, nn.Conv2d):
        side, stride, padding = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
        # The stem, with its wide filter, reads each frame alone; later layers halve time along with space.
        depth, time_stride = (1, 1) if side > 3 else (side, stride)
        conv = nn.Conv3d(
            layer.in_channels,
            layer.out_channels,
            (depth, side, side),
            (time_stride, stride, stride),
            (0, padding, padding),
            groups=layer.groups,
            bias=False,
        )
        conv.load_state_dict({"weight": layer.weight[:, :, None].repeat(1, 1, depth, 1, 1) / depth})
        return nn.Sequential(nn.ReplicationPad3d((0, 0, 0, 0, 1, 1)), conv) if depth > 1 else conv
    if isinstance(layer, nn.BatchNorm2d):
        norm = nn.BatchNorm3d(layer.num_features, layer.eps)
        norm.load_state_dict(layer.state_dict())
        return norm
    if isinstance(layer, nn.MaxPool2d):
        return nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1))
    return layer
