"""Predicts the zones of new nodes: for a group that spans several, and for a scale-up that opens a new zone."""

from collections import Counter
from collections.abc import Sequence, Set

from msgspec.structs import replace

from autoscaler.model.nodes import ZONE
from autoscaler.model.pods import Pod
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.groups.limits import SizeLimits
from autoscaler.planning.groups.templates import names_zone
from autoscaler.planning.placement.existing_nodes import simulated_node_of
from autoscaler.planning.scaleup.expansion_options import ExpansionOption
from autoscaler.planning.scaleup.ineffective import IneffectiveScaleUps, miss_keys
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import Mask, mask_of, members, union
from autoscaler.scheduling.pod_groups import group_pods
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import SimulatedNode


def with_expected_zones(
    context: PlanningContext, options: Sequence[ExpansionOption], pods: Sequence[Pod], ineffective: IneffectiveScaleUps
) -> Sequence[ExpansionOption]:
    """The options, with each multi-zone group assumed to grow in the zone that helps most pods with no other choice.

    With one fixed zone, pods that need another would wait for good. Nodes that land elsewhere count as ineffective.
    """
    if not pods:
        return options
    choices = {i: found for i, option in enumerate(options) if (found := zonal_template_nodes(context, option))}
    if not choices:
        return options
    template_nodes = [option.template_node for option in options]
    owners = list(range(len(options)))
    for index, zonal in choices.items():
        template_nodes += zonal
        owners += [index] * len(zonal)
    existing = [simulated_node_of(context, info, {}) for info in context.cluster.node_infos.values()]
    simulation = SimulatedCluster(context.cluster, [*template_nodes, *existing])
    limits, barred = SizeLimits(context), ineffective.barred_options(options)
    sure = mask_of(
        index for index, option in enumerate(options) if index not in choices and limits.headroom(option.state)
    )
    helped: Counter[int] = Counter()
    for pod_group in group_pods(simulation, pods):
        allowed = Fit(simulation, pod_group).allowed
        ruled_out = union(barred.get(key, 0) for key in miss_keys(context.cluster, pod_group.pods))
        if not allowed & sure & ~ruled_out:
            for index in members(allowed & (1 << len(template_nodes)) - 1):
                if not ruled_out >> owners[index] & 1:
                    helped[index] += len(pod_group.pods)
    best = list(range(len(options)))
    for index, owner in enumerate(owners):
        if helped[index] > helped[best[owner]]:
            best[owner] = index
    return [
        ExpansionOption(option.state, option.template, template_nodes[index])
        for option, index in zip(options, best, strict=True)
    ]


def avoidable_zones(
    context: PlanningContext, options: Sequence[ExpansionOption], pods: Sequence[Pod], growing: Set[str]
) -> list[Mask]:
    """Sets of expansion options that a scale-up could try to avoid, if some pod spreads over zones.

    One set for each zone that would get its first node, then one for all empty zones, so that none replaces another.
    """
    if not any(rule.topology_key == ZONE for pod in pods for rule in pod.shape.spread):
        return []
    zones = [option.template_node.labels.get(ZONE, "") for option in options]
    empty = {*zones} - {"", *(zone for zone, option in zip(zones, options, strict=True) if option.state.awaited)}
    empty -= {info.node.labels.get(ZONE, "") for info in context.cluster.node_infos.values()}
    opened = empty & {zone for zone, option in zip(zones, options, strict=True) if option.state.id in growing}
    choices = [*({zone} for zone in sorted(opened)), empty] if opened else []
    return list(dict.fromkeys(mask_of(i for i, zone in enumerate(zones) if zone in choice) for choice in choices))


def zonal_template_nodes(context: PlanningContext, option: ExpansionOption) -> list[SimulatedNode]:
    """A template node for each zone of a multi-zone group. The emptiest zone is first, as clouds fill them evenly."""
    samples = {node.labels[ZONE]: node.labels for node in context.samples[option.state.id] if ZONE in node.labels}
    if not samples.keys() - {option.template_node.labels.get(ZONE)}:
        return []
    sizes = Counter(context.cluster.node_infos[name].node.labels.get(ZONE) for name in option.state.members)
    return [
        replace(
            option.template_node,
            labels={**option.template_node.labels, **{key: labels[key] for key in labels if names_zone(key)}},
        )
        for _, labels in sorted(samples.items(), key=lambda sample: (sizes[sample[0]], sample[0]))
    ]
