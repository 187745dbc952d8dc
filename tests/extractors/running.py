import numpy as np

from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.pretrained import locate


def load(extractor, **runtime):
    paths = {field: model.path for field, model in locate(extractor.models()).items()}
    return extractor.load(Runtime(paths, **runtime))


def values(extractor, turns, **runtime):
    """For one dialogue."""
    return [np.asarray(row.columns["values"]) for row in load(extractor, **runtime)([turns])]


def cosine(a, b):
    a, b = np.ravel(a), np.ravel(b)
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)
