"""Nominations tell the scheduler where the plan has each pod. They are only hints, and stand in nobody's way."""

import pytest

from autoscaler.model.reasons import ReasonCode
from autoscaler.planning.groups.readiness import SETTLING_TIME
from autoscaler.settings import Settings
from tests.autoscaler.planning.scaleup.tight import (
    TIGHT_LOAD,
    apps_on,
    nominate,
    registered_world,
    set_nomination,
    tight_world,
    turn_ready,
)
from tests.rig import builders
from tests.world import World


def cleared_from(node, planned):
    return {pod: "" for pod, chosen in planned.items() if chosen == node}


def test_pods_are_nominated_once_their_node_has_registered_and_only_once():
    world = tight_world()
    assert nominate(world) == {}
    world.launch("pool")
    assert nominate(world) == {}
    for _ in range(2):
        [node] = world.join("pool", 1, ready=False)
        planned = nominate(world)
        assert set(planned.values()) == {node}
        assert apps_on(node, planned) == TIGHT_LOAD
    assert nominate(world) == {}


def test_a_nomination_that_the_scheduler_clears_is_set_again():
    world = registered_world()
    planned = nominate(world)
    set_nomination(world, "small-1", "")
    assert nominate(world) == {"small-1": planned["small-1"]}


def test_the_scheduler_has_the_last_word_once_the_node_has_settled():
    world = registered_world()
    nominate(world)
    turn_ready(world, "pool-0", "pool-1")
    world.step()
    world.wait(SETTLING_TIME)
    set_nomination(world, "small-1", "")
    assert nominate(world) == {}


@pytest.mark.parametrize("ready", [True, False])
def test_the_nomination_of_another_is_neither_replaced_nor_cleared(ready):
    world = registered_world()
    world.add(builders.node("other", cpu=8, ready=ready), age=3600)
    world.pods("victim", node="other", cpu=8)
    set_nomination(world, "large-0", "other")
    assert "large-0" not in nominate(world)
    set_nomination(world, "large-1", "other")
    assert not {"large-0", "large-1"} & nominate(world).keys()


def test_a_new_leader_takes_the_nominations_over_without_a_write():
    world = registered_world()
    planned = nominate(world)
    world.restart()
    assert nominate(world) == {}
    world.delete("Node", "pool-0")
    assert nominate(world) == cleared_from("pool-0", planned)


def test_nominations_are_cleared_when_their_node_goes():
    world = registered_world()
    planned = nominate(world)
    world.delete("Node", "pool-1")
    assert nominate(world) == cleared_from("pool-1", planned)


def test_a_node_that_never_turns_ready_holds_no_pod_for_good():
    world = registered_world()
    planned = nominate(world)
    world.wait(world.settings.max_node_startup_time + world.settings.max_node_provision_time)
    assert nominate(world) == dict.fromkeys(planned, "")


def test_the_last_pods_keep_their_nominations_when_the_others_are_bound():
    world = registered_world()
    planned = nominate(world)
    turn_ready(world, "pool-0", "pool-1")
    for pod, node in planned.items():
        if not pod.startswith("large"):
            world.bind(pod, node)
    assert nominate(world) == {}


def test_nothing_is_remembered_of_pods_that_are_gone():
    world = registered_world()
    for pod in nominate(world):
        world.delete("Pod", f"default/{pod}")
    assert nominate(world) == {}
    assert not world.memory.transient.nominations


def test_our_own_nomination_does_not_keep_a_pod_from_getting_another_node():
    world = registered_world()
    planned = nominate(world)
    turn_ready(world, "pool-0", "pool-1")
    world.pods("intruder", node="pool-0", cpu=20)
    assert nominate(world) == cleared_from("pool-0", planned)
    assert world.groups["pool"].target == 3


def test_room_is_left_for_the_daemon_set_pods_that_a_node_has_yet_to_get():
    world = tight_world()
    world.add(builders.daemon_set("agent", cpu=2))
    world.step()
    nodes = world.join("pool", ready=False)
    planned = nominate(world)
    assert len(planned) == 8
    for node in nodes:
        apps = apps_on(node, planned)
        assert 7 * apps["large"] + 5 * apps["medium"] + 4 * apps["small"] <= 18


def test_nominations_are_cleared_from_a_node_that_refuses_a_daemon_set_pod():
    world = registered_world()
    planned = nominate(world)
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["pool-0"]}]}]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    world.pods("agent", kind="DaemonSet", affinity=affinity)
    assert nominate(world) == cleared_from("pool-0", planned)
    assert nominate(world) == {}


def test_a_pod_of_higher_priority_gets_the_room_if_there_is_no_other():
    world = registered_world()
    world.change("pool", max=2)
    planned = nominate(world)
    world.pods("urgent", cpu=20, priority=1000)
    for _ in range(2):
        planned |= nominate(world)
    assert apps_on(planned["urgent-0"], planned) == {"urgent": 1}


def test_a_preemption_on_the_node_that_we_chose_is_left_alone():
    world = registered_world()
    planned = nominate(world)
    turn_ready(world, "pool-0", "pool-1")
    [victim] = world.pods("victim", node=planned["large-0"], cpu=20, priority=-1)
    world.edit("Pod", f"default/{victim}", lambda pod: pod["metadata"].update(deletionTimestamp=world.timestamp(600)))
    assert nominate(world) == {}
    assert world.step().verdict("large-0").reason.why is ReasonCode.NOMINATED


@pytest.mark.parametrize("options", [{"preemptionPolicy": "Never"}, {"schedulerName": "custom"}])
def test_no_pod_gets_a_nomination_that_its_scheduler_might_never_clear(options):
    assert nominate(registered_world(pod_options=options)) == {}


def test_no_write_is_spent_where_all_pods_are_alike():
    world = World()
    world.group("pool")
    world.pods("web", 8, cpu=1)
    world.step()
    world.join("pool", ready=False)
    assert nominate(world) == {}


def test_nominations_can_be_turned_off():
    assert Settings().nominate_pods
    assert nominate(registered_world(nominate_pods=False)) == {}
