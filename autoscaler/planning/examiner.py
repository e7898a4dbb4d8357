"""Whether one node could go. The search for unneeded nodes, the start of a removal and consolidation all ask here."""

from collections.abc import Sequence
from functools import cached_property

from autoscaler.model.groups import InstanceState
from autoscaler.model.memory import Step
from autoscaler.model.nodes import HARD_TAINT, UPSTREAM
from autoscaler.model.plan import GroupState
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import Host, total_requests
from autoscaler.model.units import CPU, GPU_RESOURCES, MEMORY
from autoscaler.planning.allowances import Allowances
from autoscaler.planning.blockers import PodRules
from autoscaler.planning.limits import Limits
from autoscaler.planning.pending import Pending
from autoscaler.planning.relocation import Relocation
from autoscaler.planning.scene import Scene

DISABLED = f"{UPSTREAM}scale-down-disabled"


class Examiner:
    def __init__(self, scene: Scene, pending: Pending) -> None:
        self.scene, self._pending = scene, pending
        self.rules = PodRules(scene)
        enabled = scene.settings.scale_down_enabled
        self.switched_off = None if enabled else Reason(Why.SCALE_DOWN_OFF, "--scale-down-enabled=false")

    @cached_property
    def relocation(self) -> Relocation:
        return Relocation(self.scene, self._pending)

    @cached_property
    def allowances(self) -> Allowances:
        """With the evictions reserved that drains under way have yet to make."""
        scene = self.scene
        allowances = Allowances(scene.snapshot.activity.charges, scene.settings, scene.now)
        charged = {charge.pod for charge in allowances.charges}
        for removal in scene.memory.removals.values():
            if removal.step is not Step.RELEASING and (host := scene.cluster.hosts.get(removal.node)):
                pods = [
                    pod for pod in self.rules.occupants(host) if not (pod.uid in removal.evicted and pod.uid in charged)
                ]
                allowances.reserve(self.rules.evictions(pods))
        return allowances

    def floors(self) -> Limits:
        """With the nodes taken off that are on their way out."""
        scene, limits = self.scene, Limits(self.scene)
        hosts = scene.cluster.hosts
        limits.discount(hosts[name].node for state in scene.groups.values() for name in state.deleting)
        for name, removal in scene.memory.removals.items():
            state = scene.group_of.get(name)
            if state and removal.step is not Step.RELEASING and name not in state.deleting:
                limits.take(state, hosts[name].node)
        return limits

    def exclusion(self, host: Host) -> Reason | None:
        """What rules a node out, whatever its pods are."""
        scene, node = self.scene, host.node
        state = scene.group_of.get(node.name)
        if state is None:
            return Reason(Why.UNMANAGED)
        if node.deleting or state.members[node.name].state is InstanceState.DELETING:
            return Reason(Why.LEAVING, "its machine is being deleted")
        if node.annotations.get(DISABLED, "false").strip().lower() != "false":
            return Reason(Why.SCALE_DOWN_OFF, f"its annotation {DISABLED}")
        if node.name in state.starting:
            return Reason(Why.STARTING)
        if not scene.settings.scale_down_unready_enabled and node.name in state.unready:
            return Reason(Why.SCALE_DOWN_OFF, "--scale-down-unready-enabled=false")
        return scene.pause_of(state.group)

    def is_marked_for_removal(self, host: Host) -> bool:
        return host.node.name in self.scene.memory.removals or host.node.taint(HARD_TAINT) is not None

    def utilization(self, host: Host, state: GroupState) -> tuple[float, str, float]:
        """The highest requested share, of which resource, and the threshold for it."""
        scene, allocatable = self.scene, host.node.allocatable
        own = state.group.options.ignore_daemonsets_utilization
        no_daemons = scene.settings.ignore_daemonsets_utilization if own is None else own
        no_mirrors = scene.settings.ignore_mirror_pods_utilization
        has_expendable = host.lowest_priority < scene.settings.expendable_pods_priority_cutoff
        void = total_requests(filter(self._is_void, host.pods)) if host.ending or has_expendable else {}
        ignored: dict[str, int] = {}
        if no_daemons or no_mirrors:
            fixtures = (p for p in host.pods if (no_daemons and p.traits.daemon) or (no_mirrors and p.traits.mirror))
            ignored = total_requests(pod for pod in fixtures if not self._is_void(pod))
        gpus = [name for name in GPU_RESOURCES if allocatable.get(name)]
        share, resource = max(
            (
                (host.requested.get(name, 0) - ignored.get(name, 0) - void.get(name, 0))
                / max(1, allocatable.get(name, 0) - ignored.get(name, 0)),
                name,
            )
            for name in gpus or (CPU, MEMORY)
        )
        option = "scale_down_gpu_utilization_threshold" if gpus else "scale_down_utilization_threshold"
        return share, resource, scene.option(state.group, option)

    def _is_void(self, pod: Pod) -> bool:
        return self.rules.is_stuck(pod) or self.scene.is_expendable(pod)

    def in_use(self, host: Host, state: GroupState) -> Reason | None:
        """The threshold does not hold a node that is being replaced."""
        share, resource, threshold = self.utilization(host, state)
        replacement = self.scene.memory.replacement
        if share <= threshold or (replacement and host.node.name in replacement.nodes):
            return None
        return Reason(Why.UTILIZED, resource, threshold, round(share, 3))

    def blocker(self, host: Host) -> Reason | None:
        """What its pods hold against its removal, other than for the moment."""
        namespace, _, name = self.scene.snapshot.own_pod.partition("/")
        pods = self.rules.occupants(host)
        if name and any(pod.name == name and pod.namespace == namespace for pod in pods):
            return Reason(Why.OWN_POD, self.scene.snapshot.own_pod)
        if reason := self.rules.blocker(host) or self._intruder(pods):
            return reason
        reason = self.shortfall(pods)
        return reason if reason and reason.why is Why.OVER_ALLOWANCE else None

    def _intruder(self, pods: Sequence[Pod]) -> Reason | None:
        held = self.scene.memory.intruders
        return next((Reason(Why.CAME_BACK, pod.key, until=held[pod.uid]) for pod in pods if pod.uid in held), None)

    def shortfall(self, pods: Sequence[Pod]) -> Reason | None:
        """The eviction limit that keeps these pods from all going now."""
        settings = self.scene.settings
        limited = settings.max_evictions_per_workload or settings.max_evictions_per_namespace is not None
        if limited or any(pod.traits.max_evictions for pod in pods):
            return self.allowances.shortfall(self.rules.evictions(pods))
        return None

    def hold(self, host: Host, state: GroupState) -> Reason | None:
        """Why the provider could not remove exactly this node just now."""
        instance, text = state.members[host.node.name], state.group.removal_hold
        if not (instance.replaceable and host.node.name in state.unready):
            text = text or instance.removal_hold
        return Reason(Why.GROUP_HOLD, text) if text else None

    def obstacle(self, host: Host, state: GroupState) -> Reason | None:
        """What keeps its removal from starting just now. Another removal can be the cause."""
        return self.hold(host, state) or self.rules.obstacle(self.rules.occupants(host))
