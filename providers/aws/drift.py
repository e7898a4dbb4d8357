"""Finds the instances that were launched from other settings than their group would use now."""

import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from providers.aws.launch_templates import LaunchChoices
from providers.aws.node_templates import EKS_GROUP_TAG
from providers.aws.session import AwsClient

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef, InstanceTypeDef

_ENDED_REFRESHES = ("Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful")


class DriftFinder:
    """Only the listing's thread uses it. `will_replace` is whether Nodetide replaces the instances that are found."""

    def __init__(self, aws: AwsClient, *, will_replace: bool) -> None:
        self._aws, self._will_replace = aws, will_replace
        self._first_seen: dict[str, float] = {}

    def observe(self, groups: Iterable["AutoScalingGroupTypeDef"]) -> None:
        """Call it with each listing, before the launch templates are looked up."""
        ids = (instance["InstanceId"] for group in groups for instance in group.get("Instances", ()))
        now = time.monotonic()
        self._first_seen = {name: self._first_seen.get(name, now) for name in ids}

    def drifted(
        self, group: "AutoScalingGroupTypeDef", tags: Mapping[str, str], launchable: LaunchChoices
    ) -> dict[str, str]:
        """By instance id: how it differs. Raises `ProviderError` if it is unknown whether AWS is replacing them."""
        wanted = {settings.revision for settings in launchable.settings}
        # Only EKS changes the template of a managed node group, and it then replaces the nodes itself.
        if EKS_GROUP_TAG in tags or not wanted or "" in wanted:
            return {}
        # $Latest and $Default are cached. An instance that is newer than the cache may show that the cache is outdated.
        known_at = min(settings.known_at for settings in launchable.settings)
        found = {
            instance["InstanceId"]: f"it was launched from {source}, and its group now uses {', '.join(sorted(wanted))}"
            for instance in group.get("Instances", ())
            if (source := _source(instance))
            and source not in wanted
            and self._first_seen[instance["InstanceId"]] <= known_at
        }
        return {} if found and self._will_replace and self._is_refreshing(group["AutoScalingGroupName"]) else found

    def _is_refreshing(self, group: str) -> bool:
        """Whether an instance refresh is under way. A group has at most one, and the newest is listed first."""
        reply = self._aws.read("autoscaling", "describe_instance_refreshes", AutoScalingGroupName=group, MaxRecords=1)
        return any(refresh["Status"] not in _ENDED_REFRESHES for refresh in reply["InstanceRefreshes"])


def _source(instance: "InstanceTypeDef") -> str:
    """What the instance was launched from, written like `LaunchSettings.revision`. Empty if AWS does not say."""
    template = instance.get("LaunchTemplate", {})
    if template.get("LaunchTemplateId") and template.get("Version", "").isdigit():
        return f"{template['LaunchTemplateId']}:{template['Version']}"
    return instance.get("LaunchConfigurationName", "")
