import contextlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.provider import Refused
from providers.stub.cloud_state import VERSION, CloudState, SimulatedMachine, end, joined, reconcile, resize, view
from providers.stub.config import parse_cloud
from providers.stub.file_format import MAX_MACHINES
from providers.stub.flavours import FLAVOURS


class Simulation:
    """Groups `a` and `b`, of which `a` takes the given fields."""

    def __init__(self, flavour="generic", quota=None, **fields):
        base = {"max": MAX_MACHINES, "cpu": 4, "memory": "1Gi"}
        groups = [base | {"name": "a"} | fields, base | {"name": "b"}]
        delays = {"boot": "10s", "failure": "5s", "shutdown": "5s"}
        self.cloud = parse_cloud({"flavour": flavour, "quota": quota, "delays": delays, "groups": groups}, "f")
        self.state, self.now = CloudState(VERSION), 1.8e9

    def resize(self, target, name="a"):
        self.state = resize(self.cloud, self.state, self.cloud.specs[name], target, self.now)

    def end(self, count, name="a"):
        named = {instance.id for instance in self.group(name).instances[:count]}
        self.state = end(self.cloud, self.state, self.cloud.specs[name], named, self.now)

    def wait(self, seconds):
        self.now += seconds
        self.state = reconcile(self.cloud, self.state, self.now)

    def group(self, name="a"):
        return view(self.cloud, self.state, self.cloud.specs[name], self.now)

    def states(self, name="a"):
        return [one.failure.code if one.failure else one.state for one in self.group(name).instances]

    def nodes(self):
        return [machine.serial for _, machine in joined(self.cloud, self.state, self.now)]


def test_a_machine_boots_joins_and_goes():
    sim = Simulation()
    sim.resize(1)
    assert (sim.states(), sim.nodes()) == (["creating"], [])
    sim.wait(10)
    assert (sim.states(), sim.nodes()) == (["running"], [1])
    sim.end(1)
    assert (sim.group().target, sim.states(), sim.nodes()) == (0, ["deleting"], [1])
    sim.wait(5)
    assert (sim.states(), sim.nodes()) == ([], [])


def test_a_machine_that_is_ended_while_it_boots_never_joins():
    sim = Simulation()
    sim.resize(1)
    sim.wait(8)
    sim.end(1)
    sim.wait(3)
    assert (sim.states(), sim.nodes()) == (["deleting"], [])


def test_slow_and_never_joining_machines_come_at_their_turns():
    sim = Simulation(slowEvery=2, slowBootDelay="1m", neverJoinEvery=3)
    sim.resize(4)
    sim.wait(10)
    assert sim.nodes() == [1]
    sim.wait(50)
    assert (sim.states(), sim.nodes()) == (["running"] * 4, [1, 2, 4])


def test_on_aws_a_stock_out_is_a_gap_that_is_explained_later_and_can_be_given_up():
    sim = Simulation("aws", stock=1)
    sim.resize(3)
    assert sim.group().launch_failure is None
    sim.wait(10)
    assert (sim.states(), sim.group().launch_failure.code) == (["running"], "InsufficientInstanceCapacity")
    sim.resize(1)
    assert sim.group().launch_failure is None


@pytest.mark.parametrize(
    ("flavour", "limit", "code"),
    [
        ("gce", {"stock": 1}, "ZONE_RESOURCE_POOL_EXHAUSTED"),
        ("gce", {"quota": {"cpu": 7}}, "QUOTA_EXCEEDED"),
        ("azure", {"stock": 1}, "ZonalAllocationFailed"),
    ],
)
def test_elsewhere_a_shortage_is_a_failed_instance(flavour, limit, code):
    sim = Simulation(flavour, **limit)
    sim.resize(2)
    sim.wait(10)
    assert (sim.states(), sim.nodes(), sim.group().launch_failure) == (["running", code], [1], None)


def test_azure_rejects_a_resize_over_quota():
    sim = Simulation("azure", quota={"cpu": 8})
    sim.resize(1, "b")
    with pytest.raises(Refused) as refusal:
        sim.resize(2)
    assert refusal.value.code == "OperationNotAllowed"


def test_quota_that_one_group_frees_fills_the_gap_of_another():
    sim = Simulation("aws", quota={"cpu": 8})
    sim.resize(2, "b")
    sim.resize(1)
    sim.wait(10)
    assert sim.group().launch_failure.code == "VcpuLimitExceeded"
    sim.end(1, "b")
    sim.wait(5)
    assert (sim.states(), sim.group().launch_failure) == (["creating"], None)


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_no_provider_id_has_a_real_clouds_scheme(flavour):
    sim = Simulation(flavour)
    sim.resize(1)
    assert sim.group().instances[0].provider_id.startswith("simulated")


def test_the_largest_cloud_fits_a_config_map():
    sim = Simulation("gce", stock=0)
    sim.wait(0.1234567)
    sim.resize(MAX_MACHINES)
    with pytest.raises(Refused, match="at most 5000"):
        sim.resize(1, "b")
    sim.end(MAX_MACHINES)
    assert len(msgspec.json.encode(sim.state)) < 900_000


def test_a_ledger_of_the_first_version_opens():
    text = '{"version":1,"serial":7,"holdings":{"a":{"target":1,"machines":[{"serial":7,"ready_at":5,"joins":false}]}}}'
    assert msgspec.json.decode(text, type=CloudState).holdings["a"].machines == (SimulatedMachine(7, 5.0, joins=False),)


STEPS = st.lists(st.tuples(st.sampled_from(["grow", "end", "wait"]), st.integers(1, 6), st.sampled_from("ab")))


@given(st.sampled_from(list(FLAVOURS)), STEPS)
def test_stock_and_quota_hold_and_every_request_is_filled_or_explained(flavour, steps):
    sim = Simulation(flavour, quota={"cpu": 20}, stock=3)
    for step, count, name in [*steps, ("wait", 10, "a"), ("wait", 10, "a")]:
        if step == "grow":
            with contextlib.suppress(Refused):
                sim.resize(sim.group(name).target + count, name)
        elif step == "end":
            sim.end(count, name)
        else:
            sim.wait(count)
        assert len(sim.nodes()) == len(set(sim.nodes())) <= 5
        assert sim.states().count("running") <= 3
        assert reconcile(sim.cloud, sim.state, sim.now) == sim.state
    for group in map(sim.group, "ab"):
        assert len(group.instances) <= group.target
        assert (len(group.instances) < group.target) == bool(group.launch_failure)


def test_an_interrupted_machine_gets_its_notice_vanishes_and_is_launched_again():
    sim = Simulation(interruptEvery=2, interruptAfter="60s", noticePeriod="30s")
    sim.resize(2)
    sim.wait(70)
    assert [machine.has_notice(sim.now) for _, machine in joined(sim.cloud, sim.state, sim.now)] == [False, True]
    sim.wait(30)
    assert (sim.group().target, sim.states(), sim.nodes()) == (2, ["running", "creating"], [1])


@pytest.mark.parametrize(("edit", "drifts"), [({"image": "v2"}, True), ({"cpu": 8}, True), ({"price": 1}, False)])
def test_machines_from_before_an_edit_have_drifted(edit, drifts):
    sim = Simulation()
    sim.resize(1)
    sim.cloud = Simulation(**edit).cloud
    sim.resize(2)
    sim.wait(10)
    assert [bool(one.drift) for one in sim.group().instances] == [drifts, False]
