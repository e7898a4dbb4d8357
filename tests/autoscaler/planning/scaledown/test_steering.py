"""Nodes that the cluster could do without are left to empty by themselves: soft taints, and deletion costs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.nodes import AVOID_TAINT, CANDIDATE_TAINT
from autoscaler.model.plan import DeletionCost, TaintUpdate
from autoscaler.model.pods import DELETION_COST
from autoscaler.planning.scaledown.deletion_costs import AVOIDED_COSTS, MOST_COST_WRITES, OUR_COSTS
from tests.autoscaler.planning.shrinking import UNSAFE, Shrinking, brake

A_WHILE = 300


class Steered(Shrinking):
    """Its nodes are each 60% full, too full to be drained. The pods of one would fit on the other two."""

    def __init__(self, size=3, pods_per_node=6, pod_options=None, **settings):
        super().__init__(size, spare=False, **settings)
        self.written = []
        for node in self.nodes:
            self.pods("web", pods_per_node, node=node, cpu=f"{2400 // pods_per_node}m", **(pod_options or {}))

    def step(self):
        outcome = super().step()
        for hint in outcome.plan.hints:
            assert isinstance(hint, DeletionCost)
            self.written.append(hint)
            self.set_cost(hint.pod.name, hint.cost)
        return outcome

    def set_cost(self, pod, cost):
        annotations = {} if cost is None else {DELETION_COST: str(cost)}
        self.edit("Pod", f"default/{pod}", lambda obj: obj["metadata"].update(annotations=annotations))

    @property
    def avoided(self):
        return [name for name in self.nodes if AVOID_TAINT in self.taints(name)]

    @property
    def costs(self):
        infos = self.snapshot().cluster.node_infos.values()
        return {pod.name: pod.deletion_cost for info in infos for pod in info.pods if pod.deletion_cost is not None}

    def pods_on(self, node):
        return {pod.name for pod in self.snapshot().cluster.node_infos[node].pods}

    def costs_on(self, *nodes):
        costs = self.costs
        return {costs.get(pod) for node in nodes for pod in self.pods_on(node)}

    def lose(self, node, count):
        for pod in sorted(self.pods_on(node))[:count]:
            self.delete("Pod", f"default/{pod}")

    def fill_up(self):
        for node in self.nodes:
            self.pods("other", node=node, cpu=1)


def test_a_dispensable_node_gets_a_soft_taint_and_nothing_is_evicted_or_written_to_pods():
    world = Steered()
    outcomes = world.run(3600, every=60)
    [node] = world.avoided
    assert [taint["effect"] for taint in world.node(node)["spec"]["taints"]] == ["PreferNoSchedule"]
    assert sum(len(outcome.actions(TaintUpdate)) for outcome in outcomes) == 1
    assert not any(outcome.evicted for outcome in outcomes)
    assert (len(world.nodes), world.written) == (3, [])


def test_the_dearest_node_is_the_one_to_empty():
    world = Steered(2, group={"price": 1.0})
    [dear] = world.group("x-dear", 1, price=3.0)
    world.pods("web", 6, node=dear, cpu="400m")
    world.run(A_WHILE)
    assert world.avoided == [dear]


@pytest.mark.parametrize("steers_scale_in", [False, True])
def test_the_choice_does_not_wander_when_other_nodes_get_a_little_emptier(steers_scale_in):
    world = Steered(pods_per_node=12, steer_scale_in=steers_scale_in)
    world.run(A_WHILE)
    before = world.avoided
    for node in set(world.nodes) - set(before):
        world.lose(node, 1)
    world.run(A_WHILE)
    assert world.avoided == before


def test_a_node_that_has_got_much_emptier_takes_the_place_of_the_avoided_one():
    world = Steered(pods_per_node=12)
    world.run(A_WHILE)
    other = next(name for name in world.nodes if name not in world.avoided)
    for node in set(world.nodes) - {other}:
        world.pods("other", 2, node=node, cpu="200m")
    world.lose(other, 1)
    world.run(A_WHILE)
    assert world.avoided == [other]


@pytest.mark.parametrize(
    "options",
    [
        {"size": 1},
        {"group": {"min": 3}},
        {"group": {"removal_hold": "a rollout is in progress"}},
        {"pod_options": {"annotations": UNSAFE}},
        {"scale_down_enabled": False},
    ],
    ids=str,
)
def test_a_node_that_could_not_go_is_not_steered(options):
    world = Steered(steer_scale_in=True, **options)
    world.run(A_WHILE)
    assert (world.avoided, world.written) == ([], [])


def test_no_soft_taint_is_set_where_soft_taints_are_turned_off():
    world = Steered(max_bulk_soft_taint_count=0)
    world.run(A_WHILE)
    assert not world.avoided


@pytest.mark.parametrize("steers_scale_in", [False, True])
def test_a_node_that_has_emptied_becomes_unneeded_and_goes_after_the_usual_time(steers_scale_in):
    world = Steered(steer_scale_in=steers_scale_in)
    world.run(A_WHILE)
    [node] = world.avoided
    world.lose(node, 6)
    world.run(world.settings.scale_down_unneeded_time - 10)
    assert world.taints(node) == {CANDIDATE_TAINT}
    world.run(60)
    assert node not in world.nodes


def test_with_consolidation_the_unneeded_time_runs_while_a_node_empties():
    world = Steered(consolidate=True)
    world.run(A_WHILE)
    [node] = world.avoided
    world.lose(node, 6)
    world.run(world.settings.scale_down_unneeded_time - A_WHILE - 10)
    assert world.taints(node) == {CANDIDATE_TAINT}
    world.run(60)
    assert node not in world.nodes


def test_with_consolidation_the_unneeded_time_begins_again_if_the_node_was_needed_meanwhile():
    world = Steered(consolidate=True)
    world.run(A_WHILE)
    [node] = world.avoided
    world.fill_up()
    world.run(A_WHILE / 2)
    assert not world.avoided
    world.lose(node, 7)
    world.run(world.settings.scale_down_unneeded_time - 10)
    assert world.taints(node) == {CANDIDATE_TAINT}


def beside_a_pinned_node(cpu):
    """With consolidation. The one pod of `pool-0` would fit on `pool-1`."""
    world = Shrinking(2, spare=False, consolidate=True)
    world.pods("web", node="pool-0", cpu=cpu)
    world.pods("db", node="pool-1", cpu=1, annotations=UNSAFE)
    return world


def seconds_until_removal(world):
    began = world.now
    world.run_until(lambda: world.tainted, every=10)
    return world.now - began


def test_with_consolidation_a_need_between_two_searches_begins_the_unneeded_time_again():
    world = beside_a_pinned_node(cpu=1)
    world.run(550)
    world.pods("tiny", node="pool-1", cpu="1m")
    world.run(10)
    [burst] = world.pods("burst", node="pool-1", cpu="2500m")
    world.run(20)
    world.delete("Pod", f"default/{burst}")
    assert seconds_until_removal(world) >= world.settings.scale_down_unneeded_time


@pytest.mark.parametrize("cpu", [1, 3], ids=["under the threshold", "over it"])
def test_with_consolidation_the_unneeded_time_does_not_run_while_a_budget_forbids_the_drain(cpu):
    world = beside_a_pinned_node(cpu)
    world.budget("web", 0)
    world.run(1500, every=60)
    world.budget("web", 1)
    assert seconds_until_removal(world) >= world.settings.scale_down_unneeded_time


def test_with_consolidation_the_time_that_a_node_was_ready_is_no_part_of_the_unready_time():
    world = Steered(consolidate=True, max_disrupted_nodes=EvictionLimit(0))
    world.run(1500, every=60)
    [node] = world.avoided
    world.edit("Node", node, lambda obj: obj["status"].update(conditions=[{"type": "Ready", "status": "False"}]))
    world.lose(node, 6)
    assert seconds_until_removal(world) >= world.settings.scale_down_unready_time


@pytest.mark.parametrize("restarts", [False, True])
def test_the_taint_and_the_costs_are_lifted_when_scale_down_is_paused(restarts):
    world = Steered(steer_scale_in=True)
    world.run(A_WHILE)
    [node] = world.avoided
    assert world.costs.keys() > world.pods_on(node)
    assert all(cost < 0 for cost in world.costs.values())
    if restarts:
        world.restart()
    brake(world, "scale-down")
    world.run(A_WHILE)
    assert (world.avoided, world.costs) == ([], {})
    assert len(world.written) == 2 * 12


def test_a_node_that_is_needed_again_loses_its_taint_and_stays_first_in_line():
    world = Steered(steer_scale_in=True)
    world.run(A_WHILE)
    [node] = world.avoided
    world.fill_up()
    world.run(A_WHILE)
    assert (world.avoided, world.costs.keys()) == ([], world.pods_on(node))


def test_of_equally_full_nodes_the_newest_is_the_one_that_a_scale_in_should_empty():
    world = Steered(2, steer_scale_in=True)
    world.wait(60)
    world.change("pool", target=3)
    [newest] = world.join("pool")
    world.pods("web", 6, node=newest, cpu="400m")
    world.fill_up()
    world.run(A_WHILE)
    assert (world.avoided, world.costs.keys()) == ([], world.pods_on(newest))


def test_the_pods_of_an_avoided_node_go_before_those_of_the_next_in_line():
    world = Steered(steer_scale_in=True)
    world.run(A_WHILE)
    first = world.pods_on(*world.avoided)
    assert max(world.costs[pod] for pod in first) < min(world.costs[pod] for pod in world.costs.keys() - first)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-3, 3)), max_size=8))
@settings(max_examples=25)
def test_whatever_went_before_each_node_has_one_cost_of_its_own_and_avoided_nodes_have_the_lowest(changes):
    world = Steered(6, steer_scale_in=True, scale_down_utilization_threshold=0.0)
    for number, change in changes:
        node = world.nodes[number]
        if change < 0:
            world.lose(node, min(-change, len(world.pods_on(node)) - 1))
        else:
            world.pods("web", min(change, 10 - len(world.pods_on(node))), node=node, cpu="400m")
        world.run(120, every=60)
    world.run(180, every=30)
    assert all(len(world.costs_on(node)) == 1 for node in world.nodes)
    in_line = {node: cost for node in world.nodes for cost in world.costs_on(node) if cost}
    assert len(set(in_line.values())) == len(in_line) > len(world.avoided)
    assert set(sorted(in_line, key=in_line.get)[: len(world.avoided)]) == set(world.avoided)


def test_a_node_queues_up_behind_those_that_are_emptying_already_and_their_pods_are_not_written_again():
    world = Steered(5, pods_per_node=8, steer_scale_in=True)
    world.run(A_WHILE)
    [first] = world.avoided
    world.written.clear()
    for node in set(world.nodes) - {first}:
        world.lose(node, 1)
    world.run(A_WHILE)
    [second] = set(world.avoided) - {first}
    assert max(world.costs_on(first)) < min(world.costs_on(second))
    assert first not in {hint.pod.node for hint in world.written}


def test_the_costs_begin_again_at_the_start_of_their_range_when_it_is_used_up():
    world = Steered(5, pods_per_node=8, steer_scale_in=True)
    world.run(A_WHILE)
    [first] = world.avoided
    for pod in world.pods_on(first):
        world.set_cost(pod, AVOIDED_COSTS[-1])
    for node in set(world.nodes) - {first}:
        world.lose(node, 1)
    world.run(A_WHILE)
    assert world.costs_on(*world.avoided) == set(AVOIDED_COSTS[:2])


def test_two_nodes_that_were_left_with_the_same_cost_get_different_ones():
    world = Steered(5, pods_per_node=7, steer_scale_in=True)
    for node in world.nodes:
        world.lose(node, 1)
        for pod in world.pods_on(node):
            world.set_cost(pod, AVOIDED_COSTS[0])
    world.run(A_WHILE)
    assert world.costs_on(*world.avoided) == set(AVOIDED_COSTS[:2])


def test_a_restart_writes_nothing_again():
    world = Steered(steer_scale_in=True)
    world.run(A_WHILE)
    world.restart()
    assert not any(outcome.plan.actions or outcome.plan.hints for outcome in world.run(A_WHILE))


@pytest.mark.parametrize("own", [0, 100, -5, OUR_COSTS[0] - 1])
def test_a_workload_with_a_cost_of_its_own_is_left_alone(own):
    world = Steered(steer_scale_in=True)
    world.set_cost("web-17", own)
    world.run(A_WHILE)
    assert world.avoided
    assert (world.written, world.costs) == ([], {"web-17": own})


def test_only_the_pods_of_replica_sets_get_a_cost():
    world = Steered(steer_scale_in=True, pod_options={"kind": "StatefulSet"})
    world.run(A_WHILE)
    assert world.avoided
    assert not world.written


def test_a_loop_writes_few_costs_and_each_only_once():
    world = Steered(12, pods_per_node=24, steer_scale_in=True)
    assert max(len(outcome.plan.hints) for outcome in world.run(A_WHILE)) <= MOST_COST_WRITES
    assert len(world.written) == len(world.costs) >= 24 * len(world.avoided) > MOST_COST_WRITES
