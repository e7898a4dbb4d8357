"""Converts the API's several forms of selector to the model's single form."""

from collections.abc import Iterable

from autoscaler.cluster import wire
from autoscaler.model.selectors import EVERYWHERE, NODE_NAME, NodeTerms, Requirement, Selector, equal_to


def requirements(expressions: Iterable[wire.Expression] | None, key: str = "") -> Selector:
    return tuple(Requirement(key or one.key, one.operator, one.values or ()) for one in expressions or ())


def label_selector(selector: wire.LabelSelector | None) -> Selector | None:
    if selector is None:
        return None
    return equal_to(selector.match_labels or {}) + requirements(selector.match_expressions)


def node_terms(selector: wire.NodeSelector | None) -> NodeTerms:
    if selector is None:
        return EVERYWHERE
    terms = (
        requirements(term.match_expressions) + requirements(term.match_fields, NODE_NAME)
        for term in selector.node_selector_terms or ()
    )
    # An empty term matches nothing, where an empty selector would match everything.
    return tuple(filter(None, terms))


def volume_terms(selector: wire.NodeSelector | None) -> NodeTerms:
    """A volume's node affinity. The scheduler checks only labels, so rules on the node's name are dropped."""
    return tuple(tuple(rule for rule in term if rule.key != NODE_NAME) for term in node_terms(selector))
