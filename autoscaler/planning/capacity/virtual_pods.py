"""Pods that exist only in the plan, and the statuses of the objects that ask for them."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model.batch import BufferSize, CapacityBuffer, Condition, ProvisioningRequest, SetStatus
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Owner, Pod, Rank, Traits
from autoscaler.model.reasons import ReasonCode

MAX_PODS = 50_000
"""The most pods that one request or buffer may have."""
MAX_REASONS = 5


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
    """Why no group takes some pods of the request or buffer with this UID. Empty if all its pods have a place."""
    own = [one for one in verdicts if any(requester_of(pod) == uid for pod in one.pods)]
    own = [one for one in own if one.reason.why is ReasonCode.NO_GROUP]
    if not own:
        return ""
    found = {reason: groups for one in own for reason, groups in one.ruled_out}
    # Groups that the pods' selectors or tolerations rule out are the least informative, so they come last.
    reasons = sorted(found, key=lambda reason: reason.why in (ReasonCode.NODE_AFFINITY, ReasonCode.TAINT))
    texts = (f"{found[one][0]}{' and others' if len(found[one]) > 1 else ''}: {one}" for one in reasons[:MAX_REASONS])
    return "; ".join(texts) or "there is no node group"


def status_write(
    requester: ProvisioningRequest | CapacityBuffer,
    conditions: Mapping[str, Condition],
    now: float,
    buffer_size: BufferSize | None = None,
) -> list[SetStatus]:
    """The write that sets these conditions, or none if the status has them. `buffer_size` is set if it changed."""
    changed = {}
    for name, new in conditions.items():
        old = requester.status.conditions.get(name)
        new = replace(new, since=old.since if old and old.holds == new.holds else now)
        if new != old:
            changed[name] = new
    return [SetStatus(requester.ref, requester.status, changed, buffer_size)] if changed or buffer_size else []
