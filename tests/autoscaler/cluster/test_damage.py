"""Any object of any kind is either unreadable, or stops neither planning nor a page."""

import copy
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.exposition import generate_latest

from api.http import explain
from api.http.latest_report import LatestReport
from autoscaler.client.envelopes import DEEPEST, decode_shallow
from autoscaler.client.limiter import Limiter
from autoscaler.cluster import wire
from autoscaler.cluster.kinds import sources
from autoscaler.cluster.selectors import label_selector
from autoscaler.model.selectors import matches
from tests import batch, reports
from tests.autoscaler.scheduling.random_cluster import RandomCluster
from tests.damage import damaged
from tests.rig import builders, devices

SOURCES = {source.kind: source for source in sources(batch.BatchWorld().settings)}
_PRIORITIES = {"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"}
_SPEC = {"pool": "odd", "node": ""}
OBJECTS = [
    *(obj for obj in RandomCluster(0, nodes=3, residents=8, pending=8).objects if obj["kind"] in SOURCES),
    {"kind": "ConfigMap", "metadata": _PRIORITIES, "data": {"priorities": "1: ['.*']"}},
    *(make("work", **_SPEC) for make in (builders.deployment, builders.stateful_set, builders.job, batch.template)),
    *(builders.deployment("work", **_SPEC) | {"kind": kind} for kind in ("ReplicaSet", "ReplicationController")),
    devices.device_class(),
    devices.resource_slice("n0", [devices.device("gpu-0", attributes={"firmware": {"version": "1.2.3"}})]),
    devices.claim("held") | devices.allocated("n0", ["gpu-0"]),
    devices.claim_template("large", devices.wanted(1, devices.memory_over("40Gi"))),
    builders.daemon_set("exporter", **_SPEC, **devices.from_template("large")),
    builders.daemon_set("agent", **_SPEC),
    builders.pdb("work") | {"status": {"disruptionsAllowed": 1, "observedGeneration": 1}},
    batch.flavor("odd", nodeTaints=[builders.taint("odd")]),
    batch.queue("queue", "50%", batch.resource_group(["odd"], lendingLimit="1")) | batch.reservation("odd", 1),
    batch.queue("cohort", "50%", "odd", kind="Cohort"),
    batch.request("request", {"work": 2}, noRetry="true") | {"status": {"conditions": [builders.condition("A", True)]}},
    batch.buffer("spare", template="work", replicas=1, limits={"cpu": "4"}),
    batch.buffer("share", deployment="work", percentage=50),
    batch.resource_quota("cap", {"requests.cpu": "8", "memory": "8Gi"}, {"memory": "1Gi"}, scopes=["NotBestEffort"]),
]


def as_read(obj):
    """Without the fields that we skip, so that all damage lands where it matters."""
    return json.loads(msgspec.json.encode(msgspec.json.decode(json.dumps(obj), type=SOURCES[obj["kind"]].wire)))


@pytest.mark.parametrize("kind", SOURCES)
@settings(max_examples=20)
@given(data=st.data())
def test_a_damaged_object_is_unreadable_or_stops_nothing(kind, data):
    sound = data.draw(st.sampled_from([obj for obj in OBJECTS if obj["kind"] == kind]))
    source, meta = SOURCES[kind], sound["metadata"]
    body = json.dumps(data.draw(damaged(as_read(sound))))
    try:
        obj = msgspec.json.decode(body, type=source.wire)
        item = source.read(obj)
    except (ValueError, OverflowError, msgspec.DecodeError):
        return
    # The key of an object is made of these two, so they cannot disagree with it.
    if (obj.metadata.namespace, obj.metadata.name) != (meta.get("namespace", ""), meta["name"]):
        return
    world = batch.BatchWorld(consolidate=True, expander=("priority", "cheapest"), emit_per_nodegroup_metrics=True)
    world.add(*copy.deepcopy(OBJECTS))
    world._state.put(kind, "/".join(filter(None, (meta.get("namespace"), meta["name"]))), item)
    world.group("odd", 1)
    world.group("bystander", taints=[builders.taint("own")])
    world.pods("web", pool="bystander", tolerations=[builders.toleration("own")])
    outcome = world.plan()
    assert "bystander" in outcome.grown

    report = msgspec.structs.replace(reports.report(), snapshot=world.snapshot(), plan=outcome.plan)
    board = LatestReport(world.settings, Limiter(), lambda: 0)
    board.publish(report)
    assert b"bystander" in msgspec.json.encode((board.status(), explain.overview(report, dry_run=False)))
    assert b"bystander" in generate_latest(board.metrics)


KEYS, VALUES = st.sampled_from("abc"), st.sampled_from(["", "x", "y"])
LABELS = st.dictionaries(KEYS, VALUES)
MEANINGS = {
    "In": lambda found, listed: found in listed,
    "NotIn": lambda found, listed: found not in listed,
    "Exists": lambda found, _: found is not None,
    "DoesNotExist": lambda found, _: found is None,
}


@given(LABELS, st.lists(st.tuples(KEYS, st.sampled_from(list(MEANINGS)), st.lists(VALUES)), max_size=3), LABELS)
def test_a_label_selector_matches_when_all_of_its_parts_do(equal, rules, labels):
    expressions = [{"key": key, "operator": operator, "values": listed or None} for key, operator, listed in rules]
    given = msgspec.convert({"matchLabels": equal, "matchExpressions": expressions}, wire.LabelSelector)
    holds = all(MEANINGS[operator](labels.get(key), listed) for key, operator, listed in rules)
    assert matches(label_selector(given), labels) == (holds and equal.items() <= labels.items())


TEXTS = st.text('[]{}"\\:, a\n', max_size=6)
DOCUMENTS = st.recursive(TEXTS | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8)


@settings(max_examples=30)
@given(DOCUMENTS, DOCUMENTS, DOCUMENTS)
def test_cutting_off_what_is_too_deep_changes_nothing_around_it(before, inside, after):
    text = f"[{json.dumps(before)}, {'[' * 15_000}{json.dumps(inside)}{']' * 15_000}, {json.dumps(after)}]"
    first, deep, last = decode_shallow(msgspec.json.Decoder(), text.encode())
    assert (first, last) == (before, after)
    assert json.dumps(deep) == "[" * (DEEPEST - 2) + "null" + "]" * (DEEPEST - 2)
