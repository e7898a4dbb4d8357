"""What the cluster's nodes could offer to workloads: each group at the size that it can reach, and each live node."""

import heapq
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model.groups import Pause
from autoscaler.model.nodes import HARD_TAINT, ZONE
from autoscaler.model.plan import GroupState
from autoscaler.model.quota import Counted, Flavor, Pool, Queue
from autoscaler.model.snapshot import Host
from autoscaler.planning.flavors import FlavorMatcher
from autoscaler.planning.limits import Limits
from autoscaler.planning.membership import Unlisted
from autoscaler.planning.memos import keep, last_result
from autoscaler.planning.offers import Offer, static_pods, with_daemons
from autoscaler.planning.scene import Scene
from autoscaler.planning.taints import lasting
from autoscaler.planning.templates import names_zone
from autoscaler.planning.zones import zonal_probes
from autoscaler.scheduling.bits import members, union
from autoscaler.scheduling.slots import Role, Slot

STEPS = 100
"""Under a cluster limit a group is raised by this part of its maximum at a time, or by one node."""


def group_pools(
    scene: Scene, offers: Sequence[Offer], flavors: Mapping[str, Flavor], queues: Sequence[Queue], unlisted: Unlisted
) -> list[Pool]:
    """`flavors` are those that the queues name. Only their groups share what the cluster's limits leave."""
    states = [offer.state for offer in offers]
    by_zone = any(names_zone(rule.key) for flavor in flavors.values() for rule in flavor.selector)
    parts = [_parts(scene, offer, by_zone) for offer in offers]
    owners = [index for index, probes in enumerate(parts) for _ in probes]
    matcher = FlavorMatcher([_pool(probe, Counted.PRESENT, 0) for probes in parts for probe in probes], flavors)
    wanted = union(one.usable for queue in queues for row in matcher.matches(queue) for one in row)
    if scene.cluster.pause is Pause.ALL:
        wanted = 0
    growing = {owners[part]: state for part in members(wanted) if not (state := states[owners[part]]).cannot_grow}
    reachable, pools = _reachable(scene, growing, unlisted), list[Pool]()
    for index, (state, probes) in enumerate(zip(states, parts, strict=True)):
        size, counted = reachable.get(index, _present(state)), Counted.PRESENT
        if index in reachable:
            counted = Counted.LIMITED if size < state.group.max else Counted.MAXIMUM
        pools += (_pool(probe, counted, len(range(turn, size, len(probes)))) for turn, probe in enumerate(probes))
    unreadable = {*scene.groups, *scene.snapshot.faulty} - {state.id for state in states}
    known: list[Pool] = last_result(scene, "groups", [])
    pools += (replace(pool, counted=Counted.LAST_KNOWN) for pool in known if pool.group in unreadable)
    pools.sort(key=lambda pool: pool.name)
    keep(scene, "groups", pools)
    return pools


def live_pools(scene: Scene, with_members: bool, unlisted: Unlisted) -> list[Pool]:
    """One for each node that takes pods. Those in groups are left out unless `with_members`."""
    cluster = scene.cluster
    last: tuple[object, Mapping[str, tuple[Host, Pool]]] = last_result(scene, "nodes", (None, {}))
    known = last[1] if last[0] == cluster.daemons else {}
    found: dict[str, tuple[Host, Pool]] = {}
    changed: list[Slot] = []
    presumed = {**unlisted.joining, **unlisted.former}
    for name in scene.usable if with_members else scene.usable - scene.group_of.keys() - presumed.keys():
        host, state = cluster.hosts[name], scene.group_of.get(name)
        node, group = host.node, state.id if state else presumed.get(name, "")
        if node.cordoned or node.taint(HARD_TAINT):
            continue
        if (was := known.get(name)) and was[1].group == group and _offers_the_same(was[0], host):
            found[name] = host, was[1]
        else:
            bare = Slot.of(Host.of(node, static_pods(host)), Role.OPEN, cluster.storage)
            changed.append(replace(bare, taints=lasting(node.taints, scene.settings), group=group))
    for slot in with_daemons(scene, changed) if changed else ():
        found[slot.name] = cluster.hosts[slot.name], _pool(slot, Counted.LIVE, 1)
    keep(scene, "nodes", (cluster.daemons, found))
    return [found[name][1] for name in sorted(found)]


def _parts(scene: Scene, offer: Offer, by_zone: bool) -> list[Slot]:
    """Where flavors tell zones apart, a group that spans several counts for an equal part in each."""
    found = zonal_probes(scene, offer) if by_zone else ()
    zones = {probe.labels[ZONE]: probe for probe in (offer.probe, *found) if ZONE in probe.labels}
    if len(zones) < 2:
        return [replace(offer.probe, name=offer.state.id)]
    return [replace(zones[zone], name=f"{offer.state.id} in {zone}") for zone in sorted(zones)]


def _offers_the_same(before: Host, now: Host) -> bool:
    return before is now or (before.node == now.node and static_pods(before) == static_pods(now))


def _pool(slot: Slot, counted: Counted, nodes: int) -> Pool:
    return Pool(slot.name, slot.group, counted, nodes, slot.labels, slot.taints, slot.allocatable, slot.requested)


def _present(state: GroupState) -> int:
    return min(state.group.max, len(state.members) - len(state.deleting) + state.awaited)


def _reachable(scene: Scene, groups: Mapping[int, GroupState], unlisted: Unlisted) -> dict[int, int]:
    """The groups' maxima or, if the cluster's limits do not allow them all, the same part of each."""
    limits = Limits(scene)
    limits.discount(scene.cluster.hosts[name].node for state in scene.groups.values() for name in state.deleting)
    # A node that has joined unlisted is in the totals twice: as a Node, and as one that its group still awaits.
    awaited = sum(state.awaited for state in scene.groups.values()) - len(scene.unclaimed)
    limits.discount(
        scene.cluster.hosts[name].node for name in sorted(unlisted.joining.keys() - scene.unclaimed)[:awaited]
    )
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
    turns = [(sizes[index] / state.group.max, state.id, index) for index, state in groups.items() if missing[index]]
    heapq.heapify(turns)
    while turns:
        _, group, index = heapq.heappop(turns)
        most = groups[index].group.max
        stride = max(1, most // STEPS)
        if step := min(stride - sizes[index] % stride, most - sizes[index], limits.cluster_headroom(groups[index])):
            limits.add(group, step)
            sizes[index] += step
            heapq.heappush(turns, (sizes[index] / most, group, index))
    return sizes
