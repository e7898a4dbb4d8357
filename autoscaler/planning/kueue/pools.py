"""The node pools that count towards quota: each group at the size that it can reach, and each live node."""

import heapq
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model.groups import Pause
from autoscaler.model.nodes import DELETION_TAINT, ZONE
from autoscaler.model.plan import GroupState
from autoscaler.model.quota import Counted, Flavor, NodePool, Queue
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.groups.limits import SizeLimits
from autoscaler.planning.groups.taints import lasting
from autoscaler.planning.groups.templates import names_zone
from autoscaler.planning.kueue.flavors import FlavorMatcher
from autoscaler.planning.kueue.unlisted_nodes import Unlisted
from autoscaler.planning.scaleup.expansion_options import ExpansionOption, static_pods, with_daemons
from autoscaler.planning.scaleup.zones import zonal_template_nodes
from autoscaler.scheduling.masks import members, union
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode

STEPS = 100
"""When groups share a cluster limit, each is raised by 1/STEPS of its maximum at a time, and by at least one node."""


def group_pools(
    context: PlanningContext,
    options: Sequence[ExpansionOption],
    flavors: Mapping[str, Flavor],
    queues: Sequence[Queue],
    unlisted: Unlisted,
) -> list[NodePool]:
    """The groups' pools. Only groups that match `flavors`, which the queues name, share the cluster's headroom."""
    states = [option.state for option in options]
    by_zone = any(names_zone(rule.key) for flavor in flavors.values() for rule in flavor.selector)
    parts = [_parts(context, option, by_zone) for option in options]
    owners = [index for index, template_nodes in enumerate(parts) for _ in template_nodes]
    empty_pools = [_pool(node, Counted.PRESENT, 0) for template_nodes in parts for node in template_nodes]
    matcher = FlavorMatcher(empty_pools, flavors)
    wanted = union(one.usable for queue in queues for row in matcher.matches(queue) for one in row)
    if context.cluster.pause is Pause.ALL:
        wanted = 0
    growing = {owners[part]: state for part in members(wanted) if not (state := states[owners[part]]).cannot_grow}
    reachable, pools = _reachable(context, growing, unlisted), list[NodePool]()
    for index, (state, template_nodes) in enumerate(zip(states, parts, strict=True)):
        size, counted = reachable.get(index, _present(state)), Counted.PRESENT
        if index in reachable:
            counted = Counted.LIMITED if size < state.group.max else Counted.MAXIMUM
        for position, node in enumerate(template_nodes):
            pools.append(_pool(node, counted, len(range(position, size, len(template_nodes)))))
    unreadable = {*context.groups, *context.snapshot.faulty} - {state.id for state in states}
    known = context.memory.transient.group_pools
    pools += (replace(pool, counted=Counted.LAST_KNOWN) for pool in known if pool.group in unreadable)
    pools.sort(key=lambda pool: pool.name)
    return pools


def live_pools(context: PlanningContext, with_members: bool, unlisted: Unlisted) -> list[NodePool]:
    """One pool for each node that takes pods. Nodes in groups are left out unless `with_members` is set."""
    cluster = context.cluster
    known = context.memory.caches.live_pools.get(cluster.daemons, dict)
    found: dict[str, tuple[NodeInfo, NodePool]] = {}
    changed: list[SimulatedNode] = []
    presumed = {**unlisted.joining, **unlisted.former}
    for name in context.usable if with_members else context.usable - context.group_of.keys() - presumed.keys():
        info, state = cluster.node_infos[name], context.group_of.get(name)
        node, group = info.node, state.id if state else presumed.get(name, "")
        if node.cordoned or node.taint(DELETION_TAINT):
            continue
        if (was := known.get(name)) and was[1].group == group and _has_same_capacity(was[0], info):
            found[name] = info, was[1]
        else:
            bare = SimulatedNode.of(NodeInfo.of(node, static_pods(info)), Role.OPEN, cluster.storage)
            changed.append(replace(bare, taints=lasting(node.taints, context.settings), group=group))
    if changed:
        for simulated in with_daemons(context, changed):
            found[simulated.name] = cluster.node_infos[simulated.name], _pool(simulated, Counted.LIVE, 1)
    known.clear()
    known.update(found)
    return [found[name][1] for name in sorted(found)]


def _parts(context: PlanningContext, option: ExpansionOption, by_zone: bool) -> list[SimulatedNode]:
    """The group's template node or, if flavors select by zone, one for each zone. Each counts for an equal part."""
    found = zonal_template_nodes(context, option) if by_zone else ()
    zones = {node.labels[ZONE]: node for node in (option.template_node, *found) if ZONE in node.labels}
    if len(zones) < 2:
        return [replace(option.template_node, name=option.state.id)]
    return [replace(zones[zone], name=f"{option.state.id} in {zone}") for zone in sorted(zones)]


def _has_same_capacity(before: NodeInfo, now: NodeInfo) -> bool:
    return before is now or (before.node == now.node and static_pods(before) == static_pods(now))


def _pool(node: SimulatedNode, counted: Counted, nodes: int) -> NodePool:
    return NodePool(node.name, node.group, counted, nodes, node.labels, node.taints, node.allocatable, node.requested)


def _present(state: GroupState) -> int:
    return min(state.group.max, len(state.members) - len(state.deleting) + state.awaited)


def _reachable(context: PlanningContext, groups: Mapping[int, GroupState], unlisted: Unlisted) -> dict[int, int]:
    """The size that each group can reach: its maximum or, under a cluster limit, the same fraction of each maximum."""
    limits, node_infos = SizeLimits(context), context.cluster.node_infos
    limits.discount(node_infos[name].node for state in context.groups.values() for name in state.deleting)
    # A Node that its provider does not list yet is in the totals twice: as a Node, and as an upcoming node.
    awaited = sum(state.awaited for state in context.groups.values()) - len(context.unclaimed)
    limits.discount(node_infos[name].node for name in sorted(unlisted.joining.keys() - context.unclaimed)[:awaited])
    sizes = {index: _present(state) for index, state in groups.items()}
    missing = {index: state.group.max - sizes[index] for index, state in groups.items()}
    for index, state in groups.items():
        if limits.cluster_headroom(state) < missing[index]:
            break
        limits.add(state.id, missing[index])
    else:
        return {index: state.group.max for index, state in groups.items()}
    for group, count in list(limits.added.items()):
        limits.add(group, -count)

    # The emptiest group goes first, so the result stays the same while the groups grow towards it.
    heap = [(sizes[index] / state.group.max, state.id, index) for index, state in groups.items() if missing[index]]
    heapq.heapify(heap)
    while heap:
        _, group, index = heapq.heappop(heap)
        most = groups[index].group.max
        stride = max(1, most // STEPS)
        if step := min(stride - sizes[index] % stride, most - sizes[index], limits.cluster_headroom(groups[index])):
            limits.add(group, step)
            sizes[index] += step
            heapq.heappush(heap, (sizes[index] / most, group, index))
    return sizes
