"""When a job gives up on the autoscaler. tests/cluster/test_aws.py runs the real one."""

import pytest
import ray
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.v2.instance_manager.common import InstanceUtil
from ray.core.generated.instance_manager_pb2 import Instance, InstanceUpdateEvent

from erc_platform.distributed import autoscaler

SETUP = InstanceUtil.get_log_str_for_update(
    Instance(instance_id="1", instance_type="gpu", status=Instance.RAY_INSTALLING),
    InstanceUpdateEvent(new_instance_status=Instance.RAY_INSTALL_FAILED),
)


def launch(code):
    return (
        f"INFO node_provider.py:478 -- Failed to launch 2 nodes of type gpu: {NodeLaunchException(code, 'No.', None)}"
    )


class Rounds:
    """Stands for the log and the clock: a line to each poll."""

    def __init__(self, lines):
        self.lines = list(lines)

    def wait(self, seconds):
        return not self.lines

    def readlines(self):
        return [self.lines.pop()]


@pytest.fixture
def verdict(monkeypatch):
    def after(lines, gpus=0, needed=1, starting=False):
        monkeypatch.setattr(autoscaler, "_reported", set())
        monkeypatch.setattr(ray, "cluster_resources", lambda: {"GPU": gpus})
        monkeypatch.setattr(autoscaler, "_nodes_are_starting", lambda: starting)
        return autoscaler._await_verdict(rounds := Rounds(lines), "GPU", needed, rounds)

    return after


@pytest.mark.parametrize(
    ("line", "rounds", "remedy"),
    [
        (launch("MaxSpotInstanceCountExceeded"), 6, "All G and VT Spot Instance Requests"),
        (launch("VcpuLimitExceeded"), 6, "Running On-Demand G and VT instances"),
        (launch("UnauthorizedOperation"), 6, "Correct that node type"),
        (launch("InsufficientInstanceCapacity"), 120, "Try again later"),
        ("Failed to launch 1 node(s) of type gpu. (VcpuLimitExceeded): From the older autoscaler.", 6, "On-Demand"),
        (SETUP, 3, "ray monitor"),
    ],
)
def test_a_failure_is_shown_once_and_stops_the_job_when_it_persists(verdict, caplog, line, rounds, remedy):
    assert verdict([line, "Launching 2 nodes of type gpu."] * (rounds - 1)) is None
    (said,) = caplog.messages
    assert "a gpu node" in said and remedy in verdict([line] * rounds)


def test_a_job_goes_on_with_the_nodes_that_a_quota_admits(verdict):
    lines = [launch("MaxSpotInstanceCountExceeded")] * 50
    assert verdict(lines, gpus=1) is None and verdict(lines, starting=True) is None
    assert "needs 2 GPU, and the cluster has 1" in verdict(lines, gpus=1, needed=2)
    assert verdict([SETUP] * 3, starting=True) and not verdict([SETUP] * 9, gpus=1)
