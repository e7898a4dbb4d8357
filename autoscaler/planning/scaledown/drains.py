"""Advances each removal through taint, drain and delete. Each step checks the new snapshot, and may abort it."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.events import Event, EventKind
from autoscaler.model.memory import NO_ANSWER, Removal, RemovalStep
from autoscaler.model.nodes import CORDONED, DELETION_TAINT, REMOVING, UPSTREAM, Node
from autoscaler.model.plan import GroupState, Remove
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.scaledown.eligibility import Eligibility
from autoscaler.planning.scaledown.eviction_order import EvictionOrder
from autoscaler.planning.scaledown.taint_updates import parse_timestamp

RETRY_AFTER = 3.0
UNCONFIRMED_FOR = 60.0
"""Seconds for which a removal request that got no answer may still take effect."""
RETURNING_POD_BLOCKS_FOR = 86400.0
"""A pod that tolerates the deletion taint returns to the emptiest node, so draining again would only restart it."""
_DELAY_PREFIX = f"delay-deletion.{UPSTREAM}"
_FAILURES = (ReasonCode.WRITE_FAILED, ReasonCode.DRAIN_TIMED_OUT)


def take_in_results(eligibility: Eligibility) -> Decisions:
    """Updates each removal with the results of its writes, and drops the removals whose node is gone."""
    return _Drains(eligibility).take_in_results()


def advance(eligibility: Eligibility) -> Decisions:
    return _Drains(eligibility).advance()


class _Drains:
    def __init__(self, eligibility: Eligibility) -> None:
        self._eligibility, self._context, self._rules = eligibility, eligibility.context, eligibility.rules
        self._decisions = Decisions(eligibility.context)
        self._removals = dict(eligibility.context.memory.progress.removals)
        returning_pods = self._context.memory.progress.returning_pods
        self._returning_pods = {uid: until for uid, until in returning_pods.items() if self._context.now < until}
        self._eviction_order = EvictionOrder(self._context, self._rules)
        self._leaving: Counter[str] = Counter()
        """By group: the removals in progress whose nodes the group's target still counts."""
        self._emptied: dict[str, list[Removal]] = {}

    def take_in_results(self) -> Decisions:
        context, node_infos = self._context, self._context.cluster.node_infos
        if not context.memory.progress.scan.at:
            self._adopt()
        for event in context.snapshot.activity.events:
            for name in event.nodes:
                if name in self._removals:
                    self._apply_result(self._removals[name], event)
        self._removals = {
            name: one
            for name, one in self._removals.items()
            if name in node_infos and node_infos[name].node.uid == one.uid
        }
        return self._decided()

    def advance(self) -> Decisions:
        node_infos = self._context.cluster.node_infos
        for removal in self._removals.values():
            self._eviction_order.recall(removal, node_infos[removal.node].pods)
        # Nodes that the provider was asked to remove come first: they can no longer be kept to meet a minimum.
        for removal in sorted(self._removals.values(), key=lambda one: one.step is not RemovalStep.DELETING):
            self._step(removal, node_infos[removal.node])
        self._ask_providers()
        return self._decided()

    def _ask_providers(self) -> None:
        context, node_infos = self._context, self._context.cluster.node_infos
        for group, removals in self._emptied.items():
            if group not in context.busy_groups:
                stuck = (pod.uid for one in removals for pod in node_infos[one.node].pods if self._rules.is_stuck(pod))
                inbound = (pod for one in removals for pod in self._inbound.get(one.node, ()))
                expendable = (pod.uid for pod in inbound if context.is_expendable(pod))
                may_remain = frozenset((*stuck, *expendable))
                self._decisions.act(Remove(context.groups[group].group, tuple(removals), may_remain))
                for one in removals:
                    self._set(one, step=RemovalStep.DELETING, since=one.since if one.ask_again_at else context.now)

    def _decided(self) -> Decisions:
        decisions = self._decisions
        decisions.progress = replace(decisions.progress, removals=self._removals, returning_pods=self._returning_pods)
        return decisions

    def _adopt(self) -> None:
        """Resumes removing the nodes that an earlier leader had emptied, and may have asked the provider to remove.

        Each node is tainted again. That changes its resourceVersion, so no late write of that leader can untaint it.
        """
        context = self._context
        for name, state in context.group_of.items():
            info = context.cluster.node_infos[name]
            is_orphan = _is_tainted_by_us(info.node) and name not in self._removals and name not in state.deleting
            if is_orphan and not self._rules.pods_to_drain(info):
                instance = state.members[name].id
                removal = Removal(
                    name, info.node.uid, state.id, instance, "empty", frozenset(), RemovalStep.TAINTING, context.now
                )
                self._set(removal, unconfirmed_until=context.now + 2 * context.settings.scan_interval)

    def _apply_result(self, removal: Removal, event: Event) -> None:
        failure = Reason(ReasonCode.WRITE_FAILED, event.failure.message if event.failure else "")
        if event.kind is EventKind.REMOVED:
            del self._removals[removal.node]
        elif event.kind is EventKind.EVICTED and removal.step is RemovalStep.DRAINING:
            self._set(removal, since=event.at)
        elif event.kind is EventKind.EVICTION_FAILED and not event.pods[0].traits.daemon:
            uid, retry = event.pods[0].uid, max(event.at + RETRY_AFTER, event.reason.until if event.reason else 0.0)
            removal = self._set(removal, evicted=removal.evicted - {uid}, retry_at={**removal.retry_at, uid: retry})
            # Abort rather than keep the node cordoned, if the eviction limit allows no retry before the deadline.
            if event.reason and removal.step is RemovalStep.DRAINING and retry > self._deadline(removal):
                self._abort(removal, event.reason)
        elif event.kind is EventKind.CONFLICT and removal.step is RemovalStep.DELETING:
            self._set(removal, step=RemovalStep.DRAINING, ask_again_at=event.at + 1)
        elif event.kind is EventKind.REMOVE_FAILED and event.failure and event.failure.code == NO_ANSWER:
            self._set_unconfirmed(removal)
        elif event.kind is EventKind.REMOVE_FAILED or (
            event.kind is EventKind.MARK_FAILED and removal.step is RemovalStep.TAINTING
        ):
            self._abort(removal, failure)
        elif event.kind is EventKind.MARK_FAILED:
            self._set(removal, released=False)

    def _set(self, removal: Removal, **changes: object) -> Removal:
        removal = self._removals[removal.node] = replace(removal, **changes)
        return removal

    def _set_unconfirmed(self, removal: Removal) -> Removal:
        now = self._context.now
        return self._set(
            removal, step=RemovalStep.DRAINING, ask_again_at=now + RETRY_AFTER, unconfirmed_until=now + UNCONFIRMED_FOR
        )

    def _abort(self, removal: Removal, reason: Reason) -> None:
        context = self._context
        self._set(removal, step=RemovalStep.RELEASING, since=context.now)
        self._decisions.record(Event.about(removal, EventKind.REMOVAL_ABORTED, context.now, reason=reason))
        if reason.why in _FAILURES and removal.group in context.groups:
            self._decisions.remember(removal.group, removal_failed_at=context.now)

    def _step(self, removal: Removal, info: NodeInfo) -> None:
        """Finishes, aborts, holds or advances one removal, according to the state of its node and group."""
        context, name = self._context, removal.node
        state = context.group_of.get(name)
        # The removal request has finished but its result was lost in a crash, so the outcome is unknown.
        if removal.step is RemovalStep.DELETING and removal.group not in context.snapshot.activity.busy_groups:
            removal = self._set_unconfirmed(removal)
        is_ending = (
            name in state.deleting if state else bool(removal.unconfirmed_until) and removal.group in context.groups
        )
        if removal.step is RemovalStep.DELETING:
            if not is_ending:
                self._leaving[removal.group] += 1
        elif is_ending:
            del self._removals[name]
            if removal.unconfirmed_until:
                self._decisions.record(Event.about(removal, EventKind.REMOVED, context.now, count=1))
        elif removal.step is RemovalStep.RELEASING:
            self._forget_when_released(removal, info)
        elif not state:
            self._abort(removal, Reason(ReasonCode.UNMANAGED))
        elif reason := self._why_stop(removal, info, state):
            self._abort(removal, reason)
            if reason.why is ReasonCode.POD_ARRIVED and removal.evicted:
                arrived = (pod.uid for pod in self._newcomers(removal, info))
                self._returning_pods |= dict.fromkeys(arrived, context.now + RETURNING_POD_BLOCKS_FOR)
        else:
            self._leaving[removal.group] += 1
            is_fresh = parse_timestamp(info.node.annotations.get(REMOVING, "")) >= removal.since // 1
            shows = removal.step is not RemovalStep.TAINTING or (is_fresh and _is_tainted_by_us(info.node))
            untainted = None if shows else Reason(ReasonCode.WRITE_FAILED, "its taint did not show")
            if reason := context.halted or self._eligibility.hold(info, state) or untainted:
                self._wait_or_abort(removal, reason)
            else:
                self._proceed(removal, info)

    def _forget_when_released(self, removal: Removal, info: NodeInfo) -> None:
        """Forgets an aborted removal once the watches show its writes. Until then its evicted pods look healthy."""
        context = self._context
        unseen = removal.evicted.union(removal.retry_at)
        looks_fine = any(pod.uid in unseen and not pod.ends_at for pod in self._rules.pods_to_drain(info))
        until = removal.since + (UNCONFIRMED_FOR if looks_fine else RETRY_AFTER)
        self._decisions.wake_at(until)
        quiet = removal.node not in context.snapshot.activity.busy_nodes and context.now >= until
        if quiet and removal.released and REMOVING not in info.node.annotations:
            del self._removals[removal.node]

    def _why_stop(self, removal: Removal, info: NodeInfo, state: GroupState) -> Reason | None:
        node = info.node
        if reason := self._eligibility.switched_off or self._eligibility.exclusion(info):
            return reason
        if not _is_tainted_by_us(node) and removal.step is not RemovalStep.TAINTING:
            return Reason(ReasonCode.WRITE_FAILED, "somebody lifted its taint")
        # If we went on, we could not tell our own cordon from one that an administrator sets later.
        if CORDONED in node.annotations and not node.cordoned:
            return Reason(ReasonCode.WRITE_FAILED, "somebody lifted its cordon")
        if state.group.target - state.given_up - self._leaving[state.id] <= state.group.min:
            return Reason(ReasonCode.GROUP_AT_MIN, have=state.group.min)
        arrivals = (Reason(ReasonCode.POD_ARRIVED, pod.key) for pod in self._newcomers(removal, info))
        return self._rules.blocker(info) or next(arrivals, None)

    def _newcomers(self, removal: Removal, info: NodeInfo) -> list[Pod]:
        """The pods that arrived during the removal, including those that the scheduler is about to bind there."""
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
            reason = pods and (self._rules.spent_budget(pods) or self._eligibility.relocation.stranded[removal.node])
            if reason:
                return self._abort(removal, reason)
            removal = self._set(removal, step=RemovalStep.DRAINING, since=context.now)
        return self._drain(removal, pods) if pods else self._finish(removal, info)

    def _drain(self, removal: Removal, pods: Sequence[Pod]) -> None:
        """Evicts the pods of the lowest priority band that is left, as far as budgets and ready replicas allow."""
        context = self._context
        stage = min(map(self._rules.stage_of, pods))
        due = [pod for pod in pods if self._rules.stage_of(pod) == stage and pod.uid not in removal.evicted]
        sent = []
        for eviction in self._rules.evictions(due):
            retry_at = removal.retry_at.get(eviction.pod.uid, 0.0)
            self._decisions.wake_at(retry_at)
            if context.now >= retry_at and self._eviction_order.take(eviction):
                self._decisions.act(replace(eviction, peers=self._eviction_order.peers(eviction.pod)))
                sent.append(eviction.pod.uid)
        retry_at_left = {uid: at for uid, at in removal.retry_at.items() if uid not in sent}
        removal = self._set(removal, evicted=removal.evicted.union(sent), retry_at=retry_at_left)
        if ending := [self._rules.stuck_at(pod) for pod in pods if pod.ends_at]:
            self._set(removal, since=context.now)
            self._decisions.wake_at(min(ending) + 0.1)
        else:
            self._wait_or_abort(removal, Reason(ReasonCode.DRAIN_TIMED_OUT, pods[0].key))

    def _finish(self, removal: Removal, info: NodeInfo) -> None:
        """Evicts the DaemonSet pods, last because other pods may need them, then queues the node for deletion."""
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

    def _wait_or_abort(self, removal: Removal, reason: Reason) -> None:
        if self._context.now > self._deadline(removal):
            self._abort(removal, reason)
        else:
            self._decisions.wake_at(self._deadline(removal) + 0.1)


def _is_tainted_by_us(node: Node) -> bool:
    return REMOVING in node.annotations and node.taint(DELETION_TAINT) is not None
