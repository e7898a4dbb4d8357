"""Finds node groups that are similar apart from their zone, for --balance-similar-node-groups."""

from collections.abc import Mapping

from autoscaler.model.nodes import BETA_LABELS, HOSTNAME, REGION, ZONE
from autoscaler.model.units import CPU, MEMORY, Resources
from autoscaler.planning.groups.templates import names_zone
from autoscaler.planning.scaleup.expansion_options import ExpansionOption
from autoscaler.settings import Settings

_NEVER_COMPARED = (
    HOSTNAME,
    ZONE,
    REGION,
    *BETA_LABELS.values(),
    "beta.kubernetes.io/fluentd-ds-ready",
    "kops.k8s.io/instancegroup",
)


def alike(one: ExpansionOption, other: ExpansionOption, settings: Settings) -> bool:
    ours, theirs = one.template, other.template
    if settings.balancing_label:
        return all(
            key in ours.labels and ours.labels[key] == theirs.labels.get(key) for key in settings.balancing_label
        )
    as_declared = not (one.state.ready and other.state.ready)
    if as_declared and one.state.group.template and other.state.group.template:
        # Compare declared templates: real nodes have extra labels, so an empty group would differ from its siblings.
        ours, theirs = one.state.group.template, other.state.group.template
    if ours.capacity.get(CPU) != theirs.capacity.get(CPU):
        return False
    ignored = {
        *_NEVER_COMPARED,
        *settings.balancing_ignore_label,
        *one.state.group.identity_labels,
        *other.state.group.identity_labels,
    }
    differing = {key for key, _ in ours.labels.items() ^ theirs.labels.items()} - ignored
    if ours.labels.get(ZONE) != theirs.labels.get(ZONE):
        # Clouds and CSI drivers repeat the zone under label keys of their own, and no list of those is complete.
        differing = {key for key in differing if not (names_zone(key) or key.startswith("topology."))}
    return (
        not differing
        and _close(ours.capacity, theirs.capacity, 0.0, {MEMORY: settings.memory_difference_ratio})
        and _close(ours.allocatable, theirs.allocatable, settings.max_allocatable_difference_ratio, {})
        and (ours is not one.template or _close(_room(one), _room(other), settings.max_free_difference_ratio, {}))
    )


def _room(option: ExpansionOption) -> Resources:
    return {name: option.template_node.room(name) for name in option.template_node.allocatable}


def _close(one: Resources, other: Resources, tolerance: float, exceptions: Mapping[str, float]) -> bool:
    pairs = ((name, one.get(name, 0), other.get(name, 0)) for name in {*one, *other})
    return all(abs(a - b) <= exceptions.get(name, tolerance) * max(a, b) for name, a, b in pairs)
