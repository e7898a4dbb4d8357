from pathlib import Path

import pytest

from autoscaler.client.limiter import Limiter
from autoscaler.files import BadFile, parse_documents
from autoscaler.model.groups import GroupOptions, Pause
from autoscaler.model.nodes import REGION, Taint
from autoscaler.model.units import GIB
from autoscaler.provider import BadConfig, ProviderContext
from autoscaler.settings import Settings
from providers.stub import create
from providers.stub.config import SIMULATED_TAINT, load_cloud, parse_cloud

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("stub*.yaml"))
BASE = {"name": "a", "max": 5, "cpu": 4, "memory": "16Gi"}


def only_group(top=None, **fields):
    return next(iter(parse_cloud({"groups": [BASE | fields], **(top or {})}, "f").specs.values())).group


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_every_group_of_the_examples_is_tainted(path):
    assert {SIMULATED_TAINT in spec.template.taints for spec in load_cloud(path).specs.values()} == {True}


def test_a_group_is_read_as_people_write_it():
    [document] = parse_documents(
        b"""
        groups:
        - name: 2024
          min: 1
          max: 3
          cpu: 3.50
          memory: 16Gi
          gpus: 2
          reserved: {cpu: 500m}
          price: 0.10
          pause: scale-down
          bootDelay: 0
          labels: {spot: no, release: 1.10}
          taints: [{key: gpu, value: true}]
          options: {scaleDownUnneededTime: 1m30s, scaleDownUtilizationThreshold: 0.30}
        """,
        "f",
    )
    [group] = (spec.group for spec in parse_cloud(document, "f").specs.values())
    assert (group.id, group.min, group.max, group.target, group.price) == ("2024", 1, 3, 1, 0.1)
    assert group.pause is Pause.SCALE_DOWN
    assert group.options == GroupOptions(scale_down_unneeded_time=90, scale_down_utilization_threshold=0.3)
    assert group.template.capacity == {"cpu": 3500, "memory": 16 * GIB, "pods": 110, "nvidia.com/gpu": 2}
    assert group.template.allocatable == group.template.capacity | {"cpu": 3000}
    assert group.template.labels.items() >= {"spot": "no", "release": "1.10", group.gpu_label: "simulated"}.items()
    assert group.template.taints == (Taint("gpu", "true"), SIMULATED_TAINT)


@pytest.mark.parametrize(("flavour", "region"), [("aws", "us-east-1"), ("gce", "us-central1"), ("azure", "eastus")])
def test_a_flavour_brings_its_labels(flavour, region):
    group = only_group({"flavour": flavour})
    assert group.template.labels[REGION] == region
    assert set(group.identity_labels) <= group.template.labels.keys()


MISTAKES = {
    "groups[0]: Object contains unknown field `stok`": {"stok": 1},
    "groups[0].max: Expected `int` <= 5000": {"max": 10**6},
    "group 'a': min 6 is over max 5": {"min": 6},
    "size 9 is not between": {"size": 9},
    "memory: '16GB' is not a quantity": {"memory": "16GB"},
    "a bare number is bytes": {"memory": 16},
    "cpu: '-1' is not a quantity of 0 or more": {"cpu": -1},
    "bootDelay: '30' is not a duration": {"bootDelay": 30},
    "options: scaleDownUnneededTime: '-1m' is not a duration": {"options": {"scaleDownUnneededTime": "-1m"}},
    "disruptionWindow: 'at night' is not a time window": {"disruptionWindow": "at night"},
    "scheduledMin: '08:00-18:00' does not begin with a number": {"scheduledMin": "08:00-18:00"},
    "maxDisruptedNodes: '-1' is not a count": {"maxDisruptedNodes": -1},
    "lower-case letters": {"name": "A/b"},
    "labels: 'a b' is not a Kubernetes name": {"labels": {"a b": "c"}},
    "labels: a: 'b\\n' is not": {"labels": {"a": "b\n"}},
    "nodetide.io/simulated is set by the stub itself": {"labels": {"nodetide.io/simulated": "false"}},
    "already have nodetide.io/simulated:NoSchedule": {"taints": [{"key": "nodetide.io/simulated"}]},
    "the effect 'Never'": {"taints": [{"key": "a", "effect": "Never"}]},
    "reserved: a machine does not have that much cpu": {"reserved": {"cpu": 5}},
    "resources: cpu has a field of its own": {"resources": {"cpu": 5}},
    "flavour: 'gcp' is none of generic, aws, gce, azure": {"top": {"flavour": "gcp"}},
    "quota: no group has the resource 'cpus'": {"top": {"quota": {"cpus": 4}}},
    "the name is given twice": {"top": {"groups": [BASE, BASE]}},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(BadFile) as refusal:
        only_group(**MISTAKES[message])
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "needs --cloud-config"),
        ({"cloud_config": "absent.yaml"}, "--cloud-config absent.yaml: cannot be read"),
        ({"cloud_config": "f", "nodes": ("0:1:a",)}, "drop --nodes"),
    ],
)
def test_bad_flags_stop_the_start(flags, message):
    with pytest.raises(BadConfig, match=message):
        create(ProviderContext(Settings(**flags), Limiter(), None, print))
