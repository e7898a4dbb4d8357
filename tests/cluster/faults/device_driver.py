"""A simulated DRA driver. Like a real one, it publishes a node's devices some time after the node has joined."""

from api.sandbox.controller import Informer, WorkQueue
from tests.rig import devices


class DeviceDriver:
    def __init__(self, cluster, pool, gpus, delay):
        self._admin, self._pool, self._gpus, self._delay = cluster.admin, pool, gpus, delay
        self._queue = WorkQueue()
        cluster.callback(self._queue.stop)
        cluster.callback(Informer(cluster.admin, "Node", self._notice).stop)

    def _notice(self, event, node):
        name = node["metadata"]["name"]
        if event != "MODIFIED" and node["metadata"]["labels"]["pool"] == self._pool:
            self._queue.add(name, lambda: self._reconcile(name), self._delay)

    def _reconcile(self, node):
        if self._admin.find("Node", node):
            self._admin.create(devices.resource_slice(node, devices.gpus(self._gpus)))
        else:
            self._admin.delete("ResourceSlice", node)
