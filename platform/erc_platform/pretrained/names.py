"""What names a model, and which of its files count.

A model's name is a path, a hub id (`org/name`, or `org/name/file` for one file, either with `@revision`), a URL
that ends in `#sha256=<hex>`, a folder's URI in a store, or a file of an installed package (`package:name/file`).
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import urlsplit

from erc_platform.pretrained.weights import RECORD

HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>[^@]+\.\w+))?(?:@(?P<revision>.+))?")
URL = re.compile(r"(?P<url>https?://[^#]+)#sha256=(?P<checksum>[0-9a-fA-F]{8,64})")
STORE_URI = re.compile(r"(s3|gs|file)://.+")
PACKAGED = re.compile(r"package:(?P<package>\w+)/(?P<file>.+)")
SETTINGS_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
WEIGHTS_FILES = ["*.safetensors", "pytorch_model*.bin"]
"""In order of preference; a repository that has both forms gives only the first."""
CHECKPOINTS = ["model.safetensors", "pytorch_model.bin"]
"""What Transformers and timm load. A large checkpoint is in shards instead, which `<name>.index.json` lists."""
REVISIONS = {
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "FacebookAI/roberta-large": "722cf37b1afa9454edce342e7895e588b6ff1d59",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "google/flan-t5-small": "0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
    "timm/densenet121.tv_in1k": "f0d0f2698a02cb133b09d48396db6e1e46fe9f3b",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}
"""The tested commits of the built-in recipes' hub models. A name that gives no revision means these."""


def pinned(name: str, revision: str | None) -> str:
    return f"{name.partition('@')[0]}@{revision}" if revision else name


def revision_of(hub: re.Match[str]) -> str | None:
    return hub["revision"] or REVISIONS.get(hub["repo"])


def model_files(names: Iterable[str]) -> list[str]:
    """Selects a folder's settings and all its weights, including any copies in another precision or layout."""
    names = [name for name in names if "/" not in name and not name.startswith(".")]
    weights = next((pattern for pattern in WEIGHTS_FILES if any(fnmatch(name, pattern) for name in names)), "")
    return [name for name in names if any(fnmatch(name, pattern) for pattern in [*SETTINGS_FILES, weights])]


def needed_files(names: Iterable[str], fetch: Callable[[str], Path]) -> list[str]:
    """Selects the `model_files` that loading reads. `fetch` gives the file of an index, by its name."""
    files = model_files(names)
    settings = [name for name in files if any(fnmatch(name, pattern) for pattern in SETTINGS_FILES)]
    for checkpoint in CHECKPOINTS:
        if checkpoint in files:
            return [*settings, checkpoint]
        index = f"{checkpoint}.index.json"
        if index in files:
            shards = _shards(fetch(index))
            if shards and shards <= set(files):
                return [*settings, *sorted(shards)]
    return files


def _shards(index: Path) -> set[str]:
    try:
        return set(json.loads(index.read_bytes())["weight_map"].values())
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):  # Loading will say what is wrong.
        return set()


def is_model(names: list[str]) -> bool:
    has_settings = "config.json" in names or RECORD in names
    return has_settings and any(fnmatch(name, pattern) for name in names for pattern in WEIGHTS_FILES)


def offline_name(name: str) -> str:
    """Where a model goes under ERC_MODELS: a repository as `org/name`, a single file by its own name."""
    if url := URL.fullmatch(name):
        return Path(urlsplit(url["url"]).path).name
    named = HUB_ID.fullmatch(name) or PACKAGED.fullmatch(name)
    return Path(named["file"]).name if named and named["file"] else name
