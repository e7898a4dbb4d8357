"""Nodes that are to be replaced, and how far each replacement has got."""

from collections.abc import Mapping
from enum import StrEnum

from autoscaler.model.pods import Owner
from autoscaler.model.reasons import Reason
from autoscaler.model.value import Value

REPLACE_ANNOTATION = "nodetide.io/replace"


class Cause(StrEnum):
    """Why a node is replaced, with the most urgent cause first."""

    INTERRUPTED = "interrupted"
    REQUESTED = "requested"
    DRIFTED = "drifted"
    EXPIRED = "expired"
    CONSOLIDATED = "consolidated"


LIFECYCLE_CAUSES = frozenset({Cause.REQUESTED, Cause.DRIFTED, Cause.EXPIRED})
"""The causes for which a node gets a successor from its own group, whatever that costs."""

_PHRASES = {
    Cause.INTERRUPTED: "because its cloud is about to end it",
    Cause.REQUESTED: f"on request, by its annotation {REPLACE_ANNOTATION}",
    Cause.DRIFTED: "because it differs from its group",
    Cause.EXPIRED: "at its maximum age",
    Cause.CONSOLIDATED: "to save money",
}


class Due(Value, frozen=True):
    """Why a node is due for replacement."""

    cause: Cause
    detail: str = ""
    """How a drifted node differs from its group, or an interrupted node's notice."""
    at: float = 0.0
    """When the node reaches, or reached, its maximum age. Zero for other causes."""

    def __str__(self) -> str:
        """Completes "due for replacement"."""
        return f"{_PHRASES[self.cause]} ({self.detail})" if self.detail else _PHRASES[self.cause]


class Replacement(Value, frozen=True):
    """`nodes` are drained once their pods have room, on other nodes or on those that were added to `groups`."""

    nodes: tuple[str, ...]
    groups: tuple[str, ...]
    since: float
    cause: Cause = Cause.CONSOLIDATED
    queued: bool = False
    """The consolidation is planned and waits for its turn. `groups` are those that it expects to grow."""


class WatchedCount(Value, frozen=True):
    """A number of pods, and when it was last seen to change."""

    count: int
    changed_at: float


class Churn(Value, frozen=True):
    """What the consolidation searches have seen of pods coming and going."""

    pods: Mapping[str, WatchedCount] = {}
    """By node."""
    replicas: Mapping[Owner, WatchedCount] = {}
    """By ReplicaSet."""


class Review(Value, frozen=True):
    """The last run of a search that is too slow for every loop, and the reasons that it gave."""

    at: float = 0.0
    inputs: object = None
    """What the search read. If that changes, it is worth another run."""
    reasons: Mapping[str, Reason] = {}
    refused_at: Mapping[str, float] = {}
