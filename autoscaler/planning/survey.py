"""Finds the nodes that the cluster could do without, all at the same time."""

from collections.abc import Callable, Mapping
from itertools import takewhile

from msgspec.structs import replace

from autoscaler.model.memory import Survey
from autoscaler.model.nodes import SOFT_TAINT, UNNEEDED_SINCE
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import Host
from autoscaler.planning.examiner import Examiner
from autoscaler.planning.marks import moment_in
from autoscaler.planning.scene import Scene

MOST_PUT_OFF, LEAST_DRAINS = 2, 20
"""After so many surveys that got nowhere, one tries so many drains. Steady scale-ups cannot stop scale-down."""
AFTERMATH = 300.0
"""For so long after a removal or a scale-up, what it unsettled is taken for its doing, and resets no timer."""
_NOT_EXAMINED = Reason(Why.NOT_EXAMINED)


def is_due(scene: Scene) -> bool:
    last, settings = scene.memory.survey, scene.settings
    age = scene.now - last.at
    inputs = scene.cluster.revision, scene.snapshot.groups, _under_way(scene)
    changed = not last.complete or (last.revision, last.groups, last.under_way) != inputs
    # Loops come a little early or late, and one that is just early should not skip a whole interval.
    return age >= 0.9 * settings.scan_interval and (changed or age >= settings.unremovable_node_recheck_timeout)


def survey(examiner: Examiner, give_way: Callable[[], bool]) -> Survey:
    scene = examiner.scene
    last, now = scene.memory.survey, scene.now
    timers = last.unneeded if last.at else _timers_on_nodes(scene)
    kept: dict[str, Reason] = {}
    candidates = []
    for name, host in scene.cluster.hosts.items():
        if reason := examiner.exclusion(host) or examiner.in_use(host, scene.group_of[name]):
            kept[name] = reason
        elif examiner.is_marked_for_removal(host):
            kept[name] = Reason(Why.LEAVING, "it has the deletion taint")
        else:
            candidates.append(host)
    found = Survey(now, scene.cluster.revision, scene.snapshot.groups, {}, kept, {}, True, _under_way(scene))
    if not candidates:
        return found

    replaced = scene.memory.replacement.nodes if scene.memory.replacement else ()
    rank = {name: position for position, name in enumerate(timers)}

    def turn(host: Host) -> tuple[bool, bool, int, float, float, str]:
        name = host.node.name
        share = examiner.utilization(host, scene.group_of[name])[0]
        return (
            name not in replaced,
            host.occupied,
            rank.get(name, len(rank)),
            last.examined_at.get(name, 0),
            share,
            name,
        )

    candidates.sort(key=turn)
    least = LEAST_DRAINS if last.put_off >= MOST_PUT_OFF else 0
    verdicts, drains = _examine(examiner, timers, candidates, lambda tried: tried >= least and give_way())
    unneeded = {}
    for name in (host.node.name for host in candidates):
        as_before = None if name in timers else last.kept.get(name, _NOT_EXAMINED)
        if reason := verdicts.get(name, as_before):
            kept[name] = reason
        else:
            unneeded[name] = timers.get(name, now)
    if len(verdicts) == len(candidates):
        return replace(found, unneeded=unneeded)
    examined_at = {
        name: now if name in verdicts else last.examined_at.get(name, 0.0)
        for name in (host.node.name for host in candidates)
    }
    put_off = 0 if drains >= LEAST_DRAINS else last.put_off + 1
    return replace(found, unneeded=unneeded, examined_at=examined_at, complete=False, put_off=put_off)


def _under_way(scene: Scene) -> frozenset[str]:
    memory = scene.memory
    return frozenset((*memory.removals, *(memory.replacement.nodes if memory.replacement else ())))


def _examine(
    examiner: Examiner, timers: Mapping[str, float], hosts: list[Host], stops_after: Callable[[int], bool]
) -> tuple[dict[str, Reason | None], int]:
    """What keeps each node, given that the earlier ones which nothing keeps are gone, and how many drains it tried.

    It may stop before the last. Only drains count as progress: empty nodes come first each time, and may stay for good.
    """
    scene, floors, replacement = examiner.scene, examiner.floors(), examiner.scene.memory.replacement
    last_removal = max(scene.recall(group).removed_at for group in scene.groups)
    excused = timers if scene.memory.removals or scene.now - last_removal < AFTERMATH else {}

    def held(host: Host) -> Reason | None:
        name, state = host.node.name, scene.group_of[host.node.name]
        if replacement and name not in replacement.nodes and state.id in replacement.groups:
            return Reason(Why.REPLACEMENT)
        reason = floors.why_needed(state, host.node) or examiner.blocker(host)
        if reason or name in excused:
            return reason
        growing = state.id in scene.busy_groups or scene.now - scene.recall(state.id).grown_at < AFTERMATH
        if growing and name in timers:
            return examiner.rules.obstacle(examiner.rules.occupants(host))
        return examiner.obstacle(host, state)

    holds = {host.node.name: held(host) for host in takewhile(lambda _: not stops_after(0), hosts)}
    if len(holds) < len(hosts):
        return {}, 0
    if all(holds.values()):
        return holds, 0
    relocation = examiner.relocation
    relocation.spare([name for name, reason in holds.items() if not reason])
    verdicts: dict[str, Reason | None] = {}
    drains = 0
    with relocation.board.trial():
        for host in hosts:
            if stops_after(drains):
                break
            name, state = host.node.name, scene.group_of[host.node.name]
            reason = holds[name] or floors.why_needed(state, host.node)
            drains += host.occupied and not reason
            verdicts[name] = reason or relocation.move(name)
            if verdicts[name]:
                relocation.prefer(name)
            else:
                floors.take(state, host.node)
    return verdicts, drains


def _timers_on_nodes(scene: Scene) -> dict[str, float]:
    """After a restart. With `--node-deletion-candidate-ttl`, the upstream autoscaler's taints count too."""
    ttl = scene.settings.node_deletion_candidate_ttl
    timers = {}
    for name, host in scene.cluster.hosts.items():
        taint = host.node.taint(SOFT_TAINT) if ttl else None
        since = moment_in(host.node.annotations.get(UNNEEDED_SINCE, taint.value if taint else ""))
        if since and since <= scene.now and not (ttl and scene.now - since > ttl):
            timers[name] = since
    return dict(sorted(timers.items(), key=lambda timer: timer[::-1]))
