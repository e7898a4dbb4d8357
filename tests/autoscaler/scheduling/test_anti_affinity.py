"""Anti-affinity from the indexes, against matching each pod's terms with each other pod."""

import random

import pytest

from autoscaler.model.nodes import HOSTNAME, ZONE
from autoscaler.model.pods import AffinityTerm, Pod, Shape, identity_of
from autoscaler.model.selectors import Requirement
from autoscaler.model.snapshot import ClusterSnapshot
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import mask_of
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.pod_index import selects
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode


def tenant_pod(rng, tenant):
    labels = {"tenant": tenant, "tier": rng.choice("xy")} if rng.random() < 0.9 else {}
    others = Requirement("tenant", "NotIn", (tenant, *rng.choices("abc", k=rng.randrange(2))))
    more = rng.choice([(), (Requirement("tenant", "Exists"),), (Requirement("tier", "NotIn", ("x",)),)])
    term = AffinityTerm(rng.choice([HOSTNAME, HOSTNAME, ZONE]), (others, *more), ("default",))
    shape = Shape((("pods", 1),), anti_affinity=(term,) * rng.randrange(3))
    return Pod("pod", identity_of("default", labels), shape, ends_at=float(rng.random() < 0.2))


def tenant_node(rng, number):
    labels = {HOSTNAME: str(number)} | ({ZONE: str(number // 2)} if rng.random() < 0.9 else {})
    tenant = rng.choice("abc")
    pods = tuple(tenant_pod(rng, tenant) for _ in range(rng.randrange(3)))
    return SimulatedNode(str(number), Role.OPEN, labels, (), {"pods": 110}, pods, {}, {})


def is_allowed(simulation, pod, node):
    for other_node, others in zip(simulation.nodes, simulation.pods, strict=True):
        for holder, target in (pair for other in others for pair in ((pod, other), (other, pod))):
            for term in holder.shape.anti_affinity:
                domain = node.labels.get(term.topology_key)
                if domain and domain == other_node.labels.get(term.topology_key) and selects(term, target.identity, {}):
                    return False
    return True


@pytest.mark.parametrize("seed", range(10))
def test_tenants_keep_each_other_away_as_pods_come_and_go(seed):
    rng = random.Random(seed)
    simulation = SimulatedCluster(ClusterSnapshot(), [tenant_node(rng, number) for number in range(30)])
    for _ in range(20):
        pod, index = tenant_pod(rng, rng.choice("abcd")), rng.randrange(len(simulation.nodes))
        expected = mask_of(i for i, node in enumerate(simulation.nodes) if is_allowed(simulation, pod, node))
        assert Fit(simulation, PodGroup((pod,))).allowed == expected
        with simulation.trial() as trial:
            simulation.vacate(index, simulation.pods[index][:1])
            simulation.add([tenant_node(rng, len(simulation.nodes))])
            Fit(simulation, PodGroup((pod,))).fill()
            trial.kept = rng.random() < 0.5
