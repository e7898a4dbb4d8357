import threading

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from autoscaler.actions.resizes import Resizer
from autoscaler.model.events import Event, EventKind
from autoscaler.model.health import Problem
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Withdraw
from autoscaler.model.pods import Rank, Traits
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.replacement import Cause, Due
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP, ClusterSnapshot, Snapshot
from autoscaler.provider import Refused
from autoscaler.reporting.event_queue import QUIET_FOR, ROOM, EventQueue
from autoscaler.reporting.kubernetes_events import refusal
from autoscaler.settings import Settings
from tests.reports import AT_MAX, TOO_BIG, grew, group, pods, refused, report, with_quota_trouble


def sent(outbox, shown, now=0):
    outbox.digest(shown.events, shown, now)
    return [notice for notice, _ in iter(lambda: outbox.take(now), None)]


def test_a_scale_up_is_announced_in_upstreams_words():
    shown = report([group("a", most=10)], events=[grew("a", 1, 3, pods("web"))])
    on_status, on_pod = sent(EventQueue(Settings()), shown)
    assert (on_status.subject.name, on_status.reason) == ("cluster-autoscaler-status", "ScaledUpGroup")
    assert (on_pod.subject.uid, on_pod.reason) == ("uid-web-0", "TriggeredScaleUp")
    assert on_pod.message == "pod triggered scale-up: [{a 1->3 (max: 10)}]"


def test_a_queue_whose_quota_is_left_alone_is_told_once_while_that_lasts():
    outbox, shown = EventQueue(Settings()), with_quota_trouble("team", Reason(ReasonCode.OVERSHARED, "cpu"))
    [event] = sent(outbox, shown)
    assert (event.subject.name, event.reason, event.warning) == ("team", "QuotaOvershared", True)
    assert sent(outbox, shown, 2 * QUIET_FOR) == sent(outbox, report(), 3 * QUIET_FOR) == []
    assert sent(outbox, shown, 4 * QUIET_FOR) == [event]


def test_a_refusal_counts_groups_and_keeps_numbers_that_hold_for_all_of_them():
    verdict = refused(
        pods("web"), (AT_MAX, ("a",)), (TOO_BIG, ("b", "c", "d")), (Reason(ReasonCode.GROUP_AT_MAX, have=4), ("e",))
    )
    assert refusal(verdict) == (
        "pod didn't trigger scale-up: 2 max node group size reached, "
        "3 Insufficient cpu: needs 12; a node has 7.4 left after DaemonSets"
    )


def test_every_kind_of_event_is_worded_and_goes_to_the_right_object():
    found = {
        (notice.subject.kind, notice.reason, notice.warning)
        for kind in EventKind
        for notice in sent(EventQueue(Settings()), report(events=[Event(kind, 0, "a", ("n",), pods("web"))]))
    }
    assert found >= {
        ("Node", "ReplacementStarted", False),
        ("Node", "ReplacementFailed", True),
        ("Node", "InterruptionNotice", True),
        ("ConfigMap", "ScheduledMinimum", False),
        ("Node", "ScaleDown", False),
        ("Node", "ScaleDownFailed", True),
        ("Pod", "ScaleDown", False),
        ("Pod", "ScaleDownFailed", True),
        ("ConfigMap", "ScaleUpTimedOut", True),
        ("ConfigMap", "FailedToScaleUpGroup", True),
    }


def test_nothing_is_sent_when_idle_or_about_objects_that_do_not_exist():
    outbox, imagined = EventQueue(Settings(write_status_configmap=False)), pods("b", traits=Traits(rank=Rank.BUFFER))
    assert sent(outbox, report([group("a", ready=3)])) == []
    assert sent(outbox, report(verdicts=[refused(imagined)], events=[grew("a", 0, 1, imagined)])) == []


def test_an_event_is_not_repeated_within_five_minutes_unless_asked_for():
    shown = report(events=[grew("a", 1, 3, pods("web")), grew("b", 0, 1)])
    quiet, loud = EventQueue(Settings()), EventQueue(Settings(record_duplicated_events=True))
    assert [len(sent(quiet, shown, now)) for now in (0, 299, 301)] == [3, 0, 3]
    assert [len(sent(loud, shown, now)) for now in (0, 299, 301)] == [3, 3, 3]


def test_a_pending_pod_hears_again_only_when_its_reasons_change():
    outbox, web = EventQueue(Settings()), pods("web")
    same, other = report(verdicts=[refused(web)]), report(verdicts=[refused(web, (AT_MAX, ("a",)))])
    steps = ((same, 0), (other, 10), (same, 400), (same, 86_400), (other, 86_401))
    assert [len(sent(outbox, shown, now)) for shown, now in steps] == [1, 0, 0, 0, 1]


def test_a_refusal_that_stopped_being_true_is_never_sent():
    outbox = EventQueue(Settings())
    outbox.digest((), report(verdicts=[refused(pods("web", 50))]), 0)
    assert sent(outbox, report()) == []


def test_a_lasting_condition_is_announced_once():
    full = refused(pods("web"), (Reason(ReasonCode.CLUSTER_LIMIT, "max-nodes-total", have=5), ("a",)))
    plan = {"halted": Reason(ReasonCode.CLUSTER_UNHEALTHY), "problems": (Problem(PRIORITY_CONFIG_MAP, "is not YAML"),)}
    outbox, shown = EventQueue(Settings(max_nodes_total=5)), report(verdicts=[full], plan=plan)
    reasons = {notice.reason for notice in sent(outbox, shown)}
    assert reasons == {"ClusterUnhealthy", "MaxNodesTotalReached", "PriorityConfigMapInvalid", "NotTriggerScaleUp"}
    assert sent(outbox, shown, 3600) == []


def test_a_flood_is_cut_and_counted_and_hides_no_small_workload():
    outbox = EventQueue(Settings(write_status_configmap=False))
    events = [grew("a", 0, 9, pods("flood", 8000)), grew("b", 0, 1, pods("small"))]
    notices = sent(outbox, report(verdicts=[refused(pods("big", 50)), refused(pods("lone"))], events=events))
    assert {"small-0", "lone-0"} < {notice.subject.name for notice in notices[:4]}
    assert (len(notices), outbox.dropped) == (ROOM + 51, 8001 - ROOM)


def test_an_event_that_did_not_get_through_is_tried_again_until_it_is_old():
    outbox = EventQueue(Settings())
    [notice] = sent(outbox, report(events=[grew("a", 0, 1)]))
    outbox.put_back(notice, 0, 5)
    assert outbox.take(5) == (notice, 0)
    outbox.put_back(notice, 0, QUIET_FOR)
    assert (outbox.take(QUIET_FOR), outbox.dropped) == (None, 1)


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 3), st.booleans()), max_size=20))
def test_no_pod_gets_the_same_event_twice_in_five_minutes(steps):
    outbox, now, last = EventQueue(Settings()), 0, {}
    for wait, count, full in steps:
        now += wait
        verdict = refused(pods("stuck", 3), (AT_MAX if full else TOO_BIG, ("a",)))
        for notice in sent(outbox, report(verdicts=[verdict], events=[grew("a", 0, 1, pods("web", count))]), now):
            assert now - last.get(notice.key, -QUIET_FOR) >= QUIET_FOR
            last[notice.key] = now


def test_a_scale_up_tells_of_groups_that_the_priorities_leave_out():
    def told(grown):
        shown = report([group("listed"), group("forgotten")], events=[grew(grown, 0, 1, pods("web"))])
        shown = replace(shown, snapshot=Snapshot(ClusterSnapshot(priorities="10: [listed]")))
        notices = sent(EventQueue(Settings(expander=("priority",))), shown)
        return {
            one.reason: one.message.rpartition(" ")[2] for one in notices if one.subject.name == PRIORITY_CONFIG_MAP
        }

    unmatched = {"PriorityConfigMapNotMatchedGroup": "forgotten"}
    assert told("listed") == unmatched
    assert told("forgotten") == unmatched | {"PriorityConfigMapNoGroupMatched": "forgotten"}


def test_a_target_that_cannot_be_lowered_is_told_apart_from_a_machine_that_cannot_be_removed():
    class Refusing:
        def cancel(self, *_):
            raise Refused("no")

        remove = cancel

    resizer, pool = Resizer(Refusing(), None, lambda: 0, threading.Event()), group("a", awaited=1).group
    for action, reason in (
        (Withdraw(pool, unfilled=1), "FailedToRevertScaleUp"),
        (Withdraw(pool, frozenset({"a-0"})), "DeleteUnregisteredFailed"),
    ):
        assert [one.reason for one in sent(EventQueue(Settings()), report(events=resizer.withdraw(action)))] == [reason]


def test_an_event_has_the_uid_of_a_node_that_is_gone_by_the_time_it_is_sent():
    started = Event(EventKind.REMOVAL_STARTED, 0, "a", ("gone",), node_uid="its-uid")
    assert [notice.subject.uid for notice in sent(EventQueue(Settings()), report(events=[started]))] == ["its-uid"]


def test_a_blocked_node_gets_one_event_and_another_when_its_obstacles_change():
    budget, bare = Reason(ReasonCode.BUDGET, "shop/db"), Reason(ReasonCode.NOT_REPLICATED, "shop/debug")
    busy, queue = Reason(ReasonCode.UTILIZED, "cpu", 0.5, 0.8), EventQueue(Settings())

    def events(reason, now):
        return sent(queue, report([group("a", ready=2)], plan={"nodes": {"a-0": reason, "a-1": busy}}), now)

    [event] = events(replace(budget, others=(bare,)), 0)
    assert (event.subject.uid, event.reason) == ("uid-a-0", "ScaleDownBlocked")
    assert all(text in event.message for text in (str(budget), str(bare), bare.remedy))
    assert events(busy, 10) == events(replace(bare, others=(budget,)), 2 * QUIET_FOR) == []
    assert len(events(bare, 2 * QUIET_FOR + 10)) == 1
    assert events(Reason(ReasonCode.SCALE_DOWN_OFF, "--scale-down-enabled=false"), 3 * QUIET_FOR) == []


def test_a_replacement_that_is_held_up_is_a_warning():
    memory = Memory(progress=replace(Memory().progress, due={"a-0": Due(Cause.DRIFTED, "version 3")}))
    shown = report([group("a", ready=1)], plan={"nodes": {"a-0": Reason(ReasonCode.CANNOT_SURGE, "a")}}, memory=memory)
    [event] = sent(EventQueue(Settings()), shown)
    assert (event.reason, event.warning) == ("ReplacementBlocked", True)
    assert "(version 3), but its replacement needs a new node first" in event.message
