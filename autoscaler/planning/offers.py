"""What each group has to offer: a new node, with the pods on it that every such node runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler.model.nodes import HOSTNAME, NodeTemplate
from autoscaler.model.plan import GroupState
from autoscaler.model.pods import Pod, Shape
from autoscaler.model.snapshot import Host, total_requests
from autoscaler.model.units import DISK, Resources, gpu_count
from autoscaler.planning.prices import size_of
from autoscaler.planning.scene import Scene
from autoscaler.scheduling.bits import members
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import Demand
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.slots import Role, Slot


@dataclass(frozen=True)
class Offer:
    state: GroupState
    template: NodeTemplate
    probe: Slot

    def node(self, role: Role, number: int) -> Slot:
        name = f"{self.state.id} {number}"
        return replace(self.probe, name=name, role=role, labels={**self.probe.labels, HOSTNAME: name})

    def finished(self, starting: Slot) -> Slot:
        """A node that is still starting, as it will be."""
        probe = self.probe
        present = {pod.owner for pod in starting.pods if pod.traits.daemon}
        pods = starting.pods + tuple(pod for pod in probe.pods if pod.traits.daemon and pod.owner not in present)
        reported = {name: amount for name, amount in starting.allocatable.items() if amount}
        return replace(
            probe,
            name=starting.name,
            role=Role.AWAITED,
            labels={**probe.labels, HOSTNAME: starting.name, **starting.labels},
            allocatable={**probe.allocatable, **reported},
            pods=pods,
            requested=total_requests(pods),
            cordoned=starting.cordoned,
        )


def offers_of(scene: Scene) -> list[Offer]:
    """Large nodes first, and those with GPUs last: the order in which new nodes are filled."""
    templates = [(state, state.template) for state in scene.groups.values() if state.template]
    templates.sort(key=lambda pair: (gpu_count(pair[1].capacity), -size_of(pair[1].capacity)))
    probes = with_daemons(scene, [_probe(scene, state, template) for state, template in templates])
    return [Offer(state, template, probe) for (state, template), probe in zip(templates, probes, strict=True)]


def with_daemons(scene: Scene, slots: Sequence[Slot]) -> list[Slot]:
    """The slots, each with a pod of every DaemonSet that would run there."""
    board = Board(scene.cluster, slots)
    for pod in sorted(scene.cluster.daemons.values(), key=lambda pod: (-(pod.shape.priority or 0), pod.key)):
        shape = pod.shape
        # Every node has a disk, though few groups declare it.
        requests = tuple(request for request in shape.requests if request[0] != DISK)
        own_needs = replace(pod, shape=Shape(requests, shape.node_terms, shape.tolerations, shape.ports))
        if not scene.can_be_preempted(pod):
            board.bind([(index, (pod,)) for index in members(Fit(board, Demand((own_needs,))).allowed)])
    return [
        replace(slot, pods=pods, requested=total_requests(pods)) for slot, pods in zip(slots, board.pods, strict=True)
    ]


def static_pods(host: Host) -> tuple[Pod, ...]:
    """The pods that come with a node, and that no DaemonSet accounts for."""
    return tuple(
        pod
        for pod in host.pods
        if pod.stays_with_node and not (pod.owner and pod.owner.kind == "DaemonSet" and pod.owner.builtin)
    )


def _probe(scene: Scene, state: GroupState, template: NodeTemplate) -> Slot:
    samples = sorted((static_pods(scene.cluster.hosts[name]) for name in state.ready[:3]), key=len)
    pods = samples[len(samples) // 2] if samples else ()
    # With a space in it, the name is none that a pod could select.
    name = f"{state.id} next"
    return Slot(
        name,
        Role.PROBE,
        {**template.labels, HOSTNAME: name},
        template.taints,
        template.allocatable,
        pods,
        total_requests(pods),
        template.attach_limits,
        group=state.id,
    )


def least_price(offers: Sequence[Offer], requests: Resources) -> float:
    """No set of new nodes that holds these requests costs less."""
    bounds = [0.0]
    for name, amount in requests.items():
        rates = (offer.state.price / room for offer in offers if (room := offer.probe.room(name)) > 0)
        bounds.append(amount * min(rates, default=0.0))
    return max(bounds)
