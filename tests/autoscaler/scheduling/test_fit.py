"""What the comparison with the scheduler cannot show: our own rules, and the cost of a class."""

import pytest
from msgspec.structs import replace

from autoscaler.model.nodes import BETA_LABELS, HOSTNAME, ZONE
from autoscaler.model.reasons import ReasonCode
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import members
from autoscaler.scheduling.pod_groups import group_pods
from autoscaler.scheduling.simulated_nodes import Role
from tests.autoscaler.scheduling.random_cluster import REQUIRED
from tests.autoscaler.scheduling.simulations import reasons, simulation_of
from tests.rig.builders import node, pod_template


def pod(name, namespace="default", app="web", node="", **options):
    made = {"kind": "Pod", **pod_template(app, node=node, **options)}
    made["metadata"] |= {"name": name, "namespace": namespace}
    return made


def named(kind, name, **body):
    return {"kind": kind, "metadata": {"name": name, **body.pop("metadata", {})}, **body}


def fit_on(simulation):
    (pod_group,) = group_pods(simulation, list(simulation.cluster.pending.values()))
    return Fit(simulation, pod_group)


def allowed(simulation):
    return [simulation.nodes[index].name for index in members(fit_on(simulation).allowed)]


def mounting(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def test_a_pod_whose_resource_claim_is_missing_fits_nowhere_and_says_why():
    fit = fit_on(simulation_of([node("a"), pod("web", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])]))
    assert (fit.allowed, reasons(fit, 0)[0].why) == (0, ReasonCode.RESOURCE_CLAIM_UNUSABLE)


def test_the_nodes_with_room_follow_placements_and_their_undoing():
    simulation = simulation_of([node("a", cpu=4), node("b", cpu=4), pod("web", cpu=3)])
    assert allowed(simulation) == ["a", "b"]
    with simulation.trial():
        fit_on(simulation).fill()
        assert (allowed(simulation), reasons(fit_on(simulation), 0)[0].have) == (["b"], 1000)
    assert allowed(simulation) == ["a", "b"]


def test_a_node_that_filling_has_used_up_gives_that_as_its_reason():
    fit = fit_on(simulation_of([node("a", cpu=4), *(pod(f"web-{n}", cpu="1500m") for n in range(3))])).fill()
    reason = reasons(fit, 0)[0]
    assert (fit.unplaced, reason.why, reason.need, reason.have) == (1, ReasonCode.INSUFFICIENT, 1500, 1000)


def test_a_negative_namespace_selector_leaves_out_the_namespaces_that_it_names():
    others = {"matchExpressions": [{"key": "tenant", "operator": "NotIn", "values": ["ours"]}]}
    term = {"topologyKey": HOSTNAME, "labelSelector": {}, "namespaceSelector": others}
    objects = [
        *(named("Namespace", name, metadata={"labels": {"tenant": name}}) for name in ("ours", "theirs")),
        *(made for name in ("ours", "theirs") for made in (node(name), pod("resident", name, node=name))),
        pod("web", "ours", affinity={"podAntiAffinity": {REQUIRED: [term]}}),
    ]
    assert allowed(simulation_of(objects)) == ["ours"]


def test_a_group_in_an_empty_zone_is_a_way_out_for_spread_pods_but_holds_none_back():
    spread = [
        {"topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}}}
    ]
    simulation = simulation_of(
        [node("a", labels={ZONE: "a"}), pod("old", node="a"), pod("new", topologySpreadConstraints=spread)]
    )
    empty = replace(simulation.nodes[0], name="b", labels={ZONE: "b"}, pods=(), requested={})
    with simulation.trial():
        simulation.add([replace(empty, role=Role.TEMPLATE)])
        assert allowed(simulation) == ["a", "b"]
    simulation.add([replace(empty, role=Role.PLANNED)])
    assert allowed(simulation) == ["b"]


@pytest.mark.parametrize(("policy", "nodes"), [("Honor", ["a"]), ("Ignore", [])])
def test_a_zone_that_a_pod_cannot_select_holds_it_back_only_if_it_says_so(policy, nodes):
    spread = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "web"}}, "nodeAffinityPolicy": policy}
    new = pod("new", nodeSelector={ZONE: "a"}, topologySpreadConstraints=[spread])
    assert (
        allowed(simulation_of([*(node(name, labels={ZONE: name}) for name in "ab"), pod("old", node="a"), new]))
        == nodes
    )


def test_a_stateful_sets_pods_are_one_class_and_stop_at_the_attach_limit():
    limit = {"drivers": [{"name": "ebs.csi.aws.com", "allocatable": {"count": 3}}]}
    objects = [
        node("a"),
        named("CSINode", "a", spec=limit),
        named("StorageClass", "gp2", provisioner="kubernetes.io/aws-ebs", volumeBindingMode="WaitForFirstConsumer"),
    ]
    for name in (f"db-{number}" for number in range(5)):
        meta = {"namespace": "default", "uid": name}
        objects.append(named("PersistentVolumeClaim", name, metadata=meta, spec={"storageClassName": "gp2"}))
        objects.append(pod(name, labels={"statefulset.kubernetes.io/pod-name": name}, **mounting(name)))
    fit = fit_on(simulation_of(objects)).fill()
    assert (fit.unplaced, reasons(fit, 0)[0].why) == (2, ReasonCode.ATTACH_LIMIT)


def test_an_old_cloud_volume_reaches_nodes_that_have_only_the_stable_zone_label():
    zone = {"matchExpressions": [{"key": BETA_LABELS[ZONE], "operator": "In", "values": ["b"]}]}
    volume = {
        "awsElasticBlockStore": {"volumeID": "aws://b/vol-1"},
        "claimRef": {"namespace": "default", "name": "data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [zone]}},
    }
    bound = {"namespace": "default", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    objects = [
        *(node(name, labels={ZONE: name}) for name in "ab"),
        named("PersistentVolume", "old", spec=volume),
        named("PersistentVolumeClaim", "data", metadata=bound, spec={"volumeName": "old"}),
        pod("db", **mounting("data")),
    ]
    assert allowed(simulation_of(objects)) == ["b"]
