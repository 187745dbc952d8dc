"""Tells the user why the autoscaler starts no node, and stops a job that would otherwise wait for ever.

Ray's status has the failed launches without their causes. Those are only in the autoscaler's log, on the head.
"""

from __future__ import annotations

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, current_thread, main_thread
from typing import TextIO

import ray

from erc_platform import progress
from erc_platform.distributed.connect import is_embedded
from erc_platform.errors import UserError

LAUNCH_FAILURE = re.compile(
    r"Failed to launch \d+ node(?:s|\(s\)) of type (?P<type>\S+)[:.] (?:Node Launch Exception )?(?P<cause>.+)"
)
SETUP_FAILURE = re.compile(r"RAY_INSTALLING->RAY_INSTALL_FAILED \(id=[^,]*, type=(?P<type>[^,]+),")
QUOTA = "In AWS's Service Quotas for this region, raise the EC2 quota {} to at least the vCPUs of the nodes you need"
REMEDIES = {
    "MaxSpotInstanceCountExceeded": QUOTA.format('"All G and VT Spot Instance Requests"')
    + ", or change to on-demand nodes with `python deploy/configure_aws.py --on-demand` and `ray up`",
    "VcpuLimitExceeded": QUOTA.format('"Running On-Demand G and VT instances"'),
}
"""By EC2's error code."""
SHORTAGE = re.compile("Capacity|SpotMaxPriceTooLow|RequestLimitExceeded|Unavailable|InternalError")
"""The codes of failures that may pass by themselves."""
SETUP_ROUNDS, REFUSED_ROUNDS, SHORTAGE_ROUNDS = 3, 6, 120
"""How often a failure must recur before the job stops. The autoscaler tries about every five seconds."""
POLL_SECONDS = 1

_reported: set[str] = set()


def read_failure(line: str) -> tuple[str, str, int] | None:
    """From a line of the autoscaler's log: what failed, the remedy, and after how many rounds to give up."""
    if setup := SETUP_FAILURE.search(line):
        remedy = "`ray monitor` shows the output of its setup commands"
        return f"The autoscaler could not set up a {setup['type']} node", remedy, SETUP_ROUNDS
    if not (launch := LAUNCH_FAILURE.search(line)):
        return None
    failure = f"The autoscaler could not start a {launch['type']} node: {launch['cause'].strip().rstrip('.')}"
    if SHORTAGE.search(launch["cause"]):
        return failure, "Try again later, or choose another instance type, region or market", SHORTAGE_ROUNDS
    known = (remedy for code, remedy in REMEDIES.items() if code in launch["cause"])
    return failure, next(known, "Correct that node type in the cluster's file, and run `ray up`"), REFUSED_ROUNDS


@contextmanager
def watching_launches(resource: str, needed: float = 1) -> Iterator[None]:
    """Around work that cannot go on with less of this resource. It raises `UserError` once no more can be had."""
    log = Path(ray._private.worker.global_worker.node.get_logs_dir_path(), "monitor.log")
    if is_embedded() or not log.exists() or current_thread() is not main_thread():
        yield
        return
    ended, verdicts = Event(), list[str]()

    def watch(file: TextIO) -> None:
        if verdict := _await_verdict(file, resource, needed, ended):
            verdicts.append(verdict)
            # Ray's blocking calls return for a KeyboardInterrupt alone.
            signal.pthread_kill(main_thread().ident or 0, signal.SIGUSR2)

    before = signal.signal(signal.SIGUSR2, signal.default_int_handler)
    with log.open(errors="replace") as file:
        file.seek(0, 2)
        watcher = progress.start_thread(lambda: watch(file))
        try:
            try:
                yield
            finally:
                ended.set()
                watcher.join()
        except KeyboardInterrupt:
            if verdicts:
                raise UserError(verdicts[0]) from None
            raise
        finally:
            signal.signal(signal.SIGUSR2, before)


def _await_verdict(log: TextIO, resource: str, needed: float, ended: Event) -> str | None:
    rounds = 0
    while not ended.wait(POLL_SECONDS):
        if not (failures := list(filter(None, map(read_failure, log.readlines())))):
            continue
        failure, remedy, patience = failures[-1]
        if (kind := failure.partition("):")[0]) not in _reported:  # The words after EC2's code vary.
            _reported.add(kind)
            progress.note(f"{failure}. It is trying again.")
        present = ray.cluster_resources().get(resource, 0)
        # A quota may admit some nodes and refuse the rest. But where the setup fails, the next node's will too.
        hopeful = present >= needed or (patience != SETUP_ROUNDS and _nodes_are_starting())
        if (rounds := 0 if hopeful else rounds + 1) >= patience:
            return (
                f"{failure}. The job needs {needed:g} {resource}, and the cluster has {present:g}. {remedy}. "
                "Finished work is kept. The head runs, and is billed, until `ray down`."
            )
    return None


def _nodes_are_starting() -> bool:
    from ray.autoscaler.v2.sdk import get_cluster_status

    return bool(get_cluster_status(ray.get_runtime_context().gcs_address).pending_nodes)
