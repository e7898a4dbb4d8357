"""Matches a group's instances with their Nodes. The result depends on no pod and no clock, so it outlasts a loop."""

from autoscaler.model.groups import Instance, InstanceState, NodeGroup
from autoscaler.model.nodes import Node
from autoscaler.planning.groups.readiness import is_up, lacks_gpus
from autoscaler.planning.node_index import NodeIndex
from autoscaler.settings import Settings


class Members:
    def __init__(self, group: NodeGroup, nodes: NodeIndex, settings: Settings) -> None:
        self.by_name: dict[str, Instance] = {}
        """The instances that have a Node, by node name."""
        self.without_node: list[int] = []
        """The positions of the others in `group.instances`."""
        self.deleting: list[str] = []
        self.draining: set[str] = set()
        """The ids of the instances that are being deleted while their Node is still ready."""
        staying: list[Node] = []
        for position, instance in enumerate(group.instances):
            node = nodes.of_instance(instance)
            if node is None:
                self.without_node.append(position)
                continue
            self.by_name[node.name] = instance
            if instance.state is InstanceState.DELETING or node.deleting:
                self.deleting.append(node.name)
                if node.ready:
                    self.draining.add(instance.id)
            else:
                staying.append(node)
        self.staying = tuple(node.name for node in staying)
        """The nodes that are not being deleted. The next two fields list only these."""
        self.newest_first = sorted(staying, key=lambda node: (-node.created, node.name))
        self.doubtful = [node for node in staying if not is_up(node, settings) or lacks_gpus(node, group)]
        """The nodes that may be unusable at any age. Any other node is ready once its startup time is over."""
