"""The run in which everything goes wrong, with notices and a peak, while nodes are replaced for every cause."""

import contextlib
import dataclasses
import os
from collections import Counter
from datetime import UTC, datetime

from msgspec.structs import replace

from autoscaler.client.errors import RequestError
from autoscaler.model.events import EventKind
from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.groups import PRICE_ANNOTATION
from autoscaler.model.lifecycle import DISRUPTION_WINDOW, MAX_NODE_AGE
from autoscaler.model.replacement import REPLACE_ANNOTATION, Cause
from autoscaler.model.windows import Schedule
from tests.autoscaler.simulation.controllers import is_ready, name_of
from tests.autoscaler.simulation.replica import Replica
from tests.autoscaler.simulation.run import SETTINGS
from tests.autoscaler.simulation.test_interruptions_and_peaks import LifecycleRun

MOST_DISRUPTED = 2
REPLACING = dataclasses.replace(
    SETTINGS, consolidate=True, replace_drifted_nodes=True, max_disrupted_nodes=EvictionLimit(MOST_DISRUPTED)
)


class ReplacingRun(LifecycleRun):
    """Group a has a maximum age and a higher price. Group b may be drained only from the third minute."""

    def __init__(self, seed):
        super().__init__(seed)
        self._drifted = set()
        self._trouble |= {self._request: 0.3, self._drift: 0.3}
        opens, closes = (datetime.fromtimestamp(self.server.now + seconds, UTC) for seconds in (180, 7200))
        self._window = Schedule.parse(f"{opens:%H:%M}-{closes:%H:%M}")
        self.annotate_group("a", {MAX_NODE_AGE: "3m", PRICE_ANNOTATION: "2"})
        self.annotate_group("b", {DISRUPTION_WINDOW: str(self._window), PRICE_ANNOTATION: "1"})

    def annotate_group(self, name, annotations):
        self.server.update(self.server.objects["MachineDeployment"][name], metadata={"annotations": annotations})

    def _request(self):
        if nodes := self.server.all("Node"):
            self.server.update(self.rng.choice(nodes), metadata={"annotations": {REPLACE_ANNOTATION: "true"}})

    def _drift(self):
        if nodes := self.server.all("Node"):
            self._drifted.add(name_of(self.rng.choice(nodes)))

    def _start(self):
        with contextlib.suppress(RequestError):
            self.replica = Replica(self.server, self._client, REPLACING, lambda: self._step({}))
            self._stalled = {}
            # Cluster API rolls its own drifted Machines, so its provider reports none. Here it does, as AWS's would.
            listed = self.replica.provider.groups
            self.replica.provider.groups = lambda: [self._with_drift(group) for group in listed()]

    def _with_drift(self, group):
        drift = dict.fromkeys(self._drifted, "another image")
        return replace(
            group, instances=tuple(replace(one, drift=drift.get(one.node_name, "")) for one in group.instances)
        )

    def _see_turn(self, events):
        super()._see_turn(events)
        replica = self.replica
        for event in events:
            self.tally[event.kind, event.cause] += 1
            if event.kind is EventKind.REMOVAL_STARTED and event.pods and event.cause != Cause.INTERRUPTED:
                members = {name for state in replica.plan.groups for name in state.members}
                self._see_drain(
                    event, [one for one in replica.memory.progress.removals.values() if one.node in members]
                )

    def _see_drain(self, event, removals):
        node = {"metadata": {"name": event.nodes[0]}}
        drains = [one for one in removals if one.pods and one.cause != Cause.INTERRUPTED and one.step != "releasing"]
        self._expect(len(drains) <= MOST_DISRUPTED, "too many nodes disrupted", node)
        self._expect(event.group.endswith("/a") or self._window.is_open(event.at), "drain outside its window", node)


def test_replacements_for_every_cause_do_no_harm():
    tally = Counter()
    for seed in range(*map(int, os.environ.get("SIMULATION_SEEDS", "0:6").split(":"))):
        run = ReplacingRun(seed)
        run.go(2500)
        run.annotate_group("a", {MAX_NODE_AGE: None})
        run.calm_down()
        assert not run.harm, f"seed {seed}"
        assert all(map(is_ready, run.controllers.children("Pod", "web"))), f"seed {seed}"
        tally += run.tally
    for cause in Cause:
        assert tally[EventKind.REMOVAL_STARTED, cause] >= 2, cause
    assert tally[EventKind.REPLACEMENT_ABANDONED] >= 2
