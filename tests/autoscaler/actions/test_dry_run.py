from autoscaler.actions.dry_run import DryRunExecutor
from autoscaler.model.events import EventKind
from tests.world import World


class DryRun:
    def __init__(self, **settings):
        self.world = World(dry_run=True, **settings)
        self._dry_run_executor = DryRunExecutor(lambda: self.world.now)

    def run(self, seconds):
        """What it tells, with a loop every ten seconds."""
        world, told = self.world, []
        for _ in range(seconds // 10):
            before, plan = world.memory, world.plan().plan
            self._dry_run_executor.carry_out(plan.actions)
            news = self._dry_run_executor.follow(world.memory, plan.events)
            world.memory = self._dry_run_executor.take_back(before, world.memory, news)
            told += news
            world.wait(10)
        return told


def summaries(events):
    return [event.summary for event in events]


def test_a_scale_up_is_reported_once_never_times_out_and_is_reported_again_for_new_pods():
    dry = DryRun()
    dry.world.group("a")
    names = dry.world.pods("web", 2, cpu=3)
    assert summaries(dry.run(2000)) == ["raised a from 0 to 2"]
    assert dry.world.memory.durable.groups["a"].backoff is None

    for name in names:
        dry.world.delete("Pod", f"default/{name}")
    dry.world.pods("next", 2, cpu=3)
    assert summaries(dry.run(30)) == ["raised a from 0 to 2"]


def test_a_random_choice_among_groups_is_not_told_over_and_over():
    dry = DryRun(expander=("random",))
    dry.world.group("a")
    dry.world.group("b")
    dry.world.pods("web", cpu=3)
    assert 1 <= len(dry.run(600)) <= 2


def test_what_another_autoscaler_then_buys_is_no_news():
    dry = DryRun()
    dry.world.group("a")
    dry.world.pods("web", 3, cpu=3)
    dry.run(10)
    dry.world.change("a", target=1)
    assert dry.run(60) == []


def test_a_removal_waits_for_its_timer_and_is_told_once():
    dry = DryRun()
    dry.world.group("a", size=1)
    assert dry.run(590) == []
    assert summaries(dry.run(2000)) == ["removing empty node a-0 from a"]


def test_a_consolidation_is_told_once():
    dry = DryRun(consolidate=True)
    dry.world.group("dear", size=1, cpu=16, price=1.0)
    dry.world.group("cheap", price=0.2)
    dry.world.pods("web", 2, node="dear-0", cpu=1)
    assert [event.kind for event in dry.run(3000)] == [EventKind.GREW, EventKind.REPLACING]


def test_a_replacement_by_age_is_told_once():
    dry = DryRun(max_node_age=3600)
    dry.world.group("a", size=3)
    for node in ("a-0", "a-1", "a-2"):
        dry.world.pods("web", node=node, cpu=3)
    assert summaries(dry.run(3000)) == ["raised a from 3 to 4", "replacing expired node a-0 of a"]
