"""The cluster's nodes: those that are up, those that the autoscaler can add, and what they can see."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from erc_platform import console
from erc_platform.distributed.connect import is_embedded
from erc_platform.errors import UserError
from erc_platform.extractors.runtime import Precision, best_precision, usable
from erc_platform.locations import file_system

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


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def attainable_nodes() -> list[Node]:
    alive = [node["Resources"] for node in _alive()]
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


def hardware_precision(on_gpu: bool) -> Precision:
    """Asks a worker, since the driver may sit on a head with no GPU."""

    def ask_for_precision() -> tuple[str, Precision]:
        return (device := usable("cuda" if on_gpu else "cpu")), best_precision(device)

    if is_embedded() and not on_gpu:
        return best_precision("cpu")
    _announce_wait("GPU" if on_gpu else "CPU")
    device, precision = ray.get(ray.remote(num_gpus=0.01 * on_gpu)(ask_for_precision).remote())
    if on_gpu and device != "cuda":
        console.say("Ray lists GPUs that torch cannot use, so their nodes run on CPUs. Check the driver.", stderr=True)
    return precision


def _announce_wait(resource: str) -> None:
    if not any(node["Resources"].get(resource) for node in _alive()):
        console.say(f"Waiting for the autoscaler to start a {resource} node", stderr=True)


def require_visible(files: Mapping[str, str], on_gpu: bool) -> None:
    """Every node that takes work must find these files, which map to their names in a message.

    If none is up yet, the first is waited for.
    """

    def look_for_files(locations: list[str]) -> list[str]:
        return [location for location in locations if not _is_there(location)]

    if is_embedded():
        return
    look = ray.remote(num_cpus=0)(look_for_files)
    if not any(node["Resources"].get("GPU" if on_gpu else "CPU") for node in _alive()):
        _announce_wait("GPU" if on_gpu else "CPU")
        ray.get(look.options(num_cpus=1, num_gpus=0.01 * on_gpu).remote([]))
    workers = [node for node in _alive() if node["Resources"].get("CPU")]
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in workers)
    answers = [look.options(scheduling_strategy=place).remote(list(files)) for place in places]
    for node, answer in zip(workers, answers, strict=True):
        try:
            unseen = ray.get(answer)
        except (ray.exceptions.TaskUnschedulableError, ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError):
            continue  # The node has gone.
        if unseen:
            raise UserError(
                f"The node {node['NodeManagerAddress']} cannot see {files[unseen[0]]}. "
                "Mount it at that path on every node, or use an s3:// URI that every node may read."
            )


def _is_there(location: str) -> bool:
    try:
        system, path = file_system(location)
        return system.get_file_info(path).type.name != "NotFound"
    except (OSError, UserError):
        return False
