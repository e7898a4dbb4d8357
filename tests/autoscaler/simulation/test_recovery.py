"""Single faults at chosen moments, which a random run meets too rarely to be relied on."""

import contextlib
import copy
import random

import pytest

from autoscaler.client.errors import Rejected
from autoscaler.model.events import EventKind
from autoscaler.model.nodes import DELETION_TAINT
from autoscaler.model.reasons import ReasonCode
from autoscaler.provider import Conflict, Unavailable
from autoscaler.settings import Settings
from tests.autoscaler.simulation.controllers import Controllers, name_of
from tests.autoscaler.simulation.replica import WATCHED, Replica
from tests.autoscaler.simulation.run import has_hard_taint, mark_of
from tests.autoscaler.simulation.server import LATEST_WRITE, Client, Killed, Server
from tests.rig import builders


class Bench:
    """One group of empty nodes. `faults` are by the end of a path, and each strikes one write, or a list several."""

    def __init__(self, least=1, boots=True, size=2, **settings):
        self.server, self.victims, self.faults, self.stalled, self.events = Server(), [], {}, (), []
        self.late_writes = []
        self.settings = Settings(scale_down_unneeded_time=0, node_delete_delay_after_taint=0, **settings)
        self.controllers = Controllers(self.server, random.Random(0), self.victims.append)
        self.controllers.add_group("a", size, least)
        self.controllers.machine_sets()
        self.server.now += 10
        if boots:
            self.controllers.machines()
        self.start()

    def start(self):
        client = Client(self.server, self._fault, later=self.late_writes.append)
        self.replica = Replica(self.server, client, self.settings, self._watch)

    def run(self, seconds):
        for _ in range(seconds):
            self._watch()
            self.events += self.replica.turn()
            while self.replica.tasks:
                self.replica.tasks.pop(0)()

    def _watch(self):
        self.server.now += 1
        for kind in set(WATCHED) - set(self.stalled):
            self.replica.catch_up(kind)

    def _fault(self, method, path):
        fault = self.faults.pop(path.rpartition("/")[2], None) if method != "GET" else None
        if isinstance(fault, list):
            self.faults[path.rpartition("/")[2]] = fault[1:] or None
            fault = fault[0]
        if isinstance(fault, Exception):
            raise fault
        return fault

    @property
    def group(self):
        return self.server.objects["MachineDeployment"]["a"]

    @property
    def replicas(self):
        return self.group["spec"]["replicas"]

    @property
    def marked(self):
        return [name_of(one) for one in self.server.all("Machine") if mark_of(one)]

    @property
    def tainted(self):
        return [name_of(node) for node in self.server.all("Node") if has_hard_taint(node)]

    def remove(self, names):
        (group,) = self.replica.provider.groups()
        self.replica.provider.remove(group, {f"default/{name}" for name in names})

    def recover(self, seconds):
        for _ in range(seconds):
            self._watch()
            self.replica.provider.recover()

    def bind_pod(self, node):
        self.server.put(builders.pod("late", node=node) | {"status": {"phase": "Running"}})


def killed_before_the_decrement():
    bench = Bench()
    bench.faults["scale"] = "killed before"
    with pytest.raises(Killed):
        bench.run(9)
    return bench


def test_a_successor_finishes_a_removal_whose_node_is_still_empty():
    bench = killed_before_the_decrement()
    bench.start()
    bench.run(9)
    assert (bench.replicas, bench.marked) == (1, bench.tainted)


def test_a_successor_undoes_a_removal_whose_node_has_got_a_pod():
    bench = killed_before_the_decrement()
    (node,) = bench.marked
    bench.bind_pod(node)
    bench.start()
    bench.run(15)
    bench.controllers.machine_deployments()
    bench.controllers.machine_sets()
    assert node not in (*bench.marked, *bench.tainted, *map(name_of, bench.victims))


def test_a_successor_does_not_lower_the_group_for_a_marked_machine_that_has_been_replaced_unseen():
    bench = killed_before_the_decrement()
    (name,) = bench.marked
    bench.start()
    bench.stalled = WATCHED
    for kind in ("Machine", "Node"):
        bench.server.delete(bench.server.objects[kind][name])
    bench.controllers.machine_sets()
    bench.run(30)
    assert bench.replicas == 2


def test_marks_stay_while_a_machine_set_is_still_acting_on_a_decrement_that_was_cancelled_out():
    bench = Bench()
    bench.run(9)
    marked, bench.stalled = bench.marked, ("MachineSet",)
    bench.controllers.machine_deployments()
    bench.server.update(bench.group, spec={"replicas": 2})
    bench.run(3)
    bench.controllers.machine_sets()
    assert [name_of(victim) for victim in bench.victims if mark_of(victim)] == marked


def test_marks_stay_when_another_machine_is_lost_before_the_machine_set_has_heard_of_the_decrement():
    bench = Bench()
    bench.run(9)
    marked = bench.marked
    bench.server.delete(next(one for one in bench.server.all("Machine") if not mark_of(one)))
    bench.run(3)
    assert bench.marked == marked != []


def with_a_decrement_unanswered(batch_size):
    """A second removal gets no answer, and Cluster API spends the first decrement on one of its Machines."""
    bench = Bench(size=6)
    *second, first = sorted(map(name_of, bench.server.all("Machine")))[-batch_size - 1 :]
    bench.remove([first])
    bench.controllers.machine_deployments()
    bench.faults["scale"] = ["late", "not sent"]
    with pytest.raises(Unavailable):
        bench.remove(second)
    bench.controllers.machine_sets()
    assert list(map(name_of, bench.victims)) == second[:1]
    return bench, [*second, first]


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("then", ["goes on", "restarts", "closes"])
def test_every_mark_stays_while_an_unanswered_decrement_can_still_arrive(batch_size, then):
    bench, named = with_a_decrement_unanswered(batch_size)
    if then == "restarts":
        bench.start()
    if then == "closes":
        bench.replica.catch_up("Machine")
        bench.replica.catch_up("MachineSet")
        bench.replica.provider.close()
    else:
        bench.recover(int(LATEST_WRITE))
    bench.late_writes.pop()()
    bench.controllers.machine_deployments()
    bench.controllers.machine_sets()
    assert list(map(name_of, bench.victims)) == named


@pytest.mark.parametrize("batch_size", [1, 2])
def test_the_marks_come_off_when_the_unanswered_decrement_never_arrives(batch_size):
    bench, named = with_a_decrement_unanswered(batch_size)
    bench.recover(30)
    assert (bench.replicas, bench.marked) == (5, named[:1])


def test_a_late_write_that_takes_a_mark_off_cannot_follow_the_decrement():
    bench = killed_before_the_decrement()
    (name,) = bench.marked
    unmarked = copy.deepcopy(bench.server.objects["Machine"][name])
    unmarked["metadata"]["annotations"] = {}
    bench.start()
    bench.run(9)
    assert bench.replicas == 1
    with pytest.raises(Rejected, match="conflict"):
        bench.server.handle("PUT", f"/machines/{name}", unmarked, None)


def test_a_removal_that_cannot_be_finished_yet_writes_its_mark_again_only_once():
    bench = killed_before_the_decrement()
    bench.start()
    bench.faults["scale"] = ["not sent"] * 100
    writes = bench.server.writes
    bench.recover(30)
    assert (bench.server.writes, bench.replicas) == (writes + 1, 2)


def test_cleanup_waits_for_a_decrement_that_a_stopped_process_got_no_answer_to():
    bench = Bench()
    name = min(bench.server.objects["Machine"])
    bench.faults["scale"] = ["late", "not sent"]
    with pytest.raises(Unavailable):
        bench.remove([name])
    arrives_at = bench.server.now + LATEST_WRITE

    def pass_time():
        bench.server.now += 1
        if bench.server.now == arrives_at:
            bench.late_writes.pop()()

    provider = Replica(bench.server, Client(bench.server), bench.settings, pass_time).provider
    with pytest.raises(Conflict, match="about to be deleted"):
        provider.clean(*provider.leftovers())
    assert bench.marked == [name]


def with_a_machine_for_a_cancelled_replica(answered=True):
    bench = Bench()
    before = set(bench.server.objects["Machine"])
    bench.server.update(bench.group, spec={"replicas": 3})
    bench.controllers.machine_deployments()
    bench.controllers.may_create = lambda _: False
    bench.controllers.machine_sets()
    bench.recover(1)
    bench.faults["scale"] = None if answered else ["late", "not sent"]
    with contextlib.suppress(Unavailable):
        bench.replica.provider.cancel(*bench.replica.provider.groups(), 2)
    bench.recover(1)
    for write in bench.late_writes:
        write()
    bench.controllers.may_create = lambda _: True
    bench.controllers.machine_sets()
    (latecomer,) = set(bench.server.objects["Machine"]) - before
    bench.recover(9)
    bench.controllers.machines()
    return bench, latecomer


@pytest.mark.parametrize("answered", [True, False])
def test_a_machine_that_comes_for_a_cancelled_replica_is_the_one_that_goes_although_it_has_joined(answered):
    bench, latecomer = with_a_machine_for_a_cancelled_replica(answered)
    assert bench.marked == [latecomer]
    bench.controllers.machine_deployments()
    bench.controllers.machine_sets()
    assert (list(map(name_of, bench.victims)), bench.replicas) == ([latecomer], 2)


def test_a_machine_that_comes_for_a_cancelled_replica_stays_if_the_group_is_raised_again():
    bench, _ = with_a_machine_for_a_cancelled_replica()
    bench.server.update(bench.group, spec={"replicas": 3})
    bench.controllers.machine_deployments()
    bench.controllers.machine_sets()
    bench.recover(30)
    assert (bench.victims, bench.marked, bench.replicas) == ([], [], 3)


@pytest.mark.parametrize("unseen", ["Pod", "Node"])
def test_the_last_look_sees_what_a_dead_watch_hides(unseen):
    bench = Bench()
    while not bench.tainted:
        bench.run(1)
    bench.replica.catch_up("Node")
    (node,), bench.stalled = bench.tainted, (unseen,)
    if unseen == "Pod":
        bench.bind_pod(node)
    else:
        bench.server.update(bench.server.objects["Node"][node], spec={"taints": None})
    bench.run(60)
    assert (bench.replicas, bench.marked, bench.tainted) == (2, [], [])


def test_a_crash_in_a_write_leaves_no_removal_stuck():
    bench = Bench()
    bench.faults = {name_of(node): KeyError(DELETION_TAINT) for node in bench.server.all("Node")} | {
        "scale": KeyError()
    }
    bench.run(30)
    assert bench.replicas == 1
    assert [event.kind for event in bench.events].count(EventKind.REMOVED) == 1


@pytest.mark.parametrize(("forced", "replicas"), [(False, 2), (True, 0)])
def test_machines_that_never_join_go_under_the_minimum_only_by_force(forced, replicas):
    bench = Bench(least=2, boots=False, max_node_provision_time=5, force_delete_unregistered_nodes=forced)
    bench.run(20)
    assert bench.replicas == replicas


def test_before_cluster_api_1_9_a_healthy_node_is_not_drained_beside_an_unhealthy_machine():
    bench = Bench()
    healthy, unhealthy = bench.server.all("Machine")
    status = {"conditions": [{"type": "NodeHealthy", "status": "False"}]}
    for machine, more in ((healthy, {}), (unhealthy, status)):
        bench.server.update(machine, apiVersion="cluster.x-k8s.io/v1beta1", status=more)
    bench.run(1)
    assert bench.replica.memory.progress.scan.kept[name_of(healthy)].why is ReasonCode.GROUP_HOLD
    bench.run(9)
    assert (bench.replicas, bench.tainted) == (1, [name_of(unhealthy)])


def test_a_late_write_of_an_earlier_leader_cannot_open_a_node_that_its_successor_is_removing():
    bench = Bench()
    bench.run(1)
    (name,) = bench.tainted
    opened = bench.server.objects["Node"][name] | {"spec": {}}
    bench.start()
    bench.run(1)
    with pytest.raises(Rejected, match="conflict"):
        bench.server.handle("PUT", f"/api/v1/nodes/{name}", opened, None)


def test_a_shutdown_overtakes_a_taint_that_has_not_been_written_yet():
    bench = Bench()
    bench.replica.turn()
    bench.replica.executor.close(bench.replica.memory, 0)
    assert bench.replica.memory.progress.removals
    for task in reversed(bench.replica.tasks):
        task()
    assert not bench.tainted


def test_a_shutdown_keeps_the_taint_of_a_node_whose_removal_is_in_doubt():
    bench = Bench()
    bench.faults["scale"] = KeyError()
    while bench.faults:
        bench.run(1)
    bench.replica.executor.close(bench.replica.memory, 0)
    for task in bench.replica.tasks:
        task()
    assert bench.tainted == bench.marked != []
