"""How work is sized to the nodes that a cluster has, or can start."""

from __future__ import annotations

from dataclasses import dataclass

from erc_platform.distributed.connect import connect
from erc_platform.distributed.nodes import Node, attainable_nodes, hardware_precision
from erc_platform.errors import UserError
from erc_platform.extractors.runtime import Precision
from erc_platform.recipe import Compute

MAX_THREADS = 8
"""These networks gain little from more."""
ACTOR_BYTES = 1.5e9
"""An actor's libraries and batches, beside its weights."""
CPUS_TO_A_GPU_ACTOR = 3
"""It decodes while its network runs."""


@dataclass(frozen=True)
class Pool:
    """Some equal processes, and what each holds."""

    size: int
    cpus: int
    gpus: float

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
        return cls(tuple(attainable_nodes()), compute)

    def __post_init__(self) -> None:
        present = sum(node.gpus for node in self.nodes)
        if (self.compute.gpus or 0) > present:
            raise UserError(
                f"compute.gpus asks for {self.compute.gpus} GPUs, and the cluster has {present} at most. "
                "Ask for fewer, or leave the key out to use all that there are."
            )
        if not any(node.cpus for node in self.nodes):
            raise UserError("No node of the cluster offers a CPU. Start a worker node, then rerun.")

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes) if self.compute.gpus is None else self.compute.gpus

    def precision(self) -> Precision:
        return hardware_precision(on_gpu=bool(self.gpus))

    def actors(self, uses_gpu: bool, weight_bytes: int, most: int, beside: Pool | None = None) -> Pool:
        """For extraction: a few to a GPU, or else one to a CPU, as far as memory allows.

        `beside` runs at the same time, so only the CPUs that it leaves are used. If there are none, the size is 0.
        """
        most = min(most, self.compute.actors or most)
        room = [(node, int(node.memory // (ACTOR_BYTES + weight_bytes))) for node in self.nodes]
        if uses_gpu and self.gpus:
            feeding = (min(node.cpus // CPUS_TO_A_GPU_ACTOR, fits) // node.gpus for node, fits in room if node.gpus)
            sharing = max(min(self.compute.actors_per_gpu, *feeding), 1)
            cpus = min(CPUS_TO_A_GPU_ACTOR, *(node.cpus // (node.gpus * sharing) for node, _ in room if node.gpus))
            return Pool(min(most, self.gpus * sharing), cpus, _share(sharing))
        fitting = sum(min(node.cpus, fits) for node, fits in room)
        if beside:
            spare = sum(node.cpus for node in self.nodes) - beside.size * beside.cpus
            return Pool(max(min(most, spare, fitting - beside.size), 0), 1, 0)
        return self._pool(max(min(most, fitting), 1), gpus=0)

    def workers(self) -> Pool:
        """For training: a GPU each if there are any."""
        count, threads = self.compute.workers, self.compute.threads
        if self.gpus and count > self.gpus:
            raise UserError(
                f"--workers {count} needs {count} GPUs, and {self.gpus} can be used. Ask for fewer workers."
            )
        pool = self._pool(count, gpus=min(self.gpus, 1))
        if self._slots(threads or pool.cpus, min(self.gpus, 1)) < count:
            raise UserError(
                f"--workers {count} needs {count * (threads or 1)} CPUs, and the cluster's nodes have "
                f"{' + '.join(str(node.cpus) for node in self.nodes)}. Ask for fewer workers or compute.threads."
            )
        return Pool(count, threads or pool.cpus, pool.gpus)

    def trials(self) -> Pool:
        """For sweeps and studies: several runs to a GPU, or else one to a CPU."""
        if not self.gpus:
            return Pool(self._slots(1, 0), cpus=1, gpus=0)
        sharing = max(min(self.compute.trials_per_gpu, *(n.cpus // n.gpus for n in self.nodes if n.gpus)), 1)
        return Pool(self.gpus * sharing, cpus=1, gpus=_share(sharing))

    def _pool(self, size: int, gpus: int) -> Pool:
        """With the most CPUs each that still lets all of them run at once."""
        cpus = next((n for n in range(MAX_THREADS, 0, -1) if self._slots(n, gpus) >= size), 0 if gpus else 1)
        return Pool(size, cpus, gpus)

    def _slots(self, cpus: int, gpus: int) -> int:
        by_cpu = [node.cpus // cpus if cpus else node.gpus for node in self.nodes]
        return sum(min(n, node.gpus) if gpus else n for n, node in zip(by_cpu, self.nodes, strict=True))


def _share(count: int) -> float:
    """Rounded down to Ray's four decimals, so that all of them fit."""
    return 10_000 // count / 10_000
