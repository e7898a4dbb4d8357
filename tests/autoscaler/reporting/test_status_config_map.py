import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.groups import Failure
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.reporting.report import Report
from autoscaler.reporting.status_config_map import StatusText
from autoscaler.settings import Settings
from tests.reports import group, report
from tests.rig.builders import taint
from tests.world import World

EPOCH = "1970-01-01T00:00:00Z"


def rendered(shown):
    return yaml.safe_load(StatusText(Settings(), lambda: 0).render(shown)[0])


def test_it_has_upstreams_form():
    groups = [group("a", ready=2, awaited=1, unready=1, deleting=1, least=1)]
    status = rendered(report(groups, bound={"control-plane": ()}, plan={"unneeded": {"a-0": 5}}))
    times = {"lastProbeTime": EPOCH, "lastTransitionTime": EPOCH}

    def counts(ready):
        unready = {"total": 1, "resourceUnready": 0}
        registered = {"total": ready + 2, "ready": ready, "notStarted": 0, "beingDeleted": 1, "unready": unready}
        registered["suspended"] = 0
        return {"status": "Healthy", "nodeCounts": {"registered": registered, "longUnregistered": 0, "unregistered": 1}}

    scale_down = {"status": "CandidatesPresent", "candidates": 1, **times}
    assert status == {
        "time": "1970-01-01 00:00:00.000000 +0000 UTC",
        "autoscalerStatus": "Running",
        "clusterWide": {
            "health": counts(3) | times,
            "scaleUp": {"status": "InProgress", **times},
            "scaleDown": scale_down,
        },
        "nodeGroups": [
            {
                "name": "a",
                "health": counts(2) | times | {"cloudProviderTarget": 4, "minSize": 1, "maxSize": 10},
                "scaleUp": {"status": "InProgress", "backoffInfo": {}, **times},
                "scaleDown": scale_down,
            }
        ],
    }


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"awaited": 1, "healthy": False, "failure": Failure("x")}, "InProgress"),
        ({"healthy": False, "failure": Failure("x")}, "Unhealthy"),
        ({"failure": Failure("x")}, "Backoff"),
        ({}, "NoActivity"),
    ],
)
def test_scale_up_states_keep_their_precedence(fields, expected):
    assert rendered(report([group("a", **fields)]))["nodeGroups"][0]["scaleUp"]["status"] == expected


def test_it_says_when_it_is_starting_or_halted():
    assert rendered(Report())["autoscalerStatus"] == "Initializing"
    halted = rendered(report(plan={"halted": Reason(ReasonCode.CLUSTER_UNHEALTHY, need=9, have=5)}))
    assert halted["clusterWide"]["health"]["status"] == "Unhealthy"
    assert "5 of 9" in halted["message"]


def test_it_is_rendered_on_change_and_otherwise_once_a_minute():
    text = StatusText(Settings(), iter((0, 59, 60, 61)).__next__)
    idle, growing = report([group("a")]), report([group("a", awaited=1)])
    assert [text.render(idle) is not None for _ in range(3)] == [True, False, True]
    body, stamp = text.render(growing)
    status = yaml.safe_load(body)
    assert status["time"] == stamp
    assert status["nodeGroups"][0]["health"]["lastTransitionTime"] == EPOCH
    assert status["nodeGroups"][0]["scaleUp"]["lastTransitionTime"] == "1970-01-01T00:01:01Z"


def test_nothing_is_rendered_when_it_is_turned_off():
    assert StatusText(Settings(write_status_configmap=False)).render(report()) is None


@given(st.text(min_size=1) | st.sampled_from(["yes", "null", "1", "a: b", "- a", "#a", "é" * 400]))
def test_any_name_and_message_stay_strings(text):
    [found] = rendered(report([group(text, failure=Failure("x", text))]))["nodeGroups"]
    assert found["name"].split() == text.split()
    message = found["scaleUp"]["backoffInfo"]["errorMessage"]
    assert " ".join(text.split()).startswith(message)
    assert len(message.encode()) <= 500


def test_only_a_node_that_lacks_its_gpus_is_resource_unready():
    world = World()
    world.group("gpu", gpus=1, labels={"gpu": "t4"}, gpu_label="gpu")
    world.change("gpu", target=3)
    for fault in ({"gpus": 0}, {"ready": False}, {"taints": [taint("node.cluster.x-k8s.io/uninitialized")]}):
        world.join("gpu", 1, age=3600, **fault)
    status = rendered(Report(snapshot=world.snapshot(), plan=world.plan().plan))
    for section in (status["clusterWide"], *status["nodeGroups"]):
        assert section["health"]["nodeCounts"]["registered"]["unready"] == {"total": 3, "resourceUnready": 1}
