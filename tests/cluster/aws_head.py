"""python aws_head.py FILE: what `ray up FILE` asks of EC2, through Ray's own provider, up to where it would use SSH.

It leaves the autoscaler's settings in the home folder, as `ray up` does on the head. With no FILE it only describes
the account. The last line is JSON.
"""

import json
import sys
from pathlib import Path

import boto3
import yaml
from mock_ec2 import REGION


def launch(file):
    from ray.autoscaler._private.commands import _bootstrap_config
    from ray.autoscaler._private.providers import _get_node_provider

    config = _bootstrap_config(yaml.safe_load(file.read_text()), no_config_cache=True)
    provider = _get_node_provider(config["provider"], config["cluster_name"])
    tags = {"ray-node-type": "head", "ray-user-node-type": "head", "ray-node-status": "up-to-date"}
    if not provider.non_terminated_nodes(tags):
        provider.create_node(config["available_node_types"]["head"]["node_config"], tags, 1)
    config["provider"]["disable_node_updaters"] = True  # The mock's instances have addresses, but no machines.
    Path("~/ray_bootstrap_config.yaml").expanduser().write_text(json.dumps(config))


if __name__ == "__main__":
    if sys.argv[1:]:
        launch(Path(sys.argv[1]))
    ec2 = boto3.resource("ec2", REGION)
    ssh = {
        group.id: [each["CidrIp"] for rule in group.ip_permissions for each in rule["IpRanges"]]
        for group in ec2.security_groups.all()
    }
    instances = [
        {
            "id": i.id,
            "type": i.instance_type,
            "subnet": i.subnet_id,
            "groups": [g["GroupId"] for g in i.security_groups],
        }
        for i in ec2.instances.all()
    ]
    outputs = boto3.resource("cloudformation", REGION).Stack("erc-platform").outputs
    stack = {output["OutputKey"]: output["OutputValue"] for output in outputs}
    print(json.dumps({"admitted": ssh, "instances": instances, "stack": stack}))
