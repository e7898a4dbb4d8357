"""Takes each removal one step further. Every step looks at the fresh snapshot, and any of them can end it."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from autoscaler.model.facts import Did, Fact
from autoscaler.model.memory import Removal, Step
from autoscaler.model.nodes import HARD_TAINT, REMOVING, UPSTREAM
from autoscaler.model.plan import Evict, GroupState, Remove
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import Host
from autoscaler.planning.blockers import OVERSTAY
from autoscaler.planning.examiner import Examiner

RETRY_AFTER = 3.0
_DELAY_PREFIX = f"delay-deletion.{UPSTREAM}"
_FAILURES = (Why.WRITE_FAILED, Why.DRAIN_TIMED_OUT)


class Drains:
    def __init__(self, examiner: Examiner) -> None:
        self._examiner, self._scene, self._rules = examiner, examiner.scene, examiner.rules
        self._removals = dict(examiner.scene.memory.removals)
        self._going: Counter[str] = Counter()
        """By workload and by budget: pods that still look fine, though their eviction may have been accepted."""
        self._emptied: dict[str, list[Removal]] = {}

    def advance(self) -> None:
        scene, hosts = self._scene, self._scene.cluster.hosts
        for fact in scene.snapshot.activity.facts:
            for name in fact.nodes:
                if name in self._removals:
                    self._hear(self._removals[name], fact)
        self._removals = {
            name: one for name, one in self._removals.items() if name in hosts and hosts[name].node.uid == one.uid
        }
        self._publish()
        for removal in self._removals.values():
            for pod in hosts[removal.node].pods:
                if not pod.ends_at and (pod.uid in removal.evicted or pod.uid in removal.retry_at):
                    self._count_as_going(pod, budgets=pod.uid in removal.evicted)
        for removal in list(self._removals.values()):
            self._step(removal, hosts[removal.node])
        for group, removals in self._emptied.items():
            if group not in scene.busy_groups:
                stuck = (pod.uid for one in removals for pod in hosts[one.node].pods if self._rules.is_stuck(pod))
                scene.act(Remove(scene.groups[group].group, tuple(removals), frozenset(stuck)))
                self._removals |= {one.node: replace(one, step=Step.DELETING) for one in removals}
        self._publish()

    def _publish(self) -> None:
        self._scene.memory = replace(self._scene.memory, removals=dict(self._removals))

    def _hear(self, removal: Removal, fact: Fact) -> None:
        retry = fact.at + RETRY_AFTER
        if fact.did is Did.REMOVED:
            del self._removals[removal.node]
        elif fact.did is Did.EVICTED and removal.step is Step.DRAINING:
            self._set(removal, since=fact.at)
        elif fact.did is Did.EVICTION_FAILED and not fact.pods[0].traits.daemon:
            uid = fact.pods[0].uid
            self._set(removal, evicted=removal.evicted - {uid}, retry_at={**removal.retry_at, uid: retry})
        elif fact.did is Did.CONFLICT and removal.step is Step.DELETING:
            self._set(removal, step=Step.DRAINING, retry_at={**removal.retry_at, removal.uid: fact.at + 1})
        elif fact.did is Did.REMOVE_FAILED or (fact.did is Did.MARK_FAILED and removal.step is Step.TAINTING):
            self._abort(removal, Reason(Why.WRITE_FAILED, fact.failure.message if fact.failure else ""))

    def _set(self, removal: Removal, **changes: object) -> Removal:
        removal = self._removals[removal.node] = replace(removal, **changes)
        return removal

    def _abort(self, removal: Removal, reason: Reason) -> None:
        scene = self._scene
        self._set(removal, step=Step.RELEASING, since=scene.now)
        scene.note(Fact(Did.REMOVAL_ABORTED, scene.now, removal.group, (removal.node,), reason=reason))
        if reason.why in _FAILURES and removal.group in scene.groups:
            scene.remember(removal.group, removal_failed_at=scene.now)

    def _step(self, removal: Removal, host: Host) -> None:
        scene, node = self._scene, host.node
        state = scene.group_of.get(node.name)
        marked = REMOVING in node.annotations and node.taint(HARD_TAINT) is not None
        if removal.step is Step.DELETING:
            return
        if state and node.name in state.deleting:
            del self._removals[node.name]
        elif removal.step is Step.RELEASING:
            # Until then a write of its own may still land.
            quiet = node.name not in scene.snapshot.activity.busy_nodes and scene.now >= removal.since + RETRY_AFTER
            scene.wake_at(removal.since + RETRY_AFTER)
            if quiet and REMOVING not in node.annotations:
                del self._removals[node.name]
        elif reason := self._why_stop(removal, host, marked):
            self._abort(removal, reason)
        elif state and marked and not scene.halted and not state.group.removal_hold:
            self._proceed(removal, host, state)
        else:
            hold = state and state.group.removal_hold
            self._be_patient(
                removal,
                scene.halted or Reason(Why.GROUP_HOLD if hold else Why.WRITE_FAILED, hold or "its taint did not show"),
            )

    def _why_stop(self, removal: Removal, host: Host, marked: bool) -> Reason | None:
        if reason := self._examiner.exclusion(host):
            return reason
        if not marked and removal.step is not Step.TAINTING:
            return Reason(Why.WRITE_FAILED, "somebody lifted its taint")
        pods = self._rules.occupants(host)
        newcomer = next((pod for pod in pods if pod.uid not in removal.pods), None)
        return self._rules.blocker(pods) or (Reason(Why.POD_ARRIVED, newcomer.key) if newcomer else None)

    def _proceed(self, removal: Removal, host: Host, state: GroupState) -> None:
        scene = self._scene
        if removal.step is Step.TAINTING:
            removal = self._set(removal, step=Step.SETTLING, since=scene.now)
        if removal.step is Step.SETTLING:
            settled_at = removal.since + scene.settings.node_delete_delay_after_taint
            if scene.now < settled_at:
                return scene.wake_at(settled_at)
            if reason := self._second_look(host, state):
                return self._abort(removal, reason)
            removal = self._set(removal, step=Step.DRAINING, since=scene.now)
        if pods := self._rules.occupants(host):
            return self._drain(removal, pods)
        return self._finish(removal, host)

    def _second_look(self, host: Host, state: GroupState) -> Reason | None:
        if state.group.target <= state.group.min:
            return Reason(Why.GROUP_AT_MIN, have=state.group.min)
        if not host.occupied:
            return None
        budget = self._rules.obstacle(self._rules.occupants(host))
        return budget if budget and budget.why is Why.BUDGET else self._examiner.relocation.stranded[host.node.name]

    def _drain(self, removal: Removal, pods: Sequence[Pod]) -> None:
        scene = self._scene
        stage = min(map(self._rules.stage_of, pods))
        due = [pod for pod in pods if self._rules.stage_of(pod) == stage and pod.uid not in removal.evicted]
        sent = []
        for eviction in self._rules.evictions(due):
            retry_at = removal.retry_at.get(eviction.pod.uid, 0.0)
            scene.wake_at(retry_at)
            if scene.now >= retry_at and self._may_go(eviction, doubted=bool(retry_at)):
                scene.act(eviction)
                sent.append(eviction.pod.uid)
        retry_at_left = {uid: at for uid, at in removal.retry_at.items() if uid not in sent}
        removal = self._set(removal, evicted=removal.evicted.union(sent), retry_at=retry_at_left)
        if ending := [pod.ends_at for pod in pods if pod.ends_at]:
            self._set(removal, since=scene.now)
            scene.wake_at(min(ending) + OVERSTAY + 0.1)
        else:
            self._be_patient(removal, Reason(Why.DRAIN_TIMED_OUT, pods[0].key))

    def _may_go(self, eviction: Evict, doubted: bool) -> bool:
        pod, workloads = eviction.pod, self._rules.workloads
        others_going = self._going[eviction.workload] - (doubted and pod.ready)
        if self._rules.guards_availability(pod) and workloads.ready(pod) - others_going <= 1:
            return False
        # The API server lets a pod go that is not ready, if its budget is otherwise met.
        if pod.ready and any(budget.allowed <= self._going[budget.key] for budget in workloads.budgets(pod)):
            return False
        self._going[eviction.workload] = others_going
        self._count_as_going(pod, budgets=True)
        return True

    def _count_as_going(self, pod: Pod, budgets: bool) -> None:
        workloads = self._rules.workloads
        self._going[workloads.name(pod)] += pod.ready
        self._going.update(budget.key for budget in workloads.budgets(pod) if budgets)

    def _finish(self, removal: Removal, host: Host) -> None:
        """DaemonSet pods go last, since the others may need them to the end. Nothing waits for them to stop."""
        scene, settings = self._scene, self._scene.settings
        usual = (
            settings.daemonset_eviction_for_occupied_nodes
            if removal.pods
            else settings.daemonset_eviction_for_empty_nodes
        )
        daemons = [
            pod
            for pod in host.pods
            if pod.traits.daemon
            and pod.uid not in removal.evicted
            and pod.traits.safe_to_evict in ("", "true")
            and (usual if pod.traits.evict_daemon is None else pod.traits.evict_daemon)
        ]
        allowances, sent = self._examiner.allowances, False
        for eviction in self._rules.evictions(daemons):
            if not allowances.shortfall([eviction]):
                allowances.reserve([eviction])
                scene.act(eviction)
                sent = True
        removal = self._set(removal, evicted=removal.evicted.union(pod.uid for pod in daemons))
        if sent or removal.node in scene.snapshot.activity.busy_nodes:
            return
        held_until = removal.retry_at.get(removal.uid, 0.0)
        if any(key.startswith(_DELAY_PREFIX) for key in host.node.annotations):
            held_until = max(held_until, removal.since + settings.node_deletion_delay_timeout)
        if scene.now < held_until:
            scene.wake_at(held_until)
        elif (
            removal.uid in removal.retry_at
            and scene.now - removal.since > settings.max_pod_eviction_time + settings.node_deletion_delay_timeout
        ):
            self._abort(removal, Reason(Why.WRITE_FAILED, "its group kept changing"))
        else:
            self._emptied.setdefault(removal.group, []).append(removal)

    def _be_patient(self, removal: Removal, reason: Reason) -> None:
        deadline = removal.since + self._scene.settings.max_pod_eviction_time
        if self._scene.now > deadline:
            self._abort(removal, reason)
        else:
            self._scene.wake_at(deadline + 0.1)
