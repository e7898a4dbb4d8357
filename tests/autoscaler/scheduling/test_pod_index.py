"""The index of bound pods that simulations share gives the counts that a simulation would find by itself."""

import gc
import random
import weakref

import pytest
from msgspec.structs import replace

from autoscaler.model.nodes import HOSTNAME, Node
from autoscaler.model.pods import AffinityTerm, Pod, Shape, identity_of
from autoscaler.model.selectors import equal_to
from autoscaler.model.snapshot import ClusterSnapshot, NodeInfo
from autoscaler.scheduling.pod_index import BoundPods
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode

APPS = ("web", "db", "cache")


def pod_of(app, ends_at=0.0):
    return Pod(app, identity_of("default", {"app": app}), Shape((("pods", 1),)), ends_at=ends_at)


def selecting(app):
    return (AffinityTerm(HOSTNAME, equal_to({"app": app}), ("default",)),)


def random_node(rng, name):
    pods = [pod_of(rng.choice(APPS), ends_at=rng.choice((0.0, 0.0, 1.0))) for _ in range(rng.randrange(4))]
    return NodeInfo.of(Node(name, {}, {}), pods)


@pytest.mark.parametrize("seed", range(10))
def test_counts_agree_as_the_cluster_and_the_simulation_change(seed):
    rng, bound, node_infos = random.Random(seed), BoundPods(), {}
    for _ in range(20):
        node_infos = {name: info for name, info in node_infos.items() if rng.random() < 0.8}
        node_infos |= {name: random_node(rng, name) for name in rng.sample("abcdefgh", 3)}
        cluster = ClusterSnapshot(node_infos)
        # One node is left out, and another has other pods than the snapshot shows.
        _, *infos = rng.sample(list(node_infos.values()), len(node_infos))
        odd, *nodes = (SimulatedNode.of(info, Role.OPEN, cluster.storage) for info in infos)
        nodes.append(replace(odd, pods=(pod_of("web"),)))
        found = []
        for simulation in (SimulatedCluster(cluster, nodes, bound), SimulatedCluster(cluster, nodes)):
            simulation.pod_index.selected(selecting("web"))
            with simulation.trial():
                simulation.vacate(0, simulation.pods[0])
                simulation.bind([(1, [pod_of("db")])])
                during = [dict(simulation.pod_index.selected(selecting(app))) for app in ("web", "db")]
            found.append((during, [simulation.pod_index.selected(selecting(app)) for app in APPS]))
        assert found[0] == found[1]


def test_deleted_pods_are_forgotten_though_no_simulation_asks():
    bound, node = BoundPods(), Node("a", {}, {})
    cluster = ClusterSnapshot({"a": NodeInfo.of(node, [pod_of("short-lived")])})
    identity = weakref.ref(cluster.node_infos["a"].pods[0].identity)
    assert bound.selected(cluster, selecting("short-lived"), {"a": 0}) == {0: 1}
    del cluster
    bound.keep_up(ClusterSnapshot({"a": NodeInfo.of(node, ())}))
    gc.collect()
    assert identity() is None
