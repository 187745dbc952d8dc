"""What the cluster offers, and how work is sized to it."""

from __future__ import annotations

from dataclasses import dataclass

import ray

from erc_platform.distributed.connect import connect
from erc_platform.errors import UserError
from erc_platform.extractors.runtime import Precision, best_precision
from erc_platform.recipe import Compute

MAX_THREADS = 8
"""These networks gain little from more."""
ACTOR_BYTES = 1.5e9
"""An actor's libraries and batches, beside its weights."""


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float


@dataclass(frozen=True)
class Pool:
    """Some equal processes, and what each holds."""

    size: int
    cpus: int
    gpus: int

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"


@dataclass(frozen=True)
class Capacity:
    nodes: tuple[Node, ...]
    compute: Compute

    @classmethod
    def of_cluster(cls, compute: Compute) -> Capacity:
        connect()
        resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return cls(
            tuple(Node(int(r.get("CPU", 0)), int(r.get("GPU", 0)), r.get("memory", 0)) for r in resources), compute
        )

    def __post_init__(self) -> None:
        present = sum(node.gpus for node in self.nodes)
        if (self.compute.gpus or 0) > present:
            raise UserError(
                f"compute.gpus asks for {self.compute.gpus} GPUs, and the cluster has {present}. "
                "Ask for fewer, or leave the key out to use all that there are."
            )
        if not any(node.cpus for node in self.nodes):
            raise UserError("No node of the cluster offers a CPU. Start a worker node, then rerun.")

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes) if self.compute.gpus is None else self.compute.gpus

    def precision(self) -> Precision:
        """Asks a worker, since the driver may sit on a head with no GPU."""
        ask = ray.remote(best_precision).options(num_gpus=min(self.gpus, 1))
        return ray.get(ask.remote("cuda" if self.gpus else "cpu"))

    def actors(self, uses_gpu: bool, weight_bytes: int, most: int) -> Pool:
        """For extraction: one actor to a GPU, or else one to a CPU as far as memory allows."""
        most = min(most, self.compute.actors or most)
        if uses_gpu and self.gpus:
            return self._pool(min(most, self.gpus), gpus=1)
        fitting = sum(min(node.cpus, int(node.memory // (ACTOR_BYTES + weight_bytes))) for node in self.nodes)
        return self._pool(max(min(most, fitting), 1), gpus=0)

    def workers(self) -> Pool:
        """For training: a GPU each if there are any."""
        count, threads = self.compute.workers, self.compute.threads
        if self.gpus and count > self.gpus:
            raise UserError(
                f"--workers {count} needs {count} GPUs, and {self.gpus} can be used. Ask for fewer workers."
            )
        pool = self._pool(count, gpus=min(self.gpus, 1))
        if self._slots(threads or pool.cpus, pool.gpus) < count:
            raise UserError(
                f"--workers {count} needs {count * (threads or 1)} CPUs, and the cluster's nodes have "
                f"{' + '.join(str(node.cpus) for node in self.nodes)}. Ask for fewer workers or compute.threads."
            )
        return Pool(count, threads or pool.cpus, pool.gpus)

    def trials(self) -> Pool:
        """For a sweep: one trial to a GPU, or else to a CPU."""
        return Pool(self.gpus or self._slots(1, 0), cpus=1, gpus=min(self.gpus, 1))

    def _pool(self, size: int, gpus: int) -> Pool:
        """With the most CPUs each that still lets all of them run at once."""
        cpus = next((n for n in range(MAX_THREADS, 0, -1) if self._slots(n, gpus) >= size), 0 if gpus else 1)
        return Pool(size, cpus, gpus)

    def _slots(self, cpus: int, gpus: int) -> int:
        by_cpu = [node.cpus // cpus if cpus else node.gpus for node in self.nodes]
        return sum(min(n, node.gpus) if gpus else n for n, node in zip(by_cpu, self.nodes, strict=True))
