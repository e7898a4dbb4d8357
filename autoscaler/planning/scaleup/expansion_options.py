"""An expansion option is a group that could grow, with a template node that has its DaemonSet and static pods."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.nodes import HOSTNAME, NodeTemplate, capacity_with_gpus
from autoscaler.model.plan import GroupState
from autoscaler.model.pods import Pod, Shape
from autoscaler.model.snapshot import NodeInfo, total_requests
from autoscaler.model.units import DISK, Resources, gpu_count
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.groups.devices import as_published
from autoscaler.planning.groups.prices import size_of
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import members
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode


@dataclass(frozen=True)
class ExpansionOption:
    state: GroupState
    template: NodeTemplate
    template_node: SimulatedNode

    @property
    def has_gpus(self) -> bool:
        return gpu_count(capacity_with_gpus(self.template)) > 0

    @cached_property
    def room(self) -> Resources:
        """What a new node has free for pending pods."""
        return {name: max(0, self.template_node.room(name)) for name in self.template_node.allocatable}

    def node(self, role: Role, number: int) -> SimulatedNode:
        name = f"{self.state.id} {number}"
        return replace(self.template_node, name=name, role=role, labels={**self.template_node.labels, HOSTNAME: name})

    def finished(self, starting: SimulatedNode) -> SimulatedNode:
        """A starting node as it will be once ready, with the template's labels, resources and DaemonSet pods."""
        template_node = self.template_node
        present = {pod.owner for pod in starting.pods if pod.traits.daemon}
        missing = tuple(pod for pod in template_node.pods if pod.traits.daemon and pod.owner not in present)
        pods = starting.pods + missing
        reported = {name: amount for name, amount in starting.allocatable.items() if amount}
        return replace(
            template_node,
            name=starting.name,
            role=Role.UPCOMING,
            labels={**template_node.labels, HOSTNAME: starting.name, **starting.labels},
            allocatable={**template_node.allocatable, **reported},
            pods=pods,
            requested=total_requests(pods),
            cordoned=starting.cordoned,
            devices=as_published(starting.devices, template_node.devices),
        )


def expansion_options(context: PlanningContext) -> list[ExpansionOption]:
    """The options in the order in which new nodes are filled: large nodes first, and those with GPUs last."""
    templates = [(state, state.template) for state in context.groups.values() if state.template]
    templates.sort(key=lambda pair: (gpu_count(capacity_with_gpus(pair[1])), -size_of(pair[1].capacity)))
    template_nodes = with_daemons(context, [_template_node(context, state, template) for state, template in templates])
    pairs = zip(templates, template_nodes, strict=True)
    return [ExpansionOption(state, template, node) for (state, template), node in pairs]


def with_daemons(context: PlanningContext, nodes: Sequence[SimulatedNode]) -> list[SimulatedNode]:
    """The same nodes, each with a pod of every DaemonSet that would run there."""
    simulation = SimulatedCluster(context.cluster, nodes)
    for pod in sorted(context.cluster.daemons.values(), key=lambda pod: (-(pod.shape.priority or 0), pod.key)):
        shape = pod.shape
        # Every node has a disk, though few groups declare it.
        requests = tuple(request for request in shape.requests if request[0] != DISK)
        own_shape = Shape(requests, shape.node_terms, shape.tolerations, shape.ports)
        own_needs = replace(pod, shape=own_shape, resource_claims=())
        if not context.can_be_preempted(pod):
            simulation.bind([(index, (pod,)) for index in members(Fit(simulation, PodGroup((own_needs,))).allowed)])
    return [
        replace(node, pods=pods, requested=total_requests(pods))
        for node, pods in zip(nodes, simulation.pods, strict=True)
    ]


def static_pods(info: NodeInfo) -> tuple[Pod, ...]:
    """The pods that come with a node, and that no DaemonSet accounts for."""
    return tuple(
        pod
        for pod in info.pods
        if pod.stays_with_node and not (pod.owner and pod.owner.kind == "DaemonSet" and pod.owner.builtin)
    )


def _template_node(context: PlanningContext, state: GroupState, template: NodeTemplate) -> SimulatedNode:
    samples = sorted((static_pods(context.cluster.node_infos[name]) for name in state.ready[:3]), key=len)
    pods = samples[len(samples) // 2] if samples else ()
    # No real node has a space in its name, so no pod can select this one by name.
    name = f"{state.id} next"
    return SimulatedNode(
        name,
        Role.TEMPLATE,
        {**template.labels, HOSTNAME: name},
        template.taints,
        template.allocatable,
        pods,
        total_requests(pods),
        template.attach_limits,
        group=state.id,
        devices=template.devices,
    )


def least_price(options: Sequence[ExpansionOption], requests: Resources) -> float:
    """A lower bound on the price of any set of new nodes that holds these requests."""
    bounds = [0.0]
    for name, amount in requests.items():
        rates = (option.state.price / room for option in options if (room := option.template_node.room(name)) > 0)
        bounds.append(amount * min(rates, default=0.0))
    return max(bounds)
