"""Finds out what an Auto Scaling group launches: from its launch settings to instance types."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from autoscaler.provider import ProviderError, Refused
from providers.aws.memo import RENEWALS, Memo
from providers.aws.session import Aws
from providers.aws.sizes import batches

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

_Version = tuple[str, str, str]
"""A launch template's version: the parameter that names the template, its value, and a number, $Latest or $Default."""


@dataclass(frozen=True)
class _Source:
    """A launch configuration, or a version of a launch template."""

    revision: str
    type: str
    image: str = ""
    requirements: Mapping[str, Any] | None = None
    most_cpu: float = math.inf


@dataclass(frozen=True)
class Launchable:
    types: Sequence[str]
    """AWS may launch any of them."""
    revision: str
    most_cpu: float = math.inf
    """A launch template can switch cores and threads off."""


class Machines:
    """Only the listing's thread uses it. Lookups raise `ProviderError`."""

    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._versions: Memo[_Version, _Source] = Memo(self._fetch_version)
        self._numbered: dict[_Version, _Source] = {}
        self._configurations: Memo[str, _Source] = Memo(self._fetch_configuration)
        self._matches: Memo[tuple[str, str], Sequence[str]] = Memo(self._fetch_matches)

    def prepare(self, groups: Sequence["AutoScalingGroupTypeDef"]) -> None:
        """Fetches in bulk what these groups need. What fails here is reported by the lookup that needs it."""
        for memo in (self._versions, self._configurations, self._matches):
            memo.next_listing()
        versions = {version for group in groups for version, _ in _choices(group)}
        self._numbered = {version: source for version, source in self._numbered.items() if version in versions}
        configurations = {group["LaunchConfigurationName"] for group in groups if group.get("LaunchConfigurationName")}
        with suppress(ProviderError):
            if sum(map(self._versions.due, versions - self._numbered.keys())) > RENEWALS:
                self._fetch_current_versions(versions)
        with suppress(ProviderError):
            for batch in batches(filter(self._configurations.due, configurations), 50):
                for name, source in self._describe_configurations(batch).items():
                    self._configurations.put(name, source)

    def launchable(self, group: "AutoScalingGroupTypeDef") -> Launchable:
        if configuration := group.get("LaunchConfigurationName"):
            source = self._configurations.get(configuration)
            return Launchable([source.type], source.revision)
        types: list[str] = []
        sources: list[_Source] = []
        for version, override in _choices(group):
            sources.append(source := self._version(version))
            requirements = override.get("InstanceRequirements")
            if name := override.get("InstanceType") or ("" if requirements else source.type):
                types.append(name)
            elif requirements := requirements or source.requirements:
                image = override.get("ImageId", source.image)
                types += self._matches.get((image, json.dumps(requirements, sort_keys=True)))
        if not types:
            raise Refused("its launch settings name no instance type")
        revision = ",".join(sorted({source.revision for source in sources}))
        return Launchable(types, revision, min(source.most_cpu for source in sources))

    def _version(self, version: _Version) -> _Source:
        source = self._numbered.get(version) or self._versions.get(version)
        if version[2].isdigit():
            # Such a version never changes, so it is never asked for again.
            self._numbered[version] = source
        return source

    def _fetch_version(self, version: _Version) -> _Source:
        parameter, template, number = version
        arguments: dict[str, Any] = {parameter: template, "Versions": [number]}
        reply = self._aws.read("ec2", "describe_launch_template_versions", **arguments)
        if not reply["LaunchTemplateVersions"]:
            raise Refused(f"launch template {template} has no version {number}")
        return _template_source(reply["LaunchTemplateVersions"][0])

    def _fetch_current_versions(self, wanted: set[_Version]) -> None:
        """One paged call gives the latest or default version of every template in the account."""
        for alias in ("$Default", "$Latest"):
            for page in self._aws.pages("ec2", "describe_launch_template_versions", Versions=[alias], MaxResults=200):
                for found in page["LaunchTemplateVersions"]:
                    names = {
                        (parameter, found[parameter], number)
                        for parameter in ("LaunchTemplateId", "LaunchTemplateName")
                        for number in (alias, str(found["VersionNumber"]))
                    }
                    for version in names & wanted:
                        self._versions.put(version, _template_source(found))

    def _fetch_configuration(self, name: str) -> _Source:
        if source := self._describe_configurations([name]).get(name):
            return source
        raise Refused(f"launch configuration {name} does not exist")

    def _describe_configurations(self, names: Sequence[str]) -> dict[str, _Source]:
        pages = self._aws.pages("autoscaling", "describe_launch_configurations", LaunchConfigurationNames=names)
        return {
            found["LaunchConfigurationName"]: _Source(found["LaunchConfigurationName"], found["InstanceType"])
            for page in pages
            for found in page["LaunchConfigurations"]
        }

    def _fetch_matches(self, key: tuple[str, str]) -> Sequence[str]:
        image, requirements = key
        images = self._aws.read("ec2", "describe_images", ImageIds=[image])["Images"] if image[:4] == "ami-" else []
        if not images:
            raise Refused(f"its instance requirements need the architecture of {image!r}, which is no known AMI id")
        pages = self._aws.pages(
            "ec2",
            "get_instance_types_from_instance_requirements",
            ArchitectureTypes=[images[0]["Architecture"]],
            VirtualizationTypes=[images[0]["VirtualizationType"]],
            InstanceRequirements=json.loads(requirements),
        )
        return [found["InstanceType"] for page in pages for found in page["InstanceTypes"]]


def _choices(group: "AutoScalingGroupTypeDef") -> Iterator[tuple[_Version, Mapping[str, Any]]]:
    """Each way in which the group may launch from a template: the version, and what overrides it."""
    mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    common = mixed.get("LaunchTemplateSpecification") or group.get("LaunchTemplate")
    for override in mixed.get("Overrides") or [{}]:
        named: Mapping[str, Any] = override.get("LaunchTemplateSpecification") or common or {}
        if parameter := next((name for name in ("LaunchTemplateId", "LaunchTemplateName") if named.get(name)), ""):
            yield (parameter, named[parameter], named.get("Version") or "$Default"), override


def _template_source(found: Mapping[str, Any]) -> _Source:
    data = found.get("LaunchTemplateData", {})
    revision = f"{found['LaunchTemplateId']}:{found['VersionNumber']}"
    cpu = data.get("CpuOptions", {})
    return _Source(
        revision,
        data.get("InstanceType", ""),
        data.get("ImageId", ""),
        data.get("InstanceRequirements"),
        1000 * cpu.get("CoreCount", 0) * cpu.get("ThreadsPerCore", 0) or math.inf,
    )
