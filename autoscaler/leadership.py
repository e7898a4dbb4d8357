"""Leadership terms: the memory, executor and state store that exist only while this replica leads."""

import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from autoscaler import clock
from autoscaler.actions.dry_run import DryRunExecutor
from autoscaler.actions.executor import Executor
from autoscaler.actions.hints import HintWriter
from autoscaler.actions.status_writer import StatusWriter
from autoscaler.client.api import ApiClient
from autoscaler.client.configmap_lock import ConfigMapLock
from autoscaler.client.errors import RequestError
from autoscaler.client.lease import LeaderElection
from autoscaler.model.events import Event
from autoscaler.model.health import Problem
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Plan
from autoscaler.model.snapshot import Activity
from autoscaler.provider import Provider, Refreshing
from autoscaler.reporting.report import Report
from autoscaler.reporting.status_config_map import StatusText
from autoscaler.settings import Settings
from autoscaler.state.doubts import Relative
from autoscaler.state.store import Store

CATCH_UP_POLL = 0.1
RETRY = 2.0
Election = LeaderElection | ConfigMapLock


class Term:
    """One period of leadership. The constructor loads what earlier leaders stored, and raises `RequestError`."""

    def __init__(
        self,
        number: int,
        client: ApiClient,
        provider: Provider,
        settings: Settings,
        finished: Callable[[], None],
    ) -> None:
        self.number, self._settings = number, settings
        self.store = Store(client, settings, clock.now, provider.doubts if isinstance(provider, Relative) else None)
        self._status = StatusText(settings)
        self.status_writer = StatusWriter(client, finished)
        self.hint_writer = HintWriter(client, costs_are_optional=not settings.steer_scale_in)
        self._unremembered: tuple[Event, ...] = ()
        self.executor: Executor | DryRunExecutor
        if settings.dry_run:
            self.memory, self.executor = Memory(), DryRunExecutor(clock.now)
        else:
            self.memory = self.store.load()
            self.executor = Executor(client, provider, self.store, settings, clock.now, finished)
            self.store.start()
            if self.store.unconfirmed_resizes.current() and isinstance(provider, Refreshing):
                provider.refresh_within(0)

    def activity(self) -> Activity:
        """The executor's activity. It reports each event once, so they are repeated here until `remember`."""
        activity = self.executor.activity()
        self._unremembered += activity.events
        return replace(activity, events=self._unremembered)

    def remember(self, memory: Memory, events: Sequence[Event]) -> Sequence[Event]:
        """Keep a plan's memory for the next loop. Returns the plan's events that have not been reported before."""
        new_events = self.executor.follow(memory, events)
        dry_run_executor = self.executor if isinstance(self.executor, DryRunExecutor) else None
        self.memory = dry_run_executor.take_back(self.memory, memory, new_events) if dry_run_executor else memory
        self._unremembered = ()
        return new_events

    def write(self, plan: Plan) -> None:
        if not self._settings.dry_run:
            self.status_writer.carry_out(plan.writes, [figures.queue.ref.uid for figures in plan.quotas])
            self.hint_writer.carry_out(plan.hints)

    def save(self, report: Report | None) -> None:
        """Store the memory and, if there is a report, the status text."""
        self.store.save(self.memory, lambda: self._status.render(report) if report else None)

    def close(self, deadline: float) -> None:
        self.status_writer.close()
        self.hint_writer.close()
        self.executor.close(self.memory, deadline - 0.3)
        if not self._settings.dry_run:
            self.store.close(deadline)


class Leadership:
    """Begins a term when this replica gains the Lease or lock, and ends it on losing that. A dry run always leads."""

    def __init__(self, election: Election | None, provider: Provider, begin: Callable[[int], Term]) -> None:
        self._election, self._provider, self._begin = election, provider, begin
        self._term: Term | None = None
        self._leads_since: tuple[int, float] = (-1, 0.0)
        self._load_problem: Problem | None = None

    @property
    def leading(self) -> bool:
        return self._election is None or self._election.leading

    @property
    def may_scale_down(self) -> bool:
        """False while leading without the lock: a second process may be running, and would undo our taints."""
        return not isinstance(self._election, ConfigMapLock) or self._election.is_held

    @property
    def holder(self) -> str:
        """Who leads. Empty if the Lease still names this replica, which has failed to renew it."""
        election = self._election
        if election is None or (election.holder == election.identity and not election.leading):
            return ""
        return election.holder

    @property
    def look_again(self) -> float:
        """Seconds until `term` should be called again, for the changes that do not wake the loop."""
        if not self.leading:
            return float("inf")
        return RETRY if self._load_problem else CATCH_UP_POLL

    def obstacles(self) -> list[Problem]:
        """The problems that keep this replica from acting."""
        election = self._election.obstacle() if self._election else None
        crash = self._term.executor.crash() if self._term and isinstance(self._term.executor, Executor) else None
        return list(filter(None, (election, self._load_problem if self.leading else None, crash)))

    def problems(self) -> list[Problem]:
        stored = self._term.store.problem if self._term else None
        lock = self._election.problem() if isinstance(self._election, ConfigMapLock) else None
        return [
            *self.obstacles(),
            *filter(None, [stored, lock]),
            *(self._term.status_writer.problems() if self._term else ()),
            *(self._term.hint_writer.problems() if self._term else ()),
        ]

    def confirm(self) -> None:
        """Check that the ConfigMap lock is still ours, during node removals. A Lease is checked by each renewal."""
        if isinstance(self._election, ConfigMapLock):
            self._election.confirm()

    def term(self) -> Term | None:
        number = self._election.term if self._election else 0
        if self._term and not (self.leading and self._term.number == number):
            self.close(time.monotonic())
        if self._term is None and self.leading and self._has_caught_up(number):
            try:
                self._term, self._load_problem = self._begin(number), None
            except RequestError as error:
                self._load_problem = Problem("status ConfigMap", f"nothing is scaled until it can be read: {error}")
        return self._term

    def close(self, deadline: float) -> None:
        term, self._term = self._term, None
        if term:
            term.close(deadline)

    def _has_caught_up(self, number: int) -> bool:
        if self._election is None or not isinstance(self._provider, Refreshing):
            return True
        if self._leads_since[0] != number:
            self._leads_since = (number, clock.now())
            self._provider.refresh_within(0)
        return all(cache.heard_at >= self._leads_since[1] for cache in self._provider.freshness())
