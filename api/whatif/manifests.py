"""The parts of manifests that say which pods a controller would make. The service never needs them."""

from typing import Annotated

import msgspec

from autoscaler.cluster import storage, wire

Count = Annotated[int, msgspec.Meta(ge=0)]


class _Ephemeral(wire.VolumeSource, frozen=True):
    volume_claim_template: storage.Claim = storage.Claim()


class Volume(wire.PodVolume, frozen=True):
    ephemeral: _Ephemeral | None = None


class Spec(wire.TemplateSpec, frozen=True):
    volumes: tuple[Volume, ...] | None = None


class Template(wire.PodTemplate, frozen=True):
    spec: Spec = Spec()


class Pod(wire.Pod, frozen=True):
    """A pod manifest that no API server has seen, so its defaults are not filled in yet."""

    spec: Spec = Spec()


class _Ordinals(wire.Wire, frozen=True):
    start: Count = 0


class Reference(wire.Wire, frozen=True):
    """A reference to a workload in the same namespace."""

    kind: str
    name: str


class _WorkloadReference(Reference, frozen=True):
    """The Deployment whose template an Argo Rollout uses."""

    scale_down: str = "never"


CountOrPercent = Count | Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}%$")]


class _RollingUpdate(wire.Wire, frozen=True):
    max_surge: CountOrPercent = "25%"
    max_unavailable: CountOrPercent = "25%"


class _Strategy(wire.Wire, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate = _RollingUpdate()


class _ManifestSpec(wire.Wire, frozen=True):
    template: Template = Template()
    replicas: Count | None = None
    parallelism: Count = 1
    completions: Count | None = None
    suspend: bool = False
    ordinals: _Ordinals = _Ordinals()
    volume_claim_templates: tuple[storage.Claim, ...] = ()
    workload_ref: _WorkloadReference | None = None
    strategy: _Strategy = _Strategy()
    pod_management_policy: str = "OrderedReady"


class _WorkloadStatus(wire.Wire, frozen=True):
    succeeded: int = 0
    conditions: tuple[wire.Condition, ...] = ()


class Workload(wire.Object, frozen=True):
    spec: _ManifestSpec = _ManifestSpec()
    status: _WorkloadStatus = _WorkloadStatus()

    def pods_of_job(self) -> int:
        spec, status = self.spec, self.status
        if spec.suspend or any(
            one.type in ("Complete", "Failed") and one.status == "True" for one in status.conditions
        ):
            return 0
        left = spec.parallelism if spec.completions is None else spec.completions - status.succeeded
        return max(0, min(spec.parallelism, left))


class _BudgetSpec(wire.BudgetSpec, frozen=True):
    min_available: CountOrPercent | None = None
    max_unavailable: CountOrPercent | None = None


class Budget(wire.Object, frozen=True):
    spec: _BudgetSpec = _BudgetSpec()


class _PodAutoscalerSpec(wire.Wire, frozen=True):
    scale_target_ref: Reference
    max_replicas: Annotated[int, msgspec.Meta(ge=1)]
    min_replicas: Count = 1


class PodAutoscaler(wire.Object, frozen=True, kw_only=True):
    spec: _PodAutoscalerSpec


class _Prefix(wire.Wire, frozen=True):
    generate_name: str = ""


class Unnamed(wire.Wire, frozen=True):
    metadata: _Prefix = _Prefix()


class PriorityClass(wire.Object, frozen=True, kw_only=True):
    value: int
    global_default: bool = False


POD_AUTOSCALER = "HorizontalPodAutoscaler"
WORKLOADS = {
    "Deployment": "apps",
    "ReplicaSet": "apps",
    "StatefulSet": "apps",
    "DaemonSet": "apps",
    "ReplicationController": "",
    "Job": "batch",
    "Rollout": "argoproj.io",
}
"""The API group of each kind."""
