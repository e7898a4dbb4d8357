"""Chooses the Auto Scaling groups to manage, from `--nodes` and `--node-group-auto-discovery`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autoscaler.provider import BadConfig

PAGE = 100
"""The most groups that AWS returns in a page, and the most names that it takes in a call."""

_MAX_FILTERS = 5
"""The most tag filters that are sent to AWS, which limits them. `includes` checks every tag anyway."""
_NAMED = re.compile(r"([0-9]{1,9}):([0-9]{1,9}):(.{1,255})")
_BY_TAG = "asg:tag="


@dataclass(frozen=True)
class GroupFilter:
    named: Mapping[str, tuple[int, int]]
    """The minimum and maximum of each group that `--nodes` names."""
    tags: Mapping[str, str]
    """The tags that a discovered group must all have. An empty value matches any value."""

    @classmethod
    def parse(cls, nodes: Sequence[str], discovery: Sequence[str]) -> "GroupFilter":
        if not nodes and not discovery:
            raise BadConfig(f"aws needs --nodes=MIN:MAX:NAME or --node-group-auto-discovery={_BY_TAG}KEY")
        return cls(_parse_named(nodes), _parse_tags(discovery))

    def includes(self, name: str, tags: Mapping[str, str]) -> bool:
        tagged = all(key in tags and value in ("", tags[key]) for key, value in self.tags.items())
        return name in self.named or (bool(self.tags) and tagged)

    def queries(self) -> Iterator[dict[str, Any]]:
        """The arguments of the DescribeAutoScalingGroups calls that together find every group."""
        names = list(self.named)
        for start in range(0, len(names), PAGE):
            yield {"AutoScalingGroupNames": names[start : start + PAGE], "MaxRecords": PAGE}
        if self.tags:
            # AWS takes filters as an AND, and the values of one filter as an OR.
            filters = [
                {"Name": f"tag:{key}", "Values": [value]} if value else {"Name": "tag-key", "Values": [key]}
                for key, value in self.tags.items()
            ]
            yield {"Filters": filters[:_MAX_FILTERS], "MaxRecords": PAGE}


def _parse_named(specs: Sequence[str]) -> dict[str, tuple[int, int]]:
    named: dict[str, tuple[int, int]] = {}
    for spec in specs:
        found = _NAMED.fullmatch(spec.strip())
        if not found:
            raise BadConfig(f"--nodes={spec!r} is not MIN:MAX:NAME, such as 0:10:workers")
        bounds = int(found[1]), int(found[2])
        if bounds[0] > bounds[1]:
            raise BadConfig(f"--nodes={spec!r} has a minimum above its maximum")
        if named.setdefault(found[3], bounds) != bounds:
            raise BadConfig(f"--nodes gives {found[3]!r} two different sets of bounds")
    return named


def _parse_tags(specs: Sequence[str]) -> dict[str, str]:
    # Repeated flags narrow the choice, as in the Cluster Autoscaler. Widening it could adopt another cluster's groups.
    tags: dict[str, str] = {}
    for spec in specs:
        pairs = [pair.partition("=") for pair in spec.removeprefix(_BY_TAG).split(",")]
        if not spec.startswith(_BY_TAG) or not all(key.strip() for key, _, _ in pairs):
            raise BadConfig(f"--node-group-auto-discovery={spec!r} is not {_BY_TAG}KEY,KEY=VALUE,...")
        for key, value in ((key.strip(), value.strip()) for key, _, value in pairs):
            if value and tags.get(key, "") not in ("", value):
                raise BadConfig(f"--node-group-auto-discovery wants two values of the tag {key!r}; no group has both")
            tags[key] = value or tags.get(key, "")
    return tags
