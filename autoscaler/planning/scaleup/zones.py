"""The zones that new nodes will be in: where a group spans several, and where a purchase opens one."""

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


def aimed(
    context: PlanningContext, options: Sequence[ExpansionOption], pods: Sequence[Pod], ineffective: IneffectiveScaleUps
) -> Sequence[ExpansionOption]:
    """Expects a group that spans zones to grow in the one that helps most of the pods that have no surer group.

    With one fixed zone, pods that need another would wait for good. If the nodes land elsewhere, they count as misses.
    """
    if not pods or not (
        choices := {i: found for i, option in enumerate(options) if (found := zonal_template_nodes(context, option))}
    ):
        return options
    template_nodes = [
        *(option.template_node for option in options),
        *(template_node for found in choices.values() for template_node in found),
    ]
    owners = [*range(len(options)), *(index for index, found in choices.items() for _ in found)]
    simulation = SimulatedCluster(
        context.cluster,
        [*template_nodes, *(simulated_node_of(context, info, {}) for info in context.cluster.node_infos.values())],
    )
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
                helped[index] += 0 if ruled_out >> owners[index] & 1 else len(pod_group.pods)
    best = list(range(len(options)))
    for index, owner in enumerate(owners):
        if helped[index] > helped[best[owner]]:
            best[owner] = index
    return [
        ExpansionOption(option.state, option.template, template_nodes[index])
        for option, index in zip(options, best, strict=True)
    ]


def newly_opened(
    context: PlanningContext, options: Sequence[ExpansionOption], pods: Sequence[Pod], growing: Set[str]
) -> list[Mask]:
    """The offers that a purchase might do without, if some pod spreads over zones.

    Those of each zone that gets its first nodes; then those of all zones without nodes, lest one stand in for another.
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
    """One for each zone of a group that has several. The emptiest is first, as clouds fill them evenly."""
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
