"""A `Shrinking` world in which nodes boot, controllers make evicted pods again, and a scheduler places them."""

import copy
from collections import Counter

from autoscaler.model.events import EventKind
from autoscaler.model.plan import Evict
from autoscaler.model.units import CPU
from tests.autoscaler.planning.shrinking import Shrinking


class Living(Shrinking):
    """Nodes join in the loop after they are bought. Like the real scheduler, this one spreads and obeys soft taints."""

    def __init__(self, size=1, group=None, **settings):
        super().__init__(size, spare=False, group=group, **settings)
        self.not_joining = set()
        self.moves = Counter()
        """By pod name, which a pod keeps when it is made again."""
        self.unschedulable = set()

    def step(self):
        for group in self.groups.keys() - self.not_joining:
            self.join(group)
        for pod in list(self.snapshot().cluster.pending.values()):
            self._schedule(pod)
        return super().step()

    def _schedule(self, pod):
        def room(info):
            return info.node.allocatable[CPU] - info.requested.get(CPU, 0)

        open_nodes = (one for one in self.snapshot().cluster.node_infos.values() if not one.node.cordoned)
        if roomy := [info for info in open_nodes if info.node.ready and room(info) >= pod.shape.request(CPU)]:
            self.bind(pod.name, min(roomy, key=lambda info: (len(info.node.taints), -room(info))).node.name)
        else:
            self.unschedulable.add(pod.name)

    def _carry_out(self, action):
        if not isinstance(action, Evict) or Evict in self.withheld:
            return super()._carry_out(action)
        again = copy.deepcopy(self.objects["Pod", action.pod.key])
        super()._carry_out(action)
        self.moves[action.pod.name] += 1
        del again["metadata"]["uid"], again["metadata"]["creationTimestamp"], again["spec"]["nodeName"]
        return self.add(again | {"status": {"phase": "Pending"}})

    def fill(self, pods_per_node=1, **options):
        for name in self.nodes:
            self.pods("web", pods_per_node, node=name, age=3600, **options)
        return self

    @property
    def bill(self):
        return sum(group.target * group.price for group in self.groups.values())

    @property
    def uids(self):
        """Of the nodes. A new node may get the name of one that is gone."""
        return {self.node(name)["metadata"]["uid"] for name in self.nodes}

    def started(self, cause):
        return [event for event in self.heard if event.kind is EventKind.REPLACING and event.cause == cause]
