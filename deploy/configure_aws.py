#!/usr/bin/env python3
"""Writes the outputs of the stack from deploy/aws.yaml into cluster.yaml. It may be run again at any time."""

import re
from pathlib import Path
from typing import Annotated, Any

import boto3
import typer
from botocore.exceptions import BotoCoreError, ClientError
from ruamel.yaml import YAML, YAMLError

from erc_platform.cli import run_job
from erc_platform.errors import UserError

OUTPUTS = ("BucketName", "SecurityGroupId", "SubnetIds")


def configure(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)] = Path("cluster.yaml"),
    stack: str = "erc-platform",
    region: Annotated[str | None, typer.Option(help="The stack's. [default: the file's]")] = None,
    spot: Annotated[bool | None, typer.Option("--spot/--on-demand", help="The workers' market.")] = None,
) -> None:
    """Put the stack's bucket, security group and subnets into the cluster's file."""
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 1000, True
    yaml.indent(sequence=4, offset=2)
    try:
        config = yaml.load(file)
        provider, node_types = config["provider"], config["available_node_types"]
    except (YAMLError, KeyError, TypeError) as error:
        raise UserError(f"{file} is not a Ray cluster's file ({error}). Start from cluster.yaml.") from error
    provider["region"] = region = region or provider["region"]
    bucket, group, subnets = _outputs(stack, region)

    # The subnets decide the zones, and a group that is named by its id is never created or opened by Ray.
    for key in ("availability_zone", "security_group"):
        provider.pop(key, None)
    for name, node_type in node_types.items():
        node: Any = node_type["node_config"]
        node["SecurityGroupIds"], node["SubnetIds"] = [group], subnets.split(",")
        if spot and name != config["head_node_type"]:
            node["InstanceMarketOptions"] = {"MarketType": "spot"}
        elif spot is not None:
            node.pop("InstanceMarketOptions", None)
    options = config.get("docker", {}).get("run_options", [])
    for place, option in enumerate(options):
        options[place] = re.sub(r"(?<=AWS_REGION=)\S+", region, re.sub(r"(?<==s3://)[^/]+", bucket, option))
    yaml.dump(config, file)
    print(f"{file} now names {group} and {subnets} in {region}")


def _outputs(stack: str, region: str) -> list[str]:
    try:
        (found,) = boto3.client("cloudformation", region).describe_stacks(StackName=stack)["Stacks"]
    except (BotoCoreError, ClientError) as error:
        raise UserError(f"The stack {stack} in {region} cannot be read: {error}. See docs/cluster.md.") from error
    outputs = {output["OutputKey"]: output["OutputValue"] for output in found.get("Outputs", [])}
    if missing := [name for name in OUTPUTS if name not in outputs]:
        raise UserError(
            f"The stack {stack} ({found['StackStatus']}) has no output {missing[0]}. Deploy deploy/aws.yaml to it."
        )
    return [outputs[name] for name in OUTPUTS]


if __name__ == "__main__":
    run_job(configure)
