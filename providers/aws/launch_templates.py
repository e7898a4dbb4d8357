"""Reads launch templates and launch configurations, to find the instance types that a group may launch."""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from autoscaler.provider import ProviderError, Refused
from providers.aws.errors import Denied
from providers.aws.instance_types import batches
from providers.aws.lookup_cache import RENEWALS_PER_LISTING, LookupCache
from providers.aws.session import AwsClient
from providers.aws.userdata import UserData, read_user_data

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

_Version = tuple[str, str, str]
"""A launch template version: the API parameter (id or name), its value, and a number, $Latest or $Default."""


@dataclass(frozen=True)
class LaunchSettings:
    """A launch configuration, or a version of a launch template."""

    revision: str = ""
    type: str = ""
    image: str = ""
    requirements: Mapping[str, Any] | None = None
    max_cpu: float = math.inf
    """The limit in millicores from the template's CPU options, which can switch cores and threads off."""
    volumes: Mapping[str, int] = field(default_factory=dict)
    """Sizes in GiB, by device name."""
    user_data: UserData = field(default_factory=UserData)
    is_spot: bool = False
    known_at: float = field(default=math.inf, compare=False)
    """For $Latest or $Default: when it was resolved to these settings, by `time.monotonic`."""


@dataclass(frozen=True)
class LaunchChoices:
    choices: Sequence[tuple[str, LaunchSettings]] = ()
    """Each instance type that AWS may launch, with the settings that it would get."""
    problems: Sequence[str] = ()

    @property
    def settings(self) -> Sequence[LaunchSettings]:
        return list({settings.revision: settings for _, settings in self.choices}.values())

    @property
    def revision(self) -> str:
        versions = ",".join(sorted(settings.revision for settings in self.settings))
        return " ".join((versions, *sorted({name for name, _ in self.choices})))


class LaunchTemplates:
    """Cached lookups of launch settings. Only the listing's thread uses them. They raise `ProviderError`."""

    def __init__(self, aws: AwsClient, recovered: Callable[[], None]) -> None:
        self._aws = aws
        self._versions: LookupCache[_Version, LaunchSettings] = LookupCache(self._fetch_version, recovered)
        self._numbered: dict[_Version, LaunchSettings] = {}
        self._configurations: LookupCache[str, LaunchSettings] = LookupCache(self._fetch_configuration, recovered)
        self._aliased_images: LookupCache[_Version, str] = LookupCache(self._fetch_aliased_image, recovered)
        self._matches: LookupCache[tuple[str, str], Sequence[str]] = LookupCache(self._fetch_matches, recovered)

    def prepare(self, groups: Sequence["AutoScalingGroupTypeDef"]) -> None:
        """Fetches in bulk what these groups need. A failure here is reported later, by the lookup that it affects."""
        for cache in (self._versions, self._configurations, self._aliased_images, self._matches):
            cache.next_listing()
        versions = {version for group in groups for version, _ in _choices(group)}
        self._numbered = {version: source for version, source in self._numbered.items() if version in versions}
        configurations = {group["LaunchConfigurationName"] for group in groups if group.get("LaunchConfigurationName")}
        with suppress(ProviderError):
            due = [version for version in versions - self._numbered.keys() if self._versions.due(version)]
            if len(due) > RENEWALS_PER_LISTING and not self._versions.outage:
                self._fetch_current_versions(versions)
        with suppress(ProviderError):
            names = () if self._configurations.outage else filter(self._configurations.due, configurations)
            for batch in batches(names, 50):
                for name, source in self._describe_configurations(batch).items():
                    self._configurations.put(name, source)

    def launchable(self, group: "AutoScalingGroupTypeDef") -> LaunchChoices:
        if configuration := group.get("LaunchConfigurationName"):
            source = self._configurations.get(configuration)
            return LaunchChoices([(source.type, source)])
        choices: list[tuple[str, LaunchSettings]] = []
        problems: set[str] = set()
        for version, override in _choices(group):
            try:
                source = self._version(version)
            except Denied as refusal:
                # An override names its instance type itself, so the Cluster Autoscaler works without the template.
                if not override.get("InstanceType"):
                    raise
                source = LaunchSettings()
                problems.add(f"its disk and kubelet settings are taken to be EKS's defaults: {refusal}")
            choices += ((name, source) for name in self._types(version, source, override))
        if not choices:
            raise Refused("its launch settings name no instance type")
        return LaunchChoices(choices, sorted(problems))

    def _types(self, version: _Version, source: LaunchSettings, override: Mapping[str, Any]) -> Sequence[str]:
        requirements = override.get("InstanceRequirements")
        if name := override.get("InstanceType") or ("" if requirements else source.type):
            return [name]
        if not (requirements := requirements or source.requirements):
            return []
        image = override.get("ImageId") or source.image
        if image.startswith("resolve:ssm:"):
            image = self._aliased_images.get(version)
        return self._matches.get((image, json.dumps(requirements, sort_keys=True)))

    def _version(self, version: _Version) -> LaunchSettings:
        source = self._numbered.get(version) or self._versions.get(version)
        if version[2].isdigit():
            # A numbered version never changes, so it is fetched only once.
            source = self._numbered[version] = replace(source, known_at=math.inf)
        return source

    def _fetch_version(self, version: _Version, **options: bool) -> LaunchSettings:
        parameter, template, number = version
        arguments: dict[str, Any] = {parameter: template, "Versions": [number], **options}
        reply = self._aws.read("ec2", "describe_launch_template_versions", **arguments)
        if not reply["LaunchTemplateVersions"]:
            raise Refused(f"launch template {template} has no version {number}")
        return _template_settings(reply["LaunchTemplateVersions"][0])

    def _fetch_aliased_image(self, version: _Version) -> str:
        """The AMI id behind an SSM alias. It is fetched only where needed, because IAM may refuse it."""
        return self._fetch_version(version, ResolveAlias=True).image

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
                        self._versions.put(version, _template_settings(found))

    def _fetch_configuration(self, name: str) -> LaunchSettings:
        if source := self._describe_configurations([name]).get(name):
            return source
        raise Refused(f"launch configuration {name} does not exist")

    def _describe_configurations(self, names: Sequence[str]) -> dict[str, LaunchSettings]:
        pages = self._aws.pages("autoscaling", "describe_launch_configurations", LaunchConfigurationNames=names)
        return {
            found["LaunchConfigurationName"]: _launch_settings(found["LaunchConfigurationName"], found)
            for page in pages
            for found in page["LaunchConfigurations"]
        }

    def _fetch_matches(self, key: tuple[str, str]) -> Sequence[str]:
        image, requirements = key
        images = []
        if image.startswith("ami-"):
            images = self._aws.read("ec2", "describe_images", ImageIds=[image])["Images"]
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
    """Each launch template version that the group may use, with the mixed instances policy's override for it."""
    mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    common = mixed.get("LaunchTemplateSpecification") or group.get("LaunchTemplate")
    for override in mixed.get("Overrides") or [{}]:
        named: Mapping[str, Any] = override.get("LaunchTemplateSpecification") or common or {}
        if parameter := next((name for name in ("LaunchTemplateId", "LaunchTemplateName") if named.get(name)), ""):
            yield (parameter, named[parameter], named.get("Version") or "$Default"), override


def _template_settings(found: Mapping[str, Any]) -> LaunchSettings:
    revision = f"{found['LaunchTemplateId']}:{found['VersionNumber']}"
    return replace(_launch_settings(revision, found.get("LaunchTemplateData", {})), known_at=time.monotonic())


def _launch_settings(revision: str, data: Mapping[str, Any]) -> LaunchSettings:
    """Parses a launch template's data or a launch configuration, which name these fields alike."""
    cpu = data.get("CpuOptions", {})
    return LaunchSettings(
        revision=revision,
        type=data.get("InstanceType", ""),
        image=data.get("ImageId", ""),
        requirements=data.get("InstanceRequirements"),
        max_cpu=1000 * cpu.get("CoreCount", 0) * cpu.get("ThreadsPerCore", 0) or math.inf,
        volumes={
            device.get("DeviceName", ""): size
            for device in data.get("BlockDeviceMappings", ())
            if (size := device.get("Ebs", {}).get("VolumeSize"))
        },
        user_data=read_user_data(data.get("UserData", "")),
        is_spot=bool(data.get("SpotPrice")) or data.get("InstanceMarketOptions", {}).get("MarketType") == "spot",
    )
