"""Predicts a group's next node: the template that the group declares, corrected by a vote among sample nodes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median_high
from typing import TypeVar

from msgspec.structs import replace

from autoscaler.model.groups import NodeGroup
from autoscaler.model.memory import LearnedTemplate
from autoscaler.model.nodes import BETA_LABELS, HOSTNAME, Node, NodeTemplate
from autoscaler.model.units import Resources
from autoscaler.planning.groups.devices import learn_devices, unpublished
from autoscaler.planning.groups.taints import lasting
from autoscaler.settings import Settings

K = TypeVar("K")
V = TypeVar("V")

MAX_SAMPLE_NODES = 15


def follow_edits(learned_template: LearnedTemplate | None, group: NodeGroup, now: float) -> LearnedTemplate | None:
    """Applies an edit of the group's declared template to the learned template, and keeps the rest as learned."""
    if learned_template is None:
        return None
    if learned_template.declared == group.template and learned_template.revision == group.template_revision:
        return learned_template
    old, new, learned = learned_template.declared, group.template, learned_template.template
    if new is None or (old is None and learned_template.revision == group.template_revision):
        edited_at = learned_template.edited_at if learned_template.revision == group.template_revision else now
        return replace(learned_template, declared=new, revision=group.template_revision, edited_at=edited_at)
    old = old or NodeTemplate({}, {})
    amended = NodeTemplate(
        _amend(learned.capacity, old.capacity, new.capacity),
        _amend(learned.allocatable, old.allocatable, new.allocatable),
        _amend(learned.labels, _with_aliases(old.labels), _with_aliases(new.labels)),
        tuple(_amend(*(dict.fromkeys(one.taints, True) for one in (learned, old, new)))),
        _amend(learned.attach_limits, old.attach_limits, new.attach_limits),
        learned.devices if old.devices == new.devices else new.devices,
    )
    return LearnedTemplate(amended, new, group.template_revision, now, learned_template.alone_since)


def trust_declared(learned_template: LearnedTemplate) -> LearnedTemplate:
    """Trusts the declared template again where the nodes contradicted it, as when a broken plugin hid their GPUs.

    Otherwise an empty group would never get the node that could show that the fault is over.
    """
    learned, declared = learned_template.template, learned_template.declared
    if declared is None:
        return learned_template
    merged = NodeTemplate(
        {**declared.capacity, **learned.capacity},
        {**declared.allocatable, **learned.allocatable},
        {**learned.labels, **_with_aliases(declared.labels)},
        tuple(taint for taint in learned.taints if taint in declared.taints),
        learned.attach_limits,
        (*learned.devices, *unpublished(learned.devices, declared.devices)),
    )
    return replace(learned_template, template=merged)


def learn(
    group: NodeGroup, sample_nodes: Sequence[Node], attach_limits: Mapping[str, Resources], settings: Settings
) -> NodeTemplate:
    declared = group.template or NodeTemplate({}, {})
    votes = [_shared_labels(node) for node in sample_nodes]
    labels = _majority(votes, _with_aliases(declared.labels), unlisted_is_absent=False)
    carried = [dict.fromkeys(lasting(node.taints, settings), True) for node in sample_nodes]
    taints = _majority(
        carried,
        # A declared taint that no node has kept is one that an agent lifts.
        {taint: True for taint in declared.taints if any(taint in vote for vote in carried)},
        unlisted_is_absent=group.template is not None,
    )
    return NodeTemplate(
        _median_amounts([node.capacity for node in sample_nodes], declared.capacity),
        _median_amounts([node.allocatable for node in sample_nodes], declared.allocatable),
        {key: value for key, value in labels.items() if key in declared.labels or not _differs_on_all(key, votes)},
        tuple(sorted(taints)),
        _median_amounts(
            [attach_limits[node.name] for node in sample_nodes if node.name in attach_limits], declared.attach_limits
        ),
        learn_devices([node.devices for node in sample_nodes]),
    )


def template_of(group: NodeGroup, learned_template: LearnedTemplate | None, settings: Settings) -> NodeTemplate | None:
    template = learned_template.template if learned_template else group.template
    if template is None:
        return None
    labels = template.labels if learned_template else _with_aliases(template.labels)
    return replace(template, labels=labels, taints=lasting(template.taints, settings))


def names_zone(label: str) -> bool:
    """Whether a label key is a zone label. Clouds and CSI drivers each have their own key for the zone."""
    return "zone" in label


def _majority(votes: Sequence[Mapping[K, V]], declared: Mapping[K, V], unlisted_is_absent: bool) -> dict[K, V]:
    """The entries that most nodes have. The declared template votes too and wins ties, to outvote one odd node."""
    elected: dict[K, V] = {}
    for key in dict.fromkeys(key for vote in (declared, *votes) for key in vote):
        voting = [declared, *votes] if key in declared or unlisted_is_absent else votes
        values = [vote[key] for vote in voting if key in vote]
        if 2 * len(values) + (key in declared) > len(voting):
            elected[key] = Counter(values).most_common(1)[0][0]
    return elected


def _median_amounts(votes: Sequence[Resources], declared: Resources) -> dict[str, int]:
    """The median of each resource. The declared amount only breaks ties, as it rarely allows for kubelet reserves."""
    typical = {}
    for name in dict.fromkeys(name for vote in (declared, *votes) for name in vote):
        amounts = [vote.get(name, 0) for vote in votes]
        if declared and (len(amounts) % 2 == 0 or amounts == [0]):
            amounts.append(declared.get(name, 0))
        if amount := median_high(amounts):
            typical[name] = amount
    return typical


def _shared_labels(node: Node) -> dict[str, str]:
    own = (node.name, node.labels.get(HOSTNAME))
    return {key: value for key, value in node.labels.items() if value not in own}


def _differs_on_all(key: str, votes: Iterable[Mapping[str, str]]) -> bool:
    """Whether each node has its own value for a label. Zones are exempt: a small group may have one node in each."""
    values = [vote[key] for vote in votes if key in vote]
    return not names_zone(key) and len(set(values)) == len(values) > 2


def _with_aliases(labels: Mapping[str, str]) -> dict[str, str]:
    return {beta: labels[stable] for stable, beta in BETA_LABELS.items() if stable in labels} | dict(labels)


def _amend(learned: Mapping[K, V], old: Mapping[K, V], new: Mapping[K, V]) -> dict[K, V]:
    kept = {key: value for key, value in learned.items() if old.get(key) == new.get(key)}
    return kept | {key: value for key, value in new.items() if old.get(key) != value}
