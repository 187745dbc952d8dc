"""python mock_ec2.py PORT REFUSAL: moto on loopback, as an account with two VPCs and the project's stack.

While the file REFUSAL exists, a request for spot instances fails with the EC2 error code that it holds.
"""

import io
import signal
import sys
from pathlib import Path
from threading import Thread

import boto3

REGION = "us-west-2"
ERROR = "<Response><Errors><Error><Code>{}</Code><Message>Refused by the mock.</Message></Error></Errors></Response>"


def environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        **dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "mock"),
    }


def with_spot_quota(application, refusal):
    def answer(request, start_response):
        body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        if b"Action=RunInstances" in body and b"MarketType=spot" in body and refusal.exists():
            start_response("400 Bad Request", [("Content-Type", "text/xml")])
            return [ERROR.format(refusal.read_text()).encode()]
        return application(request | {"wsgi.input": io.BytesIO(body)}, start_response)

    return answer


def set_up_account():
    ec2 = boto3.resource("ec2", REGION)
    for zone in "abcd":  # Ray looks at the last zone's subnets first.
        network = ec2.create_vpc(CidrBlock="172.20.0.0/16")
        subnet = network.create_subnet(CidrBlock="172.20.0.0/24", AvailabilityZone=REGION + zone)
        ec2.meta.client.modify_subnet_attribute(SubnetId=subnet.id, MapPublicIpOnLaunch={"Value": True})
    parameters = {"BucketName": "talks", "SshFrom": "203.0.113.7/32"}
    boto3.resource("cloudformation", REGION).create_stack(
        StackName="erc-platform",
        TemplateBody=(Path(__file__).parents[2] / "deploy" / "aws.yaml").read_text(),
        Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )


if __name__ == "__main__":
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    application = with_spot_quota(DomainDispatcherApplication(create_backend_app), Path(sys.argv[2]))
    server = make_server("127.0.0.1", int(sys.argv[1]), application, threaded=True)
    Thread(target=server.serve_forever, daemon=True).start()
    set_up_account()
    print("Serving", flush=True)
    signal.pause()
