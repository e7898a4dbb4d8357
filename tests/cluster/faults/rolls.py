"""Four groups for a fault run: one is replaced on request, one expires, one drifts, and one is outside its window."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from autoscaler.model.lifecycle import DISRUPTION_WINDOW, MAX_DISRUPTED_NODES, MAX_NODE_AGE
from autoscaler.model.replacement import REPLACE_ANNOTATION
from tests.cluster.shrinking import was_harmless
from tests.rig import deployment, wait_for

FLAGS = ("--cloud-provider=drifting", "--replace-drifted-nodes")


class Rolls:
    def __init__(self, cluster):
        self._cluster = cluster
        opens, closes = (datetime.now(UTC) + timedelta(hours=hours) for hours in (6, 7))
        one_at_a_time = {MAX_DISRUPTED_NODES: "1"}
        self._asked = cluster.add_group("asked", 2, annotations=one_at_a_time | {DISRUPTION_WINDOW: "00:00-24:00"})
        self._aged = cluster.add_group("aged", 1, annotations=one_at_a_time | {MAX_NODE_AGE: "20s"})
        self._closed = cluster.add_group("closed", 1, annotations={DISRUPTION_WINDOW: f"{opens:%H:%M}-{closes:%H:%M}"})
        self._drifted = cluster.add_group("drifted", 1, annotations=one_at_a_time)
        self._groups = (self._asked, self._aged, self._drifted, self._closed)
        for group in self._groups:
            cluster.create(deployment(group.name, group.size, cpu="3500m", pool=group.name))
        wait_for(lambda: all(len(cluster.running(group.name)) == group.size for group in self._groups))
        self._old = {*self._nodes(self._asked), *self._nodes(self._aged), *self._nodes(self._drifted)}

    def install_plugin(self, folder):
        """Registers the provider that reports drift, and returns the environment that a service needs for it."""
        metadata = folder / "drifting-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: drifting\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text("[nodetide.providers]\ndrifting = drifting_cluster_api:create\n")
        path = os.pathsep.join(map(str, (folder, Path(__file__).parent / "drifting_provider")))
        return {"PYTHONPATH": path, "DRIFTED_NODES": " ".join(self._nodes(self._drifted))}

    def request(self):
        for name in (*self._nodes(self._asked), *self._nodes(self._closed)):
            self._annotate(name, "true")

    def unfinished(self):
        """The first nodes that are still there."""
        return self._old - {name for group in self._groups for name in group.victims}

    def end(self):
        """Withdraws what would keep nodes due for ever."""
        self._cluster.capi.patch(self._aged, {"metadata": {"annotations": {MAX_NODE_AGE: None}}})
        self._annotate(*self._nodes(self._closed), None)

    def unsettled(self):
        sizes = {one.name: {one.size, one.replicas, len(self._cluster.running(one.name))} for one in self._groups}
        return {name: found for name, found in sizes.items() if len(found) > 1}

    def check_unharmed(self):
        for group in self._groups:
            assert was_harmless(group), group.name
            # A successor expires too, and may get one of its own while the first node's failed removal waits.
            surge = 2 if group is self._aged else 1
            assert group.size <= min(group.history) <= max(group.history) <= group.size + surge, group.history
        assert self._closed.history == [1]

    def _nodes(self, group):
        return [node["metadata"]["name"] for node in self._cluster.nodes(group.name)]

    def _annotate(self, node, request):
        self._cluster.admin.patch("Node", node, {"metadata": {"annotations": {REPLACE_ANNOTATION: request}}})
