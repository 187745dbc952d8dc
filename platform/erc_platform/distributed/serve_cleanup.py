"""Deletes a Serve application when its driver is killed. Serve would keep the replicas, and their nodes, for ever."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray

HEAD_NODE = {"node:__internal_head__": 0.001}
"""The resource by which Serve places its own controller. On a worker, an actor would keep that node from stopping."""


class Lifeline:
    """An actor that the driver owns, and that Ray therefore ends when the driver ends."""

    async def wait_for_ever(self) -> None:
        await asyncio.Future()


class Cleaner:
    """An actor that outlives the driver."""

    def delete_after(self, lifeline: Any, application: str) -> None:
        from ray import serve

        try:
            with suppress(ray.exceptions.RayError):
                ray.get(lifeline.wait_for_ever.remote())
            serve.delete(application)
        finally:
            ray.actor.exit_actor()

    def is_running(self) -> bool:
        return True


@contextmanager
def deleting_if_killed(application: str) -> Iterator[None]:
    """Has the cluster delete the application if this process dies within the block."""
    options: dict[str, Any] = {"num_cpus": 0, "resources": HEAD_NODE}
    lifeline: Any = ray.remote(Lifeline).options(**options).remote()
    cleaner: Any = ray.remote(Cleaner).options(**options, lifetime="detached", max_concurrency=2).remote()
    try:
        cleaner.delete_after.remote(lifeline, application)
        ray.get(cleaner.is_running.remote())  # A call that is still in this process would die with it.
        yield
    finally:
        ray.kill(lifeline)
