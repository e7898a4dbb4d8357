"""Gangs are atomic ProvisioningRequests. Each gets all its nodes or none, and is rolled back if it cannot finish."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model.batch import ProvisioningRequest, Reservation
from autoscaler.model.plan import GroupState
from autoscaler.model.pods import Pod
from autoscaler.planning.capacity.admission import Admission
from autoscaler.planning.capacity.provisioning_requests import NEXT_TURN, ProvisioningRequests
from autoscaler.planning.capacity.virtual_pods import obstacles, requester_of
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.readiness import is_rolled_back
from autoscaler.planning.groups.upcoming_nodes import withdrawal_of_booting, withdrawal_of_unfilled
from autoscaler.planning.scaleup.estimator import Estimate
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode

MAX_REFUSALS = 20
"""Each refusal costs a few estimates. After this many, new requests wait for the next loop, which follows at once."""

_Gang = tuple[ProvisioningRequest, list[Pod]]


class Gangs:
    def __init__(self, context: PlanningContext, requests: ProvisioningRequests, decisions: Decisions) -> None:
        self._context, self._requests, self._decisions = context, requests, decisions
        self._reservations = dict(context.memory.durable.gangs)
        self._rollbacks = dict(context.memory.durable.rollbacks)
        self._refusals = 0
        self.admitted: list[_Gang] = []
        for uid in list(self._reservations):
            if uid in requests.provisioned:
                del self._reservations[uid]
            elif uid not in requests.live and "ProvisioningRequest" not in context.snapshot.lagging:
                self._withdraw(uid)

    def admit(self, before: Admission, gangs: Sequence[_Gang]) -> Admission:
        """Admits the gangs that fit. Usually one estimate shows that all do. Otherwise bisection finds the others."""
        if not gangs:
            return before
        if self._refusals >= MAX_REFUSALS and gangs[0][0].ref.uid not in self._reservations:
            self._decisions.wake_at(self._context.now + NEXT_TURN)
            return before
        after = before.plus([pod for _, pods in gangs for pod in pods])
        fits = not any(id(pod) in after.unserved for _, pods in gangs for pod in pods) and not after.displaces(before)
        if fits and not self.must_wait(after.estimate, gangs):
            self.admitted += gangs
            return after
        if half := len(gangs) // 2:
            return self.admit(self.admit(before, gangs[:half]), gangs[half:])
        self._refusals += 1
        if not fits:
            request = gangs[0][0]
            why = obstacles(after.estimate.unserved, request.ref.uid) or "it would take room from pods that came first"
            outcome = "its nodes are given back" if self._withdraw(request.ref.uid) else "none is asked for"
            self._requests.refuse(request, f"Not all its pods can get a node, so {outcome}: {why}")
        return before

    def must_wait(self, estimate: Estimate, gangs: Iterable[_Gang]) -> bool:
        """Whether a new gang needs a group that has a write in flight. A gang must start in all its groups at once."""
        busy = self._decisions.busy_groups
        new = {request.ref.uid for request, _ in gangs} - self._reservations.keys()
        blocked = (pods for node, pods in estimate.placed if node.role is Role.PLANNED and node.group in busy)
        return bool(new and busy) and any(requester_of(pod) in new for pods in blocked for pod in pods)

    def conclude(self, estimate: Estimate) -> None:
        """Records reservations, grants the complete gangs and plans rollbacks. `estimate` is the one carried out."""
        context = self._context
        coming: defaultdict[str, dict[str, SimulatedNode]] = defaultdict(dict)
        if self.admitted:
            for node, pods in estimate.placed:
                if node.role is not Role.OPEN:
                    for uid in set(map(requester_of, pods)):
                        coming[uid][node.name] = node
        for request, _ in self.admitted:
            uid = request.ref.uid
            if coming[uid]:
                self._requests.put_off(request)
                earlier = self._reservations.get(uid, {})
                self._reservations[uid] = {**self._reservation(coming[uid].values()), **earlier}
            else:
                self._requests.grant(request)
        if self._rollbacks:
            awaited = (node for node, _ in estimate.placed if node.role is Role.UPCOMING)
            group_by_node = {node.name: node.group for node in awaited if node.name not in context.cluster.node_infos}
            needed = Counter(group_by_node.values())
            self._rollbacks = {
                group: reservation
                for group, reservation in self._rollbacks.items()
                if group in context.groups and self._rollback(context.groups[group], reservation, needed[group])
            }
        self._decisions.durable = replace(self._decisions.durable, gangs=self._reservations, rollbacks=self._rollbacks)

    def _reservation(self, nodes: Iterable[SimulatedNode]) -> dict[str, Reservation]:
        """The gang's reservation by group. It includes upcoming nodes, which also repairs a record lost in a crash."""
        context, nodes = self._context, list(nodes)
        adopted = Counter(node.group for node in nodes if node.role is Role.UPCOMING)
        states = (context.groups[group] for group in {node.group for node in nodes})
        return {state.id: Reservation(_size(state) - adopted[state.id], context.now) for state in states}

    def _withdraw(self, uid: str) -> bool:
        reservations: Mapping[str, Reservation] = self._reservations.pop(uid, {})
        for group, reservation in reservations.items():
            other = self._rollbacks.get(group, reservation)
            floor, since = min(reservation.floor, other.floor), min(reservation.since, other.since)
            self._rollbacks[group] = Reservation(floor, since)
        return bool(reservations)

    def _rollback(self, state: GroupState, reservation: Reservation, needed: int) -> bool:
        """Withdraws nodes that have not joined; scale-down removes the rest. Returns whether the rollback goes on."""
        context, group = self._context, state.group
        if state.id in self._decisions.busy_groups:
            return True
        surplus = _size(state) - max(reservation.floor, group.min)
        spare = min(surplus, state.awaited - needed)
        known = self._decisions.recall(state.id)
        may_withdraw = spare > 0 and not context.pause_of(group) and context.now >= known.withdraw_after
        if may_withdraw:
            withdrawal = withdrawal_of_unfilled(state, known, spare) or withdrawal_of_booting(state, known, spare)
            if withdrawal:
                self._decisions.act(withdrawal)
        joined_nodes = (context.cluster.node_infos[name] for name in (*state.ready, *state.starting))
        idle = any(is_rolled_back(info, reservation) for info in joined_nodes)
        return (
            surplus > 0 and (spare > 0 or idle) and context.now < reservation.since + _rollback_timeout(context, state)
        )


def _size(state: GroupState) -> int:
    return state.target - state.given_up


def _rollback_timeout(context: PlanningContext, state: GroupState) -> float:
    """How long a rollback may last: time for a gang to fail in one group, fall back on another, and fail there too."""
    return 3 * context.option(state.group, "max_node_provision_time")
