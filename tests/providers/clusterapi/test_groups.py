import contextlib
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.groups import InstanceState, Pause
from autoscaler.model.nodes import ARCH, OS, Taint
from autoscaler.model.units import GIB
from providers.clusterapi.delete_marks import DeleteMark
from providers.clusterapi.inventory import Inventory, read_groups
from providers.clusterapi.object_tree import HONOURS_MARKS, MANAGED_BY
from providers.clusterapi.objects import reader
from providers.clusterapi.scope import Scope
from providers.values import OPTIONS
from tests.providers.clusterapi.objects import (
    JOINED,
    LONG_AGO,
    MAX,
    MIN,
    REFERENCE,
    REVISION,
    SIZED,
    group_of,
    machine,
    machine_set,
    not_ready,
    read,
    scalable,
    template,
    thing,
)
from tests.rig import CAPACITY, CAPI, DELETE_MARK, PAUSED

SMALL = template(capacity={"cpu": "4", "memory": "16Gi"})
LARGER = {"spec": {"infrastructureRef": REFERENCE | {"name": "large"}}}


def test_only_annotated_objects_without_a_deployment_above_them_are_groups():
    plain = thing("MachineDeployment", "plain")
    others = thing("Cluster", "c", group="other.example"), {"apiVersion": "v1", "kind": "Pod"}
    kinds = scalable(), machine_set(0), scalable(kind="MachineSet"), scalable(kind="MachinePool")
    groups, problems = read(plain, *others, *kinds)
    assert [group.id for group in groups] == [f"Machine{kind}/default/a" for kind in ("Deployment", "Pool", "Set")]
    assert not problems


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ((), "abc"),
        (("clusterapi:",), "abc"),
        (("clusterapi:namespace=x", "clusterapi:namespace=y"), "ab"),
        (("clusterapi:clusterName=other",), "c"),
        (("clusterapi:namespace=x,team=red",), "a"),
        (("clusterapi:namespace=y,team=red",), ""),
    ],
)
def test_pairs_of_a_flag_must_all_match_and_any_flag_may(flags, names):
    groups, _ = read(
        scalable(name="a", namespace="x", labels={"team": "red"}),
        scalable(name="b", namespace="y"),
        scalable(name="c", namespace="z", spec={"clusterName": "other"}),
        flags=flags,
    )
    assert "".join(group.id[-1] for group in groups) == names


@pytest.mark.parametrize("flag", ["asg:tag=x", "clusterapi", "clusterapi:a", "clusterapi:a=b=c", "clusterapi:a=1,a=2"])
def test_a_bad_discovery_flag_is_named(flag):
    with pytest.raises(ValueError, match=f"--node-group-auto-discovery='{flag}'"):
        Scope.parse([flag], {})


@pytest.mark.parametrize("bounds", [{MIN: "1.5"}, {MIN: "-1"}, {MIN: "11"}, {MAX: "9" * 5000}, {MIN: "1", MAX: ""}])
def test_bad_bounds_cost_one_group_and_name_it(bounds):
    groups, problems = read(scalable(SIZED | bounds, name="bad"), scalable(name="good"))
    assert [group.id for group in groups] == ["MachineDeployment/default/good"]
    assert [problem.subject for problem in problems] == ["MachineDeployment/default/bad"]
    assert len(problems[0].message) < 300


@pytest.mark.parametrize(("text", "amount"), [("16G", 16 * 10**9), ("16384Mi", 16 * GIB), (" 16Gi\n", 16 * GIB)])
def test_memory_is_read_in_its_own_unit(text, amount):
    group = group_of(scalable({f"{CAPACITY}/cpu": "4000m", f"{CAPACITY}/memory": text}))
    assert group.template.allocatable == {"cpu": 4000, "memory": amount, "pods": 110}


def test_an_unreadable_amount_is_not_replaced_by_a_guess():
    sized = template(capacity={"cpu": 4, "memory": "8Gi"})
    (group,), (problem,) = read(scalable({f"{CAPACITY}/memory": "16 gigs"}), sized)
    assert group.template is None
    assert (problem.subject, "'16 gigs'" in problem.message) == (group.id, True)


def test_an_empty_group_of_unknown_size_says_so():
    (group,), (problem,) = read(scalable({}))
    assert (group.template, "cannot grow from zero" in problem.message) == (None, True)


def test_annotations_win_over_the_machine_template_and_defaults_lose_to_it():
    given = {f"{CAPACITY}/cpu": "2", f"{CAPACITY}/gpu-type": "nvidia.com/gpu", f"{CAPACITY}/gpu-count": "1"}
    found = group_of(scalable(given), template(capacity={"cpu": "8", "memory": "1Gi", "pods": "29"})).template
    assert found.capacity == {"cpu": 2000, "memory": GIB, "pods": 29, "nvidia.com/gpu": 1}
    assert (found.labels[ARCH], found.labels[OS]) == ("amd64", "linux")


def test_the_architecture_comes_from_annotation_then_template_then_environment():
    arm, labelled = template(nodeInfo={"architecture": "arm64"}), SIZED | {f"{CAPACITY}/labels": f"{ARCH}=ppc64le"}
    cases = (scalable(labelled), arm), (scalable(), arm), (scalable(),)
    found = [group_of(*case, CAPI_SCALE_ZERO_DEFAULT_ARCH="s390x").template.labels[ARCH] for case in cases]
    assert found == ["ppc64le", "arm64", "s390x"]


def test_labels_taints_and_attach_limits_are_merged_and_bad_entries_named():
    labels = {"node-role.kubernetes.io/worker": "", "a.node.cluster.x-k8s.io/b": "c", "xnode.cluster.x-k8s.io/d": "e"}
    taints = [{"key": "k", "value": "old", "effect": "NoSchedule"}, {"key": "k", "effect": "NoExecute"}]
    given = {"labels": "a=1, b=2,oops", "taints": "k=new:NoSchedule,t:Never", "csi-driver": "disk=25,any=0"}
    (group,), problems = read(
        scalable(
            SIZED | {f"{CAPACITY}/{key}": text for key, text in given.items()},
            spec={"template": {"metadata": {"labels": labels}, "spec": {"taints": taints}}},
        )
    )
    own = {key for key in group.template.labels if not key.endswith(("/arch", "/os"))}
    assert own == {"a", "b", "node-role.kubernetes.io/worker", "a.node.cluster.x-k8s.io/b"}
    assert group.template.taints == (Taint("k", "new"), Taint("k", "", "NoExecute"))
    assert group.template.attach_limits == {"disk": 25}
    assert [problem.message.split("'")[1] for problem in problems] == ["oops", "t:Never"]


def test_price_and_options_are_read_and_a_bad_one_leaves_the_default():
    options = {"scaledownunneededtime": "5M", "scaledownutilizationthreshold": "nan", "maxnodeprovisiontime": "90s"}
    given = {f"{CAPI}/autoscaling-options-{key}": text for key, text in options.items()}
    (group,), (problem,) = read(scalable(SIZED | given | {"nodetide.io/hourly-price": "0.19"}))
    assert (group.price, group.options.scale_down_unneeded_time, group.options.max_node_provision_time) == (
        0.19,
        300,
        90,
    )
    assert (group.options.scale_down_utilization_threshold, "'nan'" in problem.message) == (None, True)


def test_lifecycle_annotations_are_read_and_a_bad_window_never_opens():
    given = {"nodetide.io/max-node-age": "24h", "nodetide.io/disruption-window": "Sat 01:00-05:00 Berlin"}
    (group,), (problem,) = read(scalable(SIZED | given))
    assert (group.lifecycle.max_node_age, group.lifecycle.disruption_window.windows) == (86400, ())
    assert "nodetide.io/disruption-window: 'Berlin' is not a time zone" in problem.message


def test_another_api_group_changes_the_prefix_of_the_bounds():
    renamed = scalable(SIZED | {"x.example/cluster-api-autoscaler-node-group-max-size": "3"}, group="x.example")
    assert group_of(renamed, CAPI_GROUP="x.example").max == 3


@pytest.mark.parametrize(
    ("objects", "pause"),
    [
        ([scalable(), thing("Cluster", "other", spec={"paused": True})], Pause.NONE),
        ([scalable({"nodetide.io/pause": "scale-down"})], Pause.SCALE_DOWN),
        ([scalable({PAUSED: ""})], Pause.ALL),
        ([scalable({MANAGED_BY: ""}, kind="MachinePool")], Pause.ALL),
        ([scalable({MANAGED_BY: "false"}, kind="MachinePool")], Pause.NONE),
        ([scalable({MANAGED_BY: "external-autoscaler"})], Pause.NONE),
        ([scalable(spec={"paused": True})], Pause.SCALE_DOWN),
        ([scalable({"nodetide.io/pause": "all"}, spec={"paused": True})], Pause.ALL),
        ([scalable(), thing("Cluster", "c", spec={"paused": True})], Pause.ALL),
        (
            [
                scalable(labels={"topology.cluster.x-k8s.io/deployment-name": "md"}),
                thing(
                    "Cluster",
                    "c",
                    spec={"topology": {"workers": {"machineDeployments": [{"name": "md", "replicas": 0}]}}},
                ),
            ],
            Pause.ALL,
        ),
    ],
)
def test_what_pauses_a_group(objects, pause):
    assert group_of(*objects).pause == pause


@pytest.mark.parametrize(
    ("status", "state"),
    [
        (not_ready("InstanceProvisionStarted"), "creating"),
        (not_ready("WaitingForBootstrapData"), "creating"),
        (not_ready("InternalError"), "creating"),
        (not_ready("InstanceProvisionFailed"), "failed"),
        (not_ready("NoRoom", severity="Error"), "failed"),
        ({"failureMessage": "no stock"}, "failed"),
        ({"deprecated": {"v1beta1": {"failureMessage": "no stock"}}}, "failed"),
        ({"v1beta2": not_ready("InstanceProvisionFailed")}, "failed"),
        (not_ready("CloningFailed", severity="Warning"), "creating"),
        (not_ready("PoweringOnFailed"), "creating"),
        (not_ready("ScaleSetModelOutOfDate"), "creating"),
        (not_ready("SecurityGroupsSyncFailed", severity="Error"), "creating"),
        (not_ready("InstanceProvisionFailed", severity="Error", message="api error RequestLimitExceeded"), "creating"),
        (
            not_ready("OddFailure") | {"deprecated": {"v1beta1": not_ready("OddFailure", severity="Warning")}},
            "creating",
        ),
        (not_ready("OddFailure") | {"deprecated": {"v1beta1": not_ready("Waiting", severity="Info")}}, "failed"),
        (not_ready("CloningFailed", severity="Warning", message="Insufficient disk space on datastore"), "failed"),
        (not_ready("NotReady", message="* VMRunning: ZonalAllocationFailed"), "failed"),
        (not_ready("NotReady", message="InsufficientInstanceCapacity"), "failed"),
        (JOINED | not_ready("InstanceProvisionFailed"), "running"),
    ],
)
def test_a_failed_launch_is_told_from_a_healthy_boot(status, state):
    (instance,) = group_of(scalable(replicas=1), machine_set(1), machine(status=status)).instances
    assert (instance.id, instance.state, bool(instance.failure)) == ("default/m", state, state == "failed")


def test_a_set_that_cannot_make_machines_fails_the_unfilled_part():
    failing = machine_set(2, status=not_ready("MachineCreationFailed", "MachinesCreated"))
    assert group_of(scalable(replicas=2), failing, machine()).launch_failure.code == "MachineCreationFailed"
    assert not group_of(scalable(replicas=2), failing, machine(), machine("n")).launch_failure


@pytest.mark.parametrize(
    ("check", "fails"),
    [("ControlPlaneIsStable", False), ("ControlPlaneVersionSkew", False), ("KubernetesVersionSkew", True)],
)
def test_waiting_for_the_control_plane_is_no_failed_launch(check, fails):
    message = f'it has to wait ("{check}" preflight check failed)'
    status = not_ready("PreflightCheckFailed", "MachinesCreated", severity="Error", message=message)
    waiting = machine_set(1, status={"deprecated": {"v1beta1": status}})
    assert bool(group_of(scalable(replicas=1), waiting).launch_failure) == fails


@pytest.mark.parametrize(("generation", "replicas"), [(7, 2), (8, 1)])
def test_a_machine_with_our_mark_is_out_of_the_target_before_and_after_the_decrement(generation, replicas):
    marked = machine("n", annotations={DELETE_MARK: 'nodetide/v1 {"generation":7,"before":2,"after":1}'})
    group = group_of(scalable(replicas=replicas, generation=generation), machine_set(2), machine(), marked)
    assert [instance.state for instance in group.instances] == [InstanceState.RUNNING, InstanceState.DELETING]
    assert (group.target, group.removal_hold) == (1, "")


@pytest.mark.parametrize(("brake", "withdraws"), [("", True), ("scale-down", False), ("all", False)])
def test_paused_rollouts_keep_no_failed_request_unless_the_brake_is_on_too(brake, withdraws):
    assert group_of(scalable({"nodetide.io/pause": brake}, spec={"paused": True})).withdraws_while_paused == withdraws


@pytest.mark.parametrize(("paused", "cpu", "hold"), [(True, 4000, ""), (False, 32000, "a rollout is in progress")])
@pytest.mark.parametrize("annotated", [True, False])
def test_while_rollouts_are_paused_new_machines_come_from_the_set_in_use(paused, cpu, hold, annotated):
    larger = scalable(SIZED | {f"{CAPACITY}/cpu": "32"}, 1, spec={"paused": paused, "template": LARGER})
    sized_by = [machine_set(1, annotations=SIZED)] if annotated else [machine_set(1), SMALL]
    group = group_of(larger, *sized_by, machine())
    assert (group.template.capacity["cpu"], group.removal_hold) == (cpu, hold)


def held_replicas(*objects):
    return sum(instance.holds_replica for instance in group_of(*objects).instances)


def test_a_machine_holds_its_replica_from_when_it_is_deleted_except_in_a_pool():
    failing = machine_set(2, status=not_ready("MachineCreationFailed", "MachinesCreated"))
    group = group_of(scalable(replicas=2), failing, machine(), machine("n", deletionTimestamp=LONG_AGO))
    since = datetime(2020, 1, 1, tzinfo=UTC).timestamp()
    assert [(one.holds_replica, one.deleting_since) for one in group.instances] == [(False, 0), (True, since)]
    assert not group.launch_failure
    going = machine(owner="MachinePool/a", deletionTimestamp=LONG_AGO)
    assert held_replicas(scalable(replicas=1, kind="MachinePool"), going) == 0


@pytest.mark.parametrize(
    ("spec", "held"),
    [
        ({}, 0),
        ({"rollout": {"strategy": {"rollingUpdate": {"maxSurge": 0}}}}, 1),
        ({"rollout": {"strategy": {"type": "OnDelete"}}}, 1),
        ({"strategy": {"rollingUpdate": {"maxSurge": "0%"}}}, 1),
        ({"strategy": {"rollingUpdate": {"maxSurge": "10%"}}}, 0),
    ],
)
def test_an_outdated_machine_holds_a_replica_only_if_the_rollout_cannot_surge_past_it(spec, held):
    sets = machine_set(0, 1), machine_set(0, 2)
    assert held_replicas(scalable(replicas=1, spec=spec), *sets, machine(deletionTimestamp=LONG_AGO)) == held


@pytest.mark.parametrize(
    ("flags", "own", "growing", "problems"),
    [
        ((), "c", "a", 0),
        (("clusterapi:namespace=default",), "c", "a", 0),
        (("clusterapi:clusterName=other",), "c", "b", 0),
        (("clusterapi:clusterName=other",), None, "b", 0),
        ((), None, "", 2),
        ((), "third", "", 1),
    ],
)
def test_only_groups_of_the_cluster_that_our_nodes_or_a_flag_name_can_grow(flags, own, growing, problems):
    node = {f"{CAPI}/cluster-name": own, f"{CAPI}/cluster-namespace": "default"} if own else {}
    objects = scalable(), scalable(name="b", spec={"clusterName": "other"})
    groups, found = read_groups(objects, Scope.parse(flags, {}), [node])
    assert ("".join(group.id[-1] for group in groups if not group.pause), len(found)) == (growing, problems)


def test_a_mark_of_a_later_release_is_ours_but_leads_to_no_decrement():
    assert DeleteMark.parse('nodetide/v2 {"generation":7,"before":2,"after":1}').generation < 0


def test_the_revision_follows_what_new_machines_are_and_not_how_many():
    def revision(**changes):
        return group_of(scalable(**changes)).template_revision

    upgraded = {"template": {"spec": {"infrastructureRef": REFERENCE, "version": "v1.35.0"}}}
    assert revision() == revision(replicas=3, generation=9) != revision(spec=upgraded)


AMOUNTS = ("cpu", "memory", "ephemeral-disk", "maxPods", "gpu-count")
KEYS = [
    *(MIN, MAX, MANAGED_BY, HONOURS_MARKS, "nodetide.io/hourly-price", "nodetide.io/pause"),
    *(f"{CAPI}/autoscaling-options-{name.replace('_', '')}" for name in OPTIONS),
    *(f"{CAPACITY}/{name}" for name in (*AMOUNTS, "gpu-type", "labels", "taints", "csi-driver")),
]
TEXTS = st.text(st.characters(codec="utf-8")) | st.text("0159.,:=-+eEms \u0663")


@given(st.dictionaries(st.sampled_from(KEYS), TEXTS), TEXTS)
def test_no_annotation_stops_another_group(annotations, text):
    odd = machine_set(1, annotations={REVISION: text}), machine(annotations={DELETE_MARK: f"nodetide/v1 {text}"})
    assert read(scalable(SIZED | annotations), *odd, scalable(name="z"))[0][-1] == group_of(scalable(name="z"))
    with contextlib.suppress(ValueError):
        Scope.parse([f"clusterapi:{text}"], {})


VARIANTS = [
    *(scalable(replicas=count) for count in (1, 2)),
    scalable({}, name="b"),
    scalable(spec={"paused": True, "template": LARGER}),
    scalable(name="b", spec={"clusterName": "other"}),
    *(machine_set(count, revision) for count in (0, 1) for revision in (1, 2)),
    scalable(name="a-1", kind="MachineSet"),
    *(machine(owner=f"MachineSet/a-{revision}", status=status) for revision in (1, 2) for status in (JOINED, {})),
    *(thing("Cluster", "c", spec={"paused": paused}) for paused in (True, False)),
    template(capacity={"cpu": "1", "memory": "1Gi"}),
]


@given(st.lists(st.tuples(st.sampled_from(VARIANTS), st.sampled_from(["put", "put", "drop"])), max_size=25))
def test_rebuilding_only_what_changed_gives_what_a_fresh_reading_does(events):
    inventory, present = Inventory(Scope()), {}
    for found, event in events:
        wire, cut_down = reader(found["kind"])
        item = cut_down(Scope(), msgspec.convert(found, wire))
        before = {group.id: group for group in inventory.groups}
        if event == "put":
            inventory.put(item)
            present[item.key] = found
        else:
            inventory.drop(item.key)
            present.pop(item.key, None)
        inventory.rebuild()
        assert (inventory.groups, inventory.problems) == read(*present.values())
        assert all(group is before[group.id] for group in inventory.groups if group == before.get(group.id))
