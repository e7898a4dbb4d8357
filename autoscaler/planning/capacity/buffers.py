"""CapacityBuffers: how many pods of which shape each one keeps room for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from autoscaler.model.batch import (
    ACTIVE_ANNOTATION,
    BufferSize,
    CapacityBuffer,
    Condition,
    PodSource,
    ResourceQuota,
    SetStatus,
)
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod, Rank
from autoscaler.model.selectors import matches
from autoscaler.model.units import Resources
from autoscaler.model.windows import Schedule
from autoscaler.planning.capacity.virtual_pods import MAX_PODS, obstacles, status_write, virtual_pods
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.groups.peaks import UNMEASURED_LEAD_TIME, lead_time

READY = "ReadyForProvisioning"
_SOURCES = ("PodTemplate", "Deployment", "ReplicaSet", "StatefulSet", "ReplicationController", "Job")
_IS_READY = Condition(True, "AttributesSetSuccessfully", "ready")


class _RemainingQuota:
    """What is left of each namespace's ResourceQuotas. There is no point in keeping room for pods that they refuse."""

    def __init__(self, quotas: Iterable[ResourceQuota]) -> None:
        self._left: defaultdict[str, list[tuple[ResourceQuota, dict[str, int]]]] = defaultdict(list)
        for quota in quotas:
            self._left[quota.namespace].append((quota, dict(quota.left)))

    def take(self, pod_source: PodSource, wanted: int) -> tuple[int, list[str]]:
        """Reserves quota. Returns the number of pods allowed, and the quotas that allow fewer than are wanted."""
        pod = pod_source.pod
        quotas = [(one.name, left) for one, left in self._left[pod.namespace] if matches(one.scopes, pod_source.scopes)]
        short = {name: most for name, left in quotas if (most := _fitting(pod, left)) is not None and most < wanted}
        count = min(short.values(), default=wanted)
        for _, left in quotas:
            for resource in left:
                left[resource] -= count * pod.shape.request(resource)
        return count, sorted(short)


class Buffers:
    """Sizes each buffer from its spec or, if only pod injection is on, from the status that its controller wrote."""

    def __init__(self, context: PlanningContext) -> None:
        self._context = context
        self._controls = context.settings.capacity_buffer_controller_enabled
        self._injects = context.settings.capacity_buffer_pod_injection_enabled
        self._valid: list[tuple[CapacityBuffer, PodSource, BufferSize]] = []
        self._invalid: list[tuple[CapacityBuffer, str]] = []
        self._inactive: list[CapacityBuffer] = []
        self._bad_windows: dict[str, str] = {}
        """By uid: what is wrong with the window of a buffer that goes on keeping room."""
        self.next_change: float | None = None
        """When a buffer next starts or stops keeping room, by its time windows."""
        self._quota = _RemainingQuota(context.cluster.batch.resource_quotas.values())
        self._limited: dict[str, Condition] = {}
        for buffer in sorted(context.cluster.batch.buffers.values(), key=lambda one: (one.created, one.ref.key)):
            size_buffer = self._from_spec if self._controls else self._from_status
            try:
                if self._is_active(buffer):
                    self._valid.append((buffer, *size_buffer(buffer)))
                else:
                    self._inactive.append(buffer)
            except ValueError as error:
                self._invalid.append((buffer, str(error)))

    def pods(self) -> list[Pod]:
        if not (self._injects and self._valid):
            return []
        return self._context.memory.caches.buffer_pods.get(self._valid, self._expand)

    def conclude(self, unserved: Sequence[Verdict] | None) -> list[SetStatus]:
        """The status writes for the buffers. `unserved` is None if no estimate was made for their pods."""
        context, writes = self._context, []
        for buffer, _, buffer_size in self._valid:
            conditions = {READY: _IS_READY, "LimitedByQuotas": self._limited[buffer.ref.uid]} if self._controls else {}
            if self._injects and unserved is not None:
                why = obstacles(unserved, buffer.ref.uid)
                message = f"Some of its pods can get no node: {why}" if why else "Room is kept for all its pods"
                if mistake := self._bad_windows.get(buffer.ref.uid):
                    message += f". It stays active until this is corrected: {mistake}"
                conditions["Provisioning"] = Condition(True, "FakePodsInjected", message)
            new_size = buffer_size if self._controls and buffer_size != buffer.buffer_size else None
            writes += status_write(buffer, conditions, context.now, new_size)
        for buffer, mistake in self._invalid:
            conditions = {READY: Condition(False, "error", mistake)} if self._controls else {}
            if self._injects:
                conditions["Provisioning"] = Condition(False, "NotReadyForProvisioning", mistake)
            writes += status_write(buffer, conditions, context.now)
        for buffer in self._inactive if self._injects else ():
            message = f"It keeps room only for {buffer.active}"
            writes += status_write(buffer, {"Provisioning": Condition(False, "OutsideWindow", message)}, context.now)
        return writes

    def _is_active(self, buffer: CapacityBuffer) -> bool:
        """Whether the buffer's window is open, or opens so soon that its nodes must be asked for now."""
        if not buffer.active:
            return True
        try:
            opens, closes = Schedule.parse(buffer.active).next_period(self._context.now)
        except ValueError as error:
            mistake = f"annotation {ACTIVE_ANNOTATION}: {error}"
            # A slip of the keyboard in the middle of a peak must not free the buffer's nodes.
            if not buffer.status.holds("Provisioning"):
                raise ValueError(mistake) from error
            self._bad_windows[buffer.ref.uid] = mistake
            return True
        # The measured boot time changes as the buffer's nodes come, which must not stop a buffer that has begun.
        longest_lead = max(UNMEASURED_LEAD_TIME, 2 * self._lead_time)
        has_begun = buffer.status.holds("Provisioning") and opens - longest_lead <= self._context.now
        is_active = has_begun or opens - self._lead_time <= self._context.now
        change = closes if is_active else opens - self._lead_time
        self.next_change = min(change, self.next_change or change)
        return is_active

    @cached_property
    def _lead_time(self) -> float:
        """That of the slowest group, because any group may be chosen for a buffer."""
        return max((lead_time(self._context, group) for group in self._context.groups), default=UNMEASURED_LEAD_TIME)

    def _expand(self) -> list[Pod]:
        return [
            pod
            for buffer, pod_source, buffer_size in self._valid
            for pod in virtual_pods(buffer, [(pod_source.pod, buffer_size.replicas)], Rank.BUFFER)
        ]

    def _from_spec(self, buffer: CapacityBuffer) -> tuple[PodSource, BufferSize]:
        kind, key = buffer.source
        if kind not in _SOURCES:
            raise ValueError(f"{kind[:100]} is none of {', '.join(_SOURCES)}")
        pod_source = self._pod_source(kind, key)
        if "ResourceQuota" in self._context.snapshot.unlisted:
            raise ValueError("ResourceQuotas cannot be read")
        wanted = _bounded(_wanted(buffer, pod_source))
        count, quotas = self._quota.take(pod_source, wanted)
        message = f"{count} of its {wanted} pods fit in {', '.join(quotas)}" if quotas else "No ResourceQuota limits it"
        self._limited[buffer.ref.uid] = Condition(bool(quotas), "ResourceQuotasAllocated", message)
        if kind == "PodTemplate":
            return pod_source, BufferSize(count, key.partition("/")[2], pod_source.generation)
        return pod_source, BufferSize(count)

    def _from_status(self, buffer: CapacityBuffer) -> tuple[PodSource, BufferSize]:
        if not (buffer.status.holds(READY) and buffer.buffer_size):
            raise ValueError(f"no controller has marked it {READY}")
        pod_source = self._pod_source("PodTemplate", f"{buffer.ref.namespace}/{buffer.buffer_size.template}")
        return pod_source, BufferSize(_bounded(buffer.buffer_size.replicas))

    def _pod_source(self, kind: str, key: str) -> PodSource:
        if pod_source := self._context.cluster.batch.pod_sources.get((kind, key)):
            return pod_source
        problem = "cannot be read" if kind in self._context.snapshot.lagging else "does not exist"
        raise ValueError(f"{kind} {key} {problem}")


def _wanted(buffer: CapacityBuffer, pod_source: PodSource) -> int:
    asked = [] if buffer.replicas is None else [buffer.replicas]
    if buffer.percentage is not None:
        asked.append(-(-buffer.percentage * pod_source.replicas // 100))
    cap = _fitting(pod_source.pod, buffer.limits)
    if cap is not None:
        return min(cap, max(asked, default=cap))
    if buffer.limits:
        raise ValueError("its limits name no resource that its pods request")
    if not asked:
        raise ValueError("it needs replicas, a percentage or limits")
    return max(asked)


def _fitting(pod: Pod, room: Resources) -> int | None:
    """How many such pods fit. None if they request none of these resources."""
    return min((most // need for name, most in room.items() if (need := pod.shape.request(name))), default=None)


def _bounded(count: int) -> int:
    if not 0 <= count <= MAX_PODS:
        raise ValueError(f"it comes to {count} pods, and a buffer may have up to {MAX_PODS}")
    return count
