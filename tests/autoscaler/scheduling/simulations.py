"""From manifests to a simulation, through the service's own decoding."""

import msgspec

from autoscaler.cluster.kinds import sources
from autoscaler.cluster.state import ClusterState
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode
from autoscaler.settings import Settings

SOURCES = {source.kind: source for source in sources(Settings())}


def key_of(obj):
    return "/".join(filter(None, (obj["metadata"].get("namespace"), obj["metadata"]["name"])))


def read(obj):
    source = SOURCES[obj["kind"]]
    return source.read(msgspec.json.decode(msgspec.json.encode(obj), type=source.wire))


def state_of(objects):
    state = ClusterState()
    for obj in objects:
        if obj["kind"] in SOURCES:
            state.put(obj["kind"], key_of(obj), read(obj))
    return state


def simulation_of(objects):
    cluster = state_of(objects).snapshot()
    return SimulatedCluster(
        cluster, [SimulatedNode.of(info, Role.OPEN, cluster.storage) for _, info in sorted(cluster.node_infos.items())]
    )


def reasons(fit, index):
    """One for each rule that keeps the next pod off this node."""
    refusing = (rule for rule in fit.rules if not rule.allowed >> index & 1)
    return [reason for rule in refusing for reason, _ in rule.explain(1 << index)]
