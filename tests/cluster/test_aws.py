"""cluster.yaml and its stack on a mock EC2, through Ray's own AWS provider and autoscaler. No route leads out."""

import json
import shutil
import sys
from pathlib import Path

import mock_ec2
import pytest
from hosts import network, require_namespaces
from ruamel.yaml import YAML
from support import ROOT, started, wait_until

from erc_platform.distributed.connect import QUIET

pytestmark = pytest.mark.cluster
HERE, PORT = Path(__file__).parent, 5000


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    require_namespaces()
    folder = tmp_path_factory.mktemp("aws")
    environment = QUIET | mock_ec2.environment(PORT) | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a" * 64, "AUTOSCALER_UPDATE_INTERVAL_S": 1}
    with network(folder, [10], environment) as (host,):
        mock = host.command("python", HERE / "mock_ec2.py", PORT, host.home / "refusal")
        with started(*mock, log=(log := folder / "mock.log")) as process:
            wait_until(lambda: "Serving" in log.read_text(), process, log)
            yield host


def account(host, *file):
    return json.loads(host.run("python", HERE / "aws_head.py", *file, cwd=ROOT).splitlines()[-1])


def configured(host, *options):
    shutil.copyfile(ROOT / "cluster.yaml", file := host.home / "cluster.yaml")
    host.run("python", ROOT / "deploy" / "configure_aws.py", *options)
    return file


def test_among_several_vpcs_the_head_gets_the_stacks_group_and_subnet(host):
    before = account(host)
    assert "SecurityGroupIds" in host.run("python", HERE / "aws_head.py", "cluster.yaml", cwd=ROOT, status=1)
    after = account(host, file := configured(host))
    (head,), stack = after["instances"], after["stack"]
    assert head["groups"] == [stack["SecurityGroupId"]] and head["subnet"] in stack["SubnetIds"].split(",")
    assert after["admitted"] == before["admitted"] and after["admitted"][head["groups"][0]] == ["203.0.113.7/32"]
    assert "=s3://talks/store" in file.read_text() and ": [YOUR-" not in file.read_text()


def test_a_missing_stack_is_named_and_the_file_is_left_alone(host):
    before = (file := configured(host)).read_text()
    output = host.run("python", ROOT / "deploy" / "configure_aws.py", "--region", "eu-west-1", status=2)
    assert output.startswith("Error: The stack erc-platform in eu-west-1 cannot be read") and file.read_text() == before


def test_with_no_spot_quota_a_job_stops_with_the_remedy_which_then_starts_a_node(host, recipe_file, corpus):
    (host.home / "refusal").write_text("MaxSpotInstanceCountExceeded")
    (head,) = account(host, configured(host))["instances"]
    start = ["env", "RAY_enable_autoscaler_v2=1", f"RAY_CLOUD_INSTANCE_ID={head['id']}", "RAY_NODE_TYPE_NAME=head"]
    start += ["ray", "start", "--head", "--block", "--num-cpus=0", "--autoscaling-config=~/ray_bootstrap_config.yaml"]
    job = ["ray", "job", "submit", "--", "jobs/extract_meld.py", recipe_file, "compute.gpus=null"]
    job += ["--data", corpus, "--store", host.home / "store"]
    with started(*host.command(*start, cwd=ROOT), log=(log := host.home / "head.log")) as process:
        wait_until(lambda: "Ray runtime started" in log.read_text(), process, log)
        output = host.run(*job, status=1)
        cause = "could not start a gpu_worker node: (MaxSpotInstanceCountExceeded): Refused by the mock."
        assert f"{cause} It is trying again." in output and "Traceback" not in output
        error = next(line for line in output.splitlines() if line.startswith("Error: "))
        assert all(
            words in error for words in (cause, "All G and VT Spot Instance Requests", "--on-demand", "ray down")
        )

        assert len(account(host, configured(host, "--on-demand"))["instances"]) == 1
        with started(*host.command(*job), log=(log := host.home / "job.log")) as waiting:
            (worker,) = wait_until(lambda: account(host)["instances"][1:], waiting, log)
    assert (worker["type"], worker["groups"]) == ("g5.4xlarge", head["groups"])


def test_a_group_that_is_named_but_not_by_its_id_would_open_ssh_to_everybody(host):
    """Ray's own behaviour, which shows that the mock can reveal the fault."""
    config = YAML(typ="safe", pure=True).load(ROOT / "cluster.yaml")
    config["provider"]["security_group"] = {"GroupName": "erc-platform"}
    for kind in config["available_node_types"].values():
        del kind["node_config"]["SecurityGroupIds"], kind["node_config"]["SubnetIds"]
    (file := host.home / "by-name.yaml").write_text(json.dumps(config))
    assert ["0.0.0.0/0"] in account(host, file)["admitted"].values()
