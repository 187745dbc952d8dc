"""How Ray Train's workers find each other."""

from __future__ import annotations

import os
from typing import Any

import ray
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


class OnOneMachine(TorchConfig):
    """torch's TCP rendezvous listens on every interface and asks DNS. One worker, or one machine, needs neither."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


class AcrossNodes(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _OnRaysNetwork


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True
    """NCCL copies directly between the GPUs that a process can see."""


class _OnRaysNetwork(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        worker_group.execute(_choose_interface)
        super().on_start(worker_group, backend_config)


def _choose_interface() -> None:
    """Gloo would listen at the address of the host's name, which on Debian and Ubuntu no other node can reach."""
    import psutil  # Ray brings its own copy.

    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
