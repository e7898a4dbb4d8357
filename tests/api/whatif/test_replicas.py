"""HorizontalPodAutoscalers and Argo Rollouts in `nodetide plan`."""

import pytest

from autoscaler.files import BadFile
from tests.api.whatif.test_plan import SAMPLE, STUB, added, web
from tests.rig.builders import node, pod


def autoscaler(low, high, kind="Deployment", name="web"):
    spec = {"scaleTargetRef": {"kind": kind, "name": name}, "minReplicas": low, "maxReplicas": high}
    meta = {"name": "scaler", "namespace": "shop"}
    return {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": meta, "spec": spec}


def rollout(replicas, **workload_ref):
    manifest = web(replicas) | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}
    manifest["spec"]["strategy"] = {"canary": {"steps": [{"setWeight": 20}]}}
    if workload_ref:
        del manifest["spec"]["template"]
        manifest["spec"]["workloadRef"] = {"apiVersion": "apps/v1", "kind": "Deployment", **workload_ref}
    return manifest


def running(owner_kind, owner_name, name, labels=None):
    """A node of the stub's group, with one pod of a controller on it."""
    owner = {"apiVersion": "apps/v1", "kind": owner_kind, "metadata": {"name": owner_name, "uid": "o"}}
    one = pod(name, "shop", owner, node="x", cpu="1500m")
    one["metadata"] |= {"uid": "p", "labels": labels or {}}
    return [node("x", labels={"nodetide.io/simulated-group": "a"}), one]


@pytest.mark.parametrize(("replicas", "pods"), [(None, 4), (1, 4), (5, 5), (9, 6), (0, 0)])
def test_an_autoscaler_bounds_the_replicas_of_a_manifest(plan, replicas, pods):
    assert plan(STUB, autoscaler(4, 6), web(replicas)).pods.with_room == pods


def test_an_autoscaler_alone_scales_the_running_pods(plan):
    assert plan(SAMPLE, autoscaler(1, 9)).pods.with_room == 0
    raised, by_manifest = plan(SAMPLE, autoscaler(7, 9)), plan(SAMPLE, web(7))
    assert (raised.pods.with_room, added(raised)) == (6, added(by_manifest))


def test_new_pods_of_a_running_stateful_set_get_claims_of_their_own(plan):
    cluster = running("StatefulSet", "db", "db-0")
    cluster[1]["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]
    view = plan(STUB, cluster, autoscaler(3, 9, "StatefulSet", "db"))
    assert view.pods.with_room == 2 and any("claim(s) have no StorageClass" in note for note in view.notes)


def test_an_autoscaler_without_its_workload_is_noted_and_an_impossible_one_refused(plan):
    assert "shop/web has a HorizontalPodAutoscaler, but no manifest" in plan(STUB, autoscaler(2, 3)).notes[0]
    with pytest.raises(BadFile, match=r"scaler: spec\.minReplicas: 4 is over maxReplicas"):
        plan(autoscaler(4, 3))


def test_a_rollout_is_a_workload(plan):
    assert added(plan(STUB, rollout(6))) == {"a": 3}
    assert plan(STUB, rollout(None), autoscaler(5, 9, "Rollout")).pods.with_room == 5


def test_a_rollout_that_runs_already_stands_for_the_difference(plan):
    cluster = running("ReplicaSet", "web-7c", "web-7c-a", {"rollouts-pod-template-hash": "7c"})
    assert plan(STUB, cluster, rollout(6)).pods.with_room == 5
    assert plan(STUB, cluster, rollout(6, name="web")).pods.with_room == 5


@pytest.mark.parametrize(("scale_down", "pods"), [("never", 8), ("onsuccess", 6), ("progressively", 6)])
def test_a_rollout_takes_the_template_of_the_deployment_that_it_refers_to(plan, scale_down, pods):
    assert plan(STUB, rollout(6, name="web", scaleDown=scale_down), web(2)).pods.with_room == pods


def test_a_rollout_without_its_deployment_is_refused(plan):
    with pytest.raises(BadFile, match=r"spec\.workloadRef: Deployment shop/web is in none of the files"):
        plan(rollout(6, name="web"))
