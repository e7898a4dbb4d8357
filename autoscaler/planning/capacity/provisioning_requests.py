"""The life of a ProvisioningRequest: accepted, provisioned, booked, expired or failed, and deleted."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.backoff import next_backoff
from autoscaler.model.batch import Condition, DeleteRequest, ProvisioningRequest, Retry, SetStatus
from autoscaler.model.pods import Pod, Rank
from autoscaler.model.reasons import ReasonCode
from autoscaler.planning.capacity.room_estimate import RoomEstimate, start_estimate_if_due
from autoscaler.planning.capacity.virtual_pods import MAX_PODS, status_write, virtual_pods
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.placement.packing import hardest_first, pack
from autoscaler.planning.placement.pending_pods import PendingPods
from autoscaler.planning.placement.relocation import Relocation
from autoscaler.planning.placement.request_consumers import counterparts, unconsumed
from autoscaler.scheduling.pod_groups import group_pods
from autoscaler.scheduling.simulated_cluster import SimulatedCluster

CHECK_CAPACITY = "check-capacity.autoscaling.x-k8s.io"
ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
BOOKED_FOR = 600.0
VALID_FOR = 7 * 86400.0
KEPT_FOR = 7 * 86400.0
"""Seconds from the end of a request until it is deleted."""
NEXT_TURN = 0.2
TEMPLATE_LAG = 10.0
"""Seconds to wait for a missing PodTemplate. It comes by another watch, and may be created after its request."""

_ACCEPTED = Condition(True, "Accepted", "Nodetide has taken the request up")


class ProvisioningRequests:
    """Handles the requests that the ready nodes can settle. Those that need new nodes are left in `gangs`."""

    def __init__(self, context: PlanningContext, pending: PendingPods, decisions: Decisions) -> None:
        self._context, self._pending, self._decisions = context, pending, decisions
        instance = context.settings.check_capacity_processor_instance
        self._ours = [one for one in context.cluster.batch.requests.values() if _is_served_by(one, instance)]
        self._under_way = context.memory.durable.gangs
        self._conditions: dict[str, tuple[ProvisioningRequest, dict[str, Condition]]] = {}
        self._retries: dict[str, Retry] = {}
        self._new_pods = 0
        self.live: set[str] = set()
        """The UIDs of the requests that have not ended."""
        self.provisioned: set[str] = set()
        self.gangs: list[tuple[ProvisioningRequest, list[Pod]]] = []
        self.bookings: defaultdict[str, list[Pod]] = defaultdict(list)
        """By node: the pods that room is kept for."""
        self.crowded_out: list[Pod] = []
        """Pending pods whose booked room is gone. They need new nodes, like any other pod."""

    def settle(self) -> None:
        """Handles each open request: booked ones first, then gangs that have upcoming nodes, then the oldest."""
        context = self._context

        def order(request: ProvisioningRequest) -> tuple[bool, bool, float, str]:
            booked, under_way = request.status.holds("Provisioned"), request.ref.uid in self._under_way
            return not booked, not under_way, request.created, request.ref.key

        for request in sorted((one for one in self._ours if one.ended_at is None), key=order):
            self.live.add(request.ref.uid)
            if retry := context.memory.transient.retries.get(request.ref.uid):
                self._retries[request.ref.uid] = retry
            if request.status.holds("Provisioned"):
                self.provisioned.add(request.ref.uid)
                self._book(request)
            elif request.created and context.now >= request.created + VALID_FOR:
                self._end(request, "Failed", "Expired", "It was not provisioned within 7 days")
            elif retry and context.now < retry.at and not self._has_gained_room(request, retry):
                self._decisions.wake_at(retry.at)
                self._set_condition(request, "Provisioned", retry.refusal)
            elif not context.halted and (request.ref.uid in self._under_way or self._may_begin()):
                self._try(request)

    def grant(self, request: ProvisioningRequest) -> None:
        reason = "CapacityIsProvisioned" if request.ref.uid in self._under_way else "CapacityIsFound"
        self._set_condition(request, "Provisioned", Condition(True, reason, "Ready nodes have room for all its pods"))

    def put_off(self, request: ProvisioningRequest) -> None:
        waiting = Condition(False, "CapacityIsProvisioning", "Its nodes are asked for, and are not all ready yet")
        self._set_condition(request, "Provisioned", waiting)

    def refuse(self, request: ProvisioningRequest, message: str) -> None:
        settings, last = self._context.settings, self._retries.get(request.ref.uid)
        first = settings.provisioning_request_initial_backoff_time
        longest = settings.provisioning_request_max_backoff_time
        wait = next_backoff(last.wait if last else None, first, longest)
        refusal = Condition(False, "CapacityIsNotFound", message)
        self._retries[request.ref.uid] = Retry(self._context.now + wait, wait, refusal, last.room if last else ())
        self._decisions.wake_at(self._context.now + wait)
        self._set_condition(request, "Provisioned", refusal)

    def conclude(self) -> list[SetStatus | DeleteRequest]:
        self._decisions.transient = replace(self._decisions.transient, retries=self._retries)
        now = self._context.now
        old = (one for one in self._ours if (ended := one.ended_at) and now >= ended + KEPT_FOR)
        return [
            *(write for one, conditions in self._conditions.values() for write in status_write(one, conditions, now)),
            *(DeleteRequest(one.ref, one.status) for one in old if not self._context.halted),
        ]

    def _may_begin(self) -> bool:
        """A flood of requests is worked off over several loops, so that real pods do not wait for it."""
        if self._new_pods >= MAX_PODS:
            self._decisions.wake_at(self._context.now + NEXT_TURN)
        return self._new_pods < MAX_PODS and "ProvisioningRequest" not in self._context.snapshot.lagging

    def _has_gained_room(self, request: ProvisioningRequest, retry: Retry) -> bool:
        """Ends a request's back-off if there is more room for it than at the last estimate, and perhaps enough."""
        context, pod_sources = self._context, self._context.cluster.batch.pod_sources
        keys = _template_keys(request)
        if context.halted or not all(key in pod_sources for key in keys) or not (estimate := self._estimate):
            return False
        may_grow = request.provisioning_class == ATOMIC
        pods = [pod_sources[key].pod for key in keys]
        room = tuple(estimate.on_ready_nodes(pod) + (estimate.on_new_nodes(pod) if may_grow else 0) for pod in pods)
        enough = all(have >= count for have, (_, count) in zip(room, request.pod_sets, strict=True))
        more = not retry.room or any(now > before for now, before in zip(room, retry.room, strict=False))
        self._retries[request.ref.uid] = replace(retry, at=context.now if enough and more else retry.at, room=room)
        return enough and more

    @cached_property
    def _estimate(self) -> RoomEstimate | None:
        is_due = start_estimate_if_due(self._context, self._decisions)
        return RoomEstimate(self._context, self._simulation) if is_due else None

    def _try(self, request: ProvisioningRequest) -> None:
        if not (pod_sets := self._pod_sets(request, "FailedToCreatePods")):
            return
        pods = virtual_pods(request, pod_sets, Rank.REQUESTED)
        self._new_pods += 0 if request.ref.uid in self._under_way else len(pods)
        with self._simulation.trial() as trial:
            placed, left = self._place(pods)
            fits = not left
            # Nodes that have joined for a gang stay reserved for it while it waits for the others.
            trial.kept = fits or request.ref.uid in self._under_way
        if fits:
            self._keep(placed)
            self.grant(request)
        elif request.provisioning_class == ATOMIC:
            self.gangs.append((request, pods))
        elif request.no_retry:
            self._end(request, "Failed", "CapacityIsNotFound", "Ready nodes have no room for all its pods")
        else:
            self.refuse(request, "Ready nodes have no room for all its pods")

    def _book(self, request: ProvisioningRequest) -> None:
        context = self._context
        until = request.status.conditions["Provisioned"].since + BOOKED_FOR
        consumers = Counter(context.cluster.batch.consumers.get(request.ref.key, {}))
        if consumers.total() >= sum(count for _, count in request.pod_sets):
            self._end(request, "BookingExpired", "CapacityBookingConsumed", "All its pods have been scheduled")
        elif context.now >= until:
            self._end(request, "BookingExpired", "CapacityReservationTimeExpired", "Room was kept for 10 minutes")
        elif pod_sets := self._pod_sets(request, "FailedToBookCapacity"):
            self._decisions.wake_at(until)
            # A pod that is nominated to a node has taken its share of the room already.
            consumers.update(pod.shape.requests for pod in self._pending_pods[ReasonCode.NOMINATED, request.ref.key])
            placed, left = self._place(virtual_pods(request, unconsumed(pod_sets, consumers), Rank.BOOKED))
            self._keep(placed)
            if left and request.provisioning_class == ATOMIC:
                self.crowded_out += counterparts(left, self._pending_pods[ReasonCode.CONSUMES_REQUEST, request.ref.key])

    @cached_property
    def _pending_pods(self) -> defaultdict[tuple[ReasonCode, str], list[Pod]]:
        """Pods that name a request and add no node: by the reason for that, and by the request's namespace/name."""
        found: defaultdict[tuple[ReasonCode, str], list[Pod]] = defaultdict(list)
        for verdict in self._pending.passed_over:
            for pod in verdict.pods:
                if name := pod.traits.provisioning_request:
                    found[verdict.reason.why, f"{pod.namespace}/{name}"].append(pod)
        return found

    def _pod_sets(self, request: ProvisioningRequest, failure: str) -> list[tuple[Pod, int]]:
        """The pod and the count of each pod set. Empty if the request's pods cannot be built."""
        context = self._context
        keys = _template_keys(request)
        missing = next((key for key in keys if key not in context.cluster.batch.pod_sources), None)
        if not 0 < sum(count for _, count in request.pod_sets) <= MAX_PODS:
            self._end(request, "Failed", failure, f"A request must have from 1 to {MAX_PODS} pods")
        elif not missing:
            pods = (context.cluster.batch.pod_sources[key].pod for key in keys)
            return [(pod, count) for pod, (_, count) in zip(pods, request.pod_sets, strict=True)]
        elif context.now < request.created + TEMPLATE_LAG:
            self._decisions.wake_at(request.created + TEMPLATE_LAG)
        elif "PodTemplate" not in context.snapshot.lagging:
            self._end(request, "Failed", failure, f"{' '.join(missing)} does not exist")
        return []

    @cached_property
    def _simulation(self) -> SimulatedCluster:
        """A simulation of the ready nodes, with the real pending pods that fit there already placed."""
        return Relocation(self._context, self._pending).simulation

    def _place(self, pods: Sequence[Pod]) -> tuple[list[tuple[str, Sequence[Pod]]], list[Pod]]:
        """Returns the pods that each node takes, and those that are left over."""
        simulation = self._simulation
        first = len(simulation.placed)
        left = pack(simulation, sorted(group_pods(simulation, pods), key=hardest_first), lambda _: True)
        placed = [(simulation.nodes[index].name, some) for index, some in simulation.placed[first:]]
        return placed, [pod for pod_group in left for pod in pod_group.pods]

    def _keep(self, placed: Sequence[tuple[str, Sequence[Pod]]]) -> None:
        for node, pods in placed:
            self.bookings[node] += pods

    def _end(self, request: ProvisioningRequest, condition: str, reason: str, message: str) -> None:
        self.live.discard(request.ref.uid)
        self._set_condition(request, condition, Condition(True, reason, message))

    def _set_condition(self, request: ProvisioningRequest, name: str, condition: Condition) -> None:
        accepted = {} if request.status.holds("Accepted") else {"Accepted": _ACCEPTED}
        self._conditions[request.ref.uid] = request, {**accepted, name: condition}


def _is_served_by(request: ProvisioningRequest, instance: str) -> bool:
    """Whether the request is ours. A capacity check names its autoscaler in a parameter, or as a class prefix."""
    if request.provisioning_class == ATOMIC:
        return not instance
    if request.instance:
        return (request.instance, request.provisioning_class) == (instance, CHECK_CAPACITY)
    return request.provisioning_class == instance + CHECK_CAPACITY


def _template_keys(request: ProvisioningRequest) -> list[tuple[str, str]]:
    return [("PodTemplate", f"{request.ref.namespace}/{name}") for name, _ in request.pod_sets]
