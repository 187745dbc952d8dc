"""Runs an image or video network over a stream of pictures, in batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from erc_platform.extractors.inference.batching import batched
from erc_platform.extractors.inference.probe import check_network, sample_pictures
from erc_platform.extractors.inference.runtime import Runtime, to_numpy

if TYPE_CHECKING:
    from erc_platform.extractors.inference.backbones import Backbone


class ImageEncoder:
    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        self.backbone, self.runtime = backbone, runtime
        runtime.place(backbone.network)
        check_network(lambda image: next(self([image])), *sample_pictures(backbone.sample_shape))

    def __call__(self, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """A vector for each RGB byte image [H, W, 3] or clip [T, H, W, 3]."""
        for batch in batched(images, self.runtime.batch_size):
            with self.runtime.inference():
                vectors = self.backbone.network(self.runtime.pixels(batch, self.backbone.mean, self.backbone.std))
            yield from to_numpy(vectors)
