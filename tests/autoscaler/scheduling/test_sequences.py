"""tests/cluster/test_differential.py checks a fresh `Fit` against the scheduler. These check all else against that."""

import random

import pytest
from msgspec.structs import replace

from autoscaler.model.pods import Shape
from autoscaler.model.snapshot import total_requests
from autoscaler.model.units import PODS
from autoscaler.scheduling.bits import lowest, members
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import classify
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.slots import Role
from tests.autoscaler.scheduling.boards import board_of, reasons
from tests.autoscaler.scheduling.random_cluster import RandomCluster

pytestmark = pytest.mark.parametrize("seed", range(12))


def replicated(seed, copies):
    """A board, and its pending pods several times over. Copies share some claims, and have their own of the others."""
    board, rng = board_of(RandomCluster(seed, nodes=10, residents=25, pending=50).objects), random.Random(seed)
    claims, pods = dict(board.cluster.storage.claims), []
    for pod in board.cluster.pending.values():
        own = {key for key in pod.claims if key in claims and not claims[key].volume and rng.random() < 0.8}
        for number in range(copies):
            claims |= {f"{key}-{number}": claims[key] for key in own}
            keys = tuple(f"{key}-{number}" if key in own else key for key in pod.claims)
            pods.append(replace(pod, name=f"{pod.name}-{number}", claims=keys))
    return Board(replace(board.cluster, storage=replace(board.cluster.storage, claims=claims)), board.slots), pods


def alone(board, pod):
    return Fit(board, *classify(board, [pod]))


def rebuilt(board):
    slots = (
        replace(slot, pods=pods, requested=total_requests(pods))
        for slot, pods in zip(board.slots, board.pods, strict=True)
    )
    fresh = Board(board.cluster, slots)
    fresh.leaving, fresh.taken_volumes = board.leaving, set(board.taken_volumes)
    return fresh


def verdicts(board, pods):
    return [alone(board, pod).allowed & board.destinations for pod in pods]


def disturb(board, pods, rng):
    for _ in range(6):
        index = rng.choice(list(members(board.destinations)))
        match rng.choice(["add", "vacate", "fill", "fill"]):
            case "add":
                model = board.slots[index]
                labels = {**model.labels, "kubernetes.io/hostname": (name := f"new-{len(board.slots)}")}
                board.add([replace(model, name=name, labels=labels, role=Role.PLANNED)])
            case "vacate" if board.destinations.bit_count() > 3:
                board.vacate(index, board.pods[index][: rng.randint(1, 9)])
            case "fill":
                for demand in classify(board, [pods.pop() for _ in range(6)]):
                    Fit(board, demand).fill()


def test_a_fit_that_follows_its_own_placements_agrees_with_a_fresh_one(seed):
    board, pods = replicated(seed, copies=6)
    rng, followed = random.Random(seed), 0
    for demand in classify(board, pods):
        with board.trial():
            fit = Fit(board, demand)
            while fit.wanting and fit.allowed:
                fit.offer(rng.choice(list(members(fit.allowed))))
                if fit.wanting:
                    fresh, followed = alone(rebuilt(board), fit.left.pods[0]), followed + 1
                    assert fit.allowed == fresh.allowed, demand.pods[0].name
                    for index in range(len(board.slots)):
                        assert reasons(fit, index)[:1] == reasons(fresh, index)[:1]
                        assert fit.crowding(index) == fresh.crowding(index)
    assert followed > 30


def test_filling_puts_pods_where_first_fit_would_one_by_one(seed):
    (board, pods), (other, _) = replicated(seed, copies=4), replicated(seed, copies=4)
    for demand in classify(board, pods):
        Fit(board, demand).fill()
        for pod in demand.pods:
            if (fit := alone(other, pod)).allowed:
                fit.offer(lowest(fit.allowed))
    placed = [[(index, pod.name) for index, some in one.placed for pod in some] for one in (board, other)]
    assert placed[0] == placed[1] != []


@pytest.mark.parametrize("indexed_before", [True, False])
def test_a_changed_board_answers_like_a_new_one_and_a_trial_undoes_itself(seed, indexed_before):
    board, pods = replicated(seed, copies=3)
    rng, asked = random.Random(seed), list(board.cluster.pending.values())
    at_first = verdicts(board if indexed_before else rebuilt(board), asked)
    with board.trial():
        disturb(board, pods, rng)
        midway = verdicts(rebuilt(board), asked)
        with pytest.raises(KeyError), board.trial():
            disturb(board, pods, rng)
            raise KeyError
        assert verdicts(board, asked) == midway
        with board.trial() as inner:
            disturb(board, pods, rng)
            inner.kept = True
        assert verdicts(board, asked) == verdicts(rebuilt(board), asked) != at_first
    assert verdicts(board, asked) == at_first
    assert board.pods == [slot.pods for slot in board.slots]
    assert (board.placed, board.leaving, board.taken_volumes) == ([], 0, set())


def test_pods_of_one_class_fit_in_the_same_places_whatever_else_is_placed(seed):
    board, originals = replicated(seed, copies=2)
    rng = random.Random(seed)
    # A rule that tells two pods apart can do so by their labels or their claims, though their shape is the same.
    pods = [
        replace(pod, name=f"{pod.name}-{number}", **changes)
        for pod in originals
        for number, changes in enumerate(
            [{}, {"identity": rng.choice(originals).identity}, {"claims": rng.choice(originals).claims}]
        )
    ]
    classes = classify(board, pods)
    assert sorted(pod.name for one in classes for pod in one.pods) == sorted(pod.name for pod in pods)
    assert len(classes) < len(pods)
    rng.shuffle(classes)
    for demand in classes:
        fit = Fit(board, demand)
        assert {alone(board, pod).allowed for pod in demand.pods} == {fit.allowed}, demand.pods[0].name
        if fit.allowed and rng.random() < 0.3:
            fit.offer(rng.choice(list(members(fit.allowed))))


def test_labels_that_only_other_pods_select_on_still_set_pods_apart(seed):
    board, originals = replicated(seed, copies=1)
    plain = Shape(((PODS, 1),))
    for demand in classify(board, [replace(pod, shape=plain, claims=()) for pod in originals]):
        assert {alone(board, pod).allowed for pod in demand.pods} == {Fit(board, demand).allowed}


def test_slots_that_are_explained_together_get_the_reasons_that_each_would_alone(seed):
    board, pods = replicated(seed, copies=1)
    for pod in pods:
        fit = alone(board, pod)
        together = [(index, why) for why, slots in fit.obstacles(board.slots.everything) for index in members(slots)]
        apart = [(index, why) for index in range(len(board.slots)) for why in reasons(fit, index)[:1]]
        assert sorted(together, key=lambda pair: pair[0]) == apart
