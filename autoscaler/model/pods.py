"""Pods. What many pods have in common is held once and shared: their shape, identity, traits and owner."""

from collections.abc import Mapping
from enum import IntEnum, StrEnum
from weakref import WeakValueDictionary

from autoscaler.model.devices import PodClaim
from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.nodes import Node, Taint
from autoscaler.model.selectors import EVERYWHERE, NodeTerms, Requirement, Selector, matches
from autoscaler.model.storage import Claim, VolumeId
from autoscaler.model.value import Value

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            # Unlike a label's value, a taint's is no number if it has a leading zero.
            padded = taint.value.startswith("0") and taint.value != "0"
            return not padded and Requirement(taint.key, self.operator, (self.value,)).admits(taint.value)
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


def repels(taint: Taint, tolerations: tuple[Toleration, ...]) -> bool:
    return taint.effect != "PreferNoSchedule" and not any(one.tolerates(taint) for one in tolerations)


class AffinityTerm(Value, frozen=True, cache_hash=True):
    topology_key: str
    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None

    @property
    def scope(self) -> tuple[str, ...] | None:
        """The namespaces that the term selects in. None if a namespace selector may add others."""
        return self.namespaces if self.namespace_selector is None else None


class Spread(Value, frozen=True):
    topology_key: str
    selector: Selector | None
    max_skew: int = 1
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


class Preferences(Value, frozen=True):
    """The soft rules of a pod. They rank the nodes that it fits, and never keep it off one."""

    nodes: tuple[tuple[int, Selector], ...] = ()
    """Preferred node affinity, with each term's weight."""
    pods: tuple[tuple[int, AffinityTerm], ...] = ()
    """Preferred pod affinity, and with negative weights anti-affinity."""
    spread: tuple[Spread, ...] = ()
    """Constraints with `whenUnsatisfiable: ScheduleAnyway`."""


class HostPort(Value, frozen=True):
    port: int
    protocol: str = "TCP"
    ip: str = "0.0.0.0"


class Disk(Value, frozen=True):
    """A disk named in the pod's own spec. Two pods on a node may use it only if it is shareable for both."""

    id: str
    shareable: bool
    attachment: VolumeId | None = None
    """Set if a CSI driver attaches it."""


class Shape(Value, frozen=True, cache_hash=True, weakref=True, gc=True):
    """Everything in a pod's spec that decides which nodes the pod fits."""

    requests: tuple[tuple[str, int], ...]
    """The effective, non-zero resource requests. They include 1 of the `pods` resource."""
    node_terms: NodeTerms = EVERYWHERE
    """The node selector and the required node affinity together."""
    tolerations: tuple[Toleration, ...] = ()
    ports: tuple[HostPort, ...] = ()
    affinity: tuple[AffinityTerm, ...] = ()
    anti_affinity: tuple[AffinityTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    disks: tuple[Disk, ...] = ()
    priority: int | None = None
    preempts: bool = True
    unmodelled: str = ""
    """The name of a feature that the pod uses and that we cannot simulate, if any."""
    preferences: Preferences | None = None

    def request(self, resource: str) -> int:
        return dict(self.requests).get(resource, 0)

    def is_meant_for(self, node: Node) -> bool:
        """Whether it selects the node and tolerates its taints, which is all that the DaemonSet controller asks."""
        selected = any(matches(term, node.labels) for term in self.node_terms)
        return selected and not any(repels(taint, self.tolerations) for taint in node.taints)


class Identity:
    """A pod's namespace and labels, which is all that a selector sees. Equal ones share one object, to hash fast."""

    __slots__ = ("__weakref__", "labels", "namespace")

    def __init__(self, namespace: str, labels: Mapping[str, str]) -> None:
        self.namespace, self.labels = namespace, labels


_identities: WeakValueDictionary[str, Identity] = WeakValueDictionary()


def identity_of(namespace: str, labels: Mapping[str, str]) -> Identity:
    key = f"{namespace} {labels}"
    return _identities.get(key) or _identities.setdefault(key, Identity(namespace, labels))


class Owner(Value, frozen=True, cache_hash=True, weakref=True, gc=True):
    """A pod's controller."""

    kind: str
    namespace: str
    name: str
    uid: str = ""
    builtin: bool = True
    """False for a custom resource, even one whose kind has a built-in's name."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def __str__(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"


class Rank(IntEnum):
    """The order in which pods get room. All ranks but REAL are virtual pods, which exist only in the plan."""

    REAL = 0
    BOOKED = 1
    REQUESTED = 2
    BUFFER = 3


class Traits(Value, frozen=True, weakref=True, gc=True):
    """The properties of a pod that decide how autoscaling treats it, rather than where it fits."""

    daemon: bool = False
    mirror: bool = False
    scheduler: str = "default-scheduler"
    safe_to_evict: str = ""
    local_volume: str = ""
    """The volumes whose data would be lost with the node, separated by commas."""
    evict_daemon: bool | None = None
    grace_seconds: int = 30
    scale_up_delay: float = 0.0
    max_evictions: EvictionLimit | None = None
    provisioning_request: str = ""
    bad_annotation: str = ""
    rank: Rank = Rank.REAL

    @property
    def protected(self) -> bool:
        """Whether `safe-to-evict` forbids eviction. Any value but "true" does, so that a misspelling still protects."""
        return self.safe_to_evict not in ("", "true")


class SchedulingStage(StrEnum):
    """How far the scheduler has got with a pod."""

    UNSEEN = "unseen"
    GATED = "gated"
    UNSCHEDULABLE = "unschedulable"
    BOUND = "bound"


class Pod(Value, frozen=True):
    name: str
    identity: Identity
    shape: Shape
    traits: Traits = Traits()
    owner: Owner | None = None
    uid: str = ""
    created: float = 0.0
    stage: SchedulingStage = SchedulingStage.UNSCHEDULABLE
    node: str = ""
    nominated: str = ""
    claims: tuple[str, ...] = ()
    """The pod's PersistentVolumeClaims, as namespace/name."""
    ready: bool = False
    ends_at: float = 0.0
    """The deletionTimestamp, at which the grace period ends. Zero unless the pod is terminating."""
    generated_claims: tuple[str, ...] = ()
    """The claims that are generated for this pod's ephemeral volumes."""
    deletion_cost: int | None = None
    """Of its ReplicaSet's pods, those with the lowest cost are deleted first."""
    resource_claims: tuple[PodClaim, ...] = ()

    @property
    def namespace(self) -> str:
        return self.identity.namespace

    @property
    def key(self) -> str:
        return f"{self.identity.namespace}/{self.name}"

    @property
    def stays_with_node(self) -> bool:
        return self.traits.daemon or self.traits.mirror

    def node_chosen(self, claims: Mapping[str, Claim]) -> str:
        """The node for which a volume of this pending pod is being made, if any.

        The scheduler binds the pod there once the volume exists, whatever taints the node has by then. A claim keeps
        its selected node after it is bound, when that no longer says where a pod will go.
        """
        found = (claims.get(key) for key in self.claims)
        return next((one.selected_node for one in found if one and one.selected_node and not one.bound), "")

    def is_heading_for(self, node: Node, claims: Mapping[str, Claim]) -> bool:
        """Whether the scheduler has picked `node` for this pending pod, by a nomination or through a volume.

        A volume for an unready node may never be made, and removing that node is what frees the claim.
        """
        return self.nominated == node.name or (node.ready and self.node_chosen(claims) == node.name)
