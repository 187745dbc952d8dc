"""The replicas of `erc serve`, as a Ray Serve deployment.

Serve's own HTTP proxies stay off. They would listen on every node, and read a body of any size before it is refused.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray import serve

from erc_platform.distributed.autoscaler import watching_launches
from erc_platform.distributed.capacity import Pool
from erc_platform.distributed.shipping import WithPlugins
from erc_platform.errors import UserError
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.hardware.gpu import claim_device
from erc_platform.process_state import set_log_level
from erc_platform.serving.labeller import Labeller
from erc_platform.serving.schema import Event, Refusal, Row, Upload

Start = Callable[[str], Labeller]
"""It is given the device."""
BATCH, BATCH_WAIT_SECONDS = 32, 0.003
ATTEMPTS, TEXT_SECONDS = 3, 300
LOST = (ray.exceptions.RayActorError, ray.exceptions.WorkerCrashedError)
QUIET = {"log_level": "ERROR", "enable_access_log": False}


def _keep_grpc_on_loopback() -> None:
    """After its constructor, each replica opens a gRPC port on every interface. Serve has no setting for that.

    Requests come as Ray's own actor calls, so the port is never used.
    """
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, "127.0.0.1:0")


class Replica:
    """Text and recordings have a thread each, so that a long recording holds up no text."""

    def __init__(self, shipped: bytes, pool: Pool) -> None:
        keep_freed_memory()
        _keep_grpc_on_loopback()
        self.texts, self.recordings = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self.failure: UserError | None = None
        try:
            start = ray.cloudpickle.loads(shipped)
            self.labeller: Labeller = start(claim_device(pool.gpus))
        except UserError as error:
            self.failure = error

    async def loading_failure(self) -> UserError | None:
        return self.failure

    @serve.batch(max_batch_size=BATCH, batch_wait_timeout_s=BATCH_WAIT_SECONDS)
    async def label_text(self, requests: list[list[Row]]) -> list[list[Row] | Refusal]:
        if self.failure:
            return [Refusal(503, str(self.failure))] * len(requests)
        return await asyncio.get_running_loop().run_in_executor(self.texts, self.labeller.label_texts, requests)

    async def label_recording(self, upload: Upload) -> AsyncIterator[Event | Refusal]:
        loop, events, wanted = asyncio.get_running_loop(), asyncio.Queue[Any](), True

        def tell(event: Event) -> None:
            if not wanted:
                raise Refusal(499, "The client has gone.")
            loop.call_soon_threadsafe(events.put_nowait, event)

        if self.failure:
            yield Refusal(503, str(self.failure))
            return
        work = loop.run_in_executor(self.recordings, self.labeller.label_recording, upload, tell)
        work.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            yield work.result()
        except Refusal as refusal:
            yield refusal
        finally:
            wanted = False
            work.cancel()


class Replicas:
    """The `Backend`. Labelling changes nothing, so a request whose replica dies is sent to another."""

    def __init__(self) -> None:
        self.is_ready = False
        self.handle: Any = None

    @contextmanager
    def deployed(self, name: str, start: Start, pool: Pool, fixed: bool) -> Iterator[None]:
        """With `pool.size` replicas if that is `fixed`, and otherwise up to so many."""
        set_log_level("ray.serve", logging.ERROR)
        scaling: dict[str, Any] = {"num_replicas": pool.size}
        if not fixed:
            limits = {"min_replicas": 1, "max_replicas": pool.size}
            scaling = {"autoscaling_config": {**limits, "target_ongoing_requests": BATCH // 2, "upscale_delay_s": 10}}
        deployment = serve.deployment(
            max_ongoing_requests=2 * BATCH,
            ray_actor_options={"num_cpus": pool.cpus, "num_gpus": pool.gpus},
            health_check_period_s=2,
            health_check_timeout_s=120,
            graceful_shutdown_wait_loop_s=0.2,
            logging_config=QUIET,
            **scaling,
        )(Replica)
        serve.start(proxy_location="Disabled", logging_config=QUIET)
        try:
            with watching_launches(pool.resource):
                application = deployment.bind(ray.cloudpickle.dumps(WithPlugins(start)), pool)
                self.handle = serve.run(application, name=name, route_prefix=None)
            if failure := self.handle.loading_failure.remote().result():
                raise failure
            self.is_ready = True
            yield
        finally:
            self.is_ready = False
            with suppress(ray.exceptions.RayError):
                serve.delete(name)

    async def label_text(self, utterances: list[Row]) -> list[Row]:
        for _ in range(ATTEMPTS):
            response = self.handle.label_text.remote(utterances)
            try:
                answer = await asyncio.wait_for(response, TEXT_SECONDS)
            except LOST:
                continue
            except TimeoutError:
                response.cancel()
                break
            if isinstance(answer, Refusal):
                raise answer
            return answer
        raise Refusal(503, "No replica answered.")

    async def label_recording(self, upload: Upload) -> AsyncIterator[Event]:
        for _ in range(ATTEMPTS):
            events = self.handle.options(stream=True).label_recording.remote(upload)
            try:
                async for event in events:
                    if isinstance(event, Refusal):
                        raise event
                    yield event
                return
            except LOST:
                continue
            finally:
                events.cancel()
        raise Refusal(503, "The replicas keep dying on this recording, and may lack memory.")
