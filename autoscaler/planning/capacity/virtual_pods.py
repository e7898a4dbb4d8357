"""Pods that exist only in the plan, and the statuses of the objects that ask for them."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model.batch import BufferSize, CapacityBuffer, Condition, ProvisioningRequest, SetStatus
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Owner, Pod, Rank, Traits
from autoscaler.model.reasons import ReasonCode

MOST_PODS = 50_000
"""For one request or buffer."""
MOST_REASONS = 5


def virtual_pods(
    requester: ProvisioningRequest | CapacityBuffer, pod_sets: Sequence[tuple[Pod, int]], rank: Rank
) -> list[Pod]:
    ref = requester.ref
    owner, traits = Owner(ref.kind, ref.namespace, ref.name, ref.uid, builtin=False), Traits(rank=rank)
    return [
        replace(pod, name=name, uid=f"{ref.uid}/{name}", owner=owner, traits=traits, created=requester.created)
        for position, (pod, count) in enumerate(pod_sets)
        for name in (f"{ref.name}-{position}-{number} ({ref.kind})" for number in range(count))
    ]


def requester_of(pod: Pod) -> str:
    """The UID of the request or buffer. Empty for a real pod."""
    return pod.owner.uid if pod.owner and pod.traits.rank else ""


def obstacles(verdicts: Sequence[Verdict], uid: str) -> str:
    """Why no group takes some of an asker's pods. Empty if all have a place."""
    own = [one for one in verdicts if any(requester_of(pod) == uid for pod in one.pods)]
    own = [one for one in own if one.reason.why is ReasonCode.NO_GROUP]
    found = {reason: groups for one in own for reason, groups in one.ruled_out}
    # Groups that the pods could never go to say least.
    reasons = sorted(found, key=lambda reason: reason.why in (ReasonCode.NODE_AFFINITY, ReasonCode.TAINT))[
        :MOST_REASONS
    ]
    texts = (f"{found[one][0]}{' and others' * (len(found[one]) > 1)}: {one}" for one in reasons)
    return "; ".join(texts) or "there is no node group" * bool(own)


def status_write(
    requester: ProvisioningRequest | CapacityBuffer,
    conditions: Mapping[str, Condition],
    now: float,
    extent: BufferSize | None = None,
) -> list[SetStatus]:
    """Nothing if the object says so already. `extent` is given only if it has changed."""
    changed = {}
    for name, new in conditions.items():
        old = requester.status.conditions.get(name)
        new = replace(new, since=old.since if old and old.holds == new.holds else now)
        if new != old:
            changed[name] = new
    return [SetStatus(requester.ref, requester.status, changed, extent)] if changed or extent else []
