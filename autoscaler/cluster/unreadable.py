"""Stand-ins for objects that cannot be read, chosen so that they cause neither a scale-up nor a scale-down."""

import msgspec

from autoscaler.client.envelopes import decode_shallow
from autoscaler.cluster import wire
from autoscaler.cluster.pods import unreadable_pod
from autoscaler.model.pods import Pod
from autoscaler.model.workloads import DisruptionBudget


class _Place(wire.Wire, frozen=True):
    node_name: str = ""


class _Placed(wire.Wire, frozen=True):
    spec: _Place = _Place()


_placed = msgspec.json.Decoder(_Placed)


def node_of(kind: str, raw: bytes) -> str:
    return decode_shallow(_placed, raw).spec.node_name if kind == "Pod" else ""


def stand_in(kind: str, namespace: str, name: str, node: str) -> Pod | DisruptionBudget | None:
    if kind == "Pod":
        return unreadable_pod(namespace, name, node)
    return DisruptionBudget(namespace, name, (), 0) if kind == "PodDisruptionBudget" else None
