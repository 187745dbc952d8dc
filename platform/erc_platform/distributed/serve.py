"""The replicas of `erc serve`, as a Ray Serve deployment.

Serve's own HTTP proxies stay off. They would listen on every node, and read a body of any size before it is refused.
"""

from __future__ import annotations

import asyncio
import logging
import secrets
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray import serve

from erc_platform import progress
from erc_platform.distributed.autoscaler import watching_launches
from erc_platform.distributed.capacity import Pool
from erc_platform.distributed.connect import is_embedded
from erc_platform.distributed.serve_cleanup import deleting_if_killed
from erc_platform.distributed.serve_scaling import RECORDINGS, replicas_needed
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
ATTEMPTS = 3
WAIT_SECONDS = 300
"""How long text waits for its answer, and how long a recording waits while no replica is alive."""
OFFER_SECONDS = 0.5
"""How long a recording waits at a busy replica before it tries another."""
STATUS_POLL_SECONDS, STATUS_VALID_SECONDS = 0.5, 10
AUTOSCALING = {
    "policy": {"policy_function": replicas_needed},
    "target_ongoing_requests": BATCH // 2,
    # Replicas report every 10 seconds, so a recording that moves to another can be counted twice for that long.
    "upscale_delay_s": 12,
}
LOST = (ray.exceptions.RayActorError, ray.exceptions.WorkerCrashedError)
QUIET = {"log_level": "ERROR", "enable_access_log": False}


@dataclass(frozen=True)
class Offer:
    """A recording that waits for a replica. Only the replica that takes it fetches its bytes."""

    upload: ray.ObjectRef
    waiting: int
    """How many recordings wait, with this one."""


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
        self.busy = asyncio.Lock()
        """It is held for as long as the thread for recordings works."""
        self.recordings_waiting = 0
        start = ray.cloudpickle.loads(shipped)
        self.labeller: Labeller = start(claim_device(pool.gpus))

    async def record_autoscaling_stats(self) -> dict[str, int]:
        """Gives Serve the metric that `replicas_needed` reads."""
        return {RECORDINGS: int(self.busy.locked()) + self.recordings_waiting}

    @serve.batch(max_batch_size=BATCH, batch_wait_timeout_s=BATCH_WAIT_SECONDS)
    async def label_text(self, requests: list[list[Row]]) -> list[list[Row] | Refusal]:
        return await asyncio.get_running_loop().run_in_executor(self.texts, self.labeller.label_texts, requests)

    async def label_recording(self, offer: Offer) -> AsyncIterator[Event | Refusal | bool]:
        """Yields whether it takes the recording, and if it does, the events of the work."""
        if not await self._become_busy(offer.waiting):
            yield False
            return
        loop, events, wanted = asyncio.get_running_loop(), asyncio.Queue[Any](), True

        def tell(event: Event) -> None:
            if not wanted:
                raise Refusal(499, "The client has gone.")
            loop.call_soon_threadsafe(events.put_nowait, event)

        def label() -> Event | Refusal:
            try:
                return self.labeller.label_recording(ray.get(offer.upload), tell)
            except Refusal as refusal:
                return Refusal(refusal.status, refusal.message)  # Its traceback would keep the upload in memory.

        work = loop.run_in_executor(self.recordings, label)
        work.add_done_callback(lambda _: self.busy.release())
        work.add_done_callback(lambda _: events.put_nowait(None))
        try:
            yield True
            while event := await events.get():
                yield event
            yield work.result()
        finally:
            wanted = False

    async def _become_busy(self, recordings_waiting: int) -> bool:
        """Waits a moment for the recording at work to end, and says whether it did."""
        self.recordings_waiting = recordings_waiting
        try:
            async with asyncio.timeout(OFFER_SECONDS):
                return await self.busy.acquire()
        except TimeoutError:
            return False
        finally:
            self.recordings_waiting = 0


class Replicas:
    """The `Backend`. Labelling changes nothing, so a request whose replica dies is sent to another.

    Recordings wait here and not in a replica, so that the first replica to be free, or a new one, takes the next.
    """

    def __init__(self) -> None:
        self.is_ready = False
        self.handle: Any = None
        self._replicas_alive = 0
        self._last_seen_alive = 0.0
        self._recordings_waiting = 0
        self._first_in_line = asyncio.Lock()

    def has_live_replica(self) -> bool:
        return self._replicas_alive > 0 and self._seconds_without_replica() < STATUS_VALID_SECONDS

    def _seconds_without_replica(self) -> float:
        return time.monotonic() - self._last_seen_alive

    @contextmanager
    def deployed(self, name: str, start: Start, pool: Pool, fixed: bool) -> Iterator[None]:
        """With `pool.size` replicas if that is `fixed`, and otherwise up to so many."""
        set_log_level("ray.serve", logging.ERROR)
        scaling: dict[str, Any] = {"num_replicas": pool.size}
        if not fixed:
            scaling = {"autoscaling_config": {"min_replicas": 1, "max_replicas": pool.size, **AUTOSCALING}}
        deployment = serve.deployment(
            max_ongoing_requests=2 * BATCH,
            ray_actor_options={"num_cpus": pool.cpus, "num_gpus": pool.gpus},
            health_check_period_s=1,
            health_check_timeout_s=120,
            graceful_shutdown_wait_loop_s=0.2,
            logging_config=QUIET,
            **scaling,
        )(Replica)
        serve.start(proxy_location="Disabled", logging_config=QUIET)
        # The clean-up after a killed server must not delete the next one on the same port.
        name = f"{name}-{secrets.token_hex(4)}"
        with nullcontext() if is_embedded() else deleting_if_killed(name):  # The embedded Ray ends with this process.
            try:
                with watching_launches(pool.resource):
                    self.handle = _run(deployment.bind(ray.cloudpickle.dumps(WithPlugins(start)), pool), name)
                with self._watching_replicas(name):
                    self.is_ready = True
                    yield
            finally:
                self.is_ready = False
                with suppress(ray.exceptions.RayError):
                    serve.delete(name)

    @contextmanager
    def _watching_replicas(self, name: str) -> Iterator[None]:
        """Keeps count of the live replicas, in a thread. A request to one would have to wait behind the others."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(STATUS_POLL_SECONDS):
                self._count_replicas(name)

        self._count_replicas(name)
        thread = progress.start_thread(watch)
        try:
            yield
        finally:
            ended.set()
            thread.join(STATUS_VALID_SECONDS)

    def _count_replicas(self, name: str) -> None:
        status = _status(name)
        self._replicas_alive = status.replica_states.get("RUNNING", 0) if status else 0
        if self._replicas_alive:
            self._last_seen_alive = time.monotonic()

    async def label_text(self, utterances: list[Row]) -> list[Row]:
        for _ in range(ATTEMPTS):
            response = self.handle.label_text.remote(utterances)
            try:
                answer = await asyncio.wait_for(response, WAIT_SECONDS)
            except LOST:
                continue
            except TimeoutError:
                response.cancel()
                break
            except asyncio.CancelledError:
                response.cancel()
                raise
            if isinstance(answer, Refusal):
                raise answer
            return answer
        raise Refusal(503, "No replica answered.")

    async def label_recording(self, upload: Upload) -> AsyncGenerator[Event, None]:
        stored = await asyncio.to_thread(ray.put, upload)
        for _ in range(ATTEMPTS):
            events = await self._start_recording(stored)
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

    async def _start_recording(self, upload: ray.ObjectRef) -> Any:
        """Waits for its turn, offers the recording to replicas until one takes it, and returns that one's events."""
        self._recordings_waiting += 1
        try:
            async with self._first_in_line:
                while self._seconds_without_replica() < WAIT_SECONDS:
                    events = await self._offer(Offer(upload, self._recordings_waiting))
                    if events is not None:
                        return events
        finally:
            self._recordings_waiting -= 1
        raise Refusal(503, "No replica answered.")

    async def _offer(self, offer: Offer) -> Any:
        """Returns the events of the replica that takes the recording, or None if it is not taken."""
        events = self.handle.options(stream=True).label_recording.remote(offer)
        is_taken = False
        try:
            with suppress(*LOST, TimeoutError):
                is_taken = await asyncio.wait_for(anext(events), WAIT_SECONDS)
        finally:
            if not is_taken:
                events.cancel()
        return events if is_taken else None


def _status(name: str) -> Any:
    """Returns Serve's status of the replicas, or None if the application was deleted or Serve's controller has died."""
    try:
        return serve.status().applications[name].deployments[Replica.__name__]
    except (KeyError, ray.exceptions.RayError):
        return None


def _run(application: serve.Application, name: str) -> Any:
    """Deploys the application, and raises the `UserError` that kept its replicas from starting, if there was one."""
    try:
        return serve.run(application, name=name, route_prefix=None)
    except RuntimeError as error:
        # Serve keeps only the text of the replica's traceback.
        status = _status(name)
        traceback = status.message if status else ""
        _, found, message = traceback.rpartition(f"{UserError.__module__}.{UserError.__name__}: ")
        if found:
            raise UserError(message.strip()) from error
        raise
