"""Replaces nodes with cheaper ones. It only buys; the old nodes then go by the ordinary rules of scale-down."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import islice

from msgspec.structs import replace

from autoscaler.model.facts import Did, Fact
from autoscaler.model.groups import Failure
from autoscaler.model.memory import Backoff, Replacement
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Host
from autoscaler.planning.examiner import Examiner
from autoscaler.planning.prices import size_of
from autoscaler.planning.scale_up import ScaleUp
from autoscaler.planning.sizing import Sizer, Sizing

SET_SIZES = (8, 4, 3, 2)
SINGLES = 4
WEIGH_EVERY = 60.0
FIRST_REST = 3600.0
LONGEST_REST = 7 * 86400.0
"""After a replacement that did not free all its nodes. It doubles, since the cause may be one that we cannot see."""
_INCOMPLETE = Failure("replacementIncomplete")


def follow_replacement(examiner: Examiner) -> None:
    scene = examiner.scene
    memory, replacement = scene.memory, scene.memory.replacement
    if replacement is None:
        return
    remaining = [
        name for name in replacement.nodes if (state := scene.group_of.get(name)) and name not in state.deleting
    ]
    # A drain that failed would be tried again and again, with the new nodes paid for meanwhile.
    failed = any(scene.recall(scene.group_of[name].id).removal_failed_at > replacement.since for name in remaining)
    if remaining and scene.settings.consolidate and not failed:
        states = [scene.groups[group] for group in replacement.groups if group in scene.groups]
        if any(state.awaited or state.starting or state.id in scene.busy_groups for state in states):
            scene.memory = replace(memory, replacement=replace(replacement, since=scene.now))
            return
        undecided = not memory.survey.complete or memory.survey.at <= replacement.since
        if undecided or any(name in memory.survey.unneeded or name in memory.removals for name in remaining):
            return
    rest, backoff = scene.settings.scale_down_unneeded_time, memory.replace_backoff
    if remaining:
        is_repeat = backoff and scene.now < backoff.until + LONGEST_REST
        rest = min(2 * backoff.duration, LONGEST_REST) if backoff and is_repeat else FIRST_REST
        backoff = Backoff(_INCOMPLETE, scene.now, scene.now + rest, rest)
    scene.memory = replace(memory, replacement=None, replace_after=scene.now + rest, replace_backoff=backoff)


def consolidate(examiner: Examiner, scale_up: ScaleUp, give_way: Callable[[], bool]) -> None:
    """Only in a cluster at rest, so that it never undoes what another decision is in the middle of."""
    scene, memory = examiner.scene, examiner.scene.memory
    every = min(WEIGH_EVERY, scene.settings.scale_down_unneeded_time)
    if memory.replacement or scene.now < max(memory.replace_after, memory.replacements_weighed_at + every):
        return
    moving = any(state.awaited or state.starting or state.deleting for state in scene.groups.values())
    if moving or scene.in_cooldown or scene.busy_groups or memory.removals or memory.survey.unneeded:
        return
    scene.memory = replace(memory, replacements_weighed_at=scene.now)
    best: tuple[float, Sequence[Host], Sizing] | None = None
    sizer = cache(lambda: scale_up.sizer(frozenset()))
    for hosts in _sets(examiner):
        if give_way():
            return
        if (found := _weigh(examiner, sizer(), hosts, scale_up.floating)) and (best is None or found[0] > best[0]):
            best = (found[0], hosts, found[1])
    if best:
        nodes = tuple(host.node.name for host in best[1])
        scale_up.adopt(best[2])
        scene.memory = replace(scene.memory, replacement=Replacement(nodes, tuple(best[2].added), scene.now))
        scene.note(Fact(Did.REPLACING, scene.now, nodes=nodes))


def _sets(examiner: Examiner) -> Iterator[Sequence[Host]]:
    """The nodes that cost most beyond what their pods need: together, and in turn one at a time."""
    scene = examiner.scene
    rates = [
        one.price / size for one in scene.groups.values() if one.template and (size := size_of(one.template.capacity))
    ]
    best_rate = min(rates, default=0.0)
    hosts = [
        host
        for state in scene.groups.values()
        for name in state.ready
        if scene.now - (host := scene.cluster.hosts[name]).node.created
        >= scene.option(state.group, "scale_down_unneeded_time")
    ]
    hosts.sort(
        key=lambda host: (best_rate * size_of(host.requested) - scene.group_of[host.node.name].price, host.node.name)
    )
    may_go = partial(_may_go, examiner)
    free = list(islice(filter(may_go, hosts), max(SET_SIZES)))
    yield from (free[:size] for size in sorted({min(size, len(free)) for size in SET_SIZES}) if size > 1)
    if free:
        first = int(scene.now // WEIGH_EVERY) * SINGLES % len(hosts)
        yield from ([host] for host in islice(filter(may_go, hosts[first:] + hosts[:first]), SINGLES))


def _may_go(examiner: Examiner, host: Host) -> bool:
    state = examiner.scene.group_of[host.node.name]
    held = examiner.exclusion(host) or examiner.blocker(host) or examiner.obstacle(host, state)
    return host.occupied and not held and state.target > state.group.min and not examiner.is_marked_for_removal(host)


def _weigh(
    examiner: Examiner, sizer: Sizer, hosts: Sequence[Host], floating: Sequence[Pod]
) -> tuple[float, Sizing] | None:
    """The saving, and the purchase that brings it."""
    scene, floors = examiner.scene, examiner.floors()
    old = [scene.group_of[host.node.name] for host in hosts]
    for host, state in zip(hosts, old, strict=True):
        if floors.why_needed(state, host.node):
            return None
        floors.take(state, host.node)
    occupants = [pod for host in hosts for pod in examiner.rules.occupants(host)]
    if examiner.shortfall(occupants):
        return None
    with sizer.board.trial():
        sizer.vacate({host.node.name for host in hosts})
        sizing = sizer.size([*(pod for pod in occupants if not pod.ends_at), *floating], {})
    new = [scene.groups[group] for group, count in sizing.added.items() for _ in range(count)]
    # An estimate set against a real price is a guess, and a guess evicts nobody.
    if sizing.unserved or not new or len({state.price_is_estimate for state in (*old, *new)}) > 1:
        return None
    price = sum(state.price for state in old)
    saving = price - sum(state.price for state in new)
    return (saving, sizing) if saving > 0 and saving >= scene.settings.consolidate_min_saving * price else None
