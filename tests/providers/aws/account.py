"""A simulated AWS account: moto in a process of its own, so that nothing in this one is patched."""

import base64
import contextlib
import os
import socket
import sys
import uuid

import boto3

from api.sandbox.processes import LOOPBACK, Child, free_port
from autoscaler.provider import ProviderContext
from autoscaler.settings import Settings
from providers.aws import create
from tests.providers.aws.proxy import Proxy
from tests.rig.waiting import wait_for

REGION = "us-east-1"
ZONE = "us-east-1a"
TEMPLATE_TAG = "k8s.io/cluster-autoscaler/node-template/"


def environment(url):
    """With it, boto3 finds nothing but `url`."""
    return {
        "AWS_ACCESS_KEY_ID": "simulated",
        "AWS_SECRET_ACCESS_KEY": "simulated",
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL": url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "no_proxy": LOOPBACK,
    }


class Moto(contextlib.ExitStack):
    """Its clients bypass the proxy."""

    def __init__(self, folder):
        super().__init__()
        port = free_port()
        self.url = f"http://{LOOPBACK}:{port}"
        command = [sys.executable, "-m", "moto.server", "-H", LOOPBACK, "-p", str(port)]
        self.callback(Child(command, folder / "moto.log", environment(self.url) | {"HOME": str(folder)}).kill)
        session = boto3.Session("simulated", "simulated", region_name=REGION)
        self.autoscaling, self.ec2, self.eks = (
            session.client(service, endpoint_url=self.url) for service in ("autoscaling", "ec2", "eks")
        )
        wait_for(lambda: _listens(port))
        self.image = self.ec2.describe_images(Filters=[{"Name": "architecture", "Values": ["x86_64"]}])["Images"][0]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


class Account(Proxy):
    """One test's share of moto: the groups that carry its tag. It is the conformance suite's harness too."""

    def __init__(self, moto):
        super().__init__(moto.url)
        self.moto = moto
        self.tag = f"test-{uuid.uuid4().hex[:8]}"
        self.discovery = f"asg:tag={self.tag}"
        self.names = []

    def add_template(self, instance_type="m5.large", user_data="", **data):
        data = {
            **({"UserData": base64.b64encode(user_data.encode()).decode()} if user_data else {}),
            "ImageId": self.moto.image["ImageId"],
            **({"InstanceType": instance_type} if instance_type else {}),
            **data,
        }
        made = self.moto.ec2.create_launch_template(LaunchTemplateName=uuid.uuid4().hex, LaunchTemplateData=data)
        return {"LaunchTemplateId": made["LaunchTemplate"]["LaunchTemplateId"], "Version": "$Latest"}

    def add_group(self, min=0, max=5, running=0, tags=None, zones=(ZONE,), **launch):
        name = f"{self.tag}-{len(self.names)}"
        self.names.append(name)
        self.moto.autoscaling.create_auto_scaling_group(
            AutoScalingGroupName=name,
            MinSize=min,
            MaxSize=max,
            DesiredCapacity=running,
            AvailabilityZones=zones,
            Tags=[{"Key": key, "Value": value} for key, value in ({self.tag: "owned"} | (tags or {})).items()],
            **(launch or {"LaunchTemplate": self.add_template()}),
        )
        return name

    def add_managed_group(self, tags=None, user_data="", eks_tags=None, **in_eks):
        """An EKS managed node group named batch, and the Auto Scaling group behind it."""
        role = "arn:aws:iam::123456789012:role/simulated"
        self.moto.eks.create_cluster(name=self.tag, roleArn=role, resourcesVpcConfig={})
        self.moto.eks.create_nodegroup(
            clusterName=self.tag,
            nodegroupName="batch",
            nodeRole=role,
            subnets=["simulated"],
            tags=eks_tags or {},
            **in_eks,
        )
        tags = {"eks:cluster-name": self.tag, "eks:nodegroup-name": "batch"} | (tags or {})
        return self.add_group(tags=tags, LaunchTemplate=self.add_template(user_data=user_data))

    def create(self, limiter, changed, **flags):
        settings = Settings(**{"node_group_auto_discovery": (self.discovery,)} | flags)
        return create(ProviderContext(settings, limiter, None, changed))

    def described(self, group):
        return self.moto.autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=[group])["AutoScalingGroups"][0]

    def target(self, group):
        return self.desired(group, self.described(group)["DesiredCapacity"])

    def instances(self, group):
        return {instance["InstanceId"] for instance in self.described(group)["Instances"]}

    def set_target(self, group, target):
        if not self._launches_nothing({"AutoScalingGroupName": group, "DesiredCapacity": target}):
            self.moto.autoscaling.set_desired_capacity(AutoScalingGroupName=group, DesiredCapacity=target)
