"""Lookups that take a pass over all the nodes. They are kept until a node changes, so an idle loop makes no pass."""

from collections.abc import Mapping
from functools import cached_property
from itertools import takewhile

from autoscaler.model.nodes import AVOID_TAINT, CANDIDATE_TAINT, DELETION_TAINT, Node
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.groups.notices import notice_of
from autoscaler.settings import Settings

_OUR_TAINTS = {AVOID_TAINT, CANDIDATE_TAINT, DELETION_TAINT}


class NodeIndex:
    def __init__(self, node_infos: Mapping[str, NodeInfo], settings: Settings) -> None:
        self._node_infos, self._settings = node_infos, settings
        self._nodes = [info.node for info in node_infos.values()]

    @cached_property
    def by_provider_id(self) -> dict[str, NodeInfo]:
        return {info.node.provider_id: info for info in self._node_infos.values() if info.node.provider_id}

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
