"""Carries out a plan's actions on the simulated cluster and cloud, at once."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from api.whatif.simulation.budgets import Budgets
from api.whatif.simulation.cloud import Cloud
from api.whatif.simulation.cluster import Cluster
from autoscaler.actions.node_updater import apply_taint_update
from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure
from autoscaler.model.nodes import Node, Taint
from autoscaler.model.plan import Action, Evict, Grow, Hint, Nomination, Remove, TaintUpdate, Withdraw
from autoscaler.model.snapshot import Activity, EvictionRecord
from autoscaler.planning.scaledown.eviction_limiter import EvictionLimiter
from autoscaler.settings import Settings


def with_taint_update(node: Node, update: TaintUpdate, settings: Settings, now: float) -> Node:
    spec = {"taints": [msgspec.structs.asdict(taint) for taint in node.taints], "unschedulable": node.cordoned}
    metadata = {"annotations": dict(node.annotations)}
    apply_taint_update({"metadata": metadata, "spec": spec}, update, settings, now)
    return replace(
        node,
        taints=msgspec.convert(spec.get("taints", ()), tuple[Taint, ...]),
        cordoned=bool(spec.get("unschedulable")),
        annotations=metadata.get("annotations", {}),
    )


class SimulatedExecutor:
    def __init__(
        self, cluster: Cluster, cloud: Cloud, budgets: Budgets, settings: Settings, records: Sequence[EvictionRecord]
    ) -> None:
        self._cluster, self._cloud, self._budgets, self._settings = cluster, cloud, budgets, settings
        self._records = tuple(records)
        self._events: list[Event] = []
        self.evictions: Counter[str] = Counter()
        """By node group. DaemonSet pods, which end with their node anyway, are not counted."""

    def activity(self) -> Activity:
        events, self._events = tuple(self._events), []
        return Activity(eviction_records=self._records, events=events)

    def carry_out(self, action: Action) -> None:
        cluster, now = self._cluster, self._cluster.clock.now
        match action:
            case Grow(group=group, target=target):
                self._cloud.grow(group.id, target)
                count = target - group.target
                self._events.append(Event(EventKind.GREW, now, group.id, (), action.pods, group.target, target, count))
            case Withdraw(group=group):
                self._cloud.remove(group.id, action.instances)
                self._events.append(Event(EventKind.WITHDREW, now, group.id, count=len(action.instances)))
            case Remove(group=group):
                self._cloud.remove(group.id, (removal.instance for removal in action.removals))
                self._events += (Event.about(removal, EventKind.REMOVED, now, count=1) for removal in action.removals)
            case Evict():
                self._events.append(self._evict(action))
            case TaintUpdate():
                if node := cluster.nodes.get(action.node):
                    cluster.put("Node", node.name, with_taint_update(node, action, self._settings, now))

    def give_hint(self, hint: Hint) -> None:
        if not (pod := self._cluster.current(hint.pod.key, hint.pod.uid)):
            return
        if not isinstance(hint, Nomination):
            self._cluster.put("Pod", pod.key, replace(pod, deletion_cost=hint.cost))
        elif not pod.node:
            self._cluster.put("Pod", pod.key, replace(pod, nominated=hint.node))

    def _evict(self, eviction: Evict) -> Event:
        now = self._cluster.clock.now
        done = Event(EventKind.EVICTED, now, nodes=(eviction.pod.node,), pods=(eviction.pod,))
        pod = self._cluster.current(eviction.pod.key, eviction.pod.uid)
        if not pod or pod.ends_at:
            return done
        limiter = EvictionLimiter(self._records, self._settings, now)
        if reason := limiter.shortfall([eviction]):
            return replace(done, kind=EventKind.EVICTION_FAILED, reason=reason)
        if not self._budgets.allows_eviction(pod):
            failure = Failure("apiCallError", "it would violate the pod's disruption budget")
            return replace(done, kind=EventKind.EVICTION_FAILED, failure=failure)
        if limiter.applies(eviction):
            self._records = (*limiter.eviction_records, EvictionRecord(pod.uid, eviction.workload, pod.namespace, now))
        if not pod.traits.daemon:
            self.evictions[self._cloud.group_of(pod.node)] += 1
        self._cluster.terminate(pod, eviction.grace_seconds)
        return done
