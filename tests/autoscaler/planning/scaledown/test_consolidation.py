"""Replacing nodes with cheaper ones."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.model.events import EventKind
from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.groups import Pause
from autoscaler.model.plan import Evict
from autoscaler.model.units import CPU
from tests.autoscaler.planning.shrinking import UNSAFE, Shrinking


class Living(Shrinking):
    """Nodes join in the loop after they are bought, and an evicted pod comes back where there is room."""

    def step(self):
        for group in self.groups:
            self.join(group)
        for pod in list(self.snapshot().cluster.pending.values()):
            node_infos = sorted(self.snapshot().cluster.node_infos.values(), key=lambda info: len(info.node.taints))
            for info in node_infos:
                room = info.node.allocatable[CPU] - info.requested.get(CPU, 0)
                if room >= pod.shape.request(CPU) and not info.node.cordoned:
                    self.bind(pod.name, info.node.name)
                    break
        return super().step()

    def _carry_out(self, action):
        super()._carry_out(action)
        if isinstance(action, Evict) and not self.withheld:
            app = action.pod.owner.name
            self.delete("ReplicaSet", f"default/{app}")
            self.pods(app, cpu=f"{action.pod.shape.request(CPU)}m")

    @property
    def bill(self):
        return sum(group.target * group.price for group in self.groups.values())

    @property
    def replacements(self):
        return sorted({event.at for event in self.heard if event.kind is EventKind.REPLACING})


def dear_node(cheap_price=1.0, pod=None, group=None, **flags):
    world = Living(spare=False, group={"price": 2.0, **(group or {})}, **{"consolidate": True, **flags})
    world.group("cheap", price=cheap_price)
    world.pods("web", node="pool-0", cpu=3, **(pod or {}))
    return world


def test_the_cheaper_node_is_ready_before_the_drain_and_then_nothing_moves():
    world = dear_node()
    assert world.step().grown == {"cheap": 1}
    world.restart()
    world.run_until(lambda: world.last.evicted, every=10)
    assert world.last.group("cheap").ready
    world.run(60)
    assert (world.nodes, world.bill) == (["cheap-0"], 1)
    assert not any(outcome.plan.actions for outcome in world.run(86400, every=3660))


def test_several_nodes_are_replaced_by_one():
    world = Living(4, spare=False, group={"price": 1.0}, consolidate=True)
    world.group("large", cpu=16, price=2.5)
    for name in world.nodes:
        world.pods(f"on-{name}", node=name, cpu=3)
    world.run(1800)
    assert (world.nodes, len(world.replacements)) == (["large-0"], 1)


@pytest.mark.parametrize(
    "obstacle",
    [
        {"consolidate": False},
        {"cheap_price": 1.71},
        {"cheap_price": None},
        {"pod": {"annotations": UNSAFE}},
        {"pod": {"pool": "pool"}},
        {"group": {"min": 1}},
        {"group": {"pause": Pause.SCALE_DOWN}},
        {"group": {"removal_hold": "a rollout is in progress"}},
        {"max_evictions_per_workload": EvictionLimit(0)},
        {"max_nodes_total": 1},
    ],
    ids=str,
)
def test_nothing_is_bought_without_a_real_saving_or_against_a_rule(obstacle):
    assert not any(outcome.grown for outcome in dear_node(**obstacle).run(1800, every=60))


def test_a_replacement_whose_drain_always_fails_is_tried_ever_more_rarely_even_across_restarts():
    world = dear_node()
    world.withheld = (Evict,)
    for _ in range(5):
        world.run(4 * 3600, every=120)
        world.restart()
    pauses = [later - earlier for earlier, later in pairwise(world.replacements)]
    assert [pause // 3600 for pause in pauses if pause > 3600] == [1, 2, 5]
    assert len(pauses) < 10
    assert (world.nodes, world.bill) == (["pool-0"], 2)


@settings(max_examples=8)
@given(
    loads=st.lists(st.lists(st.integers(3, 13), min_size=1, max_size=3), min_size=1, max_size=5),
    options=st.lists(st.tuples(st.sampled_from([2, 4, 8, 16]), st.integers(5, 12)), min_size=1, max_size=3),
)
def test_any_cluster_comes_to_rest_with_no_higher_bill_and_every_pod_placed(loads, options):
    world = Living(len(loads), spare=False, group={"price": 4.0}, consolidate=True)
    for number, (cpu, tenths) in enumerate(options):
        world.group(f"offer{number}", cpu=cpu, price=cpu * tenths / 10)
    for node, pods in zip(world.nodes, loads, strict=True):
        for number, tenths in enumerate(pods):
            world.pods(f"{node}-{number}", node=node, cpu=f"{tenths}00m")
    before = world.bill
    world.step()
    for _ in range(6):
        world.run_until(
            lambda: (
                not (world.memory.durable.replacements or world.memory.progress.removals or world.last.plan.unneeded)
            ),
            60,
        )
        world.run(1860, every=1860)
    assert world.bill <= before
    assert not world.snapshot().cluster.pending
    assert not any(outcome.plan.actions for outcome in world.run(4 * 3660, every=3660))
