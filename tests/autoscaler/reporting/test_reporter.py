from autoscaler.client.limiter import Limiter
from autoscaler.leadership import Leadership
from autoscaler.model.events import Event, EventKind
from autoscaler.model.health import Problem
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Plan
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import Snapshot
from autoscaler.reporting.reporter import Reporter, Stopwatch
from autoscaler.settings import Settings
from tests.reports import grew, pods
from tests.world import World


def reporter():
    return Reporter(Settings(), Limiter(), Leadership(None, None, None), [])


def turn(reporter, *events, problems=(), halted=None):
    return reporter.planned((), problems, Snapshot(), Plan(halted=halted), Memory(), events, Stopwatch())


def test_an_old_decision_lets_go_of_its_pods_but_still_counts_them():
    kept, event = reporter(), grew("a", 0, 1, pods("web", 24))
    turn(kept, event)
    report = turn(kept)
    for old in (*report.events, *report.loops[0].events):
        assert (len(old.pods), str(old)) == (1, "raised a from 0 to 1 (shop/web-0 and 23 more)")


def test_a_halt_and_its_end_are_one_line_each_and_what_a_watch_has_logged_is_not_repeated(caplog):
    caplog.set_level("INFO", "autoscaler.reporting.reporter")
    kept = reporter()
    for _ in range(2):
        turn(
            kept,
            problems=[Problem("clusters", "no answer", logged=True)],
            halted=Reason(ReasonCode.OUT_OF_REACH, "pods"),
        )
    for _ in range(2):
        turn(kept)
    assert caplog.messages == ["not scaling: pods is out of reach", "scaling again"]


def test_a_scale_up_for_several_workloads_names_each():
    [event] = turn(reporter(), grew("a", 0, 1, pods("db", 2) + pods("web", 3))).events
    assert str(event) == "raised a from 0 to 1 (3 of StatefulSet/shop/web, 2 of StatefulSet/shop/db)"


def test_a_dry_run_logs_the_price_of_each_decision_and_the_cost_once(caplog):
    caplog.set_level("INFO", "autoscaler.reporting")
    world = World()
    world.group("idle", size=2, price=0.5)
    world.group("big", cpu=16, price=2.0)
    world.pods("web", cpu=10)
    plan, kept = world.plan().plan, Reporter(Settings(dry_run=True), Limiter(), Leadership(None, None, None), [])
    notice = Event(EventKind.INTERRUPTED, 0, "idle", ("idle-1",), cause="spot")
    removal = Event(EventKind.REMOVAL_STARTED, 0, "idle", ("idle-0",), cause="empty")
    for events in ((notice, grew("big", 0, 1), removal), ()):
        kept.planned((), (), world.snapshot(), plan, world.memory, events, Stopwatch())
    assert caplog.messages == [
        "node idle-1 has an interruption notice (spot)",
        "dry run, not done: raised big from 0 to 1; +2.000 an hour",
        "dry run, not done: removing empty node idle-0 from idle; -0.500 an hour",
        "dry run: the groups' nodes cost 1.00 an hour, of which 1.00 is unused; "
        "Nodetide would add 2.00 and remove 1.00 an hour, +730 a month",
    ]
