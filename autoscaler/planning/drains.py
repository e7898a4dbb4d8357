"""Takes each removal one step further. Every step looks at the fresh snapshot, and any of them can end it."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.facts import Did, Fact
from autoscaler.model.memory import NO_ANSWER, Removal, Step
from autoscaler.model.nodes import CORDONED, HARD_TAINT, REMOVING, UPSTREAM, Node
from autoscaler.model.plan import GroupState, Remove
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import Host
from autoscaler.planning.examiner import Examiner
from autoscaler.planning.marks import moment_in
from autoscaler.planning.turns import Turns

RETRY_AFTER = 3.0
DOUBT_FOR = 60.0
"""For so long a request that got no answer may still take effect."""
INTRUDER_HOLDS_FOR = 86400.0
"""A pod that ignores the deletion taint is drawn to the emptiest node, so each further drain would only restart it."""
_DELAY_PREFIX = f"delay-deletion.{UPSTREAM}"
_FAILURES = (Why.WRITE_FAILED, Why.DRAIN_TIMED_OUT)


class Drains:
    def __init__(self, examiner: Examiner) -> None:
        self._examiner, self._scene, self._rules = examiner, examiner.scene, examiner.rules
        self._removals = dict(examiner.scene.memory.removals)
        self._intruders = {uid: at for uid, at in self._scene.memory.intruders.items() if self._scene.now < at}
        self._turns = Turns(self._scene, self._rules)
        self._leaving: Counter[str] = Counter()
        """By group: removals that go on, and that its target still counts."""
        self._emptied: dict[str, list[Removal]] = {}

    def advance(self) -> None:
        scene, hosts = self._scene, self._scene.cluster.hosts
        if not scene.memory.survey.at:
            self._adopt()
        for fact in scene.snapshot.activity.facts:
            for name in fact.nodes:
                if name in self._removals:
                    self._hear(self._removals[name], fact)
        self._removals = {
            name: one for name, one in self._removals.items() if name in hosts and hosts[name].node.uid == one.uid
        }
        # The examiner reads the removals from the scene.
        self._publish()
        for removal in self._removals.values():
            self._turns.recall(removal, hosts[removal.node].pods)
        # Those that the provider has been asked to remove come first, since they can no longer give way to a minimum.
        for removal in sorted(self._removals.values(), key=lambda one: one.step is not Step.DELETING):
            self._step(removal, hosts[removal.node])
        self._ask_providers()
        self._publish()

    def _ask_providers(self) -> None:
        scene, hosts = self._scene, self._scene.cluster.hosts
        for group, removals in self._emptied.items():
            if group not in scene.busy_groups:
                stuck = (pod.uid for one in removals for pod in hosts[one.node].pods if self._rules.is_stuck(pod))
                expendable = (
                    pod.uid for one in removals for pod in self._inbound.get(one.node, ()) if scene.is_expendable(pod)
                )
                scene.act(Remove(scene.groups[group].group, tuple(removals), frozenset((*stuck, *expendable))))
                for one in removals:
                    self._set(one, step=Step.DELETING, since=one.since if one.ask_again_at else scene.now)

    def _publish(self) -> None:
        self._scene.memory = replace(self._scene.memory, removals=dict(self._removals), intruders=self._intruders)

    def _adopt(self) -> None:
        """An earlier leader may have asked the provider to remove a node that it had emptied, so we go on with it.

        It is tainted anew. That changes its version, so no late write of that leader can open it again.
        """
        scene = self._scene
        for name, state in scene.group_of.items():
            host = scene.cluster.hosts[name]
            is_orphan = _is_marked(host.node) and name not in self._removals and name not in state.deleting
            if is_orphan and not self._rules.occupants(host):
                instance = state.members[name].id
                removal = Removal(
                    name, host.node.uid, state.id, instance, "empty", frozenset(), Step.TAINTING, scene.now
                )
                self._set(removal, doubted_until=scene.now + 2 * scene.settings.scan_interval)

    def _hear(self, removal: Removal, fact: Fact) -> None:
        failure = Reason(Why.WRITE_FAILED, fact.failure.message if fact.failure else "")
        if fact.did is Did.REMOVED:
            del self._removals[removal.node]
        elif fact.did is Did.EVICTED and removal.step is Step.DRAINING:
            self._set(removal, since=fact.at)
        elif fact.did is Did.EVICTION_FAILED and not fact.pods[0].traits.daemon:
            uid, retry = fact.pods[0].uid, max(fact.at + RETRY_AFTER, fact.reason.until if fact.reason else 0.0)
            removal = self._set(removal, evicted=removal.evicted - {uid}, retry_at={**removal.retry_at, uid: retry})
            # The node does not sit cordoned for an allowance that would come too late.
            if fact.reason and removal.step is Step.DRAINING and retry > self._deadline(removal):
                self._abort(removal, fact.reason)
        elif fact.did is Did.CONFLICT and removal.step is Step.DELETING:
            self._set(removal, step=Step.DRAINING, ask_again_at=fact.at + 1)
        elif fact.did is Did.REMOVE_FAILED and fact.failure and fact.failure.code == NO_ANSWER:
            self._doubt(removal)
        elif fact.did is Did.REMOVE_FAILED or (fact.did is Did.MARK_FAILED and removal.step is Step.TAINTING):
            self._abort(removal, failure)
        elif fact.did is Did.MARK_FAILED:
            self._set(removal, released=False)

    def _set(self, removal: Removal, **changes: object) -> Removal:
        removal = self._removals[removal.node] = replace(removal, **changes)
        return removal

    def _doubt(self, removal: Removal) -> Removal:
        now = self._scene.now
        return self._set(removal, step=Step.DRAINING, ask_again_at=now + RETRY_AFTER, doubted_until=now + DOUBT_FOR)

    def _abort(self, removal: Removal, reason: Reason) -> None:
        scene = self._scene
        self._set(removal, step=Step.RELEASING, since=scene.now)
        scene.note(Fact.about(removal, Did.REMOVAL_ABORTED, scene.now, reason=reason))
        if reason.why in _FAILURES and removal.group in scene.groups:
            scene.remember(removal.group, removal_failed_at=scene.now)

    def _step(self, removal: Removal, host: Host) -> None:
        scene, name = self._scene, removal.node
        state = scene.group_of.get(name)
        # Its write has ended, and a crash has lost the word of how.
        if removal.step is Step.DELETING and removal.group not in scene.snapshot.activity.busy_groups:
            removal = self._doubt(removal)
        is_ending = name in state.deleting if state else bool(removal.doubted_until) and removal.group in scene.groups
        if removal.step is Step.DELETING:
            self._leaving[removal.group] += not is_ending
        elif is_ending:
            del self._removals[name]
            if removal.doubted_until:
                scene.note(Fact.about(removal, Did.REMOVED, scene.now, count=1))
        elif removal.step is Step.RELEASING:
            self._let_go(removal, host)
        elif not state:
            self._abort(removal, Reason(Why.UNMANAGED))
        elif reason := self._why_stop(removal, host, state):
            self._abort(removal, reason)
            if reason.why is Why.POD_ARRIVED and removal.evicted:
                arrived = (pod.uid for pod in self._newcomers(removal, host))
                self._intruders |= dict.fromkeys(arrived, scene.now + INTRUDER_HOLDS_FOR)
        else:
            self._leaving[removal.group] += 1
            is_fresh = moment_in(host.node.annotations.get(REMOVING, "")) >= removal.since // 1
            shows = removal.step is not Step.TAINTING or (is_fresh and _is_marked(host.node))
            unmarked = None if shows else Reason(Why.WRITE_FAILED, "its taint did not show")
            if reason := scene.halted or self._examiner.hold(host, state) or unmarked:
                self._be_patient(removal, reason)
            else:
                self._proceed(removal, host)

    def _let_go(self, removal: Removal, host: Host) -> None:
        """It is remembered until our watches show what was done to it. Till then its evicted pods look fine."""
        scene = self._scene
        unseen = removal.evicted.union(removal.retry_at)
        looks_fine = any(pod.uid in unseen and not pod.ends_at for pod in self._rules.occupants(host))
        until = removal.since + (DOUBT_FOR if looks_fine else RETRY_AFTER)
        scene.wake_at(until)
        quiet = removal.node not in scene.snapshot.activity.busy_nodes and scene.now >= until
        if quiet and removal.released and REMOVING not in host.node.annotations:
            del self._removals[removal.node]

    def _why_stop(self, removal: Removal, host: Host, state: GroupState) -> Reason | None:
        node = host.node
        if reason := self._examiner.switched_off or self._examiner.exclusion(host):
            return reason
        if not _is_marked(node) and removal.step is not Step.TAINTING:
            return Reason(Why.WRITE_FAILED, "somebody lifted its taint")
        # From here on we could not tell our cordon from a new one of theirs.
        if CORDONED in node.annotations and not node.cordoned:
            return Reason(Why.WRITE_FAILED, "somebody lifted its cordon")
        if state.group.target - state.given_up - self._leaving[state.id] <= state.group.min:
            return Reason(Why.GROUP_AT_MIN, have=state.group.min)
        arrivals = (Reason(Why.POD_ARRIVED, pod.key) for pod in self._newcomers(removal, host))
        return self._rules.blocker(host) or next(arrivals, None)

    def _newcomers(self, removal: Removal, host: Host) -> list[Pod]:
        """A pod that was given the node before the taint is bound to it in spite of the taint."""
        nominees = (pod for pod in self._inbound.get(removal.node, ()) if not self._scene.is_expendable(pod))
        return [pod for pod in (*self._rules.occupants(host), *nominees) if pod.uid not in removal.pods]

    @cached_property
    def _inbound(self) -> dict[str, list[Pod]]:
        """By node: the pending pods that the scheduler is about to bind there, DaemonSet pods aside."""
        cluster = self._scene.cluster
        inbound: dict[str, list[Pod]] = {}
        for pod in cluster.pending.values():
            if not pod.stays_with_node and (node := cluster.destination(pod)):
                inbound.setdefault(node, []).append(pod)
        return inbound

    def _proceed(self, removal: Removal, host: Host) -> None:
        scene = self._scene
        if removal.step is Step.TAINTING:
            removal = self._set(removal, step=Step.SETTLING, since=scene.now)
        pods = self._rules.occupants(host)
        if removal.step is Step.SETTLING:
            settled_at = removal.since + scene.settings.node_delete_delay_after_taint
            if scene.now < settled_at:
                return scene.wake_at(settled_at)
            if reason := pods and (self._rules.spent_budget(pods) or self._examiner.relocation.stranded[removal.node]):
                return self._abort(removal, reason)
            removal = self._set(removal, step=Step.DRAINING, since=scene.now)
        return self._drain(removal, pods) if pods else self._finish(removal, host)

    def _drain(self, removal: Removal, pods: Sequence[Pod]) -> None:
        scene = self._scene
        stage = min(map(self._rules.stage_of, pods))
        due = [pod for pod in pods if self._rules.stage_of(pod) == stage and pod.uid not in removal.evicted]
        sent = []
        for eviction in self._rules.evictions(due):
            retry_at = removal.retry_at.get(eviction.pod.uid, 0.0)
            scene.wake_at(retry_at)
            if scene.now >= retry_at and self._turns.take(eviction):
                scene.act(replace(eviction, peers=self._turns.peers(eviction.pod)))
                sent.append(eviction.pod.uid)
        retry_at_left = {uid: at for uid, at in removal.retry_at.items() if uid not in sent}
        removal = self._set(removal, evicted=removal.evicted.union(sent), retry_at=retry_at_left)
        if ending := [self._rules.stuck_at(pod) for pod in pods if pod.ends_at]:
            self._set(removal, since=scene.now)
            scene.wake_at(min(ending) + 0.1)
        else:
            self._be_patient(removal, Reason(Why.DRAIN_TIMED_OUT, pods[0].key))

    def _finish(self, removal: Removal, host: Host) -> None:
        """DaemonSet pods go last, since the others may need them to the end. Nothing waits for them to stop."""
        scene, settings = self._scene, self._scene.settings
        daemons = [] if removal.daemons_evicted else self._rules.daemons_to_evict(host, bool(removal.pods))
        allowances, sent = self._examiner.allowances, False
        for eviction in self._rules.evictions(daemons):
            if not allowances.shortfall([eviction]):
                allowances.reserve([eviction])
                scene.act(eviction)
                sent = True
        removal = self._set(removal, evicted=removal.evicted.union(pod.uid for pod in daemons), daemons_evicted=True)
        if sent or removal.node in scene.snapshot.activity.busy_nodes:
            return
        held_until = removal.ask_again_at
        if not held_until and any(key.startswith(_DELAY_PREFIX) for key in host.node.annotations):
            held_until = removal.since + settings.node_deletion_delay_timeout
        if removal.ask_again_at and scene.now > self._deadline(removal):
            self._abort(removal, Reason(Why.WRITE_FAILED, "its provider did not remove it in time"))
        elif scene.now < held_until:
            scene.wake_at(held_until)
        else:
            self._emptied.setdefault(removal.group, []).append(removal)

    def _deadline(self, removal: Removal) -> float:
        return removal.since + self._scene.settings.max_pod_eviction_time

    def _be_patient(self, removal: Removal, reason: Reason) -> None:
        if self._scene.now > self._deadline(removal):
            self._abort(removal, reason)
        else:
            self._scene.wake_at(self._deadline(removal) + 0.1)


def _is_marked(node: Node) -> bool:
    return REMOVING in node.annotations and node.taint(HARD_TAINT) is not None
