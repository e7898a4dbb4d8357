"""The fields of Cluster API objects that we read. One set of types covers v1beta1 and v1beta2."""

from datetime import datetime
from typing import Any

import msgspec

from autoscaler.model.nodes import Taint


class Wire(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class Reference(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    api_version: str = ""
    api_group: str = ""


class Meta(Wire, frozen=True):
    name: str = ""
    namespace: str = "default"
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Reference, ...] = ()


class Object(Wire, frozen=True):
    metadata: Meta


class Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    severity: str = ""


class StatusFields(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    failure_reason: str = ""
    failure_message: str = ""


class Deprecated(Wire, frozen=True):
    v1beta1: StatusFields = StatusFields()


class ObjectStatus(StatusFields, frozen=True):
    """v1beta1 keeps the newer conditions under `v1beta2`, and v1beta2 keeps the older ones under `deprecated`."""

    v1beta2: StatusFields | None = None
    deprecated: Deprecated = Deprecated()
    observed_generation: int = 0
    replicas: int = 0
    node_ref: Reference = Reference()


class Bootstrap(Wire, frozen=True):
    config_ref: Reference = Reference()
    data_secret_name: str = ""


class MachineSpec(Wire, frozen=True):
    provider_id: str = msgspec.field(default="", name="providerID")
    infrastructure_ref: Reference = Reference()
    bootstrap: Bootstrap = Bootstrap()
    version: str = ""
    failure_domain: str = ""
    taints: tuple[Taint, ...] = ()


class MachineTemplate(Wire, frozen=True):
    metadata: Meta = Meta()
    spec: MachineSpec = MachineSpec()


class RollingUpdate(Wire, frozen=True):
    max_surge: int | str = 1


class Strategy(Wire, frozen=True):
    type: str = ""
    rolling_update: RollingUpdate = RollingUpdate()


class Rollout(Wire, frozen=True):
    strategy: Strategy = Strategy()


class ScalableSpec(Wire, frozen=True):
    cluster_name: str = ""
    replicas: int | None = None
    paused: bool = False
    rollout: Rollout = Rollout()
    strategy: Strategy | None = None
    """The v1beta1 name of `rollout.strategy`."""
    template: MachineTemplate = MachineTemplate()
    failure_domains: tuple[str, ...] = ()
    provider_ids: tuple[str, ...] = msgspec.field(default=(), name="providerIDList")


class Scalable(Object, frozen=True):
    kind: str
    spec: ScalableSpec = ScalableSpec()
    status: ObjectStatus = ObjectStatus()


class Machine(Object, frozen=True):
    api_version: str
    spec: MachineSpec = MachineSpec()
    status: ObjectStatus = ObjectStatus()


class Worker(Wire, frozen=True):
    name: str = ""
    replicas: int | None = None


class Workers(Wire, frozen=True):
    machine_deployments: tuple[Worker, ...] = ()
    machine_pools: tuple[Worker, ...] = ()


class Topology(Wire, frozen=True):
    workers: Workers = Workers()


class ClusterSpec(Wire, frozen=True):
    paused: bool = False
    topology: Topology = Topology()


class Cluster(Object, frozen=True):
    spec: ClusterSpec = ClusterSpec()


class NodeSystemInfo(Wire, frozen=True):
    architecture: str = ""
    operating_system: str = ""


class InfrastructureStatus(Wire, frozen=True):
    capacity: dict[str, Any] = {}
    node_info: NodeSystemInfo = NodeSystemInfo()


class Infrastructure(Object, frozen=True):
    api_version: str
    kind: str
    status: InfrastructureStatus = InfrastructureStatus()
