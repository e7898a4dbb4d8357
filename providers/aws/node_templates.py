"""Builds a group's node template from its launch settings, then its tags, then what EKS adds. Later ones win."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from autoscaler.client.limiter import OVERDUE_AFTER
from autoscaler.model.groups import UNKNOWN_REVISION
from autoscaler.model.nodes import ARCH, INSTANCE_TYPE, OS, REGION, ZONE, NodeTemplate, Taint
from autoscaler.model.units import CPU, MEMORY, PODS, Resources
from autoscaler.provider import ProviderError, Refused
from providers.aws.allocatable import KUBELET_MAX_PODS, predict_resources
from providers.aws.errors import Denied, NoAnswer
from providers.aws.instance_types import InstanceTypes
from providers.aws.launch_templates import LaunchChoices, LaunchTemplates
from providers.aws.lookup_cache import LookupCache
from providers.aws.session import AwsClient
from providers.aws.tags import EKS_EFFECTS, Declaration, read_tags
from providers.aws.userdata import Image

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

EBS_ZONE = "topology.ebs.csi.aws.com/zone"
ZONE_ID = "topology.k8s.aws/zone-id"
EKS_GROUP = "eks.amazonaws.com/nodegroup"
EKS_GROUP_TAG = "eks:nodegroup-name"

EKS_FIRST_TIMEOUT = 3.0
"""Seconds that a listing waits for the first answer from EKS, which a private cluster may have no endpoint for."""

_ANY_TYPE = "m5.large"
"""An instance type that is looked up only to learn whether the role may describe instance types."""
_UNKNOWN_MACHINE = NodeTemplate({PODS: KUBELET_MAX_PODS}, {PODS: KUBELET_MAX_PODS}, {ARCH: "amd64"})


@dataclass(frozen=True)
class PredictedTemplate:
    template: NodeTemplate | None = None
    revision: str = ""
    problems: Sequence[str] = ()
    launchable: LaunchChoices = field(default_factory=LaunchChoices)


class NodeTemplates:
    """Predicts templates, on the listing's thread only. `recovered` is called when a late answer arrives."""

    def __init__(self, aws: AwsClient, recovered: Callable[[], None]) -> None:
        self._aws = aws
        self._launch_templates, self._instance_types = LaunchTemplates(aws, recovered), InstanceTypes(aws, recovered)
        # Under a request limit, the call may first have to wait for its turn.
        first_timeout = EKS_FIRST_TIMEOUT + (OVERDUE_AFTER if aws.is_rate_limited else 0)
        self._managed: LookupCache[tuple[str, str], Declaration] = LookupCache(
            self._fetch_managed, recovered, first_timeout=first_timeout
        )

    def prepare(self, groups: Sequence["AutoScalingGroupTypeDef"]) -> None:
        self._launch_templates.prepare(groups)
        types: set[str] = set()
        for group in groups:
            with suppress(ProviderError):
                types.update(name for name, _ in self._launch_templates.launchable(group).choices)
        self._instance_types.prepare(types)
        self._managed.next_listing()

    def predict(
        self, group: "AutoScalingGroupTypeDef", tags: Mapping[str, str], declared: Declaration
    ) -> PredictedTemplate:
        problems: list[str] = []
        launchable, machine = LaunchChoices(), _UNKNOWN_MACHINE
        try:
            launchable = self._launch_templates.launchable(group)
            problems += launchable.problems
            machine = self._smallest(launchable, managed=EKS_GROUP_TAG in tags)
            revision = launchable.revision
        except ProviderError as error:
            revision = launchable.revision if isinstance(error, Refused) else UNKNOWN_REVISION
            problems.append(f"its instance type is unknown: {error}")
            if isinstance(error, Denied) and not launchable.choices:
                problems += self._check_permission_for_types()
        from_user_data = _from_user_data(launchable)
        layers = [from_user_data, declared]
        if (cluster := tags.get("eks:cluster-name")) and (name := tags.get(EKS_GROUP_TAG)):
            try:
                layers.append(self._managed.get((cluster, name)))
                problems += layers[-1].problems
            except (Refused, NoAnswer) as error:
                # Many roles lack the permission, and many private clusters lack an endpoint for EKS. EKS has also
                # written the group's taints into its user data.
                problems.append(f"its labels and taints come from tags and user data, as EKS cannot be asked: {error}")
                layers.append(Declaration(labels={EKS_GROUP: name}, taints=_registered_taints(launchable)))
            except ProviderError as error:
                # EKS is there but is throttling or failing. That will pass, and a guess could buy the wrong node.
                problems.append(f"its EKS labels and taints are unknown: {error}")
                return PredictedTemplate(None, UNKNOWN_REVISION, problems)
        template = self._combine(group, machine, layers, _registered_taints(launchable))
        return PredictedTemplate(template, revision, problems, launchable)

    def _smallest(self, launchable: LaunchChoices, managed: bool) -> NodeTemplate:
        """The least of each resource among the types that the group may launch, named after the smallest type."""
        types = self._instance_types.look_up([name for name, _ in launchable.choices])
        nodes = [
            predict_resources(types[name], settings, managed) for name, settings in launchable.choices if name in types
        ]
        smallest = min(types.values(), key=lambda one: (one.cpu, one.memory))
        labels = {INSTANCE_TYPE: smallest.name}
        if smallest.arch and all(one.arch == smallest.arch for one in types.values()):
            labels[ARCH] = smallest.arch
        return NodeTemplate(_least([one.capacity for one in nodes]), _least([one.allocatable for one in nodes]), labels)

    def _check_permission_for_types(self) -> list[str]:
        """Reports a missing ec2:DescribeInstanceTypes too, since the Cluster Autoscaler's minimal policy lacks both."""
        try:
            self._instance_types.look_up([_ANY_TYPE])
        except ProviderError as error:
            return [f"its instance type is unknown: {error}"] if isinstance(error, Denied) else []
        return []

    def _combine(
        self,
        group: "AutoScalingGroupTypeDef",
        machine: NodeTemplate,
        layers: Sequence[Declaration],
        registered: Sequence[Taint],
    ) -> NodeTemplate | None:
        labels = {OS: "linux", REGION: self._aws.region, **machine.labels, **_zone_labels(group)}
        declared: dict[str, int] = {}
        for layer in layers:
            labels |= layer.labels
            declared |= layer.resources
        # As in the Cluster Autoscaler, a resource tag gives the allocatable amount, so nothing is reserved from it.
        capacity, allocatable = {**machine.capacity, **declared}, {**machine.allocatable, **declared}
        if any(layer.template_unreadable for layer in layers) or not (capacity.get(CPU) and capacity.get(MEMORY)):
            return None
        devices = next((layer.devices for layer in reversed(layers) if layer.devices), ())
        return NodeTemplate(capacity, allocatable, labels, _taints(layers, registered), devices=devices)

    def _fetch_managed(self, key: tuple[str, str]) -> Declaration:
        reply = self._aws.read("eks", "describe_nodegroup", clusterName=key[0], nodegroupName=key[1])
        found: Mapping[str, Any] = reply["nodegroup"]
        declared = read_tags(found.get("tags", {}))
        declared.labels |= {**found.get("labels", {}), EKS_GROUP: key[1]}
        if capacity := found.get("capacityType"):
            declared.labels["eks.amazonaws.com/capacityType"] = capacity
        if found.get("amiType", "").startswith("WINDOWS"):
            declared.labels[OS] = "windows"
        for taint in found.get("taints", ()):
            effect = EKS_EFFECTS.get(taint["effect"], "NoSchedule")
            declared.taints.append(Taint(taint["key"], taint.get("value", ""), effect))
        return declared


def _zone_labels(group: "AutoScalingGroupTypeDef") -> dict[str, str]:
    zones = group["AvailabilityZones"]
    labels = {ZONE: zones[0], EBS_ZONE: zones[0]} if zones else {}
    # AWS does not promise to list the names and the ids of several zones in the same order.
    if len(ids := group.get("AvailabilityZoneIds", [])) == 1:
        labels[ZONE_ID] = ids[0]
    return labels


def _from_user_data(launchable: LaunchChoices) -> Declaration:
    """The labels that all of the group's launch templates agree on.

    Taints are left out. One that no tag declares is often a startup taint, and would keep the group empty for ever.
    """
    each = [
        settings.user_data.labels | ({OS: "windows"} if settings.user_data.image is Image.WINDOWS else {})
        for settings in launchable.settings
    ]
    first = each[0] if each else {}
    return Declaration(
        labels={key: value for key, value in first.items() if all(one.get(key) == value for one in each)}
    )


def _registered_taints(launchable: LaunchChoices) -> list[Taint]:
    return [taint for settings in launchable.settings for taint in settings.user_data.taints]


def _taints(layers: Iterable[Declaration], registered: Sequence[Taint]) -> tuple[Taint, ...]:
    """All layers' taints. A tag without an effect takes the one from EKS or the user data, or else NoSchedule."""
    taints: dict[tuple[str, str], Taint] = {}
    without_effect: dict[str, str] = {}
    for layer in layers:
        taints |= {(taint.key, taint.effect): taint for taint in layer.taints}
        without_effect |= layer.taints_without_effect
    for key in without_effect.keys() - {key for key, _ in taints}:
        effects = {taint.effect for taint in registered if taint.key == key} or {"NoSchedule"}
        taints |= {(key, effect): Taint(key, without_effect[key], effect) for effect in effects}
    return tuple(sorted(taints.values()))


def _least(each: Sequence[Resources]) -> dict[str, int]:
    return {name: min(one[name] for one in each) for name in each[0] if all(name in one for one in each)}
