"""Our verdict on each pod and node equals the real kube-scheduler's. docs/scheduling.md says how to run more."""

import math
import os
from collections import Counter
from functools import partial

import msgspec
import pytest

from api.sandbox.control_plane import ControlPlane
from autoscaler.cluster import wire
from autoscaler.cluster.pods import pod_from_template
from autoscaler.model.pods import Owner
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.units import parse_quantity
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.pod_groups import group_pods
from tests.autoscaler.scheduling.random_cluster import RandomCluster
from tests.autoscaler.scheduling.random_devices import CAPACITY, EXTENDED_RESOURCE, PARTITIONS, TAINTS, RandomDevices
from tests.autoscaler.scheduling.simulations import read, reasons, simulation_of
from tests.cluster.scheduler_oracle import create, feasible_nodes
from tests.rig import node
from tests.rig.control_plane import RigControlPlane
from tests.rig.reusable_plane import ReusablePlane

NODES, RESIDENTS, PENDING = 24, 70, 150
CLUSTERS = math.ceil(int(os.environ.get("DIFFERENTIAL_VERDICTS", 10_000)) / (NODES * PENDING))
FIRST_SEED = int(os.environ.get("DIFFERENTIAL_SEED", 0))
RULES = [
    ReasonCode.INSUFFICIENT,
    ReasonCode.NODE_AFFINITY,
    ReasonCode.TAINT,
    ReasonCode.CORDONED,
    ReasonCode.HOST_PORT,
    ReasonCode.POD_AFFINITY,
    ReasonCode.POD_ANTI_AFFINITY,
    ReasonCode.OTHERS_ANTI_AFFINITY,
    ReasonCode.SPREAD,
    ReasonCode.VOLUME_AFFINITY,
    ReasonCode.VOLUME_UNAVAILABLE,
    ReasonCode.CLAIM_UNUSABLE,
    ReasonCode.VOLUME_IN_USE,
    ReasonCode.ATTACH_LIMIT,
]
DEVICE_RULES = [
    ReasonCode.INSUFFICIENT_DEVICES,
    ReasonCode.DEVICE_CONSTRAINT,
    ReasonCode.DEVICES_TOGETHER,
    ReasonCode.RESOURCE_CLAIM_ELSEWHERE,
    ReasonCode.RESOURCE_CLAIM_UNUSABLE,
]


class AlphaControlPlane(RigControlPlane):
    def __init__(self, flag):
        super().__init__(controllers=False)
        self._flag = flag

    def start_api_server(self):
        # With device taints, the scheduler waits for a list of DeviceTaintRules.
        ControlPlane.start_api_server(self, self._flag, "--runtime-config=resource.k8s.io/v1alpha3=true")


@pytest.fixture
def plane(shared_management_plane, capi_version):
    """It has no scheduler and no controllers, so objects stay as the test leaves them."""
    shared_management_plane.reset(capi_version)
    return shared_management_plane.plane


def compare(objects, feasible):
    """Counts verdicts as `fits`, as `several` rules against, or by the only rule against. Lists disagreements too."""
    simulation, tally, disagreements = simulation_of(objects), Counter(), []
    for pod_group in group_pods(simulation, list(simulation.cluster.pending.values())):
        fit = Fit(simulation, pod_group)
        for index, simulated_node in enumerate(simulation.nodes):
            against = reasons(fit, index)
            whys = {reason.why for reason in against}
            tally["several" if len(whys) > 1 else whys.pop().name if whys else "fits"] += len(pod_group.pods)
            disagreements += [
                f"{pod.name} on {simulated_node.name}: we say {'; '.join(map(str, against)) or 'it fits'}"
                for pod in pod_group.pods
                if bool(fit.allowed >> index & 1) != (simulated_node.name in feasible[pod.name])
            ]
    return tally, disagreements


def check_clusters(reusable, capi_version, folder, make_cluster, rules, *flags, clusters=CLUSTERS):
    plane = reusable.plane
    total = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + clusters):
        reusable.reset(capi_version)
        objects = create(plane.admin, make_cluster(seed))
        tally, disagreements = compare(objects, feasible_nodes(plane, folder, *flags))
        assert not disagreements, "\n".join([f"seed {seed}", *disagreements[:20]])
        total += tally
    print(f"{total.total()} verdicts:", dict(total.most_common()))
    assert total.total() == clusters * NODES * PENDING
    assert 0.2 < total["fits"] / total.total() < 0.8
    assert [rule for rule in rules if total[rule.name] < clusters] == []


@pytest.mark.timeout(60 * CLUSTERS)
def test_every_verdict_is_the_schedulers(shared_management_plane, capi_version, tmp_path):
    make_cluster = partial(RandomCluster, nodes=NODES, residents=RESIDENTS, pending=PENDING)
    check_clusters(shared_management_plane, capi_version, tmp_path, make_cluster, RULES)


@pytest.mark.timeout(60 * CLUSTERS)
def test_every_verdict_on_resource_claims_is_the_schedulers(shared_management_plane, capi_version, tmp_path):
    make_cluster = partial(RandomDevices, nodes=NODES, pending=PENDING)
    check_clusters(shared_management_plane, capi_version, tmp_path, make_cluster, DEVICE_RULES)


@pytest.mark.timeout(60 * CLUSTERS)
@pytest.mark.parametrize("gates", [(PARTITIONS, TAINTS, EXTENDED_RESOURCE), (CAPACITY,)], ids=",".join)
def test_every_verdict_on_alpha_device_features_is_the_schedulers(gates, capi_version, tmp_path):
    make_cluster = partial(RandomDevices, nodes=NODES, pending=PENDING, gates=gates)
    flag = "--feature-gates=" + ",".join(f"{gate}=true" for gate in gates)
    with AlphaControlPlane(flag) as plane:
        reusable = ReusablePlane(plane, capi_version)
        check_clusters(
            reusable, capi_version, tmp_path, make_cluster, DEVICE_RULES, flag, clusters=math.ceil(CLUSTERS / 3)
        )


def test_a_template_asks_for_what_the_pod_made_from_it_does(plane):
    cluster = RandomCluster(FIRST_SEED, nodes=2, residents=0, pending=300)
    cluster.objects = [obj for obj in cluster.objects if obj["kind"] in ("Namespace", "RuntimeClass", "Pod")]
    cluster.relabelled = {}
    made = {obj["metadata"]["name"]: read(obj).shape for obj in create(plane.admin, cluster) if obj["kind"] == "Pod"}
    for obj in cluster.objects[-len(made) :]:
        meta = obj["metadata"]
        owner = Owner("DaemonSet", meta["namespace"], "agent")
        ours, real = pod_from_template(msgspec.convert(obj, wire.PodTemplate), owner, "any").shape, made[meta["name"]]
        # Admission adds these two.
        assert msgspec.structs.replace(ours, tolerations=real.tolerations, priority=real.priority) == real, obj


def test_a_quantity_means_the_same_as_the_form_in_which_the_api_server_keeps_it(plane):
    numbers = ["0", "1", "+7", "007", "1.", ".5", "1.500", "0.0001", "1023", "123456.789", "99999999999999999999"]
    suffixes = ["", "n", "u", "m", "k", "M", "G", "Ki", "Mi", "Gi", "Ti", "Ei", "e0", "E3", "e+2", "e-2", "e-30", "e30"]
    texts = [number + suffix for number in numbers for suffix in suffixes] + ["123456789" * 30]
    given = {f"hugepages-{number}": text for number, text in enumerate(texts)}
    kept = plane.admin.create(node("odd") | {"status": {"capacity": given}})
    assert sum(kept["status"]["capacity"][name] != text for name, text in given.items()) > len(given) / 2
    assert read(kept).capacity == {name: parse_quantity(name, text) for name, text in given.items()}
    for name, text in given.items():
        assert parse_quantity("cpu", text) == parse_quantity("cpu", kept["status"]["capacity"][name]), text
