"""Whether a node may be removed. The scan for unneeded nodes, removal selection and consolidation all ask here."""

import copy
from collections.abc import Sequence
from functools import cached_property

from autoscaler.model.devices import is_gpu
from autoscaler.model.groups import InstanceState
from autoscaler.model.memory import RemovalStep
from autoscaler.model.nodes import AVOID_TAINT, CANDIDATE_TAINT, DELETION_TAINT, UPSTREAM
from autoscaler.model.plan import GroupState
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import NodeInfo, total_requests
from autoscaler.model.units import CPU, GPU_RESOURCES, MEMORY
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.groups.limits import SizeLimits
from autoscaler.planning.placement.pending_pods import PendingPods
from autoscaler.planning.placement.relocation import Relocation
from autoscaler.planning.scaledown.drain_rules import DrainRules
from autoscaler.planning.scaledown.eviction_limiter import EvictionLimiter
from autoscaler.scheduling.devices.usage import device_utilization

DISABLED = f"{UPSTREAM}scale-down-disabled"
_KINDS_THAT_HOLD_ROOM = ("CapacityBuffer", "ProvisioningRequest", "PodTemplate", "Deployment", "ResourceQuota")


class Eligibility:
    def __init__(self, context: PlanningContext, pending: PendingPods) -> None:
        self.context, self._pending = context, pending
        self.rules = DrainRules(context)
        enabled = context.settings.scale_down_enabled
        self.switched_off = None if enabled else Reason(ReasonCode.SCALE_DOWN_OFF, "--scale-down-enabled=false")

    def in_context(self, context: PlanningContext) -> "Eligibility":
        """A copy for the next step. It shares the simulation and the eviction limiter, so no room is counted twice."""
        following = copy.copy(self)
        following.context = context
        return following

    @property
    def why_all_stay(self) -> Reason | None:
        # Until buffers and ProvisioningRequests have been listed, any empty node may be reserved for one.
        unlisted = self.context.snapshot.unlisted.intersection(_KINDS_THAT_HOLD_ROOM)
        not_listed = Reason(ReasonCode.OUT_OF_REACH, f"the list of {min(unlisted)}s") if unlisted else None
        return self.switched_off or self.context.halted or not_listed

    @cached_property
    def relocation(self) -> Relocation:
        return Relocation(self.context, self._pending)

    @cached_property
    def eviction_limiter(self) -> EvictionLimiter:
        """The eviction limiter, with the remaining evictions of the drains in progress already reserved."""
        context = self.context
        eviction_limiter = EvictionLimiter(context.snapshot.activity.eviction_records, context.settings, context.now)
        recorded = {record.pod for record in eviction_limiter.eviction_records}
        for removal in context.memory.progress.removals.values():
            if removal.step is not RemovalStep.RELEASING and (info := context.cluster.node_infos.get(removal.node)):
                counted = removal.evicted & recorded
                pods = [pod for pod in self.rules.pods_to_drain(info) if pod.uid not in counted]
                eviction_limiter.reserve(self.rules.evictions(pods))
        return eviction_limiter

    @property
    def being_replaced(self) -> set[str]:
        """The nodes whose replacement has started."""
        return {name for one in self.context.memory.durable.replacements if not one.queued for name in one.nodes}

    @cached_property
    def wrongly_tainted(self) -> set[str]:
        """The due nodes that have yet to get their soft taint, and those meant for their pods that still have one."""
        context, progress = self.context, self.context.memory.progress
        found = set()
        for name in context.usable - progress.removals.keys() if context.settings.max_bulk_soft_taint_count else ():
            node = context.cluster.node_infos[name].node
            is_avoided = bool(node.taint(AVOID_TAINT) or node.taint(CANDIDATE_TAINT))
            is_due = name in progress.due
            if (is_due and not is_avoided) or (is_avoided and not is_due and self.relocation.guest(name)):
                found.add(name)
        return found

    def floors(self, with_replacements: bool = True) -> SizeLimits:
        """The size limits, with the nodes that are being removed or replaced already subtracted."""
        context, limits = self.context, SizeLimits(self.context)
        node_infos = context.cluster.node_infos
        limits.discount(node_infos[name].node for state in context.groups.values() for name in state.deleting)
        for name, removal in context.memory.progress.removals.items():
            state = context.group_of.get(name)
            if state and removal.step is not RemovalStep.RELEASING and name not in state.deleting:
                limits.take(state, node_infos[name].node)
        for name in self.being_replaced - context.memory.progress.removals.keys() if with_replacements else ():
            if state := context.group_of.get(name):
                limits.take(state, node_infos[name].node)
        return limits

    def exclusion(self, info: NodeInfo) -> Reason | None:
        """Why the node is excluded from scale-down, whatever pods it has."""
        context, node = self.context, info.node
        state = context.group_of.get(node.name)
        if state is None:
            return Reason(ReasonCode.UNMANAGED)
        if node.deleting or state.members[node.name].state is InstanceState.DELETING:
            return Reason(ReasonCode.LEAVING, "its machine is being deleted")
        if node.annotations.get(DISABLED, "false").strip().lower() != "false":
            return Reason(ReasonCode.SCALE_DOWN_OFF, f"its annotation {DISABLED}")
        if node.name in state.starting:
            return Reason(ReasonCode.STARTING)
        if not context.settings.scale_down_unready_enabled and node.name in state.unready:
            return Reason(ReasonCode.SCALE_DOWN_OFF, "--scale-down-unready-enabled=false")
        return context.pause_of(state.group)

    def is_marked_for_removal(self, info: NodeInfo) -> bool:
        return info.node.name in self.context.memory.progress.removals or info.node.taint(DELETION_TAINT) is not None

    def utilization(self, info: NodeInfo, state: GroupState) -> tuple[float, str, float]:
        """The node's highest utilization, the resource that has it, and the threshold that applies."""
        context, allocatable = self.context, info.node.allocatable
        own = state.group.options.ignore_daemonsets_utilization
        no_daemons = context.settings.ignore_daemonsets_utilization if own is None else own
        no_mirrors = context.settings.ignore_mirror_pods_utilization
        has_expendable = info.lowest_priority < context.settings.expendable_pods_priority_cutoff
        uncounted = total_requests(filter(self._is_uncounted, info.pods)) if info.ending or has_expendable else {}
        ignored: dict[str, int] = {}
        if no_daemons or no_mirrors:
            node_pods = (p for p in info.pods if (no_daemons and p.traits.daemon) or (no_mirrors and p.traits.mirror))
            ignored = total_requests(pod for pod in node_pods if not self._is_uncounted(pod))
        gpus = [name for name in GPU_RESOURCES if allocatable.get(name)]
        if info.node.devices and not gpus:
            by_driver = device_utilization(info.node, context.cluster.dynamic_resources, info.pods)
            if claimed := [(by_driver[one.driver], one.driver) for one in info.node.devices if is_gpu(one)]:
                return *max(claimed), context.option(state.group, "scale_down_gpu_utilization_threshold")
        share, resource = max(
            (
                (info.requested.get(name, 0) - ignored.get(name, 0) - uncounted.get(name, 0))
                / max(1, allocatable.get(name, 0) - ignored.get(name, 0)),
                name,
            )
            for name in gpus or (CPU, MEMORY)
        )
        option = "scale_down_gpu_utilization_threshold" if gpus else "scale_down_utilization_threshold"
        return share, resource, context.option(state.group, option)

    def _is_uncounted(self, pod: Pod) -> bool:
        """Stuck and expendable pods need no room elsewhere, so utilization leaves them out."""
        return self.rules.is_stuck(pod) or self.context.is_expendable(pod)

    def in_use(self, info: NodeInfo, state: GroupState) -> Reason | None:
        """Keeps a node whose utilization is over the threshold."""
        share, resource, threshold = self.utilization(info, state)
        if share <= threshold:
            return None
        return Reason(ReasonCode.UTILIZED, resource, threshold, round(share, 3))

    def blocker(self, info: NodeInfo) -> Reason | None:
        """Why the node's pods block its removal for the long term. See `obstacle` for passing causes."""
        namespace, _, name = self.context.snapshot.own_pod.partition("/")
        pods = self.rules.pods_to_drain(info)
        if name and any(pod.name == name and pod.namespace == namespace for pod in pods):
            return Reason(ReasonCode.OWN_POD, self.context.snapshot.own_pod)
        if reason := self.rules.blocker(info) or self._returning_pod(pods):
            return reason
        reason = self.shortfall(pods)
        return reason if reason and reason.why is ReasonCode.OVER_ALLOWANCE else None

    def _returning_pod(self, pods: Sequence[Pod]) -> Reason | None:
        held = self.context.memory.progress.returning_pods
        for pod in pods:
            if pod.uid in held:
                return Reason(ReasonCode.CAME_BACK, pod.key, until=held[pod.uid])
        return None

    def shortfall(self, pods: Sequence[Pod]) -> Reason | None:
        """The eviction limit that keeps these pods from all being evicted now."""
        settings = self.context.settings
        limited = settings.max_evictions_per_workload or settings.max_evictions_per_namespace is not None
        if limited or any(pod.traits.max_evictions for pod in pods):
            return self.eviction_limiter.shortfall(self.rules.evictions(pods))
        return None

    def hold(self, info: NodeInfo, state: GroupState) -> Reason | None:
        """Why the provider could not remove exactly this node just now."""
        instance, text = state.members[info.node.name], state.group.removal_hold
        if not (instance.replaceable and info.node.name in state.unready):
            text = text or instance.removal_hold
        return Reason(ReasonCode.GROUP_HOLD, text) if text else None

    def obstacle(self, info: NodeInfo, state: GroupState) -> Reason | None:
        """Why the node's removal cannot start for now. The cause may be another removal."""
        return self.hold(info, state) or self.rules.obstacle(self.rules.pods_to_drain(info))
