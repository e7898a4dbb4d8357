"""The run in which everything goes wrong, with a cloud that takes nodes back and a group that has a known peak."""

import os
from collections import Counter
from datetime import UTC, datetime

from autoscaler.model.events import EventKind
from autoscaler.model.lifecycle import SCHEDULED_MIN
from tests.autoscaler.simulation.controllers import is_ending, is_ready, name_of
from tests.autoscaler.simulation.run import Run
from tests.rig import taint

NOTICE = taint("aws-node-termination-handler/spot-itn")
NOTICE_PERIOD = 30
PEAK_GROUP, PEAK_NODES = "b", 3


class LifecycleRun(Run):
    def __init__(self, seed):
        super().__init__(seed)
        self._taken_back_at = {}
        self._routine[self._take_back] = 1
        self._trouble[self._send_notice] = 0.3
        self.opens = (self.server.now // 60 + 7) * 60
        start, end = (datetime.fromtimestamp(self.opens + hours * 3600, UTC) for hours in (0, 2))
        peak = {SCHEDULED_MIN: f"{PEAK_NODES} {start:%H:%M}-{end:%H:%M} UTC"}
        self.server.update(self.server.objects["MachineDeployment"][PEAK_GROUP], metadata={"annotations": peak})

    def _send_notice(self):
        if nodes := [node for node in self.server.all("Node") if name_of(node) not in self._taken_back_at]:
            node = self.rng.choice(nodes)
            self.server.update(node, spec={"taints": [*node["spec"].get("taints", ()), NOTICE]})
            self._taken_back_at[name_of(node)] = self.server.now + NOTICE_PERIOD

    def _take_back(self):
        for machine in self.server.all("Machine"):
            if self._taken_back_at.get(name_of(machine), float("inf")) <= self.server.now and not is_ending(machine):
                self._hurt(machine)
                self.controllers.end(machine)

    def _see_write(self, old, new):
        super()._see_write(old, new)
        if new["kind"] == "Node" and name_of(new) in self._taken_back_at:
            self._expect(NOTICE in new["spec"].get("taints", ()), "notice lifted", new)
        elif new["kind"] == "MachineDeployment" and name_of(new) == PEAK_GROUP and self.server.now >= self.opens:
            floor = min(PEAK_NODES, old["spec"]["replicas"])
            self._expect(new["spec"]["replicas"] >= floor, "group lowered under its scheduled minimum", new)


def test_notices_and_a_peak_do_no_harm_and_both_get_their_nodes():
    tally = Counter()
    for seed in range(*map(int, os.environ.get("SIMULATION_SEEDS", "0:6").split(":"))):
        run = LifecycleRun(seed)
        run.go(2500)
        run.calm_down()
        run.go(800)
        assert not run.harm, f"seed {seed}"
        assert run.server.now > run.opens
        assert run.server.objects["MachineDeployment"][PEAK_GROUP]["spec"]["replicas"] >= PEAK_NODES, f"seed {seed}"
        assert all(map(is_ready, run.controllers.children("Pod", "web"))), f"seed {seed}"
        tally += run.tally
    assert tally[EventKind.INTERRUPTED] >= 30
    assert tally[EventKind.MINIMUM_SCHEDULED] >= 6
