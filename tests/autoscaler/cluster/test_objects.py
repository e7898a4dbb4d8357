import pytest

from tests.autoscaler.scheduling.simulations import SOURCES, read
from tests.rig import builders


@pytest.mark.parametrize("kind", sorted(SOURCES.keys() - {"ConfigMap"}))
def test_an_object_with_nothing_but_a_name_is_read(kind):
    assert (
        read({"kind": kind, "metadata": {"name": "bare", "creationTimestamp": None}, "spec": {}, "status": {}})
        is not None
    )


@pytest.mark.parametrize(
    ("conditions", "taints", "ready"),
    [
        ({"Ready": True, "DiskPressure": False, "MemoryPressure": True}, [], True),
        ({"Ready": "Unknown"}, [], False),
        ({}, [], False),
        ({"Ready": True, "NetworkUnavailable": True}, [], False),
        ({"Ready": True}, [builders.taint("node.kubernetes.io/not-ready")], False),
    ],
)
def test_a_node_is_ready_only_when_it_can_take_pods(conditions, taints, ready):
    node = builders.node("a", taints=taints)
    node["status"]["conditions"] = [builders.condition(*item) for item in conditions.items()]
    assert read(node).ready is ready


def test_a_node_keeps_only_the_annotations_that_autoscaling_reads():
    ours = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true", "nodetide.io/cordoned": ""}
    node = builders.node("a", annotations=ours | {"kubectl.kubernetes.io/last-applied-configuration": "{}"})
    assert read(node).annotations == ours


@pytest.mark.parametrize(("observed", "allowed"), [(1, 0), (2, 3)])
def test_a_budget_allows_nothing_until_its_status_is_of_the_current_spec(observed, allowed):
    budget = builders.pdb("web") | {"status": {"observedGeneration": observed, "disruptionsAllowed": 3}}
    budget["metadata"]["generation"] = 2
    assert read(budget).allowed == allowed


def test_a_csi_node_limits_only_the_drivers_that_give_a_count():
    drivers = [{"name": "a", "allocatable": {"count": 0}}, {"name": "b", "allocatable": {}}, {"name": "c"}]
    assert read({"kind": "CSINode", "spec": {"drivers": drivers}}) == {"a": 0, "b": 2**31 - 1, "c": 2**31 - 1}
    assert read({"kind": "CSINode", "spec": {"drivers": None}}) == {}
