"""Two groups for a fault run: one whose full node gets an interruption notice, and one with a scheduled minimum."""

from autoscaler.model.lifecycle import SCHEDULED_MIN
from tests.rig import deployment, taint, wait_for

NOTICE = taint("aws-node-termination-handler/spot-itn")


class NoticeAndPeak:
    def __init__(self, cluster):
        self._cluster = cluster
        self._peak = cluster.add_group("peak", annotations={SCHEDULED_MIN: "2 00:00-24:00"})
        self._spot = cluster.add_group("spot", 1, boot_seconds=2)
        cluster.create(deployment("spot", cpu=3, pool="spot"))
        (pod,) = wait_for(lambda: cluster.running("spot"))
        self._doomed = pod["spec"]["nodeName"]

    def send_notice(self):
        self._cluster.admin.patch("Node", self._doomed, {"spec": {"taints": [NOTICE]}})

    def unsettled(self):
        nodes = [node["metadata"]["name"] for node in self._cluster.nodes("spot")]
        is_replaced = self._doomed not in nodes and self._cluster.running("spot")
        return not (is_replaced and self._peak.replicas) and {"spot": nodes, "peak": self._peak.history}

    def check_unharmed(self):
        assert not self._spot.pods_lost + self._spot.unmarked_victims
        assert (self._spot.history, self._peak.history) == ([1, 2, 1], [0, 2])
