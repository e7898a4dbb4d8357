"""Rules that look at other pods through topology domains: affinity, anti-affinity and spread."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from autoscaler.model.nodes import HOSTNAME
from autoscaler.model.pods import AffinityTerm, Pod, Spread
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.selectors import matches
from autoscaler.scheduling.anti_affinity import pods_selected_by
from autoscaler.scheduling.masks import Mask, union
from autoscaler.scheduling.pod_index import PodsPerNode, selects
from autoscaler.scheduling.rule import ExclusionRule, Obstacles, Rule
from autoscaler.scheduling.simulated_cluster import FEW_NODES, SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role


def topology_rules(simulation: SimulatedCluster, pod: Pod) -> Iterator[Rule]:
    shape, namespaces = pod.shape, simulation.cluster.namespaces
    if shape.spread:
        keyed = simulation.nodes.everything
        for spread in shape.spread:
            keyed &= simulation.nodes.having(spread.topology_key)
        yield from (SpreadRule(simulation, pod, spread, keyed) for spread in shape.spread)
    if shape.affinity:
        yield AffinityRule(simulation, pod)
    for term in shape.anti_affinity:
        key = term.topology_key
        held = _domains_of(simulation, key, *pods_selected_by(term, simulation.pod_index))
        also_excludes = partial(_domain_around, simulation, key) if selects(term, pod.identity, namespaces) else None
        yield ExclusionRule(held, Reason(ReasonCode.POD_ANTI_AFFINITY, key), also_excludes)
    for key, repellers in simulation.anti_affinity_index.repelling(pod.identity):
        yield ExclusionRule(_domains_of(simulation, key, *repellers), Reason(ReasonCode.OTHERS_ANTI_AFFINITY, key))


class AffinityRule(Rule):
    def __init__(self, simulation: SimulatedCluster, pod: Pod) -> None:
        terms = pod.shape.affinity
        partners = simulation.pod_index.selected(terms)
        self._simulation = simulation
        self._near = {term.topology_key: _domains_of(simulation, term.topology_key, partners) for term in terms}
        self.is_dynamic = all(selects(term, pod.identity, simulation.cluster.namespaces) for term in terms)
        self._update()

    def explain(self, refused: Mask) -> Obstacles:
        yield Reason(ReasonCode.POD_AFFINITY, ", ".join(self._near)), refused

    def placed(self, index: int) -> None:
        for key in self._near:
            self._near[key] |= _domain_around(self._simulation, key, index)
        self._update()

    def _update(self) -> None:
        # As in the scheduler, the first of a set of pods with affinity to each other may go to any node with the keys.
        first = self.is_dynamic and not any(self._near.values())
        self.allowed = -1
        for key, near in self._near.items():
            self.allowed &= self._simulation.nodes.having(key) if first else near


class SpreadRule(Rule):
    def __init__(self, simulation: SimulatedCluster, pod: Pod, spread: Spread, keyed: Mask) -> None:
        nodes, key = simulation.nodes, spread.topology_key
        counts_itself = matches(spread.selector, pod.identity.labels)
        self.is_dynamic = bool(spread.selector) and counts_itself
        self._simulation, self._spread, self.keyed = simulation, spread, keyed
        self._slack = spread.max_skew - 1 if counts_itself else spread.max_skew
        self._eligible = keyed & ~nodes.roles[Role.TEMPLATE]
        if spread.honors_affinity:
            self._eligible &= nodes.matching(pod.shape.node_terms)
        if spread.honors_taints:
            self._eligible &= nodes.tolerated(pod.shape.tolerations) & ~simulation.leaving
        present = (domain for domain in nodes.domains(key).values() if domain & self._eligible)
        self._too_few = spread.min_domains > 1 and spread.min_domains > len(list(islice(present, spread.min_domains)))
        peers = simulation.pod_index.selected((AffinityTerm("", spread.selector or None, (pod.namespace,)),))
        self._counts = simulation.topology_counts(peers, key, self._eligible, with_terminating=False)
        self._update()

    def explain(self, refused: Mask) -> Obstacles:
        yield Reason(ReasonCode.SPREAD, self._spread.topology_key, have=self._spread.max_skew), refused

    def pods_in_domain(self, index: int) -> int:
        return self._counts.counts.get(self._simulation.nodes[index].labels.get(self._spread.topology_key, ""), 0)

    def placed(self, index: int) -> None:
        self._counts.add(self._simulation.nodes.all[index].labels[self._spread.topology_key], 1)
        self._update()

    def _update(self) -> None:
        least = 0 if self._too_few else None
        allowed = 0
        for count, level in sorted(self._counts.masks.items()):
            if least is None and level & self._eligible:
                least = count
            if least is not None and count > least + self._slack:
                break
            allowed |= level
        self.allowed = allowed


def _domains_of(simulation: SimulatedCluster, key: str, where: PodsPerNode, exempt: PodsPerNode | None = None) -> Mask:
    """The nodes of the domains that have one of these pods, not counting the `exempt` ones among them."""
    if not where:
        return 0
    keyed = simulation.nodes.having(key)
    # A template node's DaemonSet pods would share the new node, but they are in no zone yet.
    eligible = keyed if key == HOSTNAME else keyed & ~simulation.nodes.roles[Role.TEMPLATE]
    if len(where) <= FEW_NODES and not exempt:
        indexes = (max(spot, ~spot) for spot in where)
        return union(_domain_around(simulation, key, index) for index in indexes if eligible >> index & 1)
    everyone = simulation.topology_counts(where, key, eligible, with_terminating=True)
    held = keyed ^ everyone.masks.get(0, 0)
    if exempt:
        for count, nodes in simulation.topology_counts(exempt, key, eligible, with_terminating=True).masks.items():
            held &= ~(nodes & everyone.masks.get(count, 0))
    return held


def _domain_around(simulation: SimulatedCluster, key: str, index: int) -> Mask:
    value = simulation.nodes.all[index].labels.get(key)
    return 0 if value is None else simulation.nodes.domains(key)[value]
