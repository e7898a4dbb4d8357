"""Nodes that no provider lists just now, but that are probably a group's.

A group counts towards a quota at its maximum, and a node outside any group counts on top of that. Taking a group's
node for an outside one would raise the quota for a moment, and Kueue does not take back what it admits meanwhile.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from autoscaler.model.plan import GroupState
from autoscaler.planning.memos import keep, last_result
from autoscaler.planning.scene import Scene

CLOCK_SKEW = 5.0
"""Between our clock and the API server's, whose timestamps are also rounded down to a second."""
LISTING_LAG = 300.0
"""The longest that a Node is taken to exist before its provider lists it, or after it has stopped listing it."""


@dataclass(frozen=True)
class Unlisted:
    """Each maps the name of a node to its presumed group."""

    joining: Mapping[str, str]
    """They registered while a group was waiting for a node."""
    former: Mapping[str, str]
    """Their machine is gone before its Node, or their group cannot be read."""


def unlisted_members(scene: Scene) -> Unlisted:
    return Unlisted(_joining(scene), _former(scene))


def _joining(scene: Scene) -> dict[str, str]:
    waits = [
        (since, state.id)
        for state in scene.groups.values()
        if state.awaited or state.given_up
        for since in (*scene.recall(state.id).awaited.values(), *(at for at, _ in scene.recall(state.id).unfilled))
    ]
    if not waits:
        return {}
    since, group = min(waits)
    earliest = max(since - CLOCK_SKEW, scene.now - LISTING_LAG)
    return {name: group for name in scene.unmanaged if scene.cluster.hosts[name].node.created >= earliest}


def _former(scene: Scene) -> dict[str, str]:
    listed_before: Mapping[str, GroupState] = last_result(scene, "members", {})
    missing_before: Mapping[str, tuple[str, float]] = last_result(scene, "former members", {})
    missing: dict[str, tuple[str, float]] = {}
    for name in scene.unmanaged:
        if name in listed_before:
            group, since = listed_before[name].id, scene.now
        elif name in missing_before:
            group, since = missing_before[name]
        else:
            continue
        if group in scene.snapshot.faulty or (group in scene.groups and scene.now < since + LISTING_LAG):
            missing[name] = group, since
    keep(scene, "members", scene.group_of)
    keep(scene, "former members", missing)
    return {name: group for name, (group, _) in missing.items()}
