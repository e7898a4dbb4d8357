"""A slip in a manifest is an error that names its place, and a valid manifest never is."""

import re

import pytest
from kubernetes.client import models

from api.whatif import manifests, validation
from api.whatif.documents import Document
from autoscaler.cluster.kinds import sources
from autoscaler.files import BadFile
from autoscaler.settings import Settings
from tests.api.whatif.test_plan import MACHINE_DEPLOYMENT, STUB, added, web
from tests.rig.builders import daemon_set, job, node, pod, stateful_set

POD = "spec.template.spec"
RESOURCES = f"{POD}.containers[0].resources"


def edited(manifest, path, value, without=None):
    """The manifest, with a value set at a path such as spec.containers[0].name."""
    *parents, last = (int(step) if step.isdigit() else step for step in re.findall(r"[^.\[\]]+", path))
    place = manifest
    for step in parents:
        place = place[step] if isinstance(step, int) else place.setdefault(step, {})
    place[last] = value
    place.pop(without, None)
    return manifest


@pytest.mark.parametrize(
    ("path", "value", "without", "cause"),
    [
        ("spec.replica", 30, "replicas", "did you mean replicas?"),
        ("spec.Replicas", 30, "replicas", "did you mean replicas?"),
        ("spec.replcias", 30, "replicas", "did you mean replicas?"),
        ("spec.parallelism", 30, "replicas", "did you mean replicas?"),
        ("metadata.namepsace", "shop", "namespace", "did you mean namespace?"),
        (f"{POD}.node_selector", {"a": "b"}, "nodeSelector", "did you mean nodeSelector?"),
        (f"{POD}.toleration", [], "tolerations", "did you mean tolerations?"),
        (f"{RESOURCES}.request", {"cpu": 1}, "requests", "did you mean requests?"),
        ("replicas", 30, None, "belongs in the workload's own spec"),
        ("spec.template.nodeSelector", {"a": "b"}, None, "belongs in the pod's spec"),
        (f"{POD}.podAntiAffinity", {}, None, "belongs under affinity"),
        (f"{RESOURCES}.cpu", 1, None, "belongs under a container's resources.requests"),
        (f"{RESOURCES}.requests.cpu", -1, None, "-1 is negative"),
        (f"{RESOURCES}.limits.memory", "-1Gi", None, "-1Gi is negative"),
        (f"{RESOURCES}.requests.memory", "1GB", None, "is not a quantity"),
        (f"{RESOURCES}.requests.cpus", 1, None, "no such resource"),
        (f"{RESOURCES}.limits.example/gpu", 0.5, None, "whole number"),
        (f"{RESOURCES}.limits.cpu", 1, None, "requests.cpu: is over its limit of 1"),
        (f"{POD}.tolerations", [{"operator": "Exist"}], None, "[0].operator: 'Exist' is none of"),
        (f"{POD}.tolerations", [{"effect": "noschedule"}], None, "[0].effect: 'noschedule' is none of"),
        (f"{POD}.topologySpreadConstraints", [{"maxSkew": 0}], None, "[0].maxSkew: 0 is not between"),
        (f"{POD}.containers[0].ports", [{"hostPort": 70000}], None, "[0].hostPort: 70000 is not between"),
    ],
)
def test_a_slip_in_a_deployment_is_refused_with_its_place(plan, path, value, without, cause):
    with pytest.raises(BadFile) as refusal:
        plan(edited(web(1), path, value, without))
    place = path.replace(".limits.cpu", ".requests.cpu")
    assert f"Deployment web: {place}" in str(refusal.value) and cause in str(refusal.value)


@pytest.mark.parametrize(
    ("manifest", "place"),
    [
        (edited(job("x"), "spec.replicas", 3), "Job x: spec.replicas"),
        (edited(stateful_set("x"), "spec.volumeClaimTemplate", []), "StatefulSet x: spec.volumeClaimTemplate"),
        (daemon_set("x", cpu=-1), f"DaemonSet x: {RESOURCES}.requests.cpu"),
        (pod("x", cpu=-1), "Pod x: spec.containers[0].resources.requests.cpu"),
        (edited(node("x"), "status.allocatable.cpu", -1), "Node x: status.allocatable.cpu"),
        (MACHINE_DEPLOYMENT | {"spec": {"replica": 3}}, "MachineDeployment small: spec.replica"),
        (edited(web(1, cpu=-1), "metadata.uid", "u"), f"Deployment web: {RESOURCES}.requests.cpu"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_slips_are_found_in_other_kinds_and_in_edited_kubectl_output(plan, manifest, place):
    with pytest.raises(BadFile, match=re.escape(place)):
        plan(manifest)


def test_fields_of_a_newer_kubernetes_are_read(plan):
    manifest = edited(web(4), f"{POD}.placementGroup", {"name": "a", "replicas": 3})
    assert (added(view := plan(STUB, manifest)), view.notes) == ({"a": 2}, [])
    # What an API server has accepted may even look like a slip.
    edited(manifest, f"{POD}.nodeSelectors", [])
    view = plan(STUB, edited(manifest, "metadata.uid", "u"))
    assert added(view) == {"a": 2} and "did you mean nodeSelector?" in view.notes[0]


def with_one_field(model):
    """For each field of one of the Kubernetes client's models, at any depth, an object that has only that field."""
    for attribute, key in model.attribute_map.items():
        yield {key: None}
        kind = model.openapi_types[attribute]
        item = re.fullmatch(r"list\[(\w+)\]", kind, re.IGNORECASE)
        if inner := getattr(models, item[1] if item else kind, None):
            yield from ({key: [one] if item else one} for one in with_one_field(inner))


@pytest.mark.parametrize(
    ("kind", "wanted"),
    {
        **{source.kind: source.wire for source in sources(Settings())},
        **{kind: manifests.Workload for kind, group in manifests.WORKLOADS.items() if "." not in group},
        "Pod": manifests.Pod,
        "PriorityClass": manifests.PriorityClass,
        "HorizontalPodAutoscaler": manifests.PodAutoscaler,
    }.items(),
)
def test_no_field_of_the_kubernetes_api_is_taken_for_a_slip(kind, wanted):
    model = next(filter(None, (getattr(models, f"{prefix}{kind}", None) for prefix in ("V2", "V1", "ResourceV1"))))
    refused = []
    for body in with_one_field(model):
        # An owner reference cannot be decoded from one field.
        if not (body.get("metadata") or {}).get("ownerReferences"):
            try:
                validation.check(Document(kind, "", "", body, kind), wanted)
            except BadFile as error:
                refused.append(str(error))
    assert refused == []
