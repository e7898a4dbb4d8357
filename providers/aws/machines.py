"""Finds out what an Auto Scaling group launches: from launch settings to instance types to their sizes."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from autoscaler.model.units import CPU, MEMORY, Resources
from autoscaler.provider import ProviderError, Refused
from providers.aws.memo import RENEWALS, Memo
from providers.aws.session import Aws

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

GPU = "nvidia.com/gpu"
_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}

_Version = tuple[str, str, str]
"""A launch template's version: the parameter that names the template, its value, and a number, $Latest or $Default."""


@dataclass(frozen=True)
class Machine:
    type: str
    arch: str
    resources: Resources


@dataclass(frozen=True)
class _Source:
    """A launch configuration, or a version of a launch template."""

    revision: str
    type: str
    image: str = ""
    requirements: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Launchable:
    types: Sequence[str]
    revision: str


class Machines:
    """Only the listing's thread uses it. Lookups raise `ProviderError`."""

    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._versions: Memo[_Version, _Source] = Memo(self._fetch_version)
        self._numbered: dict[_Version, _Source] = {}
        self._configurations: Memo[str, _Source] = Memo(self._fetch_configuration)
        self._matches: Memo[tuple[str, str], Sequence[str]] = Memo(self._fetch_matches)
        self._sizes: dict[str, Machine] = {}
        self._size_batches: Memo[tuple[str, ...], None] = Memo(self._fetch_sizes)
        self._wanted: dict[str, tuple[str, ...]] = {}

    def prepare(self, groups: Sequence["AutoScalingGroupTypeDef"]) -> None:
        """Fetches in bulk what these groups need. What fails here is reported by the lookup that needs it."""
        for memo in (self._versions, self._configurations, self._matches, self._size_batches):
            memo.next_listing()
        versions = {version for group in groups for version, _ in _choices(group)}
        self._numbered = {version: source for version, source in self._numbered.items() if version in versions}
        configurations = {group["LaunchConfigurationName"] for group in groups if group.get("LaunchConfigurationName")}
        with suppress(ProviderError):
            if sum(map(self._versions.due, versions - self._numbered.keys())) > RENEWALS:
                self._fetch_current_versions(versions)
        with suppress(ProviderError):
            for batch in _batches(filter(self._configurations.due, configurations), 50):
                for name, source in self._describe_configurations(batch).items():
                    self._configurations.put(name, source)
        types: set[str] = set()
        for group in groups:
            with suppress(ProviderError):
                types.update(self.launchable(group).types)
        self._wanted = {name: batch for batch in _batches(types - self._sizes.keys(), 100) for name in batch}

    def launchable(self, group: "AutoScalingGroupTypeDef") -> Launchable:
        if configuration := group.get("LaunchConfigurationName"):
            source = self._configurations.get(configuration)
            return Launchable([source.type], source.revision)
        types: list[str] = []
        revisions: set[str] = set()
        for version, override in _choices(group):
            source = self._version(version)
            revisions.add(source.revision)
            requirements = override.get("InstanceRequirements")
            if name := override.get("InstanceType") or ("" if requirements else source.type):
                types.append(name)
            elif requirements := requirements or source.requirements:
                image = override.get("ImageId", source.image)
                types += self._matches.get((image, json.dumps(requirements, sort_keys=True)))
        if not types:
            raise Refused("its launch settings name no instance type")
        return Launchable(types, ",".join(sorted(revisions)))

    def smallest(self, types: Sequence[str]) -> Machine:
        """What each of these types has at least, under the name of the smallest. AWS may launch any of them."""
        for name in types:
            if name not in self._sizes:
                self._size_batches.get(self._wanted.get(name, (name,)))
        # A type that the region does not offer cannot be launched either.
        machines = [self._sizes[name] for name in types if name in self._sizes]
        if not machines:
            raise Refused(f"EC2 knows no instance type {types[0]} in this region")
        least = {name: min(machine.resources.get(name, 0) for machine in machines) for name in (CPU, MEMORY, GPU)}
        first = min(machines, key=lambda machine: (machine.resources[CPU], machine.resources[MEMORY]))
        arch = first.arch if all(machine.arch == first.arch for machine in machines) else ""
        return Machine(first.type, arch, {name: amount for name, amount in least.items() if amount})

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

    def _fetch_sizes(self, types: tuple[str, ...]) -> None:
        # As a filter, because one unknown name in the InstanceTypes parameter fails the whole call.
        for page in self._aws.pages(
            "ec2", "describe_instance_types", Filters=[{"Name": "instance-type", "Values": types}], MaxResults=100
        ):
            self._sizes.update((found["InstanceType"], _machine(found)) for found in page["InstanceTypes"])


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
    return _Source(revision, data.get("InstanceType", ""), data.get("ImageId", ""), data.get("InstanceRequirements"))


def _machine(found: Mapping[str, Any]) -> Machine:
    gpus = found.get("GpuInfo", {}).get("Gpus", ())
    supported = found["ProcessorInfo"]["SupportedArchitectures"]
    return Machine(
        found["InstanceType"],
        next((arch for name, arch in _ARCHITECTURES.items() if name in supported), ""),
        {
            CPU: found["VCpuInfo"]["DefaultVCpus"] * 1000,
            MEMORY: found["MemoryInfo"]["SizeInMiB"] * 2**20,
            GPU: sum(gpu.get("Count", 0) for gpu in gpus if gpu.get("Manufacturer") == "NVIDIA"),
        },
    )


def _batches(names: Iterable[str], size: int) -> Iterator[tuple[str, ...]]:
    ordered = sorted(names)
    return (tuple(ordered[start : start + size]) for start in range(0, len(ordered), size))
