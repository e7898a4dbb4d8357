"""The scale-up half of a plan: every group that has to grow, in one pass."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from functools import cached_property

from autoscaler.model.health import Problem
from autoscaler.model.memory import Step
from autoscaler.model.plan import Grow, Verdict
from autoscaler.model.pods import Pod, Rank
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP
from autoscaler.planning.expanders import Ranking, parse_ranking
from autoscaler.planning.layout import passengers
from autoscaler.planning.limits import Limits
from autoscaler.planning.misses import forget_misses
from autoscaler.planning.offers import Offer, offers_of
from autoscaler.planning.pending import sort_pending
from autoscaler.planning.scene import Scene
from autoscaler.planning.sizing import Sizer, Sizing
from autoscaler.scheduling.slots import Role


class ScaleUp:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.pending = sort_pending(scene)
        self._ranking = self._read_ranking()

    @cached_property
    def offers(self) -> list[Offer]:
        return offers_of(self._scene)

    def sizer(self, vacated: Set[str]) -> Sizer:
        return Sizer(self._scene, self.offers, self._ranking, self.pending.nominated, vacated)

    def plan(self) -> None:
        scene, wanted = self._scene, self.pending.wanted
        scene.verdicts += self.pending.passed_over
        forget_misses(scene, wanted)
        if scene.halted:
            scene.verdicts += [Verdict(tuple(wanted), scene.halted)] if wanted else []
            return
        minimums = self._to_reach_minimums()
        # Pods that are being drained were found room before. They count here so that new pods do not plan on it too.
        draining = {name for name, removal in scene.memory.removals.items() if removal.step is Step.DRAINING}
        draining &= scene.cluster.hosts.keys()
        sizing = Sizing(minimums, (), ())
        if wanted:
            displaced = [
                pod
                for name in draining
                for pod in passengers(scene.cluster.hosts[name].pods)
                if not pod.ends_at and not scene.is_expendable(pod)
            ]
            sizing = self.sizer(draining).size([*wanted, *displaced], minimums, learn=True)
        self.carry(sizing)

    def carry(self, sizing: Sizing) -> None:
        """Turn a sizing into actions and verdicts."""
        scene = self._scene
        fates: defaultdict[Reason, list[Pod]] = defaultdict(list)
        causes: defaultdict[str, list[Pod]] = defaultdict(list)
        for slot, pods in sizing.placed:
            fate = Reason(Why.FITS_NODE, slot.name) if slot.role is Role.OPEN else Reason(Why.GROWING, slot.group)
            fates[fate] += pods
            if slot.role is Role.PLANNED:
                causes[slot.group] += pods
        verdicts = (*(Verdict(tuple(pods), fate) for fate, pods in fates.items()), *sizing.unserved)
        scene.verdicts += (Verdict(pods, one.reason, one.ruled_out) for one in verdicts if (pods := _pending(one.pods)))
        for group, count in sorted(sizing.added.items()):
            # The write that is under way wakes the loop when it ends, and the group is sized again.
            if count and group not in scene.busy_groups:
                state = scene.groups[group]
                scene.act(Grow(state.group, state.target + count, _pending(causes[group])))

    def _to_reach_minimums(self) -> Mapping[str, int]:
        scene = self._scene
        small = [state for state in scene.groups.values() if state.target < state.group.min]
        if not (small and scene.settings.enforce_node_group_min_size):
            return {}
        limits = Limits(scene)
        for state in small:
            limits.add(state.id, min(state.group.min - state.target, limits.headroom(state)))
        return +limits.added

    def _read_ranking(self) -> Ranking:
        scene = self._scene
        if "price" in scene.settings.expander and all(state.price_is_estimate for state in scene.groups.values()):
            scene.problems.append(Problem("price expander", "no group has a price, so all groups pass it"))
        if "priority" not in scene.settings.expander:
            return ()
        try:
            if scene.cluster.priorities is None:
                raise ValueError("it does not exist")
            return parse_ranking(scene.cluster.priorities)
        except ValueError as error:
            scene.problems.append(Problem(PRIORITY_CONFIG_MAP, f"{error}; all groups pass the priority expander"))
            return ()


def _pending(pods: Sequence[Pod]) -> tuple[Pod, ...]:
    return tuple(pod for pod in pods if not pod.node and pod.traits.rank is Rank.REAL)
