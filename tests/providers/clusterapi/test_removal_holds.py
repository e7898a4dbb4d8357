"""When lowering replicas could end another Machine than the one that was drained."""

import pytest

from providers.clusterapi.delete_marks import DeleteMark
from providers.clusterapi.object_tree import HONOURS_MARKS
from tests.providers.clusterapi.objects import (
    JOINED,
    LONG_AGO,
    REFERENCE,
    group_of,
    machine,
    machine_set,
    not_ready,
    scalable,
)
from tests.rig import CAPI, DELETE_MARK, PAUSED

OTHER_SECRET = {"infrastructureRef": REFERENCE, "bootstrap": {"dataSecretName": "other"}}


@pytest.mark.parametrize(
    ("objects", "hold"),
    [
        ([machine_set(1), machine()], ""),
        ([machine_set(0), machine_set(1, 2), machine(owner="MachineSet/a-2")], ""),
        ([machine_set(1), machine(), machine("going", deletionTimestamp=LONG_AGO)], ""),
        ([machine_set(1, 9), machine_set(1, 10), machine(owner="MachineSet/a-10")], "a rollout"),
        ([machine_set(0, status={"replicas": 1}), machine_set(1, 2), machine(owner="MachineSet/a-2")], "a rollout"),
        ([machine_set(1, spec={"template": {"spec": {"infrastructureRef": REFERENCE, "version": "v0"}}})], "a rollout"),
        ([machine_set(1, spec={"template": {"spec": OTHER_SECRET}}), machine()], "a rollout"),
        ([machine_set(1, annotations={PAUSED: ""}), machine()], "MachineSet a-1 is paused"),
        ([machine_set(1), machine(annotations={DELETE_MARK: ""})], "someone else has marked Machine m"),
        ([machine_set(1), machine(deletionTimestamp=LONG_AGO)], "it has 0 Machines for 1 replicas"),
        ([machine_set(0), machine()], "its MachineSet has not reached"),
        ([machine_set(1), machine(), machine("odd", status={"conditions": 3})], "Machine/default/odd cannot be read"),
    ],
)
def test_what_holds_removals(objects, hold):
    found = group_of(scalable(replicas=1), *objects).removal_hold
    assert found.startswith(hold) if hold else not found


def test_a_pool_without_machines_lists_its_instances_but_cannot_lose_one():
    group = group_of(scalable(replicas=2, kind="MachinePool", spec={"providerIDList": ["x://1", "x://2"]}))
    assert [instance.provider_id for instance in group.instances] == ["x://1", "x://2"]
    assert "no Machines" in group.removal_hold


@pytest.mark.parametrize(
    ("kind", "annotations", "held"),
    [("AWSMachinePool", {}, True), ("AzureMachinePool", {}, False), ("ToyMachinePool", {HONOURS_MARKS: "true"}, False)],
)
def test_a_pool_loses_a_machine_only_if_its_provider_goes_by_the_mark(kind, annotations, held):
    spec = {"template": {"spec": {"infrastructureRef": REFERENCE | {"kind": kind}}}}
    group = group_of(scalable(annotations, 1, kind="MachinePool", spec=spec), machine(owner="MachinePool/a"))
    assert bool(group.removal_hold) == held


def held_in_v1beta1(*statuses):
    """For Machines in the order of their names."""
    machines = (machine(f"m{at}", status) | {"apiVersion": f"{CAPI}/v1beta1"} for at, status in enumerate(statuses))
    group = group_of(scalable(replicas=len(statuses)), machine_set(len(statuses)), *machines)
    return [bool(one.removal_hold) for one in group.instances]


@pytest.mark.parametrize(
    "status",
    [
        {},
        JOINED | {"failureReason": "UpdateError"},
        JOINED | {"conditions": [{"type": "NodeHealthy", "status": "Unknown"}]},
        JOINED | not_ready("UnhealthyNode", "HealthCheckSucceeded"),
    ],
)
def test_before_1_9_whatever_counts_as_unhealthy_holds_the_healthy(status):
    assert held_in_v1beta1(JOINED, status) == [True, False]
    assert held_in_v1beta1(JOINED | {"v1beta2": {}}, status | {"v1beta2": {}}) == [False, False]


def test_before_1_9_the_first_unhealthy_machine_by_name_is_the_one_that_may_go():
    failed, unready = {"failureReason": "CreateError"}, JOINED | not_ready("NodeNotReady", "NodeHealthy")
    assert held_in_v1beta1(JOINED, failed, unready, failed, {}) == [True, False, True, True, True]


def test_neither_a_machine_without_conditions_nor_one_too_new_for_a_status_holds_the_others():
    assert held_in_v1beta1(JOINED, JOINED) == held_in_v1beta1(JOINED | {"v1beta2": {}}, {}) == [False, False]


@pytest.mark.parametrize(("by_deployment", "by_set", "waits"), [(9, 5, False), (8, 5, True), (9, 4, True)])
def test_a_cancelled_decrement_is_over_only_when_both_controllers_have_caught_up(by_deployment, by_set, waits):
    group = group_of(
        scalable(replicas=1, generation=9, status={"observedGeneration": by_deployment}),
        machine_set(1, generation=5, status={"observedGeneration": by_set}),
        machine(annotations={DELETE_MARK: str(DeleteMark(7, 1, 0))}),
    )
    assert ("has yet to act" in group.removal_hold) == waits
