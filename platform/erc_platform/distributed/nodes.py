"""The cluster's nodes: those that are up, and those that the autoscaler can add."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from erc_platform.distributed.connect import is_embedded
from erc_platform.errors import UserError

BYTES_TO_A_CPU = 4e9
"""Assumed for a node whose type does not state its memory."""
HEAD = "node:__internal_head__"


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float

    @classmethod
    def of(cls, resources: Mapping[str, float]) -> Node:
        cpus = int(resources.get("CPU", 0))
        return cls(cpus, int(resources.get("GPU", 0)), float(resources.get("memory", cpus * BYTES_TO_A_CPU)))


def alive_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def attainable_nodes() -> list[Node]:
    alive = [node["Resources"] for node in alive_nodes()]
    workers = [Node.of(resources) for resources in alive if HEAD not in resources]
    return [*map(Node.of, alive), *([] if is_embedded() else addable(_launch_settings(), workers))]


def _launch_settings() -> Any:
    """Ray tells a job nothing of its autoscaler. `ray up` leaves its settings on the head; Kubernetes does not."""
    file = Path("~/ray_bootstrap_config.yaml").expanduser()
    if not (text := os.environ.get("ERC_NODE_TYPES")):
        return json.loads(file.read_bytes()) if file.exists() else {}
    try:
        addable(settings := {"available_node_types": json.loads(text)}, [])
    except (ValueError, TypeError, AttributeError) as error:
        example = '{"gpu": {"resources": {"CPU": 16, "GPU": 1}, "max_workers": 8}}'
        raise UserError(f"ERC_NODE_TYPES is not JSON such as {example}. Correct or unset it.") from error
    return settings


def addable(settings: Mapping[str, Any], workers: Sequence[Node]) -> list[Node]:
    """What an autoscaler with these settings may start beside the workers that are up, those with GPUs first."""
    up, added = [(node.cpus, node.gpus) for node in workers], []
    for name, kind in settings.get("available_node_types", {}).items():
        node = Node.of(kind.get("resources", {}))
        most = 0 if name == settings.get("head_node_type") else settings.get("max_workers", 0)
        for _ in range(kind.get("max_workers", most) if node.cpus else 0):
            if (node.cpus, node.gpus) in up:
                up.remove((node.cpus, node.gpus))
            else:
                added.append(node)
    room = max(settings["max_workers"] - len(workers), 0) if "max_workers" in settings else None
    return sorted(added, key=lambda node: -node.gpus)[:room]
