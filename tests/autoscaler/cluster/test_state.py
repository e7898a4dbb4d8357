import copy
import random

import msgspec
import pytest

from autoscaler.model.pods import Identity
from tests.autoscaler.scheduling.random_cluster import RandomCluster
from tests.autoscaler.scheduling.simulations import SOURCES, key_of, read, state_of
from tests.rig import builders


def versions(seed):
    """Objects of every kind, many of which have the same name and differ."""
    rng = random.Random(seed)
    objects = [obj for n in range(3) for obj in RandomCluster(3 * seed + n, nodes=4, residents=12, pending=6).objects]
    owners = [
        {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "web", "namespace": "red", "uid": f"{kind}-{n}"}}
        for kind in ("ReplicaSet", "StatefulSet", "ReplicationController", "Job", "DaemonSet")
        for n in range(2)
    ]
    for pod in (obj for obj in objects if obj["kind"] == "Pod"):
        pod["metadata"] |= {"namespace": "red", "ownerReferences": [builders.owner_reference(rng.choice(owners))]}
        pod["metadata"]["name"] = f"pod-{rng.randrange(15)}"
        pod.setdefault("status", {})["conditions"] = [builders.condition("Ready", rng.random() < 0.5)]
    meta = {"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"}
    objects += [{"kind": "ConfigMap", "metadata": meta, "data": {"priorities": text}} for text in "ab"]
    return [obj for obj in (*objects, *owners, builders.pdb("web")) if obj["kind"] in SOURCES]


def contents(cluster):
    """A deep copy that leaves out the revision, and the order in which a node's pods came."""

    def plain(value):
        return msgspec.to_builtins(value, enc_hook=lambda one: [getattr(one, key) for key in Identity.__slots__[1:]])

    def in_order(info):
        lists = ("pods", "with_anti_affinity", "with_volumes", "with_deletion_cost")
        ordered = {name: sorted(getattr(info, name), key=lambda pod: pod.key) for name in lists}
        return msgspec.structs.replace(info, **ordered)

    fields = msgspec.structs.asdict(cluster)
    del fields["revision"]
    fields["node_infos"] = {name: in_order(info) for name, info in cluster.node_infos.items()}
    return {
        name: {key: plain(one) for key, one in value.items()} if isinstance(value, dict) else plain(value)
        for name, value in fields.items()
    }


@pytest.mark.parametrize("seed", range(8))
def test_each_snapshot_equals_a_rebuild_and_never_changes_afterwards(seed):
    rng, objects, state, present, taken = random.Random(seed), versions(seed), state_of([]), {}, []
    for _ in range(300):
        obj, roll = rng.choice(objects), rng.random()
        kind, key = obj["kind"], key_of(obj)
        if roll < 0.03:
            listed = {key_of(one): one for one in objects if one["kind"] == kind and rng.random() < 0.5}
            present = {place: one for place, one in present.items() if place[0] != kind}
            present |= {(kind, name): one for name, one in listed.items()}
            state.replace(kind, {name: read(one) for name, one in listed.items()})
        elif roll < 0.3:
            present.pop((kind, key), None)
            state.put(kind, key, None)
        else:
            present[kind, key] = obj
            state.put(kind, key, read(obj))
        if rng.random() < 0.2:
            taken.append((state.snapshot(), contents(state_of(present.values()).snapshot())))
    for snapshot, rebuilt in taken:
        assert contents(snapshot) == rebuilt
    assert len({snapshot.revision for snapshot, _ in taken}) > 20


def test_an_update_that_says_nothing_new_leaves_the_snapshot_as_it_is():
    pod = builders.pod("web", node="a") | {"status": {"conditions": [builders.condition("Ready", True)]}}
    pod["status"]["containerStatuses"] = [{"name": "main", "restartCount": 0}]
    objects = [builders.node("a"), pod, builders.stateful_set("db"), builders.daemon_set("agent", node="")]
    state = state_of(objects)
    before = state.snapshot()
    for obj in copy.deepcopy(objects):
        obj["metadata"] |= {"resourceVersion": "2", "annotations": {"example.com/seen": "now"}}
        status = obj.setdefault("status", {})
        status |= {"readyReplicas": 1, "podIP": "10.0.0.1", "images": [{"names": ["web"]}]}
        for entry in (*status.get("conditions", ()), *status.get("containerStatuses", ())):
            entry |= {"lastHeartbeatTime": "2030-01-01T00:00:00Z", "message": "still here", "restartCount": 1}
        assert not state.put(obj["kind"], key_of(obj), read(obj))
    assert state.snapshot() is before


def test_a_change_rebuilds_only_the_node_that_it_is_on():
    state = state_of([builders.node("a"), builders.node("b")])
    before = state.snapshot()
    state.put("Pod", "default/web", read(builders.pod("web", node="a", cpu=1)))
    after = state.snapshot()
    assert (after.revision, after.node_infos["a"].requested["cpu"]) == (before.revision + 1, 1000)
    assert after.node_infos["b"] is before.node_infos["b"]
