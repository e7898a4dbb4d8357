"""Lookups that take a pass over all the nodes. They are kept until a Node changes, whatever its pods do."""

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

from autoscaler.model.groups import Instance
from autoscaler.model.nodes import AVOID_TAINT, CANDIDATE_TAINT, DELETION_TAINT, Node
from autoscaler.planning.groups.notices import notice_of
from autoscaler.settings import Settings

_OUR_TAINTS = {AVOID_TAINT, CANDIDATE_TAINT, DELETION_TAINT}


class NodeIndex:
    def __init__(self, nodes: Sequence[Node], settings: Settings) -> None:
        self._nodes, self._settings = nodes, settings
        self._by_name = {node.name: node for node in nodes}
        self._by_provider_id = {node.provider_id: node for node in nodes if node.provider_id}

    def of_instance(self, instance: Instance) -> Node | None:
        return self._by_provider_id.get(instance.provider_id) or self._by_name.get(instance.node_name)

    @cached_property
    def interrupted(self) -> dict[str, str]:
        """By node name: the notice which says that the cloud is about to end the node."""
        suspects = (node for node in self._nodes if node.taints or node.notice)
        return {node.name: notice for node in suspects if (notice := notice_of(node, self._settings))}

    @cached_property
    def marked(self) -> set[str]:
        """The nodes with an autoscaler's taint, or with an annotation that concerns autoscaling."""
        tainted = {node.name for node in self._nodes for taint in node.taints if taint.key in _OUR_TAINTS}
        return tainted | {node.name for node in self._nodes if node.annotations}

    def younger_than(self, age: float, now: float) -> set[str]:
        return {node.name for node in takewhile(lambda node: now - node.created < age, self._newest_first)}

    @cached_property
    def _newest_first(self) -> list[Node]:
        return sorted(self._nodes, key=lambda node: -node.created)
