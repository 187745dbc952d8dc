"""Asks the nodes what hardware they have and which files they see, since the driver may sit on a head with neither."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from erc_platform import progress
from erc_platform.distributed.autoscaler import watching_launches
from erc_platform.distributed.connect import is_embedded
from erc_platform.distributed.nodes import alive_nodes
from erc_platform.errors import UserError
from erc_platform.extractors.inference.runtime import Precision, roughest_precision
from erc_platform.hardware.gpu import Gpu, UnusableGpu, inspect_gpu, report_fallback
from erc_platform.io.locations import file_system

T = TypeVar("T")


def _is_up(resource: str) -> bool:
    return any(node["Resources"].get(resource) for node in alive_nodes())


def _on_a_node(resource: str, question: Callable[[], T]) -> T:
    """On any node that has a "GPU" or a "CPU". If none is up, the first is waited for."""
    if not _is_up(resource):
        progress.note(f"Waiting for the autoscaler to start a {resource} node")
    with watching_launches(resource):
        return ray.get(ray.remote(num_gpus=0.01 * (resource == "GPU"))(question).remote())


def cluster_gpu(required: bool) -> Gpu | None:
    """One of the cluster's GPUs. If torch cannot use it, that is said once, and is an error if it is `required`."""
    return _cluster_gpu(ray.get_runtime_context().get_node_id(), required)


@cache
def _cluster_gpu(connection: str, required: bool) -> Gpu | None:
    def look_at_gpu() -> Gpu | UnusableGpu:
        try:
            return inspect_gpu()
        except UnusableGpu as problem:
            return problem

    if isinstance(found := _on_a_node("GPU", look_at_gpu), Gpu):
        return found
    if required:
        raise found
    report_fallback(found)
    return None


def cpu_precision() -> Precision:
    def ask_for_precision() -> Precision:
        return roughest_precision("cpu")

    return ask_for_precision() if is_embedded() else _on_a_node("CPU", ask_for_precision)


def require_visible(files: Mapping[str, str], resource: str) -> None:
    """Every node that takes work must find these files, which map to their names in a message.

    If none with the resource is up yet, the first is waited for.
    """

    def look_for_files(locations: list[str]) -> list[str]:
        return [location for location in locations if not _is_there(location)]

    if is_embedded():
        return
    if not _is_up(resource):
        _on_a_node(resource, lambda: None)
    look = ray.remote(num_cpus=0)(look_for_files)
    workers = [node for node in alive_nodes() if node["Resources"].get("CPU")]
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
