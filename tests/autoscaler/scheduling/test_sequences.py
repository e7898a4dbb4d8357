"""tests/cluster/test_differential.py checks a fresh `Fit` against the scheduler. These check all else against that."""

import random

import pytest
from msgspec.structs import replace

from autoscaler.model.pods import Shape
from autoscaler.model.snapshot import total_requests
from autoscaler.model.units import PODS
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import lowest, members
from autoscaler.scheduling.pod_groups import group_pods
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role
from tests.autoscaler.scheduling.random_cluster import RandomCluster
from tests.autoscaler.scheduling.simulations import reasons, simulation_of

pytestmark = pytest.mark.parametrize("seed", range(12))


def replicated(seed, copies):
    """A simulation, and its pending pods several times over. Copies share some claims, and own the others."""
    simulation, rng = (
        simulation_of(RandomCluster(seed, nodes=10, residents=25, pending=50).objects),
        random.Random(seed),
    )
    claims, pods = dict(simulation.cluster.storage.claims), []
    for pod in simulation.cluster.pending.values():
        own = {key for key in pod.claims if key in claims and not claims[key].volume and rng.random() < 0.8}
        for number in range(copies):
            claims |= {f"{key}-{number}": claims[key] for key in own}
            keys = tuple(f"{key}-{number}" if key in own else key for key in pod.claims)
            pods.append(replace(pod, name=f"{pod.name}-{number}", claims=keys))
    return SimulatedCluster(
        replace(simulation.cluster, storage=replace(simulation.cluster.storage, claims=claims)), simulation.nodes
    ), pods


def alone(simulation, pod):
    return Fit(simulation, *group_pods(simulation, [pod]))


def rebuilt(simulation):
    nodes = (
        replace(node, pods=pods, requested=total_requests(pods))
        for node, pods in zip(simulation.nodes, simulation.pods, strict=True)
    )
    fresh = SimulatedCluster(simulation.cluster, nodes)
    fresh.leaving, fresh.taken_volumes = simulation.leaving, set(simulation.taken_volumes)
    return fresh


def verdicts(simulation, pods):
    return [alone(simulation, pod).allowed & simulation.destinations for pod in pods]


def disturb(simulation, pods, rng):
    for _ in range(6):
        index = rng.choice(list(members(simulation.destinations)))
        match rng.choice(["add", "vacate", "fill", "fill"]):
            case "add":
                model = simulation.nodes[index]
                labels = {**model.labels, "kubernetes.io/hostname": (name := f"new-{len(simulation.nodes)}")}
                simulation.add([replace(model, name=name, labels=labels, role=Role.PLANNED)])
            case "vacate" if simulation.destinations.bit_count() > 3:
                simulation.vacate(index, simulation.pods[index][: rng.randint(1, 9)])
            case "fill":
                for pod_group in group_pods(simulation, [pods.pop() for _ in range(6)]):
                    Fit(simulation, pod_group).fill()


def test_a_fit_that_follows_its_own_placements_agrees_with_a_fresh_one(seed):
    simulation, pods = replicated(seed, copies=6)
    rng, followed = random.Random(seed), 0
    for pod_group in group_pods(simulation, pods):
        with simulation.trial():
            fit = Fit(simulation, pod_group)
            while fit.unplaced and fit.allowed:
                fit.try_place(rng.choice(list(members(fit.allowed))))
                if fit.unplaced:
                    fresh, followed = alone(rebuilt(simulation), fit.left.pods[0]), followed + 1
                    assert fit.allowed == fresh.allowed, pod_group.pods[0].name
                    for index in range(len(simulation.nodes)):
                        assert reasons(fit, index)[:1] == reasons(fresh, index)[:1]
                        assert fit.crowding(index) == fresh.crowding(index)
    assert followed > 30


def test_filling_puts_pods_where_first_fit_would_one_by_one(seed):
    (simulation, pods), (other, _) = replicated(seed, copies=4), replicated(seed, copies=4)
    for pod_group in group_pods(simulation, pods):
        Fit(simulation, pod_group).fill()
        for pod in pod_group.pods:
            if (fit := alone(other, pod)).allowed:
                fit.try_place(lowest(fit.allowed))
    placed = [[(index, pod.name) for index, some in one.placed for pod in some] for one in (simulation, other)]
    assert placed[0] == placed[1] != []


@pytest.mark.parametrize("indexed_before", [True, False])
def test_a_changed_simulation_answers_like_a_new_one_and_a_trial_undoes_itself(seed, indexed_before):
    simulation, pods = replicated(seed, copies=3)
    rng, asked = random.Random(seed), list(simulation.cluster.pending.values())
    at_first = verdicts(simulation if indexed_before else rebuilt(simulation), asked)
    with simulation.trial():
        disturb(simulation, pods, rng)
        midway = verdicts(rebuilt(simulation), asked)
        with pytest.raises(KeyError), simulation.trial():
            disturb(simulation, pods, rng)
            raise KeyError
        assert verdicts(simulation, asked) == midway
        with simulation.trial() as inner:
            disturb(simulation, pods, rng)
            inner.kept = True
        assert verdicts(simulation, asked) == verdicts(rebuilt(simulation), asked) != at_first
    assert verdicts(simulation, asked) == at_first
    assert simulation.pods == [node.pods for node in simulation.nodes]
    assert (simulation.placed, simulation.leaving, simulation.taken_volumes) == ([], 0, set())


def test_pods_of_one_class_fit_in_the_same_places_whatever_else_is_placed(seed):
    simulation, originals = replicated(seed, copies=2)
    rng = random.Random(seed)
    # A rule that tells two pods apart can do so by their labels or their claims, though their shape is the same.
    pods = [
        replace(pod, name=f"{pod.name}-{number}", **changes)
        for pod in originals
        for number, changes in enumerate(
            [{}, {"identity": rng.choice(originals).identity}, {"claims": rng.choice(originals).claims}]
        )
    ]
    classes = group_pods(simulation, pods)
    assert sorted(pod.name for one in classes for pod in one.pods) == sorted(pod.name for pod in pods)
    assert len(classes) < len(pods)
    rng.shuffle(classes)
    for pod_group in classes:
        fit = Fit(simulation, pod_group)
        assert {alone(simulation, pod).allowed for pod in pod_group.pods} == {fit.allowed}, pod_group.pods[0].name
        if fit.allowed and rng.random() < 0.3:
            fit.try_place(rng.choice(list(members(fit.allowed))))


def test_labels_that_only_other_pods_select_on_still_set_pods_apart(seed):
    simulation, originals = replicated(seed, copies=1)
    plain = Shape(((PODS, 1),))
    for pod_group in group_pods(simulation, [replace(pod, shape=plain, claims=()) for pod in originals]):
        assert {alone(simulation, pod).allowed for pod in pod_group.pods} == {Fit(simulation, pod_group).allowed}


def test_nodes_that_are_explained_together_get_the_reasons_that_each_would_alone(seed):
    simulation, pods = replicated(seed, copies=1)
    for pod in pods:
        fit = alone(simulation, pod)
        together = [
            (index, why) for why, nodes in fit.obstacles(simulation.nodes.everything) for index in members(nodes)
        ]
        apart = [(index, why) for index in range(len(simulation.nodes)) for why in reasons(fit, index)[:1]]
        assert sorted(together, key=lambda pair: pair[0]) == apart
