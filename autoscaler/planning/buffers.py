"""CapacityBuffers: how many pods of which shape each one keeps room for."""

from collections.abc import Sequence

from msgspec.structs import replace

from autoscaler.model.batch import Buffer, Condition, Extent, Mould, SetStatus
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod, Rank
from autoscaler.planning.memos import memoized
from autoscaler.planning.scene import Scene
from autoscaler.planning.virtual import MOST_PODS, obstacles, status_write, virtual_pods

READY = "ReadyForProvisioning"
_SOURCES = ("PodTemplate", "Deployment", "ReplicaSet", "StatefulSet", "ReplicationController", "Job")


class Buffers:
    """With injection alone, another controller works out each status, and that is what counts."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._controls = scene.settings.capacity_buffer_controller_enabled
        self._injects = scene.settings.capacity_buffer_pod_injection_enabled
        self._sound: list[tuple[Buffer, Mould, Extent]] = []
        self._unsound: list[tuple[Buffer, str]] = []
        for buffer in scene.cluster.batch.buffers.values():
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
            said = {READY: Condition(True, "AttributesSetSuccessfully", "ready")} if self._controls else {}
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
        asked = [] if buffer.replicas is None else [buffer.replicas]
        if buffer.percentage is not None:
            asked.append(-(-buffer.percentage * mould.replicas // 100))
        shape = mould.pod.shape
        caps = [most // need for name, most in buffer.limits.items() if (need := shape.request(name))]
        if not (asked or caps):
            raise ValueError("it needs replicas, a percentage, or a limit on a resource that its pods request")
        extent = _bounded(Extent(min([max(asked), *caps] if asked else caps)))
        if kind == "PodTemplate":
            extent = replace(extent, template=key.partition("/")[2], template_generation=mould.generation)
        return mould, extent

    def _from_status(self, buffer: Buffer) -> tuple[Mould, Extent]:
        if not (buffer.status.holds(READY) and buffer.extent):
            raise ValueError(f"no controller has marked it {READY}")
        return self._mould("PodTemplate", f"{buffer.ref.namespace}/{buffer.extent.template}"), _bounded(buffer.extent)

    def _mould(self, kind: str, key: str) -> Mould:
        if mould := self._scene.cluster.batch.moulds.get((kind, key)):
            return mould
        raise ValueError(
            f"{kind} {key} {'cannot be read' if kind in self._scene.snapshot.lagging else 'does not exist'}"
        )


def _bounded(extent: Extent) -> Extent:
    if not 0 <= extent.replicas <= MOST_PODS:
        raise ValueError(f"it comes to {extent.replicas} pods, and a buffer may have up to {MOST_PODS}")
    return extent
