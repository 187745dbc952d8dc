"""The cluster files against Ray's and AWS's own schemas, and against each other. Nothing is contacted."""

import json

import pytest
from botocore.session import Session
from botocore.validate import validate_parameters
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML
from support import ROOT

from erc_platform.distributed.nodes import Node, addable


def read(name):
    return YAML(typ="safe", pure=True).load(ROOT / name)


@pytest.mark.parametrize("name", ["cluster.yaml", "deploy/own-machines.yaml"])
def test_a_launcher_file_is_valid_and_inherits_nothing_unsafe(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    validate_config(config := prepare_config(read(name)))
    assert "0.0.0.0" not in str(config) and "ray-wheels" not in str(config) and config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())


def test_aws_nodes_are_valid_requests_for_what_the_stack_makes():
    config, stack = read("cluster.yaml"), read("deploy/aws.yaml")["Resources"]
    request = Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    profiles = [stack[name]["Properties"]["InstanceProfileName"] for name in ("HeadProfile", "WorkerProfile")]
    for kind, profile in zip(config["available_node_types"].values(), profiles, strict=True):
        node = {key: value for key, value in kind["node_config"].items() if key != "SubnetIds"}  # Ray picks one.
        validate_parameters(node | {"MinCount": 1, "MaxCount": 1}, request)
        assert node["InstanceType"] in request.members["InstanceType"].enum
        assert node["IamInstanceProfile"] == {"Name": profile}
    assert addable(config, []) == [Node(16, 1, 64e9)] * 8


def test_the_rayjob_tells_the_job_of_its_own_worker_group():
    cluster = read("deploy/rayjob.yaml")["spec"]["rayClusterSpec"]
    (group,), (head,) = cluster["workerGroupSpecs"], cluster["headGroupSpec"]["template"]["spec"]["containers"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    kinds = json.loads(next(entry["value"] for entry in head["env"] if entry["name"] == "ERC_NODE_TYPES"))
    node = Node(int(limits["cpu"]), int(limits["nvidia.com/gpu"]), float(limits["memory"].replace("G", "e9")))
    assert addable({"available_node_types": kinds}, []) == [node] * group["maxReplicas"]


def test_every_image_has_the_pinned_ray():
    version = next(line for line in (ROOT / "constraints.txt").read_text().split() if line.startswith("ray=="))[5:]
    docker = read("cluster.yaml")["docker"]
    for text in (docker["head_image"], docker["worker_image"], (ROOT / "deploy" / "Dockerfile").read_text()):
        assert f"rayproject/ray:{version}-py311" in text
    assert read("deploy/rayjob.yaml")["spec"]["rayClusterSpec"]["rayVersion"] == version
