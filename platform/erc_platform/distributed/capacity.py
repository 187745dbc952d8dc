"""How work is sized to the nodes that a cluster has, or can start."""

from __future__ import annotations

from dataclasses import dataclass, replace

from erc_platform.distributed.connect import connect
from erc_platform.distributed.nodes import Node, attainable_nodes
from erc_platform.distributed.probes import cluster_gpu, cpu_precision
from erc_platform.errors import UserError
from erc_platform.extractors.inference.runtime import Precision
from erc_platform.hardware.gpu import CONTEXT_BYTES, MAX_THREADS, Gpu
from erc_platform.recipe import Compute

ACTOR_BYTES = 1.5e9
"""An actor's libraries and batches, beside its weights."""
WEIGHT_COPIES = 2
"""In main memory: as they were read, and converted or packed."""
CPUS_TO_A_GPU_ACTOR = 3
"""It decodes while its network runs."""
GPU_BATCH_BYTES = 1.5e9
"""The least GPU memory that an actor is planned to have for its batches."""
GPU_TRIAL_BYTES = 2e9
"""A classifier with its optimiser and a batch of MELD's face sequences."""


@dataclass(frozen=True)
class Pool:
    """Some equal processes, and what each holds."""

    size: int
    cpus: int
    gpus: float

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    @property
    def resource(self) -> str:
        """Ray's name for what it cannot start without."""
        return "GPU" if self.gpus else "CPU"


@dataclass(frozen=True)
class Capacity:
    nodes: tuple[Node, ...]
    compute: Compute
    gpu: Gpu | None = None
    """One of the nodes' cards, once it has been inspected."""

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

    def inspected(self) -> Capacity:
        """With what its GPUs really offer, which Ray does not know. It waits for a GPU node if none is up."""
        if not self.gpus:
            return self
        if gpu := cluster_gpu(required=bool(self.compute.gpus)):
            return replace(self, gpu=gpu)
        return replace(self, nodes=tuple(replace(node, gpus=0) for node in self.nodes))

    def precision(self) -> Precision:
        return ("bf16" if self.gpu.bf16 else "fp32") if self.gpu else cpu_precision()

    def actors(self, uses_gpu: bool, weight_bytes: int, most: int, beside: Pool | None = None) -> Pool:
        """For extraction: a few to a GPU, or else one to a CPU, as far as memory allows.

        `beside` runs at the same time, so only the CPUs that it leaves are used. If there are none, the size is 0.
        """
        most = min(most, self.compute.actors or most)
        room = [(node, int(node.memory // (ACTOR_BYTES + WEIGHT_COPIES * weight_bytes))) for node in self.nodes]
        if uses_gpu and self.gpus:
            feeding = (min(node.cpus // CPUS_TO_A_GPU_ACTOR, fits) // node.gpus for node, fits in room if node.gpus)
            sharing = self._sharing(min(self.compute.actors_per_gpu, *feeding), weight_bytes + GPU_BATCH_BYTES)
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
        feeding = (node.cpus // node.gpus for node in self.nodes if node.gpus)
        sharing = self._sharing(min(self.compute.trials_per_gpu, *feeding), GPU_TRIAL_BYTES)
        return Pool(self.gpus * sharing, cpus=1, gpus=_share(sharing))

    def _sharing(self, most: int, process_bytes: float) -> int:
        """Processes to a GPU."""
        return max(min(most, int(self.gpu.free_bytes // (CONTEXT_BYTES + process_bytes))) if self.gpu else most, 1)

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
