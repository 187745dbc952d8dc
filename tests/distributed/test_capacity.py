import pytest
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML
from support import ROOT

from erc_platform.distributed.capacity import Capacity, Node, Pool
from erc_platform.errors import UserError
from erc_platform.recipe import Compute

LAPTOP = (Node(cpus=8, gpus=0, memory=10e9),)
CLUSTER = (Node(4, 0, 16e9), Node(16, 4, 200e9), Node(4, 1, 16e9))


def test_gpus_are_used_when_there_are_any_with_no_flag():
    cluster = Capacity(CLUSTER, Compute(workers=2))
    assert cluster.actors(uses_gpu=True, weight_bytes=0, most=99) == Pool(size=5, cpus=4, gpus=1)
    assert cluster.actors(uses_gpu=False, weight_bytes=0, most=99) == Pool(size=24, cpus=1, gpus=0)
    assert (cluster.workers(), cluster.trials()) == (Pool(2, 8, 1), Pool(5, 1, 1))
    assert Capacity(CLUSTER, Compute(gpus=0)).actors(True, 0, most=3).device == "cpu"
    assert Capacity(CLUSTER, Compute(gpus=2)).actors(True, 0, most=99).size == 2


def test_cpu_actors_fit_in_memory_and_share_the_cores():
    assert Capacity(LAPTOP, Compute()).actors(True, weight_bytes=1_500_000_000, most=99) == Pool(3, 2, 0)
    assert Capacity(LAPTOP, Compute(actors=1)).actors(True, 0, most=99) == Pool(1, 8, 0)


@pytest.mark.parametrize(
    ("nodes", "compute", "message"),
    [
        (LAPTOP, {"gpus": 1}, "asks for 1 GPUs, and the cluster has 0"),
        (CLUSTER, {"gpus": 6}, "asks for 6 GPUs, and the cluster has 5"),
        (CLUSTER, {"workers": 6}, "needs 6 GPUs, and 5 can be used"),
        (LAPTOP, {"workers": 9}, "needs 9 CPUs"),
        (LAPTOP, {"workers": 3, "threads": 3}, "needs 9 CPUs"),
    ],
)
def test_a_request_that_could_never_be_placed_is_refused(nodes, compute, message):
    with pytest.raises(UserError, match=message):
        Capacity(nodes, Compute(**compute)).workers()


def test_cluster_yaml_passes_rays_validation_and_inherits_nothing_unsafe(monkeypatch):
    monkeypatch.chdir(ROOT)
    config = prepare_config(YAML(typ="safe", pure=True).load(ROOT / "cluster.yaml"))
    validate_config(config)
    assert "0.0.0.0" not in str(config) and "ray-wheels" not in str(config)
    version = config["docker"]["image"].split(":")[1].split("-")[0]
    assert f"ray=={version}" in (ROOT / "constraints.txt").read_text().split()
