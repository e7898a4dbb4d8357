"""Takes each removal one step further. Every step looks at the fresh snapshot, and any of them can end it."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.events import Event, EventKind
from autoscaler.model.memory import NO_ANSWER, Removal, RemovalStep
from autoscaler.model.nodes import CORDONED, HARD_TAINT, REMOVING, UPSTREAM, Node
from autoscaler.model.plan import GroupState, Remove
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.scaledown.eligibility import Eligibility
from autoscaler.planning.scaledown.eviction_order import EvictionOrder
from autoscaler.planning.scaledown.taint_updates import moment_in

RETRY_AFTER = 3.0
DOUBT_FOR = 60.0
"""For so long a request that got no answer may still take effect."""
INTRUDER_HOLDS_FOR = 86400.0
"""A pod that ignores the deletion taint is drawn to the emptiest node, so each further drain would only restart it."""
_DELAY_PREFIX = f"delay-deletion.{UPSTREAM}"
_FAILURES = (ReasonCode.WRITE_FAILED, ReasonCode.DRAIN_TIMED_OUT)


def take_in_results(eligibility: Eligibility) -> Decisions:
    """Update each removal with how its writes have ended, and drop those whose node is gone."""
    return _Drains(eligibility).take_in_results()


def advance(eligibility: Eligibility) -> Decisions:
    return _Drains(eligibility).advance()


class _Drains:
    def __init__(self, eligibility: Eligibility) -> None:
        self._eligibility, self._context, self._rules = eligibility, eligibility.context, eligibility.rules
        self._decisions = Decisions(eligibility.context)
        self._removals = dict(eligibility.context.memory.progress.removals)
        self._returning_pods = {
            uid: at for uid, at in self._context.memory.progress.returning_pods.items() if self._context.now < at
        }
        self._turns = EvictionOrder(self._context, self._rules)
        self._leaving: Counter[str] = Counter()
        """By group: removals that go on, and that its target still counts."""
        self._emptied: dict[str, list[Removal]] = {}

    def take_in_results(self) -> Decisions:
        context, node_infos = self._context, self._context.cluster.node_infos
        if not context.memory.progress.scan.at:
            self._adopt()
        for event in context.snapshot.activity.events:
            for name in event.nodes:
                if name in self._removals:
                    self._hear(self._removals[name], event)
        self._removals = {
            name: one
            for name, one in self._removals.items()
            if name in node_infos and node_infos[name].node.uid == one.uid
        }
        return self._decided()

    def advance(self) -> Decisions:
        node_infos = self._context.cluster.node_infos
        for removal in self._removals.values():
            self._turns.recall(removal, node_infos[removal.node].pods)
        # Those that the provider has been asked to remove come first, since they can no longer give way to a minimum.
        for removal in sorted(self._removals.values(), key=lambda one: one.step is not RemovalStep.DELETING):
            self._step(removal, node_infos[removal.node])
        self._ask_providers()
        return self._decided()

    def _ask_providers(self) -> None:
        context, node_infos = self._context, self._context.cluster.node_infos
        for group, removals in self._emptied.items():
            if group not in context.busy_groups:
                stuck = (pod.uid for one in removals for pod in node_infos[one.node].pods if self._rules.is_stuck(pod))
                expendable = (
                    pod.uid for one in removals for pod in self._inbound.get(one.node, ()) if context.is_expendable(pod)
                )
                self._decisions.act(
                    Remove(context.groups[group].group, tuple(removals), frozenset((*stuck, *expendable)))
                )
                for one in removals:
                    self._set(one, step=RemovalStep.DELETING, since=one.since if one.ask_again_at else context.now)

    def _decided(self) -> Decisions:
        decisions = self._decisions
        decisions.progress = replace(decisions.progress, removals=self._removals, returning_pods=self._returning_pods)
        return decisions

    def _adopt(self) -> None:
        """An earlier leader may have asked the provider to remove a node that it had emptied, so we go on with it.

        It is tainted anew. That changes its version, so no late write of that leader can open it again.
        """
        context = self._context
        for name, state in context.group_of.items():
            info = context.cluster.node_infos[name]
            is_orphan = _is_marked(info.node) and name not in self._removals and name not in state.deleting
            if is_orphan and not self._rules.pods_to_drain(info):
                instance = state.members[name].id
                removal = Removal(
                    name, info.node.uid, state.id, instance, "empty", frozenset(), RemovalStep.TAINTING, context.now
                )
                self._set(removal, doubted_until=context.now + 2 * context.settings.scan_interval)

    def _hear(self, removal: Removal, event: Event) -> None:
        failure = Reason(ReasonCode.WRITE_FAILED, event.failure.message if event.failure else "")
        if event.kind is EventKind.REMOVED:
            del self._removals[removal.node]
        elif event.kind is EventKind.EVICTED and removal.step is RemovalStep.DRAINING:
            self._set(removal, since=event.at)
        elif event.kind is EventKind.EVICTION_FAILED and not event.pods[0].traits.daemon:
            uid, retry = event.pods[0].uid, max(event.at + RETRY_AFTER, event.reason.until if event.reason else 0.0)
            removal = self._set(removal, evicted=removal.evicted - {uid}, retry_at={**removal.retry_at, uid: retry})
            # The node does not sit cordoned for an allowance that would come too late.
            if event.reason and removal.step is RemovalStep.DRAINING and retry > self._deadline(removal):
                self._abort(removal, event.reason)
        elif event.kind is EventKind.CONFLICT and removal.step is RemovalStep.DELETING:
            self._set(removal, step=RemovalStep.DRAINING, ask_again_at=event.at + 1)
        elif event.kind is EventKind.REMOVE_FAILED and event.failure and event.failure.code == NO_ANSWER:
            self._doubt(removal)
        elif event.kind is EventKind.REMOVE_FAILED or (
            event.kind is EventKind.MARK_FAILED and removal.step is RemovalStep.TAINTING
        ):
            self._abort(removal, failure)
        elif event.kind is EventKind.MARK_FAILED:
            self._set(removal, released=False)

    def _set(self, removal: Removal, **changes: object) -> Removal:
        removal = self._removals[removal.node] = replace(removal, **changes)
        return removal

    def _doubt(self, removal: Removal) -> Removal:
        now = self._context.now
        return self._set(
            removal, step=RemovalStep.DRAINING, ask_again_at=now + RETRY_AFTER, doubted_until=now + DOUBT_FOR
        )

    def _abort(self, removal: Removal, reason: Reason) -> None:
        context = self._context
        self._set(removal, step=RemovalStep.RELEASING, since=context.now)
        self._decisions.record(Event.about(removal, EventKind.REMOVAL_ABORTED, context.now, reason=reason))
        if reason.why in _FAILURES and removal.group in context.groups:
            self._decisions.remember(removal.group, removal_failed_at=context.now)

    def _step(self, removal: Removal, info: NodeInfo) -> None:
        context, name = self._context, removal.node
        state = context.group_of.get(name)
        # Its write has ended, and a crash has lost the word of how.
        if removal.step is RemovalStep.DELETING and removal.group not in context.snapshot.activity.busy_groups:
            removal = self._doubt(removal)
        is_ending = name in state.deleting if state else bool(removal.doubted_until) and removal.group in context.groups
        if removal.step is RemovalStep.DELETING:
            self._leaving[removal.group] += not is_ending
        elif is_ending:
            del self._removals[name]
            if removal.doubted_until:
                self._decisions.record(Event.about(removal, EventKind.REMOVED, context.now, count=1))
        elif removal.step is RemovalStep.RELEASING:
            self._let_go(removal, info)
        elif not state:
            self._abort(removal, Reason(ReasonCode.UNMANAGED))
        elif reason := self._why_stop(removal, info, state):
            self._abort(removal, reason)
            if reason.why is ReasonCode.POD_ARRIVED and removal.evicted:
                arrived = (pod.uid for pod in self._newcomers(removal, info))
                self._returning_pods |= dict.fromkeys(arrived, context.now + INTRUDER_HOLDS_FOR)
        else:
            self._leaving[removal.group] += 1
            is_fresh = moment_in(info.node.annotations.get(REMOVING, "")) >= removal.since // 1
            shows = removal.step is not RemovalStep.TAINTING or (is_fresh and _is_marked(info.node))
            unmarked = None if shows else Reason(ReasonCode.WRITE_FAILED, "its taint did not show")
            if reason := context.halted or self._eligibility.hold(info, state) or unmarked:
                self._be_patient(removal, reason)
            else:
                self._proceed(removal, info)

    def _let_go(self, removal: Removal, info: NodeInfo) -> None:
        """It is remembered until our watches show what was done to it. Till then its evicted pods look fine."""
        context = self._context
        unseen = removal.evicted.union(removal.retry_at)
        looks_fine = any(pod.uid in unseen and not pod.ends_at for pod in self._rules.pods_to_drain(info))
        until = removal.since + (DOUBT_FOR if looks_fine else RETRY_AFTER)
        self._decisions.wake_at(until)
        quiet = removal.node not in context.snapshot.activity.busy_nodes and context.now >= until
        if quiet and removal.released and REMOVING not in info.node.annotations:
            del self._removals[removal.node]

    def _why_stop(self, removal: Removal, info: NodeInfo, state: GroupState) -> Reason | None:
        node = info.node
        if reason := self._eligibility.switched_off or self._eligibility.exclusion(info):
            return reason
        if not _is_marked(node) and removal.step is not RemovalStep.TAINTING:
            return Reason(ReasonCode.WRITE_FAILED, "somebody lifted its taint")
        # From here on we could not tell our cordon from a new one of theirs.
        if CORDONED in node.annotations and not node.cordoned:
            return Reason(ReasonCode.WRITE_FAILED, "somebody lifted its cordon")
        if state.group.target - state.given_up - self._leaving[state.id] <= state.group.min:
            return Reason(ReasonCode.GROUP_AT_MIN, have=state.group.min)
        arrivals = (Reason(ReasonCode.POD_ARRIVED, pod.key) for pod in self._newcomers(removal, info))
        return self._rules.blocker(info) or next(arrivals, None)

    def _newcomers(self, removal: Removal, info: NodeInfo) -> list[Pod]:
        """A pod that was given the node before the taint is bound to it in spite of the taint."""
        nominees = (pod for pod in self._inbound.get(removal.node, ()) if not self._context.is_expendable(pod))
        return [pod for pod in (*self._rules.pods_to_drain(info), *nominees) if pod.uid not in removal.pods]

    @cached_property
    def _inbound(self) -> dict[str, list[Pod]]:
        """By node: the pending pods that the scheduler is about to bind there, DaemonSet pods aside."""
        cluster = self._context.cluster
        inbound: dict[str, list[Pod]] = {}
        for pod in cluster.pending.values():
            if not pod.stays_with_node and (node := cluster.destination(pod)):
                inbound.setdefault(node, []).append(pod)
        return inbound

    def _proceed(self, removal: Removal, info: NodeInfo) -> None:
        context = self._context
        if removal.step is RemovalStep.TAINTING:
            removal = self._set(removal, step=RemovalStep.SETTLING, since=context.now)
        pods = self._rules.pods_to_drain(info)
        if removal.step is RemovalStep.SETTLING:
            settled_at = removal.since + context.settings.node_delete_delay_after_taint
            if context.now < settled_at:
                return self._decisions.wake_at(settled_at)
            if reason := pods and (
                self._rules.spent_budget(pods) or self._eligibility.relocation.stranded[removal.node]
            ):
                return self._abort(removal, reason)
            removal = self._set(removal, step=RemovalStep.DRAINING, since=context.now)
        return self._drain(removal, pods) if pods else self._finish(removal, info)

    def _drain(self, removal: Removal, pods: Sequence[Pod]) -> None:
        context = self._context
        stage = min(map(self._rules.stage_of, pods))
        due = [pod for pod in pods if self._rules.stage_of(pod) == stage and pod.uid not in removal.evicted]
        sent = []
        for eviction in self._rules.evictions(due):
            retry_at = removal.retry_at.get(eviction.pod.uid, 0.0)
            self._decisions.wake_at(retry_at)
            if context.now >= retry_at and self._turns.take(eviction):
                self._decisions.act(replace(eviction, peers=self._turns.peers(eviction.pod)))
                sent.append(eviction.pod.uid)
        retry_at_left = {uid: at for uid, at in removal.retry_at.items() if uid not in sent}
        removal = self._set(removal, evicted=removal.evicted.union(sent), retry_at=retry_at_left)
        if ending := [self._rules.stuck_at(pod) for pod in pods if pod.ends_at]:
            self._set(removal, since=context.now)
            self._decisions.wake_at(min(ending) + 0.1)
        else:
            self._be_patient(removal, Reason(ReasonCode.DRAIN_TIMED_OUT, pods[0].key))

    def _finish(self, removal: Removal, info: NodeInfo) -> None:
        """DaemonSet pods go last, since the others may need them to the end. Nothing waits for them to stop."""
        context, settings = self._context, self._context.settings
        daemons = [] if removal.daemons_evicted else self._rules.daemons_to_evict(info, bool(removal.pods))
        eviction_limiter, sent = self._eligibility.eviction_limiter, False
        for eviction in self._rules.evictions(daemons):
            if not eviction_limiter.shortfall([eviction]):
                eviction_limiter.reserve([eviction])
                self._decisions.act(eviction)
                sent = True
        removal = self._set(removal, evicted=removal.evicted.union(pod.uid for pod in daemons), daemons_evicted=True)
        if sent or removal.node in context.snapshot.activity.busy_nodes:
            return
        held_until = removal.ask_again_at
        if not held_until and any(key.startswith(_DELAY_PREFIX) for key in info.node.annotations):
            held_until = removal.since + settings.node_deletion_delay_timeout
        if removal.ask_again_at and context.now > self._deadline(removal):
            self._abort(removal, Reason(ReasonCode.WRITE_FAILED, "its provider did not remove it in time"))
        elif context.now < held_until:
            self._decisions.wake_at(held_until)
        else:
            self._emptied.setdefault(removal.group, []).append(removal)

    def _deadline(self, removal: Removal) -> float:
        return removal.since + self._context.settings.max_pod_eviction_time

    def _be_patient(self, removal: Removal, reason: Reason) -> None:
        if self._context.now > self._deadline(removal):
            self._abort(removal, reason)
        else:
            self._decisions.wake_at(self._deadline(removal) + 0.1)


def _is_marked(node: Node) -> bool:
    return REMOVING in node.annotations and node.taint(HARD_TAINT) is not None
