"""Ray's real autoscaler, with nodes that are processes of one test host and pretend GPUs."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest
from hosts import network, require_namespaces
from support import ROOT, started, wait_until

from erc_platform.distributed.connect import QUIET

pytestmark = pytest.mark.cluster
HEAD = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
WORKER = {"CPU": 4, "GPU": 1, "object_store_memory": 2**27}
SETTINGS = {
    "cluster_name": "test",
    "max_workers": 2,
    "upscaling_speed": 8.0,
    "idle_timeout_minutes": 0.2,
    "provider": {"type": "external", "module": PROVIDER, "launch_multiple": True, "head_node_id": HEAD}
    | dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True),
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": WORKER, "node_config": {}, "min_workers": 0, "max_workers": 2},
    },
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    **{f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup", "worker_setup")},
    **{f"{kind}_start_ray_commands": [] for kind in ("head", "worker")},
}


def test_a_job_scales_up_from_zero_onto_the_gpus_and_the_nodes_go_away(tmp_path, recipe_file, corpus):
    require_namespaces()
    environment = QUIET | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "AUTOSCALER_UPDATE_INTERVAL_S": 1}
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a" * 64, "RAY_FAKE_CLUSTER": 1}
    environment |= {"ERC_DATA": corpus, "ERC_STORE": tmp_path / "store"}
    environment |= {"PYTHONPATH": ROOT / "tests" / "faults" / "pretend_gpu"}
    with network(tmp_path, [10], environment) as (host,):

        def listed(kind):
            output = host.run("ray", "list", kind, "--format", "json", "--detail")
            return json.loads(output[output.index("[") :])

        def gpu_nodes():
            return [node["state"] for node in listed("nodes") if node["resources_total"].get("GPU")]

        (host.home / "ray_bootstrap_config.yaml").write_text(json.dumps(SETTINGS))
        identity = [f"{name}={HEAD}" for name in ("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING")]
        start = [
            "ray",
            "start",
            "--head",
            "--block",
            "--num-cpus=0",
            "--autoscaling-config=~/ray_bootstrap_config.yaml",
        ]
        command = host.command("env", "RAY_enable_autoscaler_v2=1", *identity, *start, cwd=ROOT)
        with started(*command, log=(log := tmp_path / "head.log")) as head:
            wait_until(lambda: "Ray runtime started" in log.read_text(), head, log)
            assert gpu_nodes() == []
            words = [recipe_file, "--only", "text,compare", "compute.gpus=null"]
            output = host.run("ray", "job", "submit", "--", "jobs/extract_meld.py", *words)
            assert (
                "Waiting for the autoscaler" in output and "text (up to 2 on cuda); compare (up to 2 on cpu)" in output
            )
            actors = [actor for actor in listed("actors") if "ExtractFeatures" in actor["class_name"]]
            assert sum(actor["required_resources"].get("GPU", 0) for actor in actors) == 2
            assert [len(pd.read_parquet(feature)) for feature in tmp_path.glob("store/features/*")] == [30, 30]
            wait_until(lambda: set(gpu_nodes()) == {"DEAD"}, head, log)
            assert len(gpu_nodes()) == 2
