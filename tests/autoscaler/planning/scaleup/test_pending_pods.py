"""Which pending pods add a node, and how many."""

import pytest

from autoscaler.model.nodes import UPSTREAM, ZONE
from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.planning.rules import HOST, apart, near, spread
from tests.rig.builders import condition, daemon_set, taint, toleration
from tests.world import World


def one_group(size=0, **settings):
    world = World(**settings)
    world.group("a", size, max=100)
    return world


def set_status(world, pod, **status):
    world.edit("Pod", f"default/{pod}", lambda obj: obj["status"].update(status))


@pytest.mark.parametrize(
    ("settings", "options", "status", "why"),
    [
        ({}, {}, {}, ReasonCode.GROWING),
        ({}, {"kind": None, "schedulerName": "other"}, {}, ReasonCode.GROWING),
        ({}, {}, {"conditions": []}, ReasonCode.NOT_MARKED),
        ({"bypassed_scheduler_names": ("default-scheduler",)}, {}, {"conditions": []}, ReasonCode.GROWING),
        (
            {"bypassed_scheduler_names": ("default-scheduler",)},
            {"schedulingGates": [{"name": "queue"}]},
            {"conditions": [condition("PodScheduled", False, "SchedulingGated")]},
            ReasonCode.GATED,
        ),
        ({}, {"priority": -11}, {}, ReasonCode.EXPENDABLE),
        ({}, {"priority": -10}, {}, ReasonCode.GROWING),
        ({"expendable_pods_priority_cutoff": 5}, {}, {}, ReasonCode.GROWING),
        ({}, {"kind": "DaemonSet"}, {}, ReasonCode.DAEMON),
        ({}, {"annotations": {f"{UPSTREAM}daemonset-pod": "true"}}, {}, ReasonCode.DAEMON),
        ({}, {}, {"nominatedNodeName": "gone"}, ReasonCode.GROWING),
        ({"allowed_scheduler_names": ("other",)}, {}, {}, ReasonCode.OTHER_SCHEDULER),
        ({}, {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}, {}, ReasonCode.NO_GROUP),
    ],
)
def test_a_pod_adds_a_node_or_is_told_why_not(settings, options, status, why):
    world = one_group(**settings)
    set_status(world, *world.pods("web", **options), **status)
    outcome = world.step()
    assert (outcome.verdict("web-0").reason.why, outcome.grown) == (why, {"a": 1} if why is ReasonCode.GROWING else {})


def test_expendable_pods_hold_no_room():
    world = one_group(1)
    world.pods("spare", node="a-0", cpu=4, priority=-100)
    world.pods("web", cpu=3)
    assert world.step().grown == {}


def test_a_pod_that_may_not_preempt_gets_a_node_beside_expendable_pods():
    world = one_group(1)
    world.pods("spare", node="a-0", cpu=4, priority=-100)
    world.pods("web", cpu=3, preemptionPolicy="Never")
    assert world.step().grown == {"a": 1}


def test_pods_of_other_schedulers_hold_their_room():
    world = one_group(1, allowed_scheduler_names=("default-scheduler",))
    world.pods("batch", node="a-0", cpu=4, schedulerName="other")
    world.pods("web", cpu=3)
    assert world.step().grown == {"a": 1}


@pytest.mark.parametrize("ready", [True, False])
def test_a_nominated_pod_buys_nothing_and_holds_its_room(ready):
    world = one_group()
    world.change("a", target=1)
    world.join("a", ready=ready)
    set_status(world, *world.pods("urgent", cpu=3), nominatedNodeName="a-0")
    assert world.step().grown == {}
    world.pods("web", cpu=3)
    assert world.step().grown == {"a": 1}


@pytest.mark.parametrize(("annotated", "wait"), [("5s", 30), ("2m", 120)])
def test_an_annotation_only_lengthens_the_wait_of_a_new_pod(annotated, wait):
    world = one_group(new_pod_scale_up_delay=30)
    world.pods("web", annotations={f"{UPSTREAM}pod-scale-up-delay": annotated})
    outcome = world.step()
    assert (outcome.grown, outcome.plan.wake_at) == ({}, world.now + wait)
    world.wait(wait)
    assert world.step().grown == {"a": 1}


def test_a_fresh_gpu_pod_stalls_no_pod():
    world = one_group()
    world.group("gpu", gpus=1, taints=[taint("gpu")])
    world.pods("train", gpus=1, tolerations=[toleration()])
    world.pods("web", cpu=3)
    assert world.step().grown == {"a": 1, "gpu": 1}


def test_ownerless_pods_with_labels_of_their_own_are_sized_together():
    world = one_group()
    for number in range(200):
        world.pods(f"task{number}", kind=None, cpu=1)
    assert world.step().grown == {"a": 50}


def test_a_cordoned_node_takes_no_pod():
    world = one_group(1)
    world.edit("Node", "a-0", lambda node: node["spec"].update(unschedulable=True))
    world.pods("web")
    assert world.step().grown == {"a": 1}


def test_only_daemon_sets_that_would_run_on_a_node_take_its_room():
    world = one_group()
    world.add(daemon_set("everywhere", cpu=1), daemon_set("elsewhere", cpu=2, pool="b"))
    world.pods("web", 6, cpu=1)
    assert world.step().grown == {"a": 2}


def test_static_pods_take_room_on_new_nodes():
    world = one_group(1)
    world.pods("proxy", node="a-0", kind=None, cpu=1, annotations={"kubernetes.io/config.mirror": "x"})
    world.pods("web", 9, cpu=1)
    assert world.step().grown == {"a": 2}


@pytest.mark.parametrize("rule", [apart("web"), {"container": {"ports": [{"containerPort": 80, "hostPort": 80}]}}])
def test_each_upcoming_node_is_a_domain_of_its_own(rule):
    world = one_group()
    world.pods("web", 5, **rule)
    assert [world.step().grown, world.step().grown] == [{"a": 5}, {}]


def test_a_pod_is_bought_room_beside_the_pending_pod_that_it_must_be_near():
    world = World()
    for zone in "ab":
        world.group(zone, labels={ZONE: zone})
    world.pods("db", cpu=2, pool="b")
    world.pods("web", 2, cpu=3, **near("db", ZONE))
    assert world.step().grown == {"b": 3}


def test_no_node_is_bought_for_a_pod_while_others_would_take_its_place():
    """Each further node would draw a spread pod of higher priority, until there is one node for each of those."""
    world = one_group()
    world.pods("urgent", 12, memory="7Gi", priority=1000, **spread("urgent", HOST))
    world.pods("late", memory="12Gi")
    outcome = world.step()
    assert outcome.grown["a"] <= 7
    assert outcome.verdict("late-0").reason.why is ReasonCode.PUT_OFF
    assert world.step().grown == {}
    nodes = world.join("a")
    for number in range(12):
        world.bind(f"urgent-{number}", nodes[number % len(nodes)])
    assert world.step().grown == {"a": 1}
