"""Carries out actions on worker threads, so that one slow group or drain delays nothing else."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent import futures
from functools import partial

from autoscaler.actions.evictions import Evictor
from autoscaler.actions.node_updater import NodeUpdater
from autoscaler.actions.resizes import PATIENCE, Resizer
from autoscaler.client.api import ApiClient
from autoscaler.model.events import Event
from autoscaler.model.health import Problem
from autoscaler.model.memory import Memory, RemovalStep
from autoscaler.model.plan import Action, Evict, Grow, Remove, TaintUpdate, Withdraw
from autoscaler.model.snapshot import Activity
from autoscaler.provider import Provider, Recovering
from autoscaler.settings import Settings
from autoscaler.state.store import Store

log = logging.getLogger(__name__)

GROUP_WRITERS = 256
NODE_WRITERS = 32
CRASH_SHOWS_FOR = 60.0


class Executor:
    """Runs the actions of one leadership term. `finished` is called, on a worker thread, when an action has ended."""

    def __init__(
        self,
        client: ApiClient,
        provider: Provider,
        store: Store,
        settings: Settings,
        clock: Callable[[], float],
        finished: Callable[[], None],
        workers: Callable[[int, str], futures.Executor] = futures.ThreadPoolExecutor,
    ) -> None:
        self._provider, self._store = provider, store
        self._clock, self._finished = clock, finished
        self._stopping = threading.Event()
        self._resizer = Resizer(provider, client, clock, self._stopping)
        self._evictor = Evictor(client, store, settings, clock)
        self._node_updater = NodeUpdater(client, settings, clock, self._stopping)
        self._group_writers = workers(GROUP_WRITERS, "resize")
        self._node_writers = workers(NODE_WRITERS, "drain")
        self._changed = threading.Condition()
        self._growing: dict[str, int] = {}
        self._groups: Counter[str] = Counter()
        self._nodes: Counter[str] = Counter()
        self._events: list[Event] = []
        self._aborted_nodes: frozenset[str] = frozenset()
        self._recovering = threading.Lock()
        self._crashed_at = -math.inf

    def crash(self) -> Problem | None:
        """A problem if an action has crashed recently. Planning retries the action, so the problem clears by itself."""
        recent = self._clock() < self._crashed_at + CRASH_SHOWS_FOR
        return Problem("workers", "an action has crashed; the log has the cause") if recent else None

    def activity(self) -> Activity:
        """The writes in progress. Call it before reading the provider, or a write that ends in between is missed."""
        with self._changed:
            events, self._events = tuple(self._events), []
            busy = frozenset(self._groups), frozenset(self._nodes)
            unconfirmed, now = self._store.unconfirmed_resizes.current(), self._clock()
            # An earlier leader's unconfirmed increase counts as applied for as long as one of our own would.
            coming = {
                group: one.after
                for group, one in unconfirmed.items()
                if one.after > one.before and now < min(one.until, one.at + PATIENCE)
            }
            return Activity(coming | self._growing, *busy, self._store.eviction_records, events, unconfirmed)

    def carry_out(self, actions: Sequence[Action]) -> None:
        with self._changed:
            if self._stopping.is_set():
                return
            for action in actions:
                match action:
                    case Grow():
                        self._growing[action.group.id] = action.target
                        self._for_group(action.group.id, partial(self._resizer.grow, action))
                    case Withdraw():
                        self._for_group(action.group.id, partial(self._resizer.withdraw, action))
                    case Remove():
                        self._for_group(action.group.id, partial(self._resizer.remove, action))
                    case Evict():
                        self._for_node(action.pod.node, partial(self._evict, action))
                    case TaintUpdate():
                        self._for_node(action.node, partial(self._node_updater.apply, action))

    def follow(self, memory: Memory, events: Sequence[Event]) -> Sequence[Event]:
        """Call it after each plan, to stop evictions for aborted removals. Returns the plan's events unchanged."""
        self._aborted_nodes = frozenset(
            name for name, one in memory.progress.removals.items() if one.step is RemovalStep.RELEASING
        )
        if isinstance(self._provider, Recovering) and self._recovering.acquire(blocking=False):
            self._group_writers.submit(self._recover, self._provider)
        return events

    def close(self, memory: Memory, deadline: float) -> None:
        """Let running writes end and return half-drained nodes to service, until the monotonic `deadline`."""
        with self._changed:
            self._stopping.set()
        self._group_writers.shutdown(wait=False, cancel_futures=True)
        self._await(lambda: not self._nodes, (time.monotonic() + deadline) / 2)
        with self._changed:
            for one in memory.progress.removals.values():
                if one.step is not RemovalStep.DELETING and self._clock() >= one.unconfirmed_until:
                    self._for_node(one.node, partial(self._node_updater.apply, TaintUpdate(one.node, one.uid)))
        self._node_writers.shutdown(wait=False)
        self._await(lambda: not (self._groups or self._nodes), deadline)

    def _await(self, condition: Callable[[], bool], deadline: float) -> None:
        with self._changed:
            self._changed.wait_for(condition, deadline - time.monotonic())

    def _for_group(self, group: str, work: Callable[[], Sequence[Event]]) -> None:
        self._groups[group] += 1
        self._group_writers.submit(self._run, self._groups, group, work)

    def _for_node(self, node: str, work: Callable[[], Sequence[Event]]) -> None:
        self._nodes[node] += 1
        self._node_writers.submit(self._run, self._nodes, node, work)

    def _run(self, busy: Counter[str], key: str, work: Callable[[], Sequence[Event]]) -> None:
        events: Sequence[Event] = ()
        try:
            events = work()
        # The future would swallow a plugin's SystemExit, and the group or node would stay busy for ever.
        except (Exception, SystemExit):
            log.exception("an action on %s crashed", key)
            self._crashed_at = self._clock()
        with self._changed:
            self._events += events
            busy -= Counter([key])
            if busy is self._groups:
                self._growing.pop(key, None)
            self._changed.notify_all()
        self._finished()

    def _evict(self, eviction: Evict) -> list[Event]:
        node = eviction.pod.node
        return [self._evictor.evict(eviction, lambda: node not in self._aborted_nodes and not self._stopping.is_set())]

    def _recover(self, provider: Recovering) -> None:
        try:
            provider.recover()
        except Exception as error:
            log.warning("could not settle an interrupted write; trying again: %s", error)
        finally:
            self._recovering.release()
