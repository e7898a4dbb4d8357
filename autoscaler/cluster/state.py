"""Applies changes to the model, and hands out snapshots. A snapshot copies only what has changed since the last."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from autoscaler.cluster.batch_state import BatchState
from autoscaler.cluster.capacity import ControllerWithTemplate
from autoscaler.cluster.daemon_sets import DaemonSets
from autoscaler.cluster.device_state import DeviceState
from autoscaler.cluster.kinds import Configuration
from autoscaler.model.groups import Pause
from autoscaler.model.pods import Owner, Pod, SchedulingStage, Shape
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP, ClusterSnapshot, NodeInfo
from autoscaler.model.storage import Storage
from autoscaler.model.workloads import Controller, PodCount

_CONTROLLERS = ("ReplicaSet", "StatefulSet", "ReplicationController", "Job")
_POD_SOURCES = ("PodTemplate", "Deployment")
_URGENT = ("Node", "ConfigMap")
_NO_PODS = PodCount()


class ClusterState:
    """Only one thread may use it. Keys are names, or namespace/name."""

    def __init__(self) -> None:
        self._tables: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._bound: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        self._pending: dict[str, Pod] = {}
        self._node_infos: dict[str, NodeInfo] = {}
        self._controllers: dict[Owner, Controller] = {}
        self._pod_counts: dict[Owner, PodCount] = {}
        self._shape_counts: dict[Shape, int] = {}
        self._changed_kinds: set[str] = set()
        self._changed_nodes: set[str] = set()
        self._copies: dict[str, dict[str, Any]] = {}
        self._batch = BatchState(self._tables)
        self._daemon_sets = DaemonSets()
        self._devices = DeviceState()
        self._unreadable_devices = ""
        self._last = ClusterSnapshot()

    def replace(self, kind: str, items: Mapping[str, Any]) -> bool:
        gone = [(key, None) for key in self._tables[kind] if key not in items]
        urgent = [self.put(kind, key, item) for key, item in (*gone, *items.items())]
        return any(urgent)

    def put(self, kind: str, key: str, item: Any) -> bool:
        """Store an object, or with None forget it. Returns whether that may call for a scale-up at once."""
        table = self._tables[kind]
        old = table.get(key)
        if item == old:
            return False
        if item is None:
            del table[key]
        else:
            table[key] = item
        self._changed_kinds.add(kind)
        if kind == "Pod":
            return self._put_pod(key, old, item)
        if kind == "Node":
            self._changed_nodes.add(key)
        elif kind == "ResourceSlice":
            self._devices.put_slice(key, old, item)
        elif kind == "ResourceClaim":
            self._devices.put_claim(old, item)
        elif kind in _CONTROLLERS:
            return self._put_controller(kind, key, old, item)
        elif kind in _POD_SOURCES:
            return self._batch.put_pod_source(kind, key, item)
        if (urgent := self._batch.is_urgent(kind, old, item)) is not None:
            return urgent
        return kind in _URGENT or (bool(self._pending) and kind != "PodDisruptionBudget")

    def set_unreadable_devices(self, kind: str) -> None:
        """Name a kind that claims cannot be simulated without and that cannot be listed, or pass "" for none."""
        if kind != self._unreadable_devices:
            self._unreadable_devices = kind
            self._changed_kinds.add("ResourceClaim")

    def snapshot(self) -> ClusterSnapshot:
        if not self._changed_kinds:
            return self._last
        last, changed = self._last, self._changed_kinds
        self._changed_nodes |= self._devices.rebuild_pools()
        # A set's order differs from one process to the next, and the order of nodes breaks ties.
        for name in sorted(self._changed_nodes):
            if node := self._tables["Node"].get(name):
                if devices := self._devices.devices_of(name):
                    node = replace(node, devices=devices)
                self._node_infos[name] = NodeInfo.of(node, self._bound.get(name, {}).values())
            else:
                self._node_infos.pop(name, None)
        configuration: dict[str, Configuration] = {
            key.partition("/")[2]: one for key, one in self._tables["ConfigMap"].items()
        }
        priorities = configuration.get(PRIORITY_CONFIG_MAP)
        self._last = ClusterSnapshot(
            node_infos=dict(self._node_infos) if self._changed_nodes else last.node_infos,
            pending=dict(self._pending) if "Pod" in changed else last.pending,
            daemons=self._daemon_sets.expected_pods(self._copy("DaemonSet")),
            controllers=dict(self._controllers) if changed.intersection(_CONTROLLERS) else last.controllers,
            pod_counts=dict(self._pod_counts) if "Pod" in changed else last.pod_counts,
            shape_counts=dict(self._shape_counts) if "Pod" in changed else last.shape_counts,
            budgets=self._copy("PodDisruptionBudget"),
            namespaces=self._copy("Namespace"),
            storage=Storage(
                claims=self._copy("PersistentVolumeClaim"),
                volumes=self._copy("PersistentVolume"),
                classes=self._copy("StorageClass"),
                capacities=self._copy("CSIStorageCapacity"),
                attachments=self._copy("VolumeAttachment"),
                drivers=self._copy("CSIDriver"),
                attach_limits=self._copy("CSINode"),
            ),
            priorities=priorities.priorities if priorities else None,
            pause=next((one.pause for one in configuration.values() if one.pause), Pause.NONE),
            revision=last.revision + 1,
            batch=self._batch.snapshot(last.batch, self._copy),
            orphans={
                key: pod for name in self._bound.keys() - self._node_infos for key, pod in self._bound[name].items()
            },
            dynamic_resources=self._devices.snapshot(self._copy, self._unreadable_devices),
        )
        self._changed_kinds, self._changed_nodes = set(), set()
        return self._last

    def _copy(self, kind: str) -> dict[str, Any]:
        if kind in self._changed_kinds or kind not in self._copies:
            self._copies[kind] = dict(self._tables[kind])
        return self._copies[kind]

    def _put_controller(
        self,
        kind: str,
        key: str,
        old: Controller | ControllerWithTemplate | None,
        new: Controller | ControllerWithTemplate | None,
    ) -> bool:
        before, after = (one.controller if isinstance(one, ControllerWithTemplate) else one for one in (old, new))
        if before:
            del self._controllers[before.owner]
        if after:
            self._controllers[after.owner] = after
        pod_source = new.pod_source if isinstance(new, ControllerWithTemplate) else None
        return self._batch.put_pod_source(kind, key, pod_source)

    def _put_pod(self, key: str, old: Pod | None, new: Pod | None) -> bool:
        if old:
            self._count(old, -1)
            del (self._bound[old.node] if old.node else self._pending)[key]
            if old.node and not self._bound[old.node]:
                del self._bound[old.node]
        if new:
            self._count(new, 1)
            (self._bound[new.node] if new.node else self._pending)[key] = new
        self._daemon_sets.put_pod(key, old, new)
        self._changed_nodes.update(pod.node for pod in (old, new) if pod and pod.node)
        return any(pod and pod.stage is SchedulingStage.UNSCHEDULABLE for pod in (old, new))

    def _count(self, pod: Pod, step: int) -> None:
        self._batch.count(pod, step)
        if not (pod.ends_at or pod.stays_with_node or pod.resource_claims):
            if count := self._shape_counts.get(pod.shape, 0) + step:
                self._shape_counts[pod.shape] = count
            else:
                del self._shape_counts[pod.shape]
        if pod.owner and not pod.ends_at:
            before = self._pod_counts.get(pod.owner, _NO_PODS)
            if before.live + step:
                self._pod_counts[pod.owner] = PodCount(before.live + step, before.ready + step * pod.ready)
            else:
                del self._pod_counts[pod.owner]
