"""Takes the user's paths and dialogue ids out of the copy of a run that is to be shared."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from erc_platform.corpora.seen_records import anonymised
from erc_platform.pretrained import URL, describe
from erc_platform.pretrained.names import PACKAGED, REVISIONS
from erc_platform.pretrained.weights import BASE, RECORD, Weights

PATH_SETTINGS = ("path", "gallery")
"""A feature's settings that name a file or a folder, beside those that name its models."""
ADAPTER_CONFIG = "adapter_config.json"


def private_names(record: Mapping[str, Any], settings: Mapping[str, Any], copies: Path) -> set[str]:
    """Returns the names in a run that are the user's own paths. A relative path can look like a hub id."""
    names, public = set(), set(REVISIONS)
    for feature_name, feature in record["features"].items():
        feature_settings = settings["features"][feature_name]
        names |= {feature_settings.get(key) for key in (*feature["models"], *PATH_SETTINGS)}
        for field, model in feature["models"].items():
            names.add(model["name"])
            if not (copies / feature["weights"][field][:16]).exists():
                public.add(model["name"])
            if base := model.get("finetuned", {}).get(BASE):
                (public if base["revision"] else names).add(base["name"])
    return {name for name in names - public if isinstance(name, str) and not PACKAGED.fullmatch(name)}


def without_paths(value: Any, private: set[str], new_digests: Mapping[str, str]) -> Any:
    """Reduces the user's folders and buckets to their last part, and replaces the digests of rewritten Weights."""
    if isinstance(value, dict):
        return {
            key: item if key == "labels" else without_paths(item, private, new_digests) for key, item in value.items()
        }
    if isinstance(value, list):
        return [without_paths(item, private, new_digests) for item in value]
    if not isinstance(value, str):
        return value
    if url := URL.fullmatch(value):
        return url["url"].partition("?")[0].rpartition("/")[2] if value in private else value
    if value in private or value.startswith(("/", "~/", "./", "../")) or "://" in value:
        return value.rstrip("/").rpartition("/")[2] or value
    return new_digests.get(value, value)


def copy_models(sources: Mapping[str, Path], target: Path, private: set[str], with_ids: bool) -> dict[str, str]:
    """Copies a run's models, given by digest, and returns the new digest of each whose record was rewritten."""

    def is_adapter(digest: str) -> bool:
        return (sources[digest] / ADAPTER_CONFIG).exists()

    new_digests: dict[str, str] = {}
    # An adapter's record holds the digest of its base, so the bases go first.
    for digest in sorted(sources, key=is_adapter):
        folder = shutil.copytree(sources[digest], target / digest[:16], copy_function=shutil.copyfile)
        weights = Weights.at(folder)
        if weights and weights.kind == "finetuned":
            record = weights.record if with_ids else {**weights.record, "seen": anonymised(weights.record["seen"])}
            _write_json(folder / RECORD, without_paths(record, private, new_digests))
            if is_adapter(digest):
                config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
                _write_json(folder / ADAPTER_CONFIG, without_paths(config, private, {}))
            new_digests[digest] = describe(str(folder), folder).digest
            folder.rename(target / new_digests[digest][:16])
    return new_digests


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2), encoding="utf-8")
