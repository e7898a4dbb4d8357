"""Chooses which unneeded nodes start to go now, and says what the others wait for."""

from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.facts import Did, Fact
from autoscaler.model.memory import Removal, Step
from autoscaler.model.plan import GroupState, Grow
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import Host
from autoscaler.planning.examiner import Examiner
from autoscaler.planning.gangs import is_refunded
from autoscaler.planning.limits import Limits
from autoscaler.planning.scene import Scene

_COOLDOWNS = (("add", "grown_at"), ("delete", "removed_at"), ("failure", "removal_failed_at"))


def cooldowns(scene: Scene) -> dict[str, Reason]:
    """By group. A scale-up counts from the moment that it is planned."""
    holding: dict[str, Reason] = {}
    growing = {*scene.snapshot.activity.growing, *(one.group.id for one in scene.actions if isinstance(one, Grow))}
    for group in scene.groups:
        for cause, field in _COOLDOWNS:
            delay = getattr(scene.settings, f"scale_down_delay_after_{cause}")
            until = (scene.now if cause == "add" and group in growing else getattr(scene.recall(group), field)) + delay
            if until > max(scene.now, holding[group].until if group in holding else 0.0):
                holding[group] = Reason(Why.COOLDOWN, f"scale-down-delay-after-{cause}", delay, until=until)
    if scene.settings.scale_down_delay_type_local or not holding:
        return holding
    return dict.fromkeys(scene.groups, max(holding.values(), key=lambda reason: reason.until))


class Departures:
    def __init__(self, examiner: Examiner, cooling: dict[str, Reason]) -> None:
        self._examiner, self._scene, self._rules, self._cooling = examiner, examiner.scene, examiner.rules, cooling
        self._removals = dict(examiner.scene.memory.removals)

    def start(self) -> dict[str, Reason]:
        """Returns what each unneeded node that stays is waiting for."""
        scene, last = self._scene, self._scene.memory.survey
        waiting: dict[str, Reason] = {}
        needed: dict[str, Reason] = {}
        for name, since in last.unneeded.items():
            host, state = scene.cluster.hosts.get(name), scene.group_of.get(name)
            if not host or not state or name in self._removals:
                continue
            if reason := self._why_wait(host, state, since):
                waiting[name] = reason
                scene.wake_at(reason.until)
            elif reason := self._why_needed(host, state):
                needed[name] = reason
            else:
                self._begin(host, state)
        unneeded = {name: since for name, since in last.unneeded.items() if name in waiting}
        if len(unneeded) < len(last.unneeded):
            last = replace(last, unneeded=unneeded, kept={**last.kept, **needed})
        scene.memory = replace(scene.memory, removals=self._removals, survey=last)
        return waiting

    @cached_property
    def _floors(self) -> Limits:
        return self._examiner.floors()

    @cached_property
    def _budgets_in_use(self) -> set[str]:
        hosts = self._scene.cluster.hosts
        return {key for name in self._removals for key in self._budgets(hosts[name])}

    def _budgets(self, host: Host) -> set[str]:
        return {budget.key for pod in self._rules.occupants(host) for budget in self._rules.workloads.budgets(pod)}

    def _why_wait(self, host: Host, state: GroupState, since: float) -> Reason | None:
        scene, settings = self._scene, self._scene.settings
        unready = host.node.name in state.unready
        wait = scene.option(state.group, "scale_down_unready_time" if unready else "scale_down_unneeded_time")
        refunded = is_refunded(scene, host.node.name, scene.memory.batch.refunds.get(state.id))
        if scene.now < since + wait and not refunded:
            return Reason(Why.UNNEEDED, need=wait, until=since + wait)
        if not refunded and (reason := self._cooling.get(state.id)):
            return reason
        if len(self._removals) >= settings.max_scale_down_parallelism:
            return Reason(Why.QUEUED, "max-scale-down-parallelism")
        pods = self._rules.occupants(host)
        if pods and sum(bool(removal.pods) for removal in self._removals.values()) >= settings.max_drain_parallelism:
            return Reason(Why.QUEUED, "max-drain-parallelism")
        if state.id in scene.busy_groups or host.node.name in scene.snapshot.activity.busy_nodes:
            return Reason(Why.GROUP_HOLD, "a write is under way")
        if shared := self._budgets(host) & self._budgets_in_use:
            return Reason(Why.BUDGET_BUSY, min(shared))
        return self._examiner.obstacle(host, state) or self._examiner.shortfall(pods)

    def _why_needed(self, host: Host, state: GroupState) -> Reason | None:
        """The survey may be some seconds old, so a node is examined once more."""
        examiner = self._examiner
        if examiner.is_marked_for_removal(host):
            return Reason(Why.LEAVING, "it has the deletion taint")
        return (
            examiner.exclusion(host)
            or examiner.in_use(host, state)
            or examiner.blocker(host)
            or self._floors.why_needed(state, host.node)
            or examiner.relocation.move(host.node.name)
        )

    def _begin(self, host: Host, state: GroupState) -> None:
        scene, node = self._scene, host.node
        pods = self._rules.occupants(host)
        cause = "unready" if node.name in state.unready else "underutilized" if pods else "empty"
        self._floors.take(state, node)
        self._budgets_in_use.update(self._budgets(host))
        self._examiner.allowances.reserve(self._rules.evictions(pods))
        uids = frozenset(pod.uid for pod in pods)
        instance = state.members[node.name].id
        removal = Removal(node.name, node.uid, state.id, instance, cause, uids, Step.TAINTING, scene.now)
        self._removals[node.name] = removal
        scene.note(Fact.about(removal, Did.REMOVAL_STARTED, scene.now, pods=tuple(pods)))
