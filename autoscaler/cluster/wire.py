"""The parts of Kubernetes objects that we read. Everything else is skipped while decoding, at next to no cost."""

from datetime import datetime

import msgspec

from autoscaler.model.nodes import Taint
from autoscaler.model.pods import Toleration
from autoscaler.model.references import Ref

Quantity = str | int | float
Quantities = dict[str, Quantity]


class Wire(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    pass


class OwnerReference(Wire, frozen=True):
    kind: str
    name: str
    api_version: str = ""
    uid: str = ""
    controller: bool = False


class TemplateMeta(Wire, frozen=True):
    """The API server does not check the rest of a template's metadata, and no pod inherits it."""

    name: str = ""
    namespace: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class Meta(TemplateMeta, frozen=True):
    uid: str = ""
    generation: int = 0
    owner_references: tuple[OwnerReference, ...] | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Object(Wire, frozen=True):
    metadata: Meta = Meta()


class CustomMeta(Meta, frozen=True):
    resource_version: str = ""


class CustomObject(Wire, frozen=True):
    """A custom resource. Unlike with built-in kinds, even the items of a list carry their kind and version."""

    api_version: str
    kind: str
    metadata: CustomMeta

    @property
    def ref(self) -> Ref:
        meta = self.metadata
        # A manifest in a what-if plan has no UID yet.
        uid = meta.uid or f"{self.kind}/{meta.namespace}/{meta.name}"
        return Ref(self.api_version, self.kind, meta.namespace, meta.name, uid)


class Expression(Wire, frozen=True):
    key: str
    operator: str = "In"
    values: tuple[str, ...] | None = None


class LabelSelector(Wire, frozen=True):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[Expression, ...] | None = None


class NodeSelectorTerm(Wire, frozen=True):
    match_expressions: tuple[Expression, ...] | None = None
    match_fields: tuple[Expression, ...] | None = None


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""


class Requests(Wire, frozen=True):
    requests: Quantities | None = None


class Port(Wire, frozen=True):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = msgspec.field(default="", name="hostIP")


class Container(Wire, frozen=True):
    name: str = ""
    resources: Requests | None = None
    ports: tuple[Port, ...] | None = None
    restart_policy: str = ""


class PreferredNodeTerm(Wire, frozen=True):
    weight: int = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Wire, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredNodeTerm, ...] | None = None


class PodAffinityTerm(Wire, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] | None = None
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] | None = None
    mismatch_label_keys: tuple[str, ...] | None = None


class WeightedPodAffinityTerm(Wire, frozen=True):
    weight: int = 0
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(Wire, frozen=True):
    preferred_during_scheduling_ignored_during_execution: tuple[WeightedPodAffinityTerm, ...] | None = None
    required_during_scheduling_ignored_during_execution: tuple[PodAffinityTerm, ...] | None = None


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Wire, frozen=True):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] | None = None


class VolumeSource(Wire, frozen=True):
    """The fields of several kinds of volume source together. Any one source sets only its own."""

    claim_name: str = ""
    medium: str = ""
    read_only: bool = False
    volume_id: str = msgspec.field(default="", name="volumeID")
    pd_name: str = ""
    iqn: str = ""
    pool: str = ""
    image: str = ""
    monitors: tuple[str, ...] | None = None
    disk_uri: str = msgspec.field(default="", name="diskURI")


class CloudDisks(Wire, frozen=True):
    """The built-in volume types that pods and PersistentVolumes both have, and that CSI drivers now attach."""

    aws_elastic_block_store: VolumeSource | None = None
    gce_persistent_disk: VolumeSource | None = None
    azure_disk: VolumeSource | None = None
    cinder: VolumeSource | None = None
    portworx_volume: VolumeSource | None = None


class PodVolume(CloudDisks, frozen=True):
    name: str = ""
    persistent_volume_claim: VolumeSource | None = None
    ephemeral: VolumeSource | None = None
    empty_dir: VolumeSource | None = None
    host_path: VolumeSource | None = None
    iscsi: VolumeSource | None = None
    rbd: VolumeSource | None = None


class Named(Wire, frozen=True):
    name: str = ""
    namespace: str = ""


class PodResourceClaim(Wire, frozen=True):
    """An entry of a pod's spec, or of its status, which names the claim that was generated from a template."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Wire, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] | None = None
    resources: Requests | None = None
    overhead: Quantities | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] | None = None
    topology_spread_constraints: tuple[SpreadConstraint, ...] | None = None
    volumes: tuple[PodVolume, ...] | None = None
    resource_claims: tuple[PodResourceClaim, ...] | None = None
    scheduling_gates: tuple[Named, ...] | None = None
    host_network: bool = False
    priority: int | None = None
    preemption_policy: str = ""
    priority_class_name: str = ""
    scheduler_name: str = "default-scheduler"
    termination_grace_period_seconds: int = 30


class ContainerStatus(Wire, frozen=True):
    name: str = ""
    resources: Requests | None = None
    allocated_resources: Quantities | None = None


class PodStatus(Wire, frozen=True):
    phase: str = ""
    nominated_node_name: str = ""
    conditions: tuple[Condition, ...] | None = None
    container_statuses: tuple[ContainerStatus, ...] | None = None
    init_container_statuses: tuple[ContainerStatus, ...] | None = None
    resources: Requests | None = None
    allocated_resources: Quantities | None = None
    resource_claim_statuses: tuple[PodResourceClaim, ...] | None = None


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class LimitedRequests(Requests, frozen=True):
    limits: Quantities | None = None


class TemplateContainer(Container, frozen=True):
    resources: LimitedRequests | None = None


class TemplateSpec(PodSpec, frozen=True):
    """Unlike a pod's, a template's requests have not been defaulted from its limits."""

    containers: tuple[TemplateContainer, ...] = ()
    init_containers: tuple[TemplateContainer, ...] | None = None
    resources: LimitedRequests | None = None


class PodTemplate(Wire, frozen=True):
    metadata: TemplateMeta = TemplateMeta()
    spec: TemplateSpec = TemplateSpec()


class DaemonSetSpec(Wire, frozen=True):
    template: PodTemplate = PodTemplate()


class DaemonSet(Object, frozen=True):
    spec: DaemonSetSpec = DaemonSetSpec()


class Replicas(Wire, frozen=True):
    replicas: int = 1


class Controller(Object, frozen=True):
    spec: Replicas = Replicas()


class NodeSpec(Wire, frozen=True):
    provider_id: str = msgspec.field(default="", name="providerID")
    unschedulable: bool = False
    taints: tuple[Taint, ...] | None = None


class NodeStatus(Wire, frozen=True):
    capacity: Quantities | None = None
    allocatable: Quantities | None = None
    conditions: tuple[Condition, ...] | None = None


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class BudgetSpec(Wire, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Wire, frozen=True):
    disruptions_allowed: int = 0
    observed_generation: int = 0


class Budget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class ConfigMap(Object, frozen=True):
    data: dict[str, str] | None = None


def seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0.0
