"""Chooses the pods of lower priority that make way for a pending pod, as the scheduler's DefaultPreemption does."""

from api.whatif.simulation.scheduler_cache import SchedulerCache
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import total_requests
from autoscaler.scheduling.masks import Mask, members

MOST_CANDIDATES = 100


def priority_of(pod: Pod) -> int:
    return pod.shape.priority or 0


def find_victims(cache: SchedulerCache, pod: Pod, among: Mask) -> tuple[int, list[Pod]] | None:
    """The node on which preemption does least harm, and the victims there. None if it would help nowhere."""
    priority, shape = priority_of(pod), pod.shape
    if not shape.preempts or not any(count and other < priority for other, count in cache.priorities.items()):
        return None
    candidates = []
    for index in members(among & cache.nodes.matching(shape.node_terms) & cache.nodes.tolerated(shape.tolerations)):
        lower = [one for one in cache.pods[index] if one.node and priority_of(one) < priority]
        if lower and (victims := _victims_for_room(cache, pod, index, lower)) is not None:
            # If there is room already, the obstacle is a port or an anti-affinity, and any of them may be the cause.
            candidates.append((index, victims or lower))
            if len(candidates) == MOST_CANDIDATES:
                break
    candidates.sort(key=lambda one: (max(map(priority_of, one[1])), len(one[1])))
    for index, victims in candidates:
        cache.release(index, victims)
        helps = cache.allowed(pod) >> index & 1
        cache.occupy(index, victims)
        if helps:
            return index, victims
    return None


def _victims_for_room(cache: SchedulerCache, pod: Pod, index: int, lower: list[Pod]) -> list[Pod] | None:
    """Spares as many of `lower` as still leave room, the most important first. None if all of them free too little."""
    freed = total_requests(lower)
    spare = {name: cache.free(name)[index] + freed.get(name, 0) - need for name, need in pod.shape.requests}
    if min(spare.values()) < 0:
        return None
    victims = []
    for one in sorted(lower, key=lambda one: (-priority_of(one), one.created)):
        left = {name: amount - one.shape.request(name) for name, amount in spare.items()}
        if min(left.values()) >= 0:
            spare = left
        else:
            victims.append(one)
    return victims
