"""The scheduler of `nodetide replay`, run on the objects of the simulated API server."""

import msgspec
from msgspec.structs import replace

from api.whatif.simulation.clock import Clock
from api.whatif.simulation.cluster import Cluster
from api.whatif.simulation.demand import Timings
from api.whatif.simulation.scheduler import Scheduler
from autoscaler.cluster import wire
from autoscaler.cluster.objects import read_node
from autoscaler.cluster.pods import read_pod
from autoscaler.model.pods import SchedulingStage

ROUND_SECONDS = 10


def pod_model(pod):
    return read_pod(msgspec.convert(pod, wire.Pod))


def placements(server, rng):
    """The node that the scheduler would choose now for each pending pod, by name. Empty for a pod that fits nowhere."""
    cluster = Cluster(Clock(server.now), Timings(), rng)
    Scheduler(cluster, rng)
    for node in server.all("Node"):
        cluster.put("Node", node["metadata"]["name"], read_node(msgspec.convert(node, wire.Node)))
    pods = [pod for pod in map(pod_model, server.all("Pod")) if pod and (not pod.node or pod.node in cluster.nodes)]
    for pod in pods:
        cluster.put("Pod", pod.key, pod if pod.node else replace(pod, stage=SchedulingStage.UNSEEN))
    cluster.clock.advance(server.now + ROUND_SECONDS)
    return {pod.name: cluster.pods[pod.key].node for pod in pods if not pod.node}
