"""The provider contract as tests. Outcomes are checked against the cloud, and not just against the provider."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from autoscaler.client.limiter import Limiter
from autoscaler.conformance.harness import Fault, Harness
from autoscaler.model.groups import NodeGroup
from autoscaler.polling import PollingProvider
from autoscaler.provider import Conflict, Refused, Unavailable

PATIENCE = 60.0


class ProviderUnderTest:
    """One provider under test."""

    def __init__(self, harness: Harness) -> None:
        self.limiter = Limiter()
        self.changed = threading.Event()
        self.provider = harness.create(self.limiter, self.changed.set)

    def until(self, what: str, reached: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        for attempt in itertools.count():
            with suppress(Unavailable):
                if reached():
                    return
            if time.monotonic() > deadline:
                break
            if isinstance(self.provider, PollingProvider) and attempt % 10 == 1:
                self.provider.refresh_within(0)
            time.sleep(0.02)
        pytest.fail(f"waited in vain for {what}; freshness: {self.provider.freshness()}")

    def start(self, *groups: str) -> None:
        self.provider.start()
        self.until("the first listing", lambda: {group.id for group in self.provider.groups()} >= set(groups))

    def group(self, name: str) -> NodeGroup:
        return {group.id: group for group in self.provider.groups()}[name]

    def failing(self) -> bool:
        return any(cache.error for cache in self.provider.freshness())


def _some(group: NodeGroup, count: int) -> set[str]:
    """Some instance ids from the middle, since a cloud that chooses for itself takes the oldest or the newest."""
    return set(sorted(group.counted())[1 : 1 + count])


class ProviderSuite:
    """Subclass it as `Test...`, and supply a fixture named `harness` that gives a `Harness`."""

    @pytest.fixture
    def pool(self, harness: Harness) -> str:
        return harness.add_group(1, 8, 4)

    @pytest.fixture
    def other(self, harness: Harness) -> str:
        return harness.add_group(0, 3, 1)

    @pytest.fixture
    def unstarted(self, harness: Harness, pool: str, other: str) -> Iterator[ProviderUnderTest]:
        trial = ProviderUnderTest(harness)
        yield trial
        trial.provider.close()

    @pytest.fixture
    def trial(self, unstarted: ProviderUnderTest, pool: str, other: str) -> ProviderUnderTest:
        unstarted.start(pool, other)
        return unstarted

    def test_starting_lists_the_groups_and_writes_nothing(
        self, harness: Harness, unstarted: ProviderUnderTest, pool: str
    ) -> None:
        assert harness.requests() == 0
        with pytest.raises(Unavailable):
            unstarted.provider.groups()
        unstarted.start(pool)
        group = unstarted.group(pool)
        assert (group.min, group.max, group.target) == (1, 8, 4)
        assert group.counted() == harness.instances(pool)
        unstarted.until("synced caches", lambda: all(cache.synced for cache in unstarted.provider.freshness()))
        assert unstarted.changed.wait(PATIENCE)
        assert harness.writes() == 0

    def test_an_outside_change_is_signalled_and_other_groups_stay_the_same_objects(
        self, harness: Harness, trial: ProviderUnderTest, pool: str, other: str
    ) -> None:
        before = trial.group(other)
        trial.changed.clear()
        harness.set_target(pool, 6)
        trial.until("the new target", lambda: trial.group(pool).target == 6)
        assert trial.changed.wait(PATIENCE)
        assert trial.group(other) is before

    def test_grow_is_absolute_and_harmless_to_repeat(
        self, harness: Harness, trial: ProviderUnderTest, pool: str
    ) -> None:
        seen = trial.group(pool)
        trial.provider.grow(seen, 6)
        assert trial.group(pool).target == harness.target(pool) == 6
        trial.provider.grow(seen, 6)
        trial.provider.grow(trial.group(pool), 6)
        trial.provider.grow(trial.group(pool), 5)
        assert trial.group(pool).target == harness.target(pool) == 6

    def test_groups_grow_side_by_side(self, harness: Harness, trial: ProviderUnderTest, pool: str, other: str) -> None:
        with ThreadPoolExecutor() as threads:
            list(threads.map(trial.provider.grow, (trial.group(pool), trial.group(other)), (8, 3)))
        assert (trial.group(pool).target, trial.group(other).target) == (8, 3)
        assert (harness.target(pool), harness.target(other)) == (8, 3)

    def test_a_write_on_an_outdated_view_is_a_conflict(
        self, harness: Harness, trial: ProviderUnderTest, pool: str
    ) -> None:
        seen = trial.group(pool)
        with harness.fault(Fault.NO_LAUNCH):
            harness.set_target(pool, 5)
            with pytest.raises(Conflict):
                trial.provider.grow(seen, 7)
            trial.until("the new target", lambda: trial.group(pool).target == 5)
            seen = trial.group(pool)
            harness.set_target(pool, 6)
            with pytest.raises(Conflict):
                trial.provider.cancel(seen, 4)
            with pytest.raises(Conflict):
                trial.provider.remove(seen, _some(seen, 1))
            assert (harness.target(pool), harness.instances(pool)) == (6, seen.counted())

    def test_bounds_hold(self, harness: Harness, trial: ProviderUnderTest, pool: str) -> None:
        seen = trial.group(pool)
        with pytest.raises(Refused):
            trial.provider.grow(seen, 9)
        with pytest.raises(Refused):
            trial.provider.remove(seen, seen.counted())
        assert (harness.target(pool), harness.instances(pool)) == (4, seen.counted())

    def test_cancel_gives_up_requests_and_ends_no_instance(
        self, harness: Harness, trial: ProviderUnderTest, pool: str
    ) -> None:
        running = set(harness.instances(pool))
        with harness.fault(Fault.NO_LAUNCH):
            trial.provider.grow(trial.group(pool), 7)
            seen = trial.group(pool)
            trial.provider.cancel(seen, 5)
            assert trial.group(pool).target == 5
            trial.provider.cancel(seen, 5)
            with pytest.raises((Conflict, Refused)):
                trial.provider.cancel(trial.group(pool), 3)
            assert (harness.target(pool), harness.instances(pool)) == (5, running)

    def test_remove_ends_exactly_the_named_instances_once(
        self, harness: Harness, trial: ProviderUnderTest, pool: str
    ) -> None:
        seen = trial.group(pool)
        named = _some(seen, 2)
        trial.provider.remove(seen, named)
        assert (trial.group(pool).target, trial.group(pool).counted()) == (2, seen.counted() - named)
        trial.provider.remove(seen, named)
        trial.provider.remove(trial.group(pool), named)
        trial.until("the instances to end", lambda: harness.instances(pool) == seen.counted() - named)
        assert harness.target(pool) == 2

    def test_a_group_can_go_to_zero_and_back(self, harness: Harness, trial: ProviderUnderTest, other: str) -> None:
        trial.provider.remove(trial.group(other), trial.group(other).counted())
        trial.until("the instance to end", lambda: not harness.instances(other))
        assert harness.target(other) == 0
        trial.provider.grow(trial.group(other), 2)
        assert harness.target(other) == 2

    def test_an_instance_of_another_group_is_not_ended(
        self, harness: Harness, trial: ProviderUnderTest, pool: str, other: str
    ) -> None:
        with pytest.raises((Conflict, Refused)):
            trial.provider.remove(trial.group(pool), trial.group(other).counted() | _some(trial.group(pool), 1))
        assert (harness.target(pool), len(harness.instances(pool))) == (4, 4)
        assert (harness.target(other), len(harness.instances(other))) == (1, 1)

    def test_a_lost_reply_never_buys_twice(self, harness: Harness, trial: ProviderUnderTest, pool: str) -> None:
        seen = trial.group(pool)
        with harness.fault(Fault.LOSE_REPLY), suppress(Unavailable):
            trial.provider.grow(seen, 6)
        trial.provider.grow(seen, 6)
        assert trial.group(pool).target == harness.target(pool) == 6

    def test_a_lost_reply_never_removes_twice(self, harness: Harness, trial: ProviderUnderTest, pool: str) -> None:
        seen = trial.group(pool)
        named = _some(seen, 2)
        with harness.fault(Fault.LOSE_REPLY), suppress(Unavailable):
            trial.provider.remove(seen, named)
        trial.provider.remove(seen, named)
        trial.until("the instances to end", lambda: harness.instances(pool) == seen.counted() - named)
        assert harness.target(pool) == 2

    def test_a_definite_no_is_refused(self, harness: Harness, trial: ProviderUnderTest, pool: str) -> None:
        with harness.fault(Fault.REFUSE), pytest.raises(Refused):
            trial.provider.grow(trial.group(pool), 6)
        assert trial.group(pool).target == harness.target(pool) == 4

    def test_a_failed_first_listing_is_not_an_empty_one(
        self, harness: Harness, unstarted: ProviderUnderTest, pool: str
    ) -> None:
        with harness.fault(Fault.DOWN):
            unstarted.provider.start()
            unstarted.until("the failure to show", unstarted.failing)
            with pytest.raises(Unavailable):
                unstarted.provider.groups()
        unstarted.until("the first listing", lambda: pool in {group.id for group in unstarted.provider.groups()})

    def test_an_outage_keeps_the_last_listing_and_every_attempt_pays_the_limiter(
        self, harness: Harness, trial: ProviderUnderTest, pool: str
    ) -> None:
        seen = trial.group(pool)
        with harness.fault(Fault.DOWN):
            trial.until("the failure to show", trial.failing)
            with pytest.raises(Unavailable):
                trial.provider.grow(seen, 6)
            assert (trial.group(pool).target, trial.group(pool).counted()) == (4, seen.counted())
        trial.until("the recovery", lambda: not trial.failing())
        trial.provider.remove(seen, _some(seen, 2))
        trial.provider.grow(trial.group(pool), 6)
        assert 0 < harness.requests() <= trial.limiter.usage.total.requests

    def test_no_write_leaves_a_replica_that_does_not_lead(
        self, harness: Harness, trial: ProviderUnderTest, pool: str
    ) -> None:
        seen = trial.group(pool)
        trial.limiter.gate.close()
        with pytest.raises(Unavailable):
            trial.provider.grow(seen, 6)
        with pytest.raises(Unavailable):
            trial.provider.remove(seen, _some(seen, 1))
        assert (harness.writes(), harness.target(pool), trial.group(pool).target) == (0, 4, 4)

    def test_a_hanging_cloud_blocks_neither_reads_nor_close(
        self, harness: Harness, trial: ProviderUnderTest, pool: str
    ) -> None:
        provider, before = trial.provider, harness.requests()
        with ThreadPoolExecutor() as threads, harness.fault(Fault.HANG):
            threads.submit(provider.grow, trial.group(pool), 6)
            trial.until("a request to hang", lambda: harness.requests() > before)
            assert threads.submit(trial.group, pool).result(PATIENCE).max == 8
            for call in (provider.freshness, provider.problems, provider.close):
                threads.submit(call).result(PATIENCE)
