"""Turns AWS's description of an Auto Scaling group into a node group. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from autoscaler.model.groups import PAUSE_ANNOTATION, Failure, GroupOptions, Instance, InstanceState, NodeGroup, Pause
from autoscaler.provider import Refused
from providers.aws.tags import Declared, read_tags
from providers.aws.templates import EBS_ZONE, EKS_GROUP, EKS_GROUP_TAG, ZONE_ID

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

LAUNCH_SUSPENDED = Failure("LaunchSuspended", "the group's Launch process is suspended")

_GPU_LABEL = "k8s.amazonaws.com/accelerator"
_IDENTITY_LABELS = (
    "alpha.eksctl.io/instance-id",
    "alpha.eksctl.io/nodegroup-name",
    "k8s.amazonaws.com/eniConfig",
    "lifecycle",
    "nodegroup-name",
    EBS_ZONE,
    EKS_GROUP,
    ZONE_ID,
)
# These neither count in the desired capacity nor are about to end, so they are not ours to count or remove.
_SET_ASIDE = ("Standby", "EnteringStandby", "Detach", "Warmed:")


@dataclass(frozen=True)
class Reading:
    group: NodeGroup
    """Still without a template, and without what only the scaling activities tell."""
    declared: Declared
    faults: list[str]
    can_launch: bool


def tags_of(found: "AutoScalingGroupTypeDef") -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in found.get("Tags", ())}


def read_group(found: "AutoScalingGroupTypeDef", bounds: tuple[int, int] | None) -> Reading:
    """`bounds` are those of `--nodes`. Raises `Refused` for a group that cannot be managed."""
    _require_instance_units(found)
    tags = tags_of(found)
    declared = read_tags(tags)
    faults = list(declared.faults)
    suspended = {process["ProcessName"] for process in found.get("SuspendedProcesses", ())}

    # AWS refuses a size outside the group's own bounds, and would do so only after a node has been drained.
    own = found["MinSize"], found["MaxSize"]
    least, most = (max(own[0], min(own[1], bound)) for bound in bounds or own)
    if bounds and bounds != (least, most):
        faults.append(f"--nodes asks for {bounds[0]}:{bounds[1]}, but the group's own bounds allow {least}:{most}")
    # EKS drains a node before it is rebalanced away.
    if len(found["AvailabilityZones"]) > 1 and "AZRebalance" not in suspended and EKS_GROUP_TAG not in tags:
        faults.append("it spans zones with AZRebalance active, so AWS may end nodes undrained; suspend that process")

    hold = ""
    if "Terminate" in suspended:
        hold = "the group's Terminate process is suspended"
    elif declared.options_in_doubt:
        hold = "an autoscaling-options tag cannot be read"
    group = NodeGroup(
        id=found["AutoScalingGroupName"],
        min=least,
        max=most,
        target=found["DesiredCapacity"],
        instances=tuple(sorted(_instances(found), key=lambda instance: instance.id)),
        price=declared.price,
        options=GroupOptions(**declared.options),
        # Only a group that is being deleted has a status.
        pause=Pause.ALL if found.get("Status") else Pause.parse(tags.get(PAUSE_ANNOTATION, "")),
        removal_hold=hold,
        gpu_label=_GPU_LABEL,
        identity_labels=_IDENTITY_LABELS,
    )
    return Reading(group, declared, faults, can_launch="Launch" not in suspended)


def _require_instance_units(found: "AutoScalingGroupTypeDef") -> None:
    overrides = found.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {}).get("Overrides", ())
    weighted = any((override.get("WeightedCapacity") or "1") != "1" for override in overrides)
    if weighted or (found.get("DesiredCapacityType") or "units") != "units":
        raise Refused("its desired capacity counts weights, vCPUs or memory, and not instances")


def _instances(found: "AutoScalingGroupTypeDef") -> Iterator[Instance]:
    for instance in found.get("Instances", ()):
        stage, name = instance["LifecycleState"], instance["InstanceId"]
        if stage.startswith(_SET_ASIDE):
            continue
        if stage.startswith("Terminat"):
            state = InstanceState.DELETING
        else:
            state = InstanceState.CREATING if stage.startswith("Pending") else InstanceState.RUNNING
        yield Instance(name, state, provider_id=f"aws:///{instance['AvailabilityZone']}/{name}")
