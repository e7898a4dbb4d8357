"""What a group's first node is expected to offer, from its instance type and launch template."""

import base64
import gzip
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.nodes import OS, Taint
from autoscaler.model.units import GIB
from providers.aws.allocatable import DISK, predict_resources
from providers.aws.instance_types import InstanceType
from providers.aws.launch_templates import LaunchSettings
from providers.aws.userdata import Image, read_user_data
from tests.providers.aws.test_listing import listed

MIB = 2**20
MACHINE = InstanceType(
    "simulated", "amd64", cpu=2000, memory=8 * GIB, interfaces=3, addresses_per_interface=10, instance_store=75 * 10**9
)

SCRIPT = """#!/bin/bash
# We used to pass --max-pods=17 here.
/etc/eks/bootstrap.sh prod --use-max-pods false --kubelet-extra-args '--node-labels=team=a,id=$ID --max-pods=60 \\
  --register-with-taints=gpu=true:NoExecute --system-reserved cpu=100m,memory=1Gi --eviction-hard memory.available<5%'
"""
NODE_CONFIG = """MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="//"

--//
Content-Type: text/x-shellscript

#!/bin/bash
echo "starting: [now"
--//
Content-Type: application/node.eks.aws

apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  kubelet:
    config:
      maxPods: 60
      systemReserved: {cpu: 100m, memory: 1Gi}
      evictionHard:
        memory.available: 5%
    flags:
    - "--node-labels=team=a"
    - --register-with-taints=gpu=true:NoExecute
--//--
"""
EKSCTL = """#cloud-config
write_files:
- path: /etc/eksctl/kubelet-extra.json
  content: '{"systemReserved":{"cpu":"100m","memory":"1Gi"},"evictionHard":{"memory.available":"5%"}}'
- path: /etc/eksctl/kubelet.env
  content: |-
    NODE_LABELS=team=a
    MAX_PODS=60
    NODE_TAINTS=gpu=true:NoExecute
- path: /var/lib/cloud/scripts/eksctl/start.sh
  content: |
    start --max-pods=${MAX_PODS} --node-labels=${NODE_LABELS}
"""
BOTTLEROCKET = """settings.kubernetes.max-pods = 60
settings.kubernetes.node-labels.team = 'a'
settings.kubernetes.node-taints.gpu = ['true:NoExecute']
settings.kubernetes.system-reserved = {cpu = '100m', memory = '1Gi'}
settings.kubernetes.eviction-hard.'memory.available' = '5%'
"""
FORMS = {
    "script": SCRIPT.encode(),
    "nodeadm": NODE_CONFIG.encode(),
    "eksctl": gzip.compress(EKSCTL.encode()),
    "bottlerocket": BOTTLEROCKET.encode(),
}


def read(data):
    return read_user_data(base64.b64encode(data).decode())


def predicted(data, **settings):
    return predict_resources(MACHINE, LaunchSettings(user_data=read(data), **settings), managed=False)


def test_a_group_without_tags_gets_the_defaults_of_eks(account, provider):
    name = account.add_group(LaunchTemplate=account.add_template("m5.large"))
    template = listed(provider)[0][name].template
    assert template.allocatable == {
        "cpu": 2000 - 60 - 10,
        "memory": template.capacity["memory"] - (255 + 11 * 29 + 100) * MIB,
        "pods": 3 * (10 - 1) + 2,
        DISK: 17 * GIB,
    }
    assert 7.4 * GIB < template.capacity["memory"] < 7.7 * GIB


def test_only_the_default_network_card_counts_and_a_managed_group_is_capped(account, provider):
    managed = {"eks:nodegroup-name": "batch"}
    names = [
        account.add_group(tags=tags, LaunchTemplate=account.add_template(name))
        for name, tags in (("p4d.24xlarge", {}), ("m5.4xlarge", {}), ("m5.4xlarge", managed), ("m5.24xlarge", managed))
    ]
    groups, _ = listed(provider)
    assert [groups[name].template.allocatable["pods"] for name in names] == [15 * 49 + 2, 8 * 29 + 2, 110, 250]


@pytest.mark.parametrize(
    ("user_data", "gib", "os"), [(SCRIPT, 80, "linux"), (BOTTLEROCKET, 200, "linux"), ("<powershell>", 80, "windows")]
)
def test_the_disk_is_the_volume_that_the_image_gives_to_pods(account, provider, user_data, gib, os):
    volumes = [{"DeviceName": f"/dev/xvd{at}", "Ebs": {"VolumeSize": size}} for at, size in (("b", 200), ("a", 80))]
    name = account.add_group(LaunchTemplate=account.add_template(user_data=user_data, BlockDeviceMappings=volumes))
    template = listed(provider)[0][name].template
    assert (template.capacity[DISK], template.labels[OS]) == (gib * GIB, os)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_user_data_sets_the_kubelets_limits(form):
    node, user_data = predicted(FORMS[form]), read(FORMS[form])
    # Only Bottlerocket reserves memory by the pod limit that was set.
    reserved = (255 + 11 * (60 if form == "bottlerocket" else 29)) * MIB + GIB
    assert (node.allocatable["pods"], node.allocatable["cpu"]) == (60, 1830)
    assert node.allocatable["memory"] == pytest.approx(0.95 * node.capacity["memory"] - reserved, abs=1)
    assert (user_data.labels, user_data.taints) == ({"team": "a"}, [Taint("gpu", "true", "NoExecute")])


@pytest.mark.parametrize(
    "user_data",
    [
        b"/etc/eks/bootstrap.sh prod --local-disks raid0",
        b"/bin/setup-local-disks --dir /mnt raid0\n/etc/eks/bootstrap.sh prod",
        b"""[settings.bootstrap-commands.disks]
        mode = "always"
        commands = [["apiclient", "ephemeral-storage", "init"],
                    ["apiclient", "ephemeral-storage", "bind", "--dirs", "/var/lib/containerd", "/var/lib/kubelet"]]""",
        b"apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {instance: {localStorage: {strategy: RAID0}}}",
    ],
)
def test_local_disks_replace_the_volume(user_data):
    assert predicted(user_data).capacity[DISK] == MACHINE.instance_store


@pytest.mark.parametrize(
    ("expression", "pods"),
    [("((default_enis - 1) * (ips_per_eni - 1)) + 2", 20), ("42", 42), ("max_pods / 0", 29), ("9 ** 9 ** 9", 29)],
)
def test_a_max_pods_expression_sets_the_limit_and_the_reserved_memory(expression, pods):
    node = predicted(
        f"apiVersion: node.eks.aws/v1alpha1\nspec:\n  kubelet:\n    maxPodsExpression: {expression}".encode()
    )
    assert node.allocatable["pods"] == pods
    assert node.capacity["memory"] - node.allocatable["memory"] == (255 + 11 * pods + 100) * MIB


@pytest.mark.parametrize(
    ("user_data", "disks", "size"),
    [
        (b"/etc/eks/bootstrap.sh prod --local-disks raid10", 4, MACHINE.instance_store // 2),
        (b"kind: NodeConfig\nspec: {instance: {localStorage: {strategy: RAID10}}}", 4, MACHINE.instance_store // 2),
        (b"/etc/eks/bootstrap.sh prod --local-disks raid10", 2, 20 * GIB),
        (b"setup-local-disks --no-bind-kubelet raid0\n/etc/eks/bootstrap.sh prod", 4, 20 * GIB),
    ],
)
def test_raid_10_gives_half_of_four_disks_or_more_and_unbound_disks_give_nothing(user_data, disks, size):
    node = predict_resources(replace(MACHINE, local_disks=disks), LaunchSettings(user_data=read(user_data)), False)
    assert node.capacity[DISK] == size


@pytest.mark.parametrize(
    "script",
    [
        b'--node-labels=a=b,team="$TEAM"',
        b"""'--node-labels=a=b,team=x-'"$TEAM" """,
        b'if spot; then A="--node-labels=a=b,lifecycle=Spot"; else A="--node-labels=a=b,lifecycle=OnDemand"; fi',
    ],
)
def test_a_label_that_is_settled_at_boot_is_left_out(script):
    assert read(script).labels == {"a": "b"}


@pytest.mark.parametrize("form", ["bottlerocket", "script"])
def test_setting_one_eviction_threshold_switches_the_others_off(form):
    assert predicted(FORMS[form]).allocatable[DISK] == 19 * GIB


def test_bottlerockets_reserved_cpus_replace_the_other_reservations():
    assert predicted(f"{BOTTLEROCKET}settings.kubernetes.reserved-cpus = '0'".encode()).allocatable["cpu"] == 1000


def test_the_limit_that_eksctl_appends_wins_over_the_one_from_eks():
    script = b"""sed -i 's/ARGS=$2/ARGS="$2 --max-pods=40"/' /etc/eks/bootstrap.sh
    /etc/eks/bootstrap.sh prod --kubelet-extra-args '--max-pods=29'"""
    assert predicted(script).allocatable["pods"] == 40


def test_a_node_that_is_not_set_up_by_eks_gets_the_kubelets_own_defaults():
    node = predicted(b"#!/bin/bash\nkubeadm join --config /etc/join.yaml")
    assert node.allocatable == {"cpu": 2000, "memory": node.capacity["memory"] - 100 * MIB, "pods": 110}


def test_user_data_is_unpacked_only_up_to_a_limit():
    user_data = read(gzip.compress(b"/etc/eks/bootstrap.sh" + b"\n" * 2**21 + b"--max-pods=60"))
    assert (user_data.image, user_data.max_pods) == (Image.EKS_LINUX, None)


@given(st.sampled_from([SCRIPT, NODE_CONFIG, EKSCTL, BOTTLEROCKET]), st.integers(0, 500), st.integers(0, 30), st.text())
def test_any_user_data_gives_amounts_within_the_capacity(text, start, cut, inserted):
    node = predicted((text[:start] + inserted + text[start + cut :]).encode())
    assert all(0 <= amount <= node.capacity[name] for name, amount in node.allocatable.items())


@pytest.mark.parametrize("encoded", ["a", "é", "H4sIAAAAAAAAAAAAAAAAAAAAAAAA"])
def test_user_data_that_cannot_be_decoded_sets_nothing(encoded):
    assert read_user_data(encoded).image is Image.UNKNOWN
