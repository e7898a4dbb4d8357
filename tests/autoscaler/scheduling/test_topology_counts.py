"""Counts that follow a simulation, against counting its pods one by one."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from autoscaler.model.nodes import HOSTNAME, ZONE
from autoscaler.model.pods import AffinityTerm, Pod, Shape, identity_of
from autoscaler.model.selectors import equal_to
from autoscaler.model.snapshot import ClusterSnapshot
from autoscaler.scheduling.masks import mask_of
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode

WEB = (AffinityTerm("", equal_to({"app": "web"}), ("default",)),)


def some_pod(rng):
    labels = {"app": rng.choice(["web", "web", "db"]), "own": str(rng.randrange(200))}
    return Pod("pod", identity_of("default", labels), Shape((("pods", 1),)), ends_at=float(rng.random() < 0.2))


def some_node(rng, number):
    labels = {HOSTNAME: str(number)} | ({ZONE: rng.choice("abcd")} if rng.random() < 0.9 else {})
    return SimulatedNode(
        str(number), Role.OPEN, labels, (), {}, tuple(some_pod(rng) for _ in range(rng.randrange(4))), {}, {}
    )


def change(simulation, rng):
    index = rng.randrange(len(simulation.nodes))
    match rng.randrange(3):
        case 0:
            simulation.add([some_node(rng, len(simulation.nodes) + number) for number in range(2)])
        case 1:
            simulation.vacate(index, simulation.pods[index][:2])
        case 2:
            pod = some_pod(rng)
            simulation.bind([(index, [pod, replace(pod)]), (0, [replace(pod)])])


def check(simulation, key, with_terminating):
    eligible = simulation.nodes.having(key) & ~simulation.leaving
    counts = Counter(
        node.labels[key]
        for index, node in enumerate(simulation.nodes)
        for pod in simulation.pods[index]
        if eligible >> index & 1 and pod.identity.labels["app"] == "web" and (with_terminating or not pod.ends_at)
    )
    level_of = {index: counts[node.labels[key]] for index, node in enumerate(simulation.nodes) if key in node.labels}
    levels = simulation.topology_counts(simulation.pod_index.selected(WEB), key, eligible, with_terminating)
    assert +Counter(levels.counts) == counts
    assert levels.masks == {
        level: mask_of(index for index in level_of if level_of[index] == level) for level in level_of.values()
    }
    levels.add(next(iter(counts)), 1)


@pytest.mark.parametrize("with_terminating", [True, False])
@pytest.mark.parametrize("key", [HOSTNAME, ZONE])
def test_counts_stay_true_as_pods_and_nodes_come_and_go(key, with_terminating):
    rng = random.Random(1)
    simulation = SimulatedCluster(ClusterSnapshot(), [some_node(rng, number) for number in range(60)])
    for _ in range(40):
        with simulation.trial() as trial:
            for _ in range(3):
                change(simulation, rng)
                check(simulation, key, with_terminating)
            trial.kept = rng.random() < 0.5
        check(simulation, key, with_terminating)
