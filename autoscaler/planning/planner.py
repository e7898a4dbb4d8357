"""Planning from end to end. The service, dry runs, what-if plans and tests all come through here.

Each step reads a `PlanningContext` and returns its `Decisions`. This is the one place that puts them together.
"""

from collections.abc import Callable

from msgspec.structs import replace

from autoscaler.model.memory import GroupMemory, Memory
from autoscaler.model.plan import Action, Plan
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.assessment import assess
from autoscaler.planning.kueue.quotas import plan_quotas
from autoscaler.planning.placement.unreplaced import remember_evicted
from autoscaler.planning.scale_up import plan_scale_up
from autoscaler.planning.scaledown import drains, removal_selection, steering, unneeded
from autoscaler.planning.scaledown.deletion_costs import plan_deletion_costs
from autoscaler.planning.scaledown.eligibility import Eligibility
from autoscaler.planning.scaledown.replacement import consolidation, due, moved_pods, progress, starting
from autoscaler.planning.scaledown.taint_updates import plan_taint_updates
from autoscaler.planning.scaleup.purchasing import Purchasing
from autoscaler.settings import Settings

_NOTHING_KNOWN = GroupMemory()


class Planner:
    """Makes one plan in two halves, so that scale-ups can be sent before scale-down is planned."""

    def __init__(self, snapshot: Snapshot, memory: Memory, settings: Settings, now: float) -> None:
        self._context, assessed = assess(snapshot, memory, settings, now)
        self._context.bound_pods.keep_up(snapshot.cluster)
        self._steps = [assessed]
        self._purchasing = Purchasing(self._context)
        self._in_cooldown = False
        self._interruptions: dict[str, Reason] = {}

    def scale_up(self) -> list[Action]:
        decisions, self._pending = plan_scale_up(self._context, self._purchasing)
        self._apply(decisions)
        self._interruptions = decisions.node_reasons
        return [action for step in self._steps for action in step.actions]

    def scale_down(self, give_way: Callable[[], bool] = lambda: False) -> list[Action]:
        """Plan the removals. Long searches stop once `give_way` returns true, and continue in a later plan."""
        first_step = len(self._steps)
        eligibility = Eligibility(self._context, self._pending)

        def run(step: Callable[[Eligibility], Decisions]) -> None:
            nonlocal eligibility
            self._apply(step(eligibility))
            eligibility = eligibility.in_context(self._context)

        # 1. Removals that are under way go on, whatever else holds.
        run(lambda current: remember_evicted(current.context))
        run(drains.take_in_results)
        run(lambda current: moved_pods.note_evictions(current.context))
        run(due.find_due)
        run(drains.advance)
        if reason := eligibility.why_all_stay:
            self._apply(unneeded.keep_all(self._context, reason))
            self._apply(steering.stop(self._context))
        else:
            # 2. Find the unneeded nodes, and start to remove them and the replaced ones once their time has come.
            run(progress.follow_replacements)
            run(lambda current: unneeded.scan_if_due(current, give_way))
            cooldowns = removal_selection.cooldowns(self._context)
            self._in_cooldown = bool(cooldowns)
            run(lambda current: removal_selection.start_removals(current, cooldowns))
            # 3. Let the other nodes that the cluster could do without empty by themselves.
            run(lambda current: steering.steer(current, give_way))
            # 4. Choose nodes to consolidate, and add room for the due nodes whose turn has come.
            run(lambda current: consolidation.consolidate(current, self._purchasing, self._pending, give_way))
            run(lambda current: starting.start_replacements(current, self._purchasing, self._pending))
            run(due.steer_away)
        # 5. Bring the taints on the Nodes into line with all that.
        self._apply(plan_deletion_costs(self._context))
        self._apply(plan_taint_updates(self._context))
        return [action for step in self._steps[first_step:] for action in step.actions]

    def outcome(self) -> tuple[Plan, Memory]:
        self._apply(plan_quotas(self._context, lambda: self._purchasing.options))
        context, steps, memory = self._context, self._steps, self._context.memory
        # An interrupted node does not stay, whatever keeps scale-down from removing it.
        doomed = {node: reason for node, reason in self._interruptions.items() if node not in memory.progress.removals}
        made = Plan(
            groups=tuple(context.groups.values()),
            actions=tuple(action for step in steps for action in step.actions),
            events=tuple(event for step in steps for event in step.events),
            pods=tuple(verdict for step in steps for verdict in step.verdicts),
            nodes={node: reason for step in steps for node, reason in step.node_reasons.items()} | doomed,
            unneeded=memory.progress.scan.unneeded,
            halted=context.halted,
            in_cooldown=self._in_cooldown,
            problems=tuple(problem for step in steps for problem in step.problems),
            wake_at=min((moment for step in steps for moment in step.wake_times), default=None),
            quotas=tuple(figures for step in steps for figures in step.quotas),
            writes=tuple(write for step in steps for write in step.writes),
            hints=tuple(hint for step in steps for hint in step.hints),
        )
        groups = {group: known for group, known in memory.durable.groups.items() if known != _NOTHING_KNOWN}
        return made, replace(memory, durable=replace(memory.durable, groups=groups))

    def _apply(self, decisions: Decisions) -> None:
        self._steps.append(decisions)
        self._context = decisions.next_context()


def plan(snapshot: Snapshot, memory: Memory, settings: Settings, now: float) -> tuple[Plan, Memory]:
    planner = Planner(snapshot, memory, settings, now)
    planner.scale_up()
    planner.scale_down()
    return planner.outcome()
