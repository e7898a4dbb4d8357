"""Scale-down while the scheduler or a controller has yet to catch up."""

import pytest
from msgspec.structs import replace

from autoscaler.model.events import EventKind
from autoscaler.model.plan import Evict, TaintUpdate
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.replacement import REPLACE_ANNOTATION
from autoscaler.model.snapshot import Activity, Snapshot
from autoscaler.model.unconfirmed_resize import UnconfirmedResize
from autoscaler.planning.placement.relocation import SCHEDULER_PATIENCE
from autoscaler.planning.placement.unreplaced import CONTROLLER_PATIENCE
from autoscaler.planning.planner import plan
from tests.autoscaler.planning.shrinking import Shrinking, choose_through_volume, occupied


def as_if_just_created(world, name):
    world.edit("Pod", f"default/{name}", lambda pod: pod.update(status={}))


@pytest.mark.parametrize("was_unschedulable", [False, True])
def test_a_node_that_a_volume_is_being_made_for_stays_and_no_other_is_bought(was_unschedulable):
    world = Shrinking(spare=False)
    choose_through_volume(world, cpu=3)
    if not was_unschedulable:
        as_if_just_created(world, "db-0")
    assert not any(outcome.grown for outcome in world.run(1800, every=100))
    assert (world.why(), world.last.verdict("db-0").reason.why) == (ReasonCode.RECEIVES, ReasonCode.NOMINATED)


def test_a_dead_node_goes_although_a_claim_has_selected_it():
    world = Shrinking()
    choose_through_volume(world)
    as_if_just_created(world, "db-0")
    world.edit("Node", "pool-0", lambda node: node["status"].update(conditions=[]))
    world.run(2400, every=50)
    assert not world.nodes


def test_an_eviction_names_the_replicas_that_stay():
    world = occupied(2)
    world.pods("web", node="spare")
    evictions = world.until_evicting().actions(Evict)
    assert [set(one.peers) for one in evictions] == [{"web-1", "web-2"}, {"web-2"}]


def test_the_selected_node_of_a_bound_claim_does_not_stop_a_drain():
    world = occupied()
    world.begin_removal()
    choose_through_volume(world, bound=True)
    as_if_just_created(world, "db-0")
    world.run(60)
    assert (world.aborts, world.nodes) == ([], [])


def test_a_pod_that_the_scheduler_has_not_seen_keeps_its_room_for_a_while():
    world = Shrinking(spare=False)
    as_if_just_created(world, *world.pods("web"))
    world.step()
    assert world.why() is ReasonCode.RECEIVES
    world.run(SCHEDULER_PATIENCE + world.settings.unremovable_node_recheck_timeout, every=50)
    assert world.why() is ReasonCode.UNNEEDED


def test_a_pod_that_is_too_new_to_add_a_node_keeps_its_room():
    world = Shrinking(spare=False, new_pod_scale_up_delay=600)
    world.pods("web")
    world.step()
    assert world.why() is ReasonCode.RECEIVES


@pytest.mark.parametrize(("replicas", "why"), [(1, ReasonCode.RECEIVES), (0, ReasonCode.UNNEEDED)])
def test_a_terminating_pod_keeps_room_for_a_replacement_that_is_yet_to_be_made(replicas, why):
    world = occupied()
    world.pods("db", node="pool-0", kind="StatefulSet", cpu=1)
    world.until_evicting()
    world.delete("Pod", "default/web-0")
    world.delete("Node", "spare")
    world.change("pool", target=2)
    world.join("pool", age=3600)
    world.terminate("db-0", grace=300)
    world.edit("StatefulSet", "default/db", lambda one: one["spec"].update(replicas=replicas))
    world.run(30)
    assert world.why("pool-1") is why


@pytest.mark.parametrize(("replicas", "why"), [(1, ReasonCode.RECEIVES), (0, ReasonCode.UNNEEDED)])
def test_an_evicted_pod_that_is_gone_keeps_room_for_a_while_if_its_controller_is_behind(replicas, why):
    world = occupied()
    world.begin_removal()
    world.run_until(lambda: not world.nodes)
    world.delete("Node", "spare")
    world.change("pool", target=1)
    (node,) = world.join("pool", age=3600)
    world.edit("ReplicaSet", "default/web", lambda one: one["spec"].update(replicas=replicas))
    world.run(30)
    assert world.why(node) is why
    world.run(CONTROLLER_PATIENCE + world.settings.unremovable_node_recheck_timeout + 700, every=50)
    assert world.groups["pool"].target == 0


@pytest.mark.parametrize("is_due", [False, True])
@pytest.mark.parametrize("answer", [EventKind.EVICTED, EventKind.EVICTION_FAILED])
def test_an_evicted_pod_keeps_room_even_on_a_due_node_and_if_the_answer_was_lost(answer, is_due):
    world = occupied()
    (eviction,) = world.until_evicting().actions(Evict)
    world.fail(answer, pods=(eviction.pod,))
    world.delete("Pod", eviction.pod.key)
    world.run_until(lambda: not world.nodes)
    world.delete("Node", "spare")
    world.change("pool", target=1)
    (node,) = world.join("pool", age=3600)
    world.annotate(node, {REPLACE_ANNOTATION: "true"} if is_due else {})
    world.run(30)
    assert world.nodes == [node]
    assert world.why(node) is (ReasonCode.AWAITS_ROOM if is_due else ReasonCode.RECEIVES)


def test_an_evicted_pod_keeps_no_room_once_it_was_made_again_even_if_its_controller_falls_behind_later():
    world = occupied()
    world.begin_removal()
    world.run_until(lambda: not world.nodes)
    world.pods("web", node="spare")
    world.edit("ReplicaSet", "default/web", lambda one: one["spec"].update(replicas=1))
    world.step()
    world.delete("Pod", "default/web-0")
    world.delete("Node", "spare")
    world.change("pool", target=1)
    (node,) = world.join("pool", age=3600)
    world.run(30)
    assert world.why(node) is ReasonCode.UNNEEDED


def test_an_evicted_pod_of_a_job_keeps_no_room_since_the_job_may_have_finished():
    world = Shrinking()
    world.pods("report", node="pool-0", kind="Job")
    world.begin_removal()
    world.run_until(lambda: not world.nodes)
    world.delete("Node", "spare")
    world.change("pool", target=1)
    (node,) = world.join("pool", age=3600)
    world.run(30)
    assert world.why(node) is ReasonCode.UNNEEDED


@pytest.mark.parametrize("new_leader", [False, True])
def test_a_node_stays_tainted_while_the_cloud_may_still_be_deleting_it(new_leader):
    world = Shrinking()
    world.until_asking()
    world.pods("late", node="pool-0")
    if new_leader:
        world.restart()
    resize = UnconfirmedResize(1, 0, world.now, world.now + 300, deleting=frozenset({"pool-0"}))
    snapshot = Snapshot(world._state.snapshot(), tuple(world.groups.values()))
    snapshot = replace(snapshot, activity=Activity(doubts={"pool": resize}))
    memory, released_after = world.memory, []
    for seconds in range(10, 310, 10):
        made, memory = plan(snapshot, memory, world.settings, world.now + seconds)
        released_after += [seconds for one in made.actions if isinstance(one, TaintUpdate) and not one.removing]
    assert released_after == [300]
