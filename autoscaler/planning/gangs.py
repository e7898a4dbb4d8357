"""Buys all the nodes of an atomic request or none, and gives back those of one that can no longer be completed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from autoscaler.model.batch import Request, Stake
from autoscaler.model.groups import InstanceState
from autoscaler.model.plan import GroupState, Withdraw
from autoscaler.model.pods import Pod
from autoscaler.planning.admission import Admission
from autoscaler.planning.membership import CLOCK_SKEW
from autoscaler.planning.memos import remember_batch
from autoscaler.planning.requests import NEXT_TURN, Requests
from autoscaler.planning.scene import Scene
from autoscaler.planning.sizing import Sizing
from autoscaler.planning.virtual import asker_of, obstacles
from autoscaler.scheduling.slots import Role, Slot

MOST_REFUSALS = 20
"""Each takes a few sizings. Requests after so many wait for the next loop, which follows at once."""

_Gang = tuple[Request, list[Pod]]


class Gangs:
    def __init__(self, scene: Scene, requests: Requests) -> None:
        self._scene, self._requests = scene, requests
        self._stakes = dict(scene.memory.batch.gangs)
        self._refunds = dict(scene.memory.batch.refunds)
        self._refusals = 0
        self.admitted: list[_Gang] = []
        for uid in list(self._stakes):
            if uid in requests.provisioned:
                del self._stakes[uid]
            elif uid not in requests.live and "ProvisioningRequest" not in scene.snapshot.lagging:
                self._withdraw(uid)

    def admit(self, before: Admission, gangs: Sequence[_Gang]) -> Admission:
        """Mostly all fit, and one sizing shows it. Otherwise halving finds those that do not."""
        if not gangs:
            return before
        if self._refusals >= MOST_REFUSALS and gangs[0][0].ref.uid not in self._stakes:
            self._scene.wake_at(self._scene.now + NEXT_TURN)
            return before
        after = before.plus([pod for _, pods in gangs for pod in pods])
        fits = not any(id(pod) in after.unserved for _, pods in gangs for pod in pods) and not after.displaces(before)
        if fits and not self.must_wait(after.sizing, gangs):
            self.admitted += gangs
            return after
        if half := len(gangs) // 2:
            return self.admit(self.admit(before, gangs[:half]), gangs[half:])
        self._refusals += 1
        if not fits:
            request = gangs[0][0]
            why = obstacles(after.sizing.unserved, request.ref.uid) or "it would take room from pods that came first"
            outcome = "its nodes are given back" if self._withdraw(request.ref.uid) else "none is asked for"
            self._requests.refuse(request, f"Not all its pods can get a node, so {outcome}: {why}")
        return before

    def must_wait(self, sizing: Sizing, gangs: Iterable[_Gang]) -> bool:
        """A group takes one write at a time, and a new gang is not begun in some groups only."""
        busy = self._scene.busy_groups
        new = {request.ref.uid for request, _ in gangs} - self._stakes.keys()
        blocked = (pods for slot, pods in sizing.placed if slot.role is Role.PLANNED and slot.group in busy)
        return bool(new and busy) and any(asker_of(pod) in new for pods in blocked for pod in pods)

    def conclude(self, sizing: Sizing) -> None:
        """`sizing` is the one that is carried out."""
        scene = self._scene
        coming: defaultdict[str, dict[str, Slot]] = defaultdict(dict)
        for slot, pods in sizing.placed if self.admitted else ():
            for uid in set(map(asker_of, pods)) if slot.role is not Role.OPEN else ():
                coming[uid][slot.name] = slot
        for request, _ in self.admitted:
            uid = request.ref.uid
            if coming[uid]:
                self._requests.put_off(request)
                self._stakes[uid] = self._stake(coming[uid].values()) | dict(self._stakes.get(uid, {}))
            else:
                self._requests.grant(request)
        if self._refunds:
            awaited = (slot for slot, _ in sizing.placed if slot.role is Role.AWAITED)
            needed = Counter(
                {slot.name: slot.group for slot in awaited if slot.name not in scene.cluster.hosts}.values()
            )
            self._refunds = {
                group: stake
                for group, stake in self._refunds.items()
                if group in scene.groups and self._refund(scene.groups[group], stake, needed[group])
            }
        remember_batch(scene, gangs=self._stakes, refunds=self._refunds)

    def _stake(self, slots: Iterable[Slot]) -> dict[str, Stake]:
        """Nodes that were on their way already become the gang's, which also repairs a record lost in a crash."""
        scene, slots = self._scene, list(slots)
        adopted = Counter(slot.group for slot in slots if slot.role is Role.AWAITED)
        states = (scene.groups[group] for group in {slot.group for slot in slots})
        return {state.id: Stake(_size(state) - adopted[state.id], scene.now) for state in states}

    def _withdraw(self, uid: str) -> bool:
        stakes: Mapping[str, Stake] = self._stakes.pop(uid, {})
        for group, stake in stakes.items():
            other = self._refunds.get(group, stake)
            self._refunds[group] = Stake(min(stake.floor, other.floor), min(stake.since, other.since))
        return bool(stakes)

    def _refund(self, state: GroupState, stake: Stake, needed: int) -> bool:
        """Cancels what has not joined, and returns whether more is to come. Scale-down takes the nodes that have."""
        scene, group = self._scene, state.group
        if state.id in scene.busy_groups:
            return True
        surplus = _size(state) - max(stake.floor, group.min)
        spare = min(surplus, state.awaited - needed)
        known = scene.recall(state.id)
        if spare > 0 and not scene.pause_of(group) and scene.now >= known.withdraw_after:
            joined = {instance.id for instance in state.members.values()} | known.given_up
            booting = [
                one.id
                for one in group.instances
                if not (one.id in joined or one.node_name or one.removal_hold or one.state is InstanceState.DELETING)
            ]
            if unfilled := min(spare, sum(count for _, count in known.unfilled) - known.given_up_unfilled):
                scene.act(Withdraw(group, unfilled=unfilled))
            elif booting and not group.removal_hold:
                scene.act(Withdraw(group, frozenset(booting[-spare:])))
        idle = any(is_refunded(scene, name, stake) for name in (*state.ready, *state.starting))
        return surplus > 0 and (spare > 0 or idle) and scene.now < stake.since + _patience(scene, state)


def is_refunded(scene: Scene, node: str, stake: Stake | None) -> bool:
    """Whether a node came for a gang that was withdrawn, and is still empty. It then waits for no timer."""
    host = scene.cluster.hosts[node]
    return stake is not None and not host.occupied and host.node.created >= stake.since - CLOCK_SKEW


def _size(state: GroupState) -> int:
    return state.target - state.given_up


def _patience(scene: Scene, state: GroupState) -> float:
    """Time for a gang to fail in one group, fall back on another, and fail there too."""
    return 3 * scene.option(state.group, "max_node_provision_time")
