"""The pods that consume a ProvisioningRequest: which of them wait for it, and how they use its booking up."""

from collections import Counter
from collections.abc import Sequence

from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.planning.context import PlanningContext

REQUEST_LAG = 10.0
"""Seconds that a pod waits for its request to appear. The two have separate watches, and can come in any order."""


def waits_for_request(context: PlanningContext, pod: Pod) -> Reason | None:
    """Why the pod waits for its ProvisioningRequest. None once the request has ended: it is then an ordinary pod.

    Kueue makes one request for each admission, and puts its name on every pod that the Job ever creates. A retry may
    come long after the booking has expired, or after the request has been deleted.
    """
    name = pod.traits.provisioning_request
    request = context.cluster.batch.requests.get(f"{pod.namespace}/{name}")
    if request:
        served = request.status.holds("Provisioned") and request.ended_at is not None
        return None if served else Reason(ReasonCode.CONSUMES_REQUEST, name)
    if "ProvisioningRequest" in context.snapshot.lagging:
        return Reason(ReasonCode.CONSUMES_REQUEST, name)
    until = pod.created + REQUEST_LAG
    return Reason(ReasonCode.CONSUMES_REQUEST, name, until=until) if context.now < until else None


def counterparts(booked: Sequence[Pod], waiting: Sequence[Pod]) -> list[Pod]:
    """One waiting pod for each booked one, and where possible one that requests the same."""
    wanted = Counter(pod.shape.requests for pod in booked)
    alike, others = [], []
    for pod in sorted(waiting, key=lambda pod: (pod.created, pod.key)):
        if wanted[pod.shape.requests]:
            wanted[pod.shape.requests] -= 1
            alike.append(pod)
        else:
            others.append(pod)
    return [*alike, *others][: len(booked)]


def unconsumed(
    pod_sets: Sequence[tuple[Pod, int]], consumers: Counter[tuple[tuple[str, int], ...]]
) -> list[tuple[Pod, int]]:
    """What is left of each pod set, given the number of consumers by what they request.

    A consumer that is like none of the templates, as after a sidecar was injected, counts for the first set.
    """
    left = []
    for pod, count in pod_sets:
        taken = min(count, consumers[pod.shape.requests])
        consumers[pod.shape.requests] -= taken
        left.append((pod, count - taken))
    others = consumers.total()
    for position, (pod, count) in enumerate(left):
        left[position] = (pod, max(0, count - others))
        others = max(0, others - count)
    return left
