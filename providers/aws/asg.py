"""Turns AWS's description of an Auto Scaling group into a node group. No I/O.

When one zone has two instances more than another, AWS's AZRebalance process ends an instance in the larger zone without
a drain. So while that process is active, instances are removed only from the zones that have the most.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

from autoscaler.model.groups import PAUSE_ANNOTATION, Failure, GroupOptions, Instance, InstanceState, NodeGroup, Pause
from autoscaler.model.lifecycle import read_lifecycle
from autoscaler.provider import Refused
from providers.aws.node_templates import EBS_ZONE, EKS_GROUP, EKS_GROUP_TAG, ZONE_ID
from providers.aws.tags import Declaration, read_tags

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

LAUNCH_SUSPENDED = Failure("LaunchSuspended", "the group's Launch process is suspended")
PROTECTED = "the instance is protected from scale-in"
WOULD_UNBALANCE = "its zone is not the largest, so AWS would rebalance and end a node undrained; suspend AZRebalance"

_GPU_LABEL = "k8s.amazonaws.com/accelerator"
_IDENTITY_LABELS = (
    "alpha.eksctl.io/instance-id",
    "alpha.eksctl.io/nodegroup-name",
    "eks.amazonaws.com/nodegroup-image",
    "eks.amazonaws.com/sourceLaunchTemplateId",
    "eks.amazonaws.com/sourceLaunchTemplateVersion",
    "k8s.amazonaws.com/eniConfig",
    "lifecycle",
    "nodegroup-name",
    EBS_ZONE,
    EKS_GROUP,
    ZONE_ID,
)
# Instances in these states do not count in the desired capacity and are not about to end, so they are left out.
_INACTIVE_STATES = ("Standby", "EnteringStandby", "Detach", "Warmed:")
# EKS, or the Node Termination Handler, drains a node of a group with one of these tags before AWS ends it.
_DRAINED_BY_OTHERS = {EKS_GROUP_TAG, "aws-node-termination-handler/managed"}


@dataclass(frozen=True)
class ParsedGroup:
    group: NodeGroup
    """The node group, without the template and the launch failure, which take further calls."""
    declared: Declaration
    problems: list[str]
    can_launch: bool
    balanced_zones: Mapping[str, str] | None
    """Each instance's zone, if AWS would end nodes undrained to keep the zones even. Otherwise None."""


def tags_of(found: "AutoScalingGroupTypeDef") -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in found.get("Tags", ())}


def read_group(found: "AutoScalingGroupTypeDef", bounds: tuple[int, int] | None) -> ParsedGroup:
    """`bounds` are the minimum and maximum from `--nodes`. Raises `Refused` for a group that cannot be managed."""
    _require_instance_units(found)
    tags = tags_of(found)
    declared = read_tags(tags)
    lifecycle, bad_values = read_lifecycle(tags)
    problems = [*declared.problems, *(f"tag {key}: {mistake}" for key, mistake in bad_values.items())]
    suspended = {process["ProcessName"] for process in found.get("SuspendedProcesses", ())}

    # AWS refuses a size outside the group's own bounds, and would do so only after a node has been drained.
    own_min, own_max = found["MinSize"], found["MaxSize"]
    least, most = (max(own_min, min(own_max, bound)) for bound in bounds or (own_min, own_max))
    if bounds and bounds != (least, most):
        problems.append(f"--nodes asks for {bounds[0]}:{bounds[1]}, but the group's own bounds allow {least}:{most}")
    balanced_zones = None
    if len(found["AvailabilityZones"]) > 1 and "AZRebalance" not in suspended and _DRAINED_BY_OTHERS.isdisjoint(tags):
        balanced_zones = _zones(found)
        problems.append(
            "it spans zones with AZRebalance active, so AWS may end nodes undrained, and only its largest zones shrink;"
            " suspend that process in the Auto Scaling group"
        )

    hold = ""
    if "Terminate" in suspended:
        hold = "the group's Terminate process is suspended"
    elif declared.options_unreadable:
        hold = "an autoscaling-options tag cannot be read"
    group = NodeGroup(
        id=found["AutoScalingGroupName"],
        min=least,
        max=most,
        target=found["DesiredCapacity"],
        instances=tuple(sorted(_instances(found, balanced_zones or {}), key=lambda instance: instance.id)),
        price=declared.price,
        options=GroupOptions(**declared.options),
        lifecycle=lifecycle,
        # Only a group that is being deleted has a status.
        pause=Pause.ALL if found.get("Status") else Pause.parse(tags.get(PAUSE_ANNOTATION, "")),
        removal_hold=hold,
        gpu_label=_GPU_LABEL,
        identity_labels=_IDENTITY_LABELS,
    )
    return ParsedGroup(group, declared, problems, can_launch="Launch" not in suspended, balanced_zones=balanced_zones)


def _in_largest_zones(zones: Mapping[str, str]) -> set[str]:
    """The instances in the zones that have the most. `zones` maps each instance to its zone."""
    counts = Counter(zones.values())
    most = max(counts.values(), default=0)
    return {instance for instance, zone in zones.items() if counts[zone] == most}


def removal_order(zones: Mapping[str, str], wanted: Set[str]) -> list[str]:
    """The wanted instances that can go without unbalancing the zones, in order. One not in `zones` always can."""
    order, left = sorted(wanted - zones.keys()), dict(zones)
    while candidates := _in_largest_zones(left) & wanted:
        order.append(min(candidates))
        del left[order[-1]]
    return order


def _require_instance_units(found: "AutoScalingGroupTypeDef") -> None:
    overrides = found.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {}).get("Overrides", ())
    weighted = any((override.get("WeightedCapacity") or "1") != "1" for override in overrides)
    if weighted or (found.get("DesiredCapacityType") or "units") != "units":
        raise Refused("its desired capacity counts weights, vCPUs or memory, and not instances")


def _zones(found: "AutoScalingGroupTypeDef") -> dict[str, str]:
    """Each active instance's zone. Zones that the group no longer uses are left out, since AWS empties them anyway."""
    return {
        instance["InstanceId"]: instance["AvailabilityZone"]
        for instance in found.get("Instances", ())
        if _state(instance["LifecycleState"]) not in (None, InstanceState.DELETING)
        and instance["AvailabilityZone"] in found["AvailabilityZones"]
    }


def _instances(found: "AutoScalingGroupTypeDef", balanced_zones: Mapping[str, str]) -> Iterator[Instance]:
    in_smaller_zones = balanced_zones.keys() - _in_largest_zones(balanced_zones)
    for instance in found.get("Instances", ()):
        state, name = _state(instance["LifecycleState"]), instance["InstanceId"]
        if state is None:
            continue
        hold = WOULD_UNBALANCE if name in in_smaller_zones else ""
        # A group that protects every new instance does so to leave the choice to an autoscaler.
        if instance.get("ProtectedFromScaleIn") and not found.get("NewInstancesProtectedFromScaleIn"):
            hold = PROTECTED
        provider_id = f"aws:///{instance['AvailabilityZone']}/{name}"
        yield Instance(name, state, provider_id, removal_hold=hold, replaceable=hold == WOULD_UNBALANCE)


def _state(lifecycle: str) -> InstanceState | None:
    if lifecycle.startswith(_INACTIVE_STATES):
        return None
    if lifecycle.startswith("Terminat"):
        return InstanceState.DELETING
    return InstanceState.CREATING if lifecycle.startswith("Pending") else InstanceState.RUNNING
