"""What a simulation is given: how demand changes, and how long things take."""

from typing import Any

from msgspec import Struct

from autoscaler.model.pods import Pod
from autoscaler.model.selectors import Selector


class Timings(Struct, frozen=True):
    """Times are in seconds."""

    boot: float = 90.0
    """From the request for a machine until its Node is ready."""
    unready: float = 18.0
    """The last part of `boot`, in which the Node has registered but is not ready."""
    pod_start: float = 1.0
    """From a pod's binding until it is ready."""
    pod_stop: float = 1.0
    """From a pod's deletion until it is gone, unless its grace period is shorter."""
    every_loop: bool = False
    """Whether to run even the loops of an idle cluster, and all those of a large and busy one."""


class Workload(Struct, frozen=True):
    """A Deployment, Rollout, StatefulSet, ReplicaSet, ReplicationController or Job."""

    template: Pod
    replicas: int | None
    """None leaves the count as it is."""
    rolls_out: bool = False
    """The template has changed, perhaps in a field that `template` does not show, such as an image."""
    recreates: bool = False
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"
    first_ordinal: int = 0
    in_order: bool = True
    """Whether a StatefulSet waits for each pod before it creates the next."""
    claim_templates: tuple[str, ...] = ()


class Budget(Struct, frozen=True):
    """The spec of a PodDisruptionBudget."""

    selector: Selector | None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class Change(Struct, frozen=True, gc=False):
    """From the time `at` on, an object is as `item` says. None deletes it."""

    at: float
    kind: str
    key: str
    item: Any


def scaled(amount: int | str, total: int, round_up: bool) -> int:
    """A count, or a percentage of `total` such as "25%"."""
    if isinstance(amount, int):
        return amount
    return (int(amount.removesuffix("%")) * total + (99 if round_up else 0)) // 100
