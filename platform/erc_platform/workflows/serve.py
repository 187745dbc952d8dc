"""`erc serve`: an HTTP server in this process, in front of replicas on Ray Serve."""

from __future__ import annotations

import os
import socket
from contextlib import closing, suppress
from functools import partial
from importlib.util import find_spec

from erc_platform import progress
from erc_platform.errors import UserError
from erc_platform.hardware.gpu import local_threads
from erc_platform.predict.labelling import Labelling
from erc_platform.recipe import Compute
from erc_platform.serving.labeller import Labeller
from erc_platform.serving.schema import Limits
from erc_platform.transcription.transcriber import INSTALL, Method, Settings, Transcriber, is_installed
from erc_platform.workflows.checks import capacity
from erc_platform.workflows.launch import has_cluster

MOST_REPLICAS = 64
LOCAL_REPLICAS = 2
"""The threads of a single one would wait for each other whenever the HTTP server takes a core."""


def serve(
    labelling: Labelling, whisper: str | None, host: str, port: int, replicas: int | None, limits: Limits
) -> None:
    """Until it is interrupted."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise UserError("Serving needs an extra. In erc-platform's folder, run: pip install '.[serve]'")
    import uvicorn

    from erc_platform.serving.app import build_app
    from erc_platform.serving.guard import is_loopback

    if not ((token := os.environ.get("ERC_TOKEN", "").strip()) or is_loopback(host)):
        raise UserError(f"--host {host} can be reached from other machines. Set ERC_TOKEN to a long secret first.")
    predictor = labelling.predictor("cpu")
    if any(feature["kind"] == "precomputed" for feature in predictor.run.record["features"].values()):
        raise UserError(f"{labelling.run} reads precomputed vectors, which a request cannot give. Use `erc predict`.")
    with closing(_listening(host, port)) as listener:
        method = Method.of(Settings.of(whisper, None, None, None, False)) if is_installed() else None
        if not method:
            progress.note(f"Recordings cannot be transcribed without two more packages. {INSTALL}")
        from erc_platform.distributed.probes import require_visible
        from erc_platform.distributed.serve import Replicas

        most = replicas or (MOST_REPLICAS if has_cluster() else LOCAL_REPLICAS)
        pool = capacity(Compute()).actors(True, predictor.weight_bytes() + (method.whisper.size if method else 0), most)
        if replicas and pool.size < replicas:
            raise UserError(f"--replicas is {replicas}, and there are CPUs and memory for {pool.size}. Ask for fewer.")
        shared, files = labelling.for_nodes()
        require_visible(files, pool.resource)
        whisper_threads = max(pool.cpus, 1) if has_cluster() else local_threads()
        backend, port = Replicas(), listener.getsockname()[1]
        app = build_app(backend, limits, token or None)
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off", timeout_graceful_shutdown=5))
        thread = progress.start_thread(partial(server.run, [listener]))
        try:
            progress.note("Loading the models")
            name, start = f"erc-{socket.gethostname()}-{port}", partial(_start, shared, method, limits, whisper_threads)
            with (
                backend.deployed(name, start, pool, fixed=bool(replicas) or not has_cluster()),
                suppress(KeyboardInterrupt),
            ):
                progress.note(f"Serving {predictor.title} at http://{f'[{host}]' if ':' in host else host}:{port}")
                thread.join()
        finally:
            server.should_exit = True
            thread.join(10)


def _listening(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(
            f"{host}:{port} cannot be listened on: {error.strerror}. Choose another --port or --host."
        ) from error


def _start(labelling: Labelling, method: Method | None, limits: Limits, threads: int, device: str) -> Labeller:
    return Labeller(labelling.predictor(device), Transcriber(method, threads) if method else None, limits)
