"""CapacityBuffers: how many pods of which shape each one keeps room for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from autoscaler.model.batch import Buffer, Condition, Extent, Mould, ResourceQuota, SetStatus
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod, Rank
from autoscaler.model.selectors import matches
from autoscaler.model.units import Resources
from autoscaler.planning.memos import memoized
from autoscaler.planning.scene import Scene
from autoscaler.planning.virtual import MOST_PODS, obstacles, status_write, virtual_pods

READY = "ReadyForProvisioning"
_SOURCES = ("PodTemplate", "Deployment", "ReplicaSet", "StatefulSet", "ReplicationController", "Job")
_IS_READY = Condition(True, "AttributesSetSuccessfully", "ready")


class _Rations:
    """What each namespace's ResourceQuotas leave. Room for pods that they would refuse is of no use."""

    def __init__(self, quotas: Iterable[ResourceQuota]) -> None:
        self._left: defaultdict[str, list[tuple[ResourceQuota, dict[str, int]]]] = defaultdict(list)
        for quota in quotas:
            self._left[quota.namespace].append((quota, dict(quota.left)))

    def take(self, mould: Mould, wanted: int) -> tuple[int, list[str]]:
        """How many pods may be had, and the names of the quotas that allow fewer than are wanted."""
        pod = mould.pod
        quotas = [(one.name, left) for one, left in self._left[pod.namespace] if matches(one.scopes, mould.scopes)]
        short = {name: most for name, left in quotas if (most := _fitting(pod, left)) is not None and most < wanted}
        count = min(short.values(), default=wanted)
        for _, left in quotas:
            for resource in left:
                left[resource] -= count * pod.shape.request(resource)
        return count, sorted(short)


class Buffers:
    """With injection alone, another controller works out each status, and that is what counts."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._controls = scene.settings.capacity_buffer_controller_enabled
        self._injects = scene.settings.capacity_buffer_pod_injection_enabled
        self._sound: list[tuple[Buffer, Mould, Extent]] = []
        self._unsound: list[tuple[Buffer, str]] = []
        self._rations = _Rations(scene.cluster.batch.resource_quotas.values())
        self._limited: dict[str, Condition] = {}
        for buffer in sorted(scene.cluster.batch.buffers.values(), key=lambda one: (one.created, one.ref.key)):
            try:
                self._sound.append((buffer, *(self._from_spec if self._controls else self._from_status)(buffer)))
            except ValueError as error:
                self._unsound.append((buffer, str(error)))

    def pods(self) -> list[Pod]:
        if not (self._injects and self._sound):
            return []
        return memoized(self._scene, "buffer pods", self._sound, self._expand)

    def conclude(self, unserved: Sequence[Verdict] | None) -> list[SetStatus]:
        """`unserved` is None if the pods were not sized."""
        scene, writes = self._scene, []
        for buffer, _, extent in self._sound:
            said = {READY: _IS_READY, "LimitedByQuotas": self._limited[buffer.ref.uid]} if self._controls else {}
            if self._injects and unserved is not None:
                why = obstacles(unserved, buffer.ref.uid)
                message = f"Some of its pods can get no node: {why}" if why else "Room is kept for all its pods"
                said["Provisioning"] = Condition(True, "FakePodsInjected", message)
            writes += status_write(
                buffer, said, scene.now, extent if self._controls and extent != buffer.extent else None
            )
        for buffer, mistake in self._unsound:
            said = {READY: Condition(False, "error", mistake)} if self._controls else {}
            if self._injects:
                said["Provisioning"] = Condition(False, "NotReadyForProvisioning", mistake)
            writes += status_write(buffer, said, scene.now)
        return writes

    def _expand(self) -> list[Pod]:
        return [
            pod
            for buffer, mould, extent in self._sound
            for pod in virtual_pods(buffer, [(mould.pod, extent.replicas)], Rank.BUFFER)
        ]

    def _from_spec(self, buffer: Buffer) -> tuple[Mould, Extent]:
        kind, key = buffer.source
        if kind not in _SOURCES:
            raise ValueError(f"{kind[:100]} is none of {', '.join(_SOURCES)}")
        mould = self._mould(kind, key)
        if "ResourceQuota" in self._scene.snapshot.unlisted:
            raise ValueError("ResourceQuotas cannot be read")
        wanted = _bounded(_wanted(buffer, mould))
        count, quotas = self._rations.take(mould, wanted)
        message = f"{count} of its {wanted} pods fit in {', '.join(quotas)}" if quotas else "No ResourceQuota limits it"
        self._limited[buffer.ref.uid] = Condition(bool(quotas), "ResourceQuotasAllocated", message)
        if kind == "PodTemplate":
            return mould, Extent(count, key.partition("/")[2], mould.generation)
        return mould, Extent(count)

    def _from_status(self, buffer: Buffer) -> tuple[Mould, Extent]:
        if not (buffer.status.holds(READY) and buffer.extent):
            raise ValueError(f"no controller has marked it {READY}")
        mould = self._mould("PodTemplate", f"{buffer.ref.namespace}/{buffer.extent.template}")
        return mould, Extent(_bounded(buffer.extent.replicas))

    def _mould(self, kind: str, key: str) -> Mould:
        if mould := self._scene.cluster.batch.moulds.get((kind, key)):
            return mould
        raise ValueError(
            f"{kind} {key} {'cannot be read' if kind in self._scene.snapshot.lagging else 'does not exist'}"
        )


def _wanted(buffer: Buffer, mould: Mould) -> int:
    asked = [] if buffer.replicas is None else [buffer.replicas]
    if buffer.percentage is not None:
        asked.append(-(-buffer.percentage * mould.replicas // 100))
    cap = _fitting(mould.pod, buffer.limits)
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
    if not 0 <= count <= MOST_PODS:
        raise ValueError(f"it comes to {count} pods, and a buffer may have up to {MOST_PODS}")
    return count
