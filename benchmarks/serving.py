"""Short text requests from 16 clients: `erc serve` against a plain FastAPI wrapper around `Predictor`."""

from __future__ import annotations

import asyncio
import signal
import socket
import subprocess
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

import aiohttp
import numpy as np

import erc_platform as erc
from benchmarks.measure import CORES, ERC, as_command
from erc_platform import console

CLIENTS, REQUESTS, WARM_UP, TURNS = 16, 480, 48, 1


def plain(run: str, port: str) -> None:
    import pandas as pd
    import uvicorn
    from fastapi import FastAPI

    app, predictor, lock = FastAPI(), erc.Predictor.load(run), Lock()

    @app.get("/healthz")
    def health() -> None:
        pass

    @app.post("/predict")
    def predict(body: dict) -> dict:
        with lock:  # One at a time on all the cores is faster than 16 that compete for them.
            table = predictor.predict(pd.DataFrame(body["utterances"]).assign(dialogue_id="request"))
        return {"utterances": table.to_pylist()}

    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="error")


def served(command: Sequence[object], bodies: Sequence[dict], warm_up: int = WARM_UP) -> tuple[float, list, list]:
    """Starts a server, whose last word is its port, and asks it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*map(str, command), str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            return asyncio.run(_load(process, port, bodies, warm_up))
        finally:
            process.send_signal(signal.SIGINT)


async def _load(
    process: subprocess.Popen, port: int, bodies: Sequence[dict], warm_up: int
) -> tuple[float, list[float], list]:
    """The seconds for all, each one's seconds, and the answers."""
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
        while process.poll() is None:
            with suppress(aiohttp.ClientError):
                if (await session.get("/healthz")).ok:
                    break
            await asyncio.sleep(0.5)
        clients = asyncio.Semaphore(CLIENTS)

        async def ask(body: dict) -> tuple[float, Any]:
            async with clients:
                began = time.perf_counter()
                answer = await (await session.post("/predict", json=body, raise_for_status=True)).json()
                return time.perf_counter() - began, answer["utterances"]

        await asyncio.gather(*map(ask, bodies[:warm_up]))
        began = time.perf_counter()
        waits, answers = zip(*await asyncio.gather(*map(ask, bodies[warm_up:])), strict=True)
        return time.perf_counter() - began, list(waits), list(answers)


def run(options: Namespace, folder: Path) -> None:
    if not options.run:
        console.say("Give --run to measure serving.")
        return
    rows = list(erc.load_corpus(options.text, progress=False).split("train"))[: (WARM_UP + REQUESTS) * TURNS]
    turns = [{"speaker": u.speaker, "text": u.text} for u in rows]
    bodies = [{"utterances": turns[first : first + TURNS]} for first in range(0, len(turns), TURNS)]
    commands: dict[str, Sequence[object]] = {
        "plain FastAPI": as_command(plain, options.run),
        "erc serve": [*ERC, "serve", options.run, "--port"],
        "erc serve --replicas 1": [*ERC, "serve", options.run, "--replicas", "1", "--port"],
    }
    found = {name: served(command, bodies) for name, command in commands.items()}
    slowest = found["plain FastAPI"][0]
    table = [
        [
            name,
            f"{len(waits) / seconds:.1f}",
            f"{slowest / seconds:.2f}",
            *(f"{1000 * q:.0f}" for q in np.percentile(waits, [50, 95])),
        ]
        for name, (seconds, waits, _) in found.items()
    ]
    header = ["", "requests a second", "x plain", "median, ms", "95th percentile, ms"]
    console.table(f"{REQUESTS} requests of {TURNS} utterance from {CLIENTS} clients, on {CORES} cores", header, table)
    first, *others = (
        np.array([[v for key, v in row.items() if key.startswith("p_")] for answer in answers for row in answer])
        for *_, answers in found.values()
    )
    console.say(f"The largest difference between their probabilities is {(gap := abs(first - others).max()):.1e}.")
    if gap > 0.02:
        raise SystemExit("The servers' answers differ.")
