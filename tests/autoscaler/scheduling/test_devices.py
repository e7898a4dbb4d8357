"""Device selectors, and the bookkeeping of allocations. tests/cluster/test_differential.py checks single verdicts."""

import random

import pytest

from autoscaler.model.reasons import ReasonCode
from autoscaler.scheduling.devices import cel, matching
from autoscaler.scheduling.devices.usage import device_utilization
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.pod_groups import group_pods
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from providers.declared_devices import parse_devices
from tests.autoscaler.scheduling.random_devices import CAPACITY, EXTENDED_RESOURCE, PARTITIONS, TAINTS, RandomDevices
from tests.autoscaler.scheduling.simulations import reasons, simulation_of
from tests.rig import builders, devices
from tests.rig.devices import DRIVER, wanted

[DEVICE] = parse_devices("d=1 capacity:memory=1.5Gi version:firmware=1.2.3-rc.2 model=large")
MEMORY, FIRMWARE = "device.capacity['d'].memory", "device.attributes['d'].firmware"
NUMBERS = str(list(range(30)))


@pytest.mark.parametrize(
    "expression",
    [
        f"{MEMORY} == quantity('1536Mi') && {MEMORY}.isInteger() && {MEMORY}.sign() == 1",
        "!quantity('500m').isInteger() && quantity('500m').asApproximateFloat() == 0.5",
        "isQuantity('1Gi') && !isQuantity('1GB') && isSemver('v1.2', true) && !isSemver('v1.2')",
        f"{FIRMWARE}.isLessThan(semver('1.2.3-rc.10')) && {FIRMWARE}.isLessThan(semver('1.2.3'))",
        f"[{FIRMWARE}.major(), {FIRMWARE}.minor(), {FIRMWARE}.patch()] == [1, 2, 3]",
        "semver('v01.2', true) == semver('1.2.0+build')",
    ],
)
def test_quantities_and_versions_work_as_in_kubernetes(expression):
    assert cel.evaluate(expression, DEVICE) is True


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("device.attributes['d'].model", "not a bool"),
        ("device.attributes['d'].absent", "absent"),
        (f"{MEMORY}.isLessThan({FIRMWARE})", "not a quantity"),
        ("true || " * 2000 + "true", "longer than"),
        ("(" * 300 + "true" + ")" * 300, "recursion limit"),
        (f"{NUMBERS}.all(a, {NUMBERS}.all(b, {NUMBERS}.all(c, {NUMBERS}.all(d, true))))", "budget"),
        ("['text']" + ".map(a, a + a)" * 28 + " == []", "too large"),
        ("cel.bind(a, 'text', a.replace('', a).replace('', a).replace('', a)) == ''", "too large"),
    ],
    ids=range(8),
)
def test_a_bad_or_costly_expression_gives_an_error(expression, words):
    assert words in cel.evaluate(expression, DEVICE)


def first_fit(*objects):
    pod = builders.pod("p") | {"spec": devices.sharing("c")}
    simulation = simulation_of([devices.device_class(), *objects, pod])
    [pod_group] = group_pods(simulation, list(simulation.cluster.pending.values()))
    return Fit(simulation, pod_group)


def test_an_expression_is_evaluated_once_for_devices_that_differ_only_in_what_it_does_not_read():
    objects = [devices.claim("c", wanted(1, devices.memory_over("1234Mi")))]
    for name in "abcdef":
        gpus = [devices.device(f"gpu-{number}", attributes={"uuid": f"{name}{number}"}) for number in range(8)]
        objects += (builders.node(name), devices.resource_slice(name, gpus))
    matching._verdict.cache_clear()
    assert first_fit(*objects).allowed == 0b111111
    assert matching._verdict.cache_info().misses == 2  # The class's selector, and the claim's.


@pytest.mark.parametrize(("cards", "fits"), [("aab", True), ("aaa", False)])
def test_distinct_attribute(cards, fits):
    gpus = [devices.device(f"gpu-{number}", attributes={"card": card}) for number, card in enumerate(cards)]
    claim = devices.claim("c", wanted(2), constraints=[{"distinctAttribute": f"{DRIVER}/card"}])
    assert bool(first_fit(builders.node("a"), devices.resource_slice("a", gpus), claim).allowed) == fits


def test_a_search_with_too_many_combinations_is_given_up_and_named():
    gpus = [devices.device(f"gpu-{number}", attributes={"card": number % 15}) for number in range(120)]
    claim = devices.claim("c", wanted(16), constraints=[{"distinctAttribute": f"{DRIVER}/card"}])
    fit = first_fit(builders.node("a"), devices.resource_slice("a", gpus), claim)
    assert [reason.why for reason in reasons(fit, 0)] == [ReasonCode.UNMODELLED]


def test_a_claim_with_as_many_consumers_as_the_api_allows_takes_no_more():
    consumers = [{"metadata": {"name": str(number), "uid": str(number)}} for number in range(256)]
    fit = first_fit(builders.node("a"), devices.claim("c") | devices.allocated("a", ["gpu-0"], consumers))
    assert [reason.why for reason in reasons(fit, 0)] == [ReasonCode.RESOURCE_CLAIM_UNUSABLE]


@pytest.mark.parametrize("seed", range(6))
def test_an_undone_trial_leaves_every_verdict_as_it_was(seed):
    objects = RandomDevices(seed, 8, 40, gates=(PARTITIONS, TAINTS, EXTENDED_RESOURCE, CAPACITY)).objects
    for obj in objects:
        if obj["kind"] == "Pod":
            del obj["spec"]["nodeName"]
    simulation = simulation_of(objects)
    pod_groups = group_pods(simulation, list(simulation.cluster.pending.values()))

    def verdicts(on):
        return [Fit(on, pod_group).allowed for pod_group in pod_groups]

    before = verdicts(simulation)
    with simulation.trial():
        for pod_group in random.Random(seed).sample(pod_groups, len(pod_groups)):
            Fit(simulation, pod_group).fill()
        afresh = SimulatedCluster(simulation.cluster, simulation.nodes)
        for placement in simulation.placed:
            assert Fit(afresh, *group_pods(afresh, placement[1])).allowed >> placement[0] & 1
            afresh.bind([placement])
        assert before != verdicts(simulation) == verdicts(afresh)
    assert verdicts(simulation) == before


def test_utilization_counts_whole_devices_counters_shares_and_pods_without_claim_objects():
    def counters(value):
        return {"counters": {"slices": {"value": value}}}

    parts = [devices.device(f"p{n}", consumesCounters=[{"counterSet": "a", **counters(n)}]) for n in "124"]
    cluster = simulation_of(
        [
            builders.node("a"),
            devices.resource_slice("a", devices.gpus(4)),
            devices.resource_slice("a", parts, "parts", "parts", sharedCounters=[{"name": "a", **counters("4")}]),
            devices.resource_slice("a", [devices.device("n", "10", allowMultipleAllocations=True)], "nic", "nic"),
            devices.claim("whole") | devices.allocated("a", ["gpu-0"]),
            devices.claim("part") | devices.allocated("a", ["p2"], driver="parts"),
            devices.claim("share") | devices.allocated("a", ["n"], driver="nic", consumedCapacity={"memory": "1"}),
            devices.claim_template("pair", wanted(2)),
            builders.pod("replayed", node="a", **devices.from_template("pair")),
        ]
    ).cluster
    info = cluster.node_infos["a"]
    shares = device_utilization(info.node, cluster.dynamic_resources, info.pods)
    assert shares == {DRIVER: 0.75, "parts": 0.5, "nic": 0.1}
