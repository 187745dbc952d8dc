"""Joins the user's Ray cluster, or starts an embedded one that stays on loopback."""

from __future__ import annotations

import atexit
import json
import logging
import os
import secrets
import shutil
import socket
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import Any
from unittest.mock import DEFAULT, patch

import ray
from ray._private import ray_constants
from ray._private.node import Node

import erc_models
import erc_platform
from erc_platform import progress
from erc_platform.errors import UserError
from erc_platform.hardware.allocator import ONE_ARENA
from erc_platform.process_state import in_command, interrupt_on_sigterm, on_exit, set_environment, set_log_level
from erc_platform.training.shared_arrays import remove_unused

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Single-node mode, in which Ray does not dial a public address to learn its own.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_PROMETHEUS_HOST": "DISABLED",
    # There is no dashboard to read them, and collecting them takes a hundredth of two cores.
    "RAY_enable_metrics_collection": "0",
    # A worker that is started ahead of time lacks this job's environment, and so is never used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
NEEDLESS = ("start_api_server", "start_monitor", "start_log_monitor")
"""One machine needs no usage reporter, autoscaler or log forwarder. `ray.init` has no option to leave them out."""
LOGGING: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
TOKEN = secrets.token_hex(32)
"""The embedded Ray's, by which `is_embedded` knows it."""


def connect() -> None:
    """Does nothing if this process is already connected. Otherwise the API call that connected also disconnects."""
    if ray.is_initialized():
        return
    atexit.register(remove_unused)  # Before Ray's own, so that it runs once the workers have gone.
    on_exit(remove_unused)
    set_log_level("ray", logging.ERROR)
    if address := os.environ.get("RAY_ADDRESS"):
        _join(address)
    else:
        progress.note("Starting Ray on this machine")
        start_embedded()
    on_exit(ray.shutdown)
    interrupt_on_sigterm()  # Ray's own handler would abort.


def is_embedded() -> bool:
    return os.environ.get("RAY_AUTH_TOKEN") == TOKEN


def start_embedded(**resources: Any) -> None:
    # A Ray head asks the cloud metadata addresses where it is, unless it finds this file in its home. So Ray's own
    # processes get a throwaway home, and the workers get the real one back, for its model cache and credentials.
    real_home, home = str(Path.home()), Path(tempfile.mkdtemp(prefix="erc-ray-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")

    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    if not in_command.get():  # A command has no next Ray, and a late request without a token would abort it.
        on_exit(_reread_authentication)
    set_environment(QUIET | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN})
    _reread_authentication()
    # NCCL would choose any interface but loopback, and InfiniBand before that.
    set_environment({"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": f"={loopback}", "NCCL_IB_DISABLE": "1"})
    on_exit(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    os.environ["HOME"] = str(home)
    # Ray's libraries need it next, and meanwhile this process only waits.
    (importing := Thread(target=import_module, args=["pandas"])).start()
    try:
        workers = {"HOME": real_home, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **ONE_ARENA}
        with patch.multiple(Node, **dict.fromkeys(NEEDLESS, DEFAULT)):
            ray.init("local", include_dashboard=False, runtime_env={"env_vars": workers}, **LOGGING, **resources)
    finally:
        os.environ["HOME"] = real_home
        importing.join()


def _reread_authentication() -> None:
    """Ray caches its mode and its token in this process, which would break the next `ray.init` with other ones."""
    core: Any = ray._raylet
    core.Config.initialize("")
    core.AuthenticationTokenLoader.instance().reset_cache()


def _join(address: str) -> None:
    # The workers run this process's code, whatever they have installed.
    submitted = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env", {})
    code = {} if "py_modules" in submitted else {"py_modules": [*erc_platform.__path__, *erc_models.__path__]}
    # Ray refuses a variable that the job has set too.
    variables = {name: value for name, value in ONE_ARENA.items() if name not in submitted.get("env_vars", {})}
    if "://" in address:
        raise UserError(
            f"RAY_ADDRESS is {address}, but erc must run on the cluster, where the data is. Submit it with "
            "`ray job submit`, set RAY_ADDRESS=auto on a node, or unset it to use this machine."
        )
    try:
        # Ray itself retries a dead address for minutes.
        if (port := address.rpartition(":")[2]).isdigit():
            socket.create_connection((address.rpartition(":")[0].strip("[]"), int(port)), timeout=10).close()
        ray.init(address, runtime_env={**code, "env_vars": variables}, **LOGGING)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"RAY_ADDRESS is {address}, which cannot be joined: {cause}. Correct it, or unset it to use this machine."
        ) from error
