"""The simulated ReplicaSet controller, and the order in which it deletes pods."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from api.whatif.simulation.cluster import Cluster
from autoscaler.model.pods import Owner, Pod
from autoscaler.model.workloads import Controller


def scale_in_order(
    pods: Iterable[Pod], related: Iterable[Pod], ready_since: Mapping[str, float], now: float
) -> list[Pod]:
    """The pods in the order in which a shrinking ReplicaSet deletes them. `related` are all the Deployment's pods."""
    on_node = Counter(pod.node for pod in related)

    def turn(pod: Pod) -> tuple[bool, bool, int, int, int, str]:
        # Ages are compared by their power of two in nanoseconds, and the random UID settles ties.
        age = now - ready_since.get(pod.key, pod.created)
        magnitude = int(math.log2(age * 1e9)) if age > 0 else -1
        return bool(pod.node), pod.ready, pod.deletion_cost or 0, -on_node[pod.node], magnitude, pod.uid

    return sorted(pods, key=turn)


def with_own_claims(template: Pod, name: str, claim_templates: Sequence[str] = ()) -> Pod:
    """The template, with the claims that a pod of this name gets from ephemeral volumes and claim templates."""
    if not (template.generated_claims or claim_templates):
        return template
    shared = (claim for claim in template.claims if claim not in template.generated_claims)
    ephemeral = (
        f"{template.namespace}/{name}{claim.removeprefix(template.key)}" for claim in template.generated_claims
    )
    templated = (f"{template.namespace}/{prefix}-{name}" for prefix in claim_templates)
    return replace(template, claims=(*shared, *ephemeral, *templated), generated_claims=())


class ReplicaSet:
    """Keeps a number of pods alive. It also stands for a ReplicationController, and for a Job that is running."""

    def __init__(self, cluster: Cluster, controller: Controller, template: Pod | None, rng: random.Random) -> None:
        self._cluster, self._rng = cluster, rng
        self.owner: Owner = controller.owner
        self.workload, self.replicas, self.template = controller.workload, controller.replicas, template

    @property
    def pods(self) -> list[Pod]:
        """Those that are not terminating."""
        return [pod for pod in self._cluster.pods_of(self.owner).values() if not pod.ends_at]

    @property
    def available(self) -> int:
        return min(self.replicas, sum(pod.ready for pod in self.pods))

    def reconcile(self, family: Sequence["ReplicaSet"]) -> None:
        cluster, owner, pods = self._cluster, self.owner, self.pods
        cluster.put(owner.kind, owner.key, Controller(owner, self.workload, self.replicas))
        if len(pods) > self.replicas:
            related = (pod for one in family for pod in one.pods)
            order = scale_in_order(pods, related, cluster.ready_since, cluster.clock.now)
            for pod in order[: len(pods) - self.replicas]:
                cluster.terminate(pod)
        elif self.template:
            for _ in range(self.replicas - len(pods)):
                name = f"{owner.name}-{self._rng.getrandbits(48):012x}"
                cluster.create_pod(with_own_claims(self.template, name), name, owner)
