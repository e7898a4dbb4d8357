from autoscaler.client.limiter import Limiter
from autoscaler.leadership import Leadership
from autoscaler.model.health import Problem
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Plan
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import Snapshot
from autoscaler.reporting.reporter import Reporter, Stopwatch
from autoscaler.settings import Settings
from tests.reports import grew, pods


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
