from autoscaler.client.limiter import Limiter
from autoscaler.journal import Journal, Stopwatch
from autoscaler.leadership import Leadership
from autoscaler.model.health import Problem
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Plan
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import Snapshot
from autoscaler.settings import Settings
from tests.reports import grew, pods


def journal():
    return Journal(Settings(), Limiter(), Leadership(None, None, None), [])


def turn(journal, *facts, problems=(), halted=None):
    return journal.planned((), problems, Snapshot(), Plan(halted=halted), Memory(), facts, Stopwatch())


def test_an_old_decision_lets_go_of_its_pods_but_still_counts_them():
    kept, fact = journal(), grew("a", 0, 1, pods("web", 24))
    turn(kept, fact)
    report = turn(kept)
    for old in (*report.facts, *report.loops[0].facts):
        assert (len(old.pods), str(old)) == (1, "raised a from 0 to 1 (shop/web-0 and 23 more)")


def test_a_halt_and_its_end_are_one_line_each_and_what_a_watch_has_logged_is_not_repeated(caplog):
    caplog.set_level("INFO", "autoscaler.journal")
    kept = journal()
    for _ in range(2):
        turn(kept, problems=[Problem("clusters", "no answer", logged=True)], halted=Reason(Why.OUT_OF_REACH, "pods"))
    for _ in range(2):
        turn(kept)
    assert caplog.messages == ["not scaling: pods is out of reach", "scaling again"]
