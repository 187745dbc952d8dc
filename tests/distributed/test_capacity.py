import pytest

from erc_platform.distributed.capacity import Capacity, Pool
from erc_platform.distributed.nodes import Node, addable
from erc_platform.errors import UserError
from erc_platform.hardware.gpu import Gpu
from erc_platform.recipe import Compute

LAPTOP = (Node(cpus=8, gpus=0, memory=10e9),)
CLUSTER = (Node(4, 0, 16e9), Node(16, 4, 200e9), Node(4, 1, 16e9))
SPOT = (Node(0, 0, 32e9), *[Node(16, 1, 44e9)] * 8)


def test_gpus_are_used_when_there_are_any_with_no_flag():
    cluster = Capacity(CLUSTER, Compute(workers=2))
    assert cluster.actors(uses_gpu=True, weight_bytes=0, most=99) == Pool(size=5, cpus=3, gpus=1)
    assert cluster.actors(uses_gpu=False, weight_bytes=0, most=99) == Pool(size=24, cpus=1, gpus=0)
    assert (cluster.workers(), cluster.trials()) == (Pool(2, 8, 1), Pool(20, 1, 0.25))
    assert Capacity(CLUSTER, Compute(gpus=0)).actors(True, 0, most=3).device == "cpu"
    assert Capacity(CLUSTER, Compute(gpus=2)).actors(True, 0, most=99).size == 2


def test_actors_and_trials_share_a_gpu_and_cpu_work_gets_what_is_left():
    cluster = Capacity(SPOT, Compute())
    assert (shared := cluster.actors(True, 0, most=999)) == Pool(32, 3, 0.25)
    assert cluster.actors(False, 0, most=999, beside=shared) == Pool(32, 1, 0)
    assert cluster.actors(True, weight_bytes=int(10e9), most=999) == Pool(16, 3, 0.5)
    assert Capacity(SPOT, Compute(trials_per_gpu=6)).trials() == Pool(48, 1, 0.1666)


@pytest.mark.parametrize(("gigabytes", "actors", "trials"), [(8, 1, 2), (16, 2, 5), (24, 4, 8), (80, 4, 8)])
def test_a_gpu_is_shared_as_far_as_its_memory_allows(gigabytes, actors, trials):
    cluster = Capacity(SPOT, Compute(), Gpu("card", gigabytes * 1e9, bf16=True))
    comet_and_roberta = cluster.actors(True, weight_bytes=3_050_000_000, most=999)
    assert (comet_and_roberta.size, cluster.trials().size) == (8 * actors, 8 * trials)


def test_cpu_actors_fit_in_memory_and_share_the_cores():
    assert Capacity(LAPTOP, Compute()).actors(True, weight_bytes=750_000_000, most=99) == Pool(3, 2, 0)
    assert Capacity(LAPTOP, Compute(actors=1)).actors(True, 0, most=99) == Pool(1, 8, 0)


def test_the_autoscalers_nodes_are_counted_once_and_within_its_limits():
    cpu, gpu = Node(8, 0, 32e9), Node(4, 1, 16e9)
    kinds = {
        "head": {"resources": {"CPU": 8}},
        "cpu": {"resources": {"CPU": 8}, "max_workers": 9},
        "gpu": {"resources": {"CPU": 4, "GPU": 1}, "max_workers": 3},
    }
    settings = {"available_node_types": kinds, "head_node_type": "head", "max_workers": 4}
    assert addable(settings, []) == [gpu, gpu, gpu, cpu]
    assert addable(settings, [gpu, cpu]) == [gpu, gpu] and addable({}, [cpu]) == []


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
