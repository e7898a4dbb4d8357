"""What a new node of an Auto Scaling group looks like: its instance type, then its tags, then what EKS adds."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from autoscaler.model.nodes import ARCH, INSTANCE_TYPE, OS, REGION, ZONE, NodeTemplate, Taint
from autoscaler.model.units import CPU, MEMORY, PODS
from autoscaler.provider import ProviderError, Refused
from providers.aws.machines import Machines
from providers.aws.memo import Memo
from providers.aws.session import Aws
from providers.aws.sizes import Machine, Sizes
from providers.aws.tags import Declared, read_tags

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

EBS_ZONE = "topology.ebs.csi.aws.com/zone"
ZONE_ID = "topology.k8s.aws/zone-id"
EKS_GROUP = "eks.amazonaws.com/nodegroup"
EKS_GROUP_TAG = "eks:nodegroup-name"

_KUBELET_PODS = 110
"""EKS's images allow fewer, unless the network plugin hands out prefixes, which AWS does not tell. Too high a guess
buys too few nodes until the first has joined, and too low a guess would buy too many."""
_EKS_EFFECTS = {"NO_SCHEDULE": "NoSchedule", "NO_EXECUTE": "NoExecute", "PREFER_NO_SCHEDULE": "PreferNoSchedule"}


@dataclass(frozen=True)
class Prediction:
    template: NodeTemplate | None = None
    revision: str = ""
    faults: Sequence[str] = ()


class Templates:
    """Only the listing's thread uses it."""

    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._machines, self._sizes = Machines(aws), Sizes(aws)
        self._managed: Memo[tuple[str, str], Declared] = Memo(self._fetch_managed)

    def prepare(self, groups: Sequence["AutoScalingGroupTypeDef"]) -> None:
        self._machines.prepare(groups)
        types: set[str] = set()
        for group in groups:
            with suppress(ProviderError):
                types.update(self._machines.launchable(group).types)
        self._sizes.prepare(types)
        self._managed.next_listing()

    def predict(self, group: "AutoScalingGroupTypeDef", tags: Mapping[str, str], declared: Declared) -> Prediction:
        faults: list[str] = []
        layers, revision, machine = [declared], "", Machine("", "amd64", {})
        try:
            launchable = self._machines.launchable(group)
            revision = " ".join((launchable.revision, *sorted(set(launchable.types))))
            machine = self._sizes.smallest(launchable.types, launchable.most_cpu)
        except ProviderError as error:
            faults.append(f"its instance type is unknown: {error}")
        if (cluster := tags.get("eks:cluster-name")) and (name := tags.get(EKS_GROUP_TAG)):
            try:
                layers.append(self._managed.get((cluster, name)))
                faults += layers[-1].faults
            except ProviderError as error:
                faults.append(f"its EKS labels and taints are unknown: {error}")
                # Many roles lack the permission and say it all in tags. An outage, though, will pass.
                if not isinstance(error, Refused):
                    return Prediction(None, revision, faults)
        return Prediction(self._combine(group, machine, layers), revision, faults)

    def _combine(
        self, group: "AutoScalingGroupTypeDef", machine: Machine, layers: Sequence[Declared]
    ) -> NodeTemplate | None:
        zone = next(iter(group["AvailabilityZones"]), "")
        known = {OS: "linux", ARCH: machine.arch, INSTANCE_TYPE: machine.type, REGION: self._aws.region}
        labels = {key: value for key, value in (known | {ZONE: zone, EBS_ZONE: zone}).items() if value}
        resources = {PODS: _KUBELET_PODS, **machine.resources}
        taints: dict[tuple[str, str], Taint] = {}
        for layer in layers:
            labels |= layer.labels
            resources |= layer.resources
            taints |= {(taint.key, taint.effect): taint for taint in layer.taints}
        if any(layer.template_in_doubt for layer in layers) or not (resources.get(CPU) and resources.get(MEMORY)):
            return None
        return NodeTemplate(resources, resources, labels, tuple(sorted(taints.values())))

    def _fetch_managed(self, key: tuple[str, str]) -> Declared:
        reply = self._aws.read("eks", "describe_nodegroup", clusterName=key[0], nodegroupName=key[1])
        found: Mapping[str, Any] = reply["nodegroup"]
        declared = read_tags(found.get("tags", {}))
        declared.labels |= {**found.get("labels", {}), EKS_GROUP: key[1]}
        if capacity := found.get("capacityType"):
            declared.labels["eks.amazonaws.com/capacityType"] = capacity
        if found.get("amiType", "").startswith("WINDOWS"):
            declared.labels[OS] = "windows"
        for taint in found.get("taints", ()):
            effect = _EKS_EFFECTS.get(taint["effect"], "NoSchedule")
            declared.taints.append(Taint(taint["key"], taint.get("value", ""), effect))
        return declared
