"""The scale-up half of a plan: every group that has to grow, in one pass."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import cache, cached_property

from autoscaler.model.batch import Discard, SetStatus
from autoscaler.model.health import Problem
from autoscaler.model.memory import Step
from autoscaler.model.plan import Grow, Verdict
from autoscaler.model.pods import Pod, Rank
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP
from autoscaler.planning.admission import Admission
from autoscaler.planning.buffers import Buffers
from autoscaler.planning.expanders import Ranking, parse_ranking
from autoscaler.planning.gangs import Gangs
from autoscaler.planning.layout import passengers
from autoscaler.planning.limits import Limits
from autoscaler.planning.memos import memoized, node_ages
from autoscaler.planning.misses import forget_misses
from autoscaler.planning.offers import Offer, offers_of
from autoscaler.planning.pending import sort_pending
from autoscaler.planning.requests import Requests
from autoscaler.planning.scene import Scene
from autoscaler.planning.sizing import Sizer, Sizing
from autoscaler.planning.zones import aimed
from autoscaler.scheduling.slots import Role, Slot

_KEEP_ROOM = ("CapacityBuffer", "ProvisioningRequest", "PodTemplate", "Deployment", "ResourceQuota")


class ScaleUp:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.pending = sort_pending(scene)
        """Once planned, it also has the pods that exist only in the plan, so that scale-down leaves them room."""
        self.floating: list[Pod] = []
        """Those of them that have a place, but are tied to no node."""
        self.writes: list[SetStatus | Discard] = []
        self._ranking = self._read_ranking()

    @cached_property
    def offers(self) -> list[Offer]:
        return offers_of(self._scene)

    def sizer(self, vacated: Set[str]) -> Sizer:
        offers = aimed(self._scene, self.offers, self.pending.wanted)
        return Sizer(self._scene, offers, self._ranking, self.pending.nominated, vacated)

    @property
    def blind_spot(self) -> Reason | None:
        """Without a list of buffers and requests, any empty node may be one of theirs."""
        unlisted = self._scene.snapshot.unlisted.intersection(_KEEP_ROOM)
        return Reason(Why.OUT_OF_REACH, f"the list of {min(unlisted)}s") if unlisted else None

    def plan(self) -> None:
        scene = self._scene
        requests, buffers = Requests(scene, self.pending), Buffers(scene)
        requests.settle()
        self.pending = self.pending.wanting(requests.crowded_out)
        wanted = self.pending.wanted
        scene.verdicts += self.pending.passed_over
        self._tie(requests.bookings)
        headroom = buffers.pods()
        forget_misses(scene, [*wanted, *(pods[0] for _, pods in requests.gangs), *headroom])
        if scene.halted:
            scene.verdicts += [Verdict(tuple(wanted), scene.halted)] if wanted else []
            self.writes = requests.conclude() + buffers.conclude(None)
            return
        gangs = Gangs(scene, requests)
        if wanted or requests.gangs or requests.bookings or not headroom:
            sizing = self._size(requests, gangs, headroom)
        else:
            # A buffer stays for months, and is no reason for an idle loop to simulate anything.
            misses = [scene.recall(group).misses for group in scene.groups]
            inputs = (scene.cluster.revision, scene.groups, scene.memory.removals, misses, headroom, node_ages(scene))
            sizing = memoized(scene, "headroom", inputs, lambda: self._size(requests, gangs, headroom))
        self.adopt(sizing)
        gangs.conclude(sizing)
        self.writes = requests.conclude() + buffers.conclude(sizing.unserved)
        self._keep_room(sizing)

    def _size(self, requests: Requests, gangs: Gangs, headroom: Sequence[Pod]) -> Sizing:
        """Real pods first, then gangs, then buffers."""
        scene, wanted = self._scene, self.pending.wanted
        minimums = self._to_reach_minimums()
        # Pods that are being drained were found room before. They count here so that new pods do not plan on it too.
        draining = {name for name, removal in scene.memory.removals.items() if removal.step is Step.DRAINING}
        draining &= scene.cluster.hosts.keys()
        displaced = [
            pod
            for name in (draining if wanted or requests.gangs or headroom else ())
            for pod in passengers(scene.cluster.hosts[name].pods)
            if not pod.ends_at and not scene.is_expendable(pod)
        ]
        sizer = cache(lambda: self.sizer(draining))

        def size(pods: Sequence[Pod]) -> Sizing:
            return sizer().size(pods, minimums, learn=True) if pods else Sizing(minimums, (), ())

        needed = gangs.admit(Admission(size, [*wanted, *displaced]), requests.gangs)
        if not headroom:
            return needed.sizing
        padded = needed.plus(headroom)
        if padded.displaces(needed) or gangs.must_wait(padded.sizing, gangs.admitted):
            return needed.sizing
        return padded.sizing

    def _keep_room(self, sizing: Sizing) -> None:
        """Scale-down packs in another order. Were it to free an empty node that sizing needs, that is bought again."""
        hosts = self._scene.cluster.hosts
        tied: defaultdict[str, list[Pod]] = defaultdict(list)
        for slot, pods in sizing.placed:
            if pods[0].traits.rank:
                is_empty = slot.role is Role.OPEN and not hosts[slot.name].occupied
                (tied[slot.name] if is_empty else self.floating).extend(pods)
        self._tie(tied)
        if self.floating:
            self.pending = replace(self.pending, wanted=[*self.pending.wanted, *self.floating])

    def _tie(self, guests: Mapping[str, Sequence[Pod]]) -> None:
        """Like nominated pods, they take the room of one node in every later simulation."""
        before = self.pending.nominated
        nominated = before | {node: [*before.get(node, ()), *pods] for node, pods in guests.items()}
        self.pending = replace(self.pending, nominated=nominated)

    def adopt(self, sizing: Sizing) -> None:
        """Turn a sizing into actions and verdicts."""
        scene = self._scene
        fates: defaultdict[Reason, list[Pod]] = defaultdict(list)
        causes: defaultdict[str, list[Pod]] = defaultdict(list)
        for slot, pods in sizing.placed:
            fates[self._fate_on(slot)] += pods
            if slot.role is Role.PLANNED:
                causes[slot.group] += pods
        verdicts = (*(Verdict(tuple(pods), fate) for fate, pods in fates.items()), *sizing.unserved)
        scene.verdicts += (Verdict(pods, one.reason, one.ruled_out) for one in verdicts if (pods := _pending(one.pods)))
        for group, count in sorted(sizing.added.items()):
            # The write that is under way wakes the loop when it ends, and the group is sized again.
            if count and group not in scene.busy_groups:
                state = scene.groups[group]
                scene.act(Grow(state.group, state.target + count, _pending(causes[group])))

    def _fate_on(self, slot: Slot) -> Reason:
        if slot.role is Role.OPEN:
            return Reason(Why.FITS_NODE, slot.name)
        is_delayed = slot.role is Role.PLANNED and slot.group in self._scene.busy_groups
        return Reason(Why.GROUP_BUSY if is_delayed else Why.GROWING, slot.group)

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
