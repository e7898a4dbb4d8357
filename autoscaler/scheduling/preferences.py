"""How well each node suits a pod's soft rules: preferred affinity, and spread with `ScheduleAnyway`.

Each score is an array with a number for each node, and more is better. The scheduler scales such scores before it adds
them up. Here they are left as they are, since planning only asks which node is better.
"""

import numpy as np

from autoscaler.model.nodes import HOSTNAME
from autoscaler.model.pods import AffinityTerm, Pod, Preferences
from autoscaler.scheduling.masks import Mask, from_flags, to_flags
from autoscaler.scheduling.simulated_cluster import Column, SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role

SPREAD_WEIGHT = 100
"""A spread constraint has no weight of its own. It counts like an anti-affinity term of the highest weight."""
_NONE = Preferences()


def node_affinity_scores(simulation: SimulatedCluster, pod: Pod) -> Column:
    """The weights of the preferred terms that each node matches."""
    nodes = simulation.nodes
    scores = np.zeros(len(nodes))
    for weight, selector in (pod.shape.preferences or _NONE).nodes:
        scores += weight * to_flags(nodes.matching((selector,)), len(nodes))
    return scores


def pod_affinity_scores(simulation: SimulatedCluster, pod: Pod) -> Column:
    """Each term's weight, once for every pod that it selects in the node's domain."""
    scores = np.zeros(len(simulation.nodes))
    for weight, term in (pod.shape.preferences or _NONE).pods:
        scores += weight * _pods_in_domain(simulation, term, unlabelled=0)
    return scores


def spread_scores(simulation: SimulatedCluster, pod: Pod) -> Column:
    """Minus the number of the pod's peers in the node's domain. A node without the key scores worst."""
    scores = np.zeros(len(simulation.nodes))
    for spread in (pod.shape.preferences or _NONE).spread:
        peers = AffinityTerm(spread.topology_key, spread.selector or None, (pod.namespace,))
        scores -= _pods_in_domain(simulation, peers, unlabelled=None)
    return scores


def preference_scores(simulation: SimulatedCluster, pod: Pod) -> Column:
    affinity = node_affinity_scores(simulation, pod) + pod_affinity_scores(simulation, pod)
    return affinity + SPREAD_WEIGHT * spread_scores(simulation, pod)


def no_worse_than(simulation: SimulatedCluster, pod: Pod, index: int) -> Mask:
    """The nodes that suit the pod at least as well as this one, in each of the three scores.

    The pod itself must be off the simulation, or it would count as its own neighbour.
    """
    good = simulation.nodes.everything
    if pod.shape.preferences:
        for score in (node_affinity_scores, pod_affinity_scores, spread_scores):
            scores = score(simulation, pod)
            good &= from_flags(scores >= scores[index])
    return good


def looks_at_domains(pod: Pod) -> bool:
    """Whether a node's score for this pod depends on the pods of other nodes, such as those in its zone."""
    preferences = pod.shape.preferences or _NONE
    keys = [*(term.topology_key for _, term in preferences.pods), *(one.topology_key for one in preferences.spread)]
    return any(key != HOSTNAME for key in keys)


def _pods_in_domain(simulation: SimulatedCluster, term: AffinityTerm, unlabelled: int | None) -> Column:
    """`unlabelled` is the count for a node without the term's key. None stands for more than any other node's."""
    nodes, key = simulation.nodes, term.topology_key
    eligible = nodes.having(key) & ~nodes.roles[Role.TEMPLATE]
    selected = simulation.pod_index.selected((term,))
    by_count = simulation.topology_counts(selected, key, eligible, with_terminating=False).masks
    counts = np.full(len(nodes), float(max(by_count, default=0) + 1 if unlabelled is None else unlabelled))
    for count, mask in by_count.items():
        counts[to_flags(mask, len(nodes))] = count
    return counts
