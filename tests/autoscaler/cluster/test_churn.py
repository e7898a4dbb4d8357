"""Names are never used twice here, so whatever is kept by name shows as growth."""

import gc
import sys
import tracemalloc
from functools import partial

from autoscaler.cluster import pods
from tests import batch
from tests.autoscaler.cluster.test_pods import container, pod
from tests.autoscaler.scheduling.random_cluster import REQUIRED
from tests.rig import builders

_OURS = [tracemalloc.Filter(True, place) for place in ("*/autoscaler/*", "*/tests/world.py")]


def held():
    """The objects that are alive, of those made since tracing began, and their bytes."""
    gc.collect()
    # The interpreter keeps the last few thousand attribute names that were looked up.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    traces = tracemalloc.take_snapshot().filter_traces(_OURS).traces
    return len(traces), sum(trace.size for trace in traces)


def growth(churn, warm_up, rounds):
    tracemalloc.start()
    try:
        marks = []
        for numbers in (range(warm_up), range(warm_up, warm_up + rounds)):
            for number in numbers:
                churn(f"tenant-{number:05}")
            marks.append(held())
    finally:
        tracemalloc.stop()
    return [after - before for before, after in zip(*marks, strict=True)]


def pinned(node):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}


def tenant(world, name):
    """A group and its workloads come, are planned for, and go."""
    before = set(world.objects)
    (node,) = world.group(name, 1)
    apart = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": "kubernetes.io/hostname"}
    volumes = [{"name": name, "emptyDir": {}}]
    world.pods(name, 2, pool=name, volumes=volumes, affinity={"podAntiAffinity": {REQUIRED: [apart]}})
    world.pods(f"{name}-job", node=node, kind="Job", annotations={batch.CONSUMES: name})
    world.pods(f"{name}-agent", node=node, kind="DaemonSet", affinity=pinned(node))
    world.add(batch.flavor(name), batch.queue(name, "50%", name), batch.template(name, pool=name), builders.pdb(name))
    world.add(batch.buffer(name, template=name, replicas=1), batch.request(name, {name: 1}))
    assert name in world.step().grown
    for place in world.objects.keys() - before:
        world.delete(*place)
    del world.groups[name], world._node_options[name]
    world.written.clear()
    world.wait(3600)
    world.step()


def test_nothing_is_held_of_groups_nodes_and_workloads_that_have_gone():
    # Libraries' own bounded caches add a few dozen objects, however many rounds there are.
    world, rounds = batch.BatchWorld(consolidate=True), 150
    objects, size = growth(partial(tenant, world), 10, rounds)
    assert objects < rounds / 2
    assert size < 64 * rounds


def test_new_spellings_of_a_shape_that_lives_on_do_not_pile_up():
    lasting, rounds = pod(containers=[container(cpu="1")]), 6000

    def churn(name):
        assert pod(containers=[container(name, cpu="1")]).shape is lasting.shape

    assert growth(churn, 1, rounds)[0] < rounds / 2


def test_a_daemon_sets_pods_share_a_shape_once_they_are_on_their_nodes():
    def shapes(version, kind, bound):
        meta = {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": "agent", "controller": True}]}
        return len({pod(meta, affinity=pinned(node), nodeName=node * bound).shape for node in "ab"})

    assert shapes("apps/v1", "DaemonSet", bound=True) == 1
    assert shapes("apps/v1", "DaemonSet", bound=False) == 2
    assert shapes("apps/v1", "StatefulSet", bound=True) == 2
    assert shapes("apps.example.com/v1", "DaemonSet", bound=True) == 2


def test_pods_of_one_controller_share_their_owner_and_traits():
    owners = [{"kind": "Job", "name": "train", "controller": True}]
    one, other = (pod({"ownerReferences": owners, "annotations": {pods.SAFE_TO_EVICT: "true"}}) for _ in range(2))
    assert one.owner is other.owner
    assert one.traits is other.traits
