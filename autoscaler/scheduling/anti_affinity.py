"""Indexes anti-affinity so that its cost does not grow with the number of tenants.

A tenant keeps all others away with a term such as `tenant exists, tenant not in (mine)`, and so does each Job of a
JobSet with exclusive placement. Every such term selects nearly every pod. So a term is split into a broad term, which
all the tenants share, and the few pods that it exempts. Both are cheap to count, and one is subtracted from the other.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from autoscaler.model.pods import AffinityTerm, Identity
from autoscaler.model.selectors import Requirement, SelectorIndex
from autoscaler.scheduling.pod_index import Namespaces, Placement, PodIndex, PodsPerNode, Terms, selects, shift

Repellers = tuple[PodsPerNode, PodsPerNode]
"""Some pods, and those among them that do not count."""


def split(term: AffinityTerm) -> tuple[AffinityTerm, Requirement | None]:
    """The term without its last `NotIn` rule, and a rule for the pods that this left out, if there was one."""
    rules = term.selector or ()
    for position in reversed(range(len(rules))):
        if rules[position].operator == "NotIn":
            broad = replace(term, selector=rules[:position] + rules[position + 1 :])
            return broad, replace(rules[position], operator="In")
    return term, None


def pods_selected_by(term: AffinityTerm, pods: PodIndex) -> Repellers:
    broad, exempt = split(term)
    if exempt is None:
        return pods.selected((term,)), {}
    return pods.selected((broad,)), pods.selected((replace(broad, selector=(*(broad.selector or ()), exempt)),))


class _Holders:
    """The placed pods whose terms have the same broad term, and exempt pods by the same label."""

    def __init__(self, broad: AffinityTerm, label: str) -> None:
        self.broad, self.label = broad, label
        self.everyone: PodsPerNode = {}
        self.exempting: dict[str | None, PodsPerNode] = {}
        """By a value of the label: the holders whose terms exempt the pods that have it."""


class AntiAffinityIndex:
    """The anti-affinity terms of placed pods."""

    def __init__(self, namespaces: Namespaces) -> None:
        self.label_keys: set[str] = set()
        self._namespaces = namespaces
        self._holders: dict[tuple[AffinityTerm, str], _Holders] = {}
        self._filed: SelectorIndex[_Holders] = SelectorIndex()
        self._counts_of: dict[Terms, list[PodsPerNode]] = {}
        """The counts to update for a pod with these terms."""

    def count(self, placements: Iterable[Placement], step: int) -> None:
        for index, pods in placements:
            for pod in pods:
                if terms := pod.shape.anti_affinity:
                    if terms not in self._counts_of:
                        self._counts_of[terms] = [where for term in terms for where in self._discover(term)]
                    for where in self._counts_of[terms]:
                        shift(where, index, step)

    def repelling(self, identity: Identity) -> Iterator[tuple[str, Repellers]]:
        """The placed pods whose terms select such a pod, with the terms' topology key."""
        for holders in self._filed.candidates(identity.namespace, identity.labels) if self._holders else ():
            if holders.everyone and selects(holders.broad, identity, self._namespaces):
                exempting = holders.exempting.get(identity.labels.get(holders.label), {})
                yield holders.broad.topology_key, (holders.everyone, exempting)

    def _discover(self, term: AffinityTerm) -> list[PodsPerNode]:
        self.label_keys.update(rule.key for rule in term.selector or ())
        broad, exempt = split(term)
        label, values = (exempt.key, set(exempt.values)) if exempt else ("", set())
        if (holders := self._holders.get((broad, label))) is None:
            holders = self._holders[broad, label] = _Holders(broad, label)
            self._filed.add(holders, broad.selector, broad.scope)
        return [holders.everyone, *(holders.exempting.setdefault(value, {}) for value in values)]
