"""`nodetide plan`, from files to its answer."""

import json
import subprocess
from functools import partial
from pathlib import Path

import msgspec
import pytest
import yaml
from hypothesis import given, settings

from api.http.explain import MOST_EXPLAINED
from api.whatif.saved import SnapshotHeader
from autoscaler.files import LARGEST_CONFIG, BadFile
from tests.damage import damaged
from tests.rig.builders import daemon_set, deployment, job, node, pod, stateful_set
from tests.rig.service import COMMAND, clean_environment

EXAMPLES = Path(__file__).parents[3] / "examples"
SAMPLE = Path(__file__).with_name("snapshot-format-1.json")
"""Frozen: every release has to read it, and come to the same answers."""
FROM_A_RUN = Path(__file__).with_name("snapshot-from-a-run.json")
"""Frozen too: the first release's `nodetide snapshot` wrote it, beside its own service on the tests' control plane."""
STUB = {"groups": [{"name": "a", "max": 50, "cpu": 4, "memory": "16Gi", "price": 0.5}]}


def added(view):
    return {one.group: one.nodes for one in view.added}


def removed(view):
    return {one.node: one.when for one in view.removed}


def web(replicas, cpu="1500m"):
    return deployment("web", replicas, "shop", cpu=cpu)


def test_the_command_reads_standard_input_and_prints_a_table_or_json(tmp_path):
    def run(*flags):
        command = [COMMAND, "plan", EXAMPLES / "stub.yaml", "-", *flags]
        shop = (EXAMPLES / "shop.yaml").read_text()
        return subprocess.check_output(command, input=shop, text=True, env=clean_environment(tmp_path))

    table = run()
    assert "+1.00 an hour, from 0.19 to 1.19" in table
    assert "Job/default/report: 1 pod(s) stay pending" in table and "needs 12; a node has 7.8 left" in table
    assert "--cloud-config is not read" in run("--cloud-config=elsewhere.yaml")
    assert sum(one["nodes"] for one in json.loads(run("-o", "json", "--max-nodes-total=2"))["added"]) == 1


def test_past_the_first_workloads_only_the_nearest_reason_is_given(plan):
    groups = [{"name": f"g{cpu}", "max": 5, "cpu": cpu, "memory": "16Gi"} for cpu in (2, 4, 8)]
    giants = [deployment(f"giant-{number}", 1, cpu=100) for number in range(MOST_EXPLAINED + 2)]
    view = plan({"groups": groups}, {"apiVersion": "v1", "kind": "List", "items": giants})
    assert [len(one.ruled_out) for one in view.pending] == [3] * MOST_EXPLAINED + [1, 1]
    assert view.pending[-1].ruled_out[0].groups == ["g8"]


def test_the_cluster_api_example_takes_the_whole_shop(plan):
    view = plan(EXAMPLES / "cluster-api.yaml", EXAMPLES / "shop.yaml")
    assert (added(view), view.pods.pending) == ({"MachineDeployment/default/large": 2}, 0)


def test_a_snapshot_of_format_1_keeps_its_timers_leader_and_unreadable_pods(plan):
    view = plan(SAMPLE)
    assert (added(view), removed(view), view.cost.change) == ({}, {"main-2": "now"}, -0.2)
    kept = {one.name: one.reason.code for one in view.kept}
    assert kept == {"main-1": "Utilized", "main-3": "OwnPod", "main-4": "BadAnnotation"}
    assert [one.subject for one in view.problems] == ["odd"]


def test_a_snapshot_that_the_first_release_wrote_loses_no_field_and_gives_the_same_plan(plan):
    header = json.loads(FROM_A_RUN.read_bytes())
    del header["items"]
    assert json.loads(msgspec.json.encode(msgspec.convert(header, SnapshotHeader))) == header
    view = plan(FROM_A_RUN)
    assert (added(view), removed(view)) == ({}, {"idle-000": "later"})
    assert (view.pods.with_room, view.pods.pending) == (1, 1)


def test_a_snapshot_of_format_1_keeps_its_back_off_and_priorities(plan):
    assert added(plan(SAMPLE, web(6))) == {"cheap": 2}
    assert added(plan(web(6), SAMPLE, expander=("priority",))) == {"main": 2}


@pytest.mark.parametrize(
    ("manifest", "with_room", "nodes", "going"),
    [
        (web(1), 0, 0, {"main-2": "now"}),
        (web(None), 0, 0, {"main-2": "now"}),
        (web(0), 0, 0, {"main-2": "now", "main-1": "later"}),
        # With the proxy that the running pod shows, only one fits a node.
        (web(7), 6, 3, {}),
        (web(8, cpu=2), 8, 0, {}),
    ],
)
def test_a_manifest_beside_a_snapshot_means_the_difference(plan, manifest, with_room, nodes, going):
    view = plan(SAMPLE, manifest)
    assert (view.pods.with_room, sum(added(view).values()), removed(view)) == (with_room, nodes, going)


def test_a_group_beside_a_snapshot_is_an_edit_of_it(plan):
    edit = {"groups": [{"name": "main", "max": 9, "cpu": 8, "memory": "16Gi", "price": 0.2}]}
    tolerant = deployment("big", 1, cpu=7, tolerations=[{"operator": "Exists"}])
    assert plan(SAMPLE, tolerant).pods.pending == 1
    assert added(plan(SAMPLE, edit, tolerant)) == {"main": 1}


def test_a_new_daemon_set_takes_room_on_present_nodes_and_on_new_ones(plan):
    pods = deployment("app", 8, cpu=2)
    assert added(plan(SAMPLE, pods)) == {"cheap": 1}
    assert added(plan(SAMPLE, pods, daemon_set("agent", cpu=1))) == {"cheap": 5}


def test_claims_of_a_stateful_set_get_the_default_class_and_its_topology(plan):
    database = stateful_set("db", 2, cpu=3)
    database["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": {}}]
    assert plan(SAMPLE, database).pods.pending == 2
    zones = {"groups": [STUB["groups"][0] | {"name": zone, "labels": {"zone": zone}} for zone in "ab"]}
    assert added(plan(SAMPLE, zones, database)) == {"b": 2}
    assert added(plan(STUB, database)) == {"a": 2}


def test_priorities_come_from_classes_or_from_running_pods(plan):
    spare = deployment("filler", 9, cpu=3, priorityClassName="spare")
    given = {"kind": "PriorityClass", "metadata": {"name": "spare"}, "value": -50}
    for view in (plan(STUB, spare, given), plan(SAMPLE, spare)):
        assert [one.reason.code for one in view.pending] == ["Expendable"]
    unknown = plan(STUB, spare)
    assert added(unknown) == {"a": 9} and "PriorityClass spare was not given" in unknown.notes[0]


@pytest.mark.parametrize(("spec", "nodes"), [({}, 5), ({"completions": 2}, 2), ({"suspend": True}, 0)])
def test_a_job_runs_as_many_pods_as_it_would_at_once(plan, spec, nodes):
    manifest = job("work", 5, cpu=3)
    manifest["spec"] |= spec
    assert sum(added(plan(STUB, manifest)).values()) == nodes


def test_a_bare_pod_requests_its_limits_and_generated_names_do_not_collide(plan):
    bare = pod("", container={"resources": {"limits": {"cpu": 3}}})
    bare["metadata"] = {"generateName": "once-"}
    assert added(plan(STUB, [bare, bare])) == {"a": 2}


def test_nodes_and_pods_alone_are_enough_for_a_scale_down(plan):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web", "uid": "r"}}
    nodes = [node(name, labels={"nodetide.io/simulated-group": "a"}) for name in ("x", "y")]
    pods = [pod(f"web-{name}", owner=owner, node=name) for name in ("x", "y")]
    assert list(removed(plan(STUB, {"kind": "List", "items": nodes + pods})).values()) == ["later"]


def test_a_buffer_keeps_headroom_for_a_manifest(plan):
    spec = {"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": "web"}, "percentage": 50}
    meta = {"name": "spare", "namespace": "shop"}
    buffer = {"apiVersion": "autoscaling.x-k8s.io/v1alpha1", "kind": "CapacityBuffer", "metadata": meta, "spec": spec}
    flags = {"capacity_buffer_controller_enabled": True, "capacity_buffer_pod_injection_enabled": True}
    assert added(plan(STUB, web(4, cpu=3), buffer, **flags)) == {"a": 6}


def test_a_price_that_is_not_known_is_labelled_an_estimate(plan):
    unpriced = {"groups": [{"name": "a", "max": 5, "cpu": 4, "memory": "16Gi"}]}
    assert [plan(groups, web(1)).cost.is_estimate for groups in (unpriced, STUB)] == [True, False]


def test_unknown_kinds_are_skipped_with_a_note(plan):
    others = [{"apiVersion": "v1", "kind": "Service"}, job("x") | {"apiVersion": "batch.example.com/v1"}]
    view = plan(STUB, others)
    assert (added(view), view.notes) == (
        {},
        ["Skipped, since planning does not read them: 1 Job.batch.example.com, 1 Service."],
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("dump", [json.dumps, partial(yaml.dump, Dumper=yaml.CSafeDumper)], ids=["json", "yaml"])
def test_a_large_listing_gives_the_answer_of_a_small_one(plan, dump, encoding):
    items = [
        {"kind": "List", "items": [web(7) | {"metadata": {"name": "web", "labels": {"tier": 1}}}]},
        {"kind": "Secret", "data": "x" * LARGEST_CONFIG},
    ]
    assert added(plan(STUB, dump({"kind": "List", "items": items}).encode(encoding))) == {"a": 4}


MACHINE_DEPLOYMENT = next(yaml.safe_load_all((EXAMPLES / "cluster-api.yaml").read_text()))
LIVE_GROUP = MACHINE_DEPLOYMENT | {"metadata": MACHINE_DEPLOYMENT["metadata"] | {"uid": "u"}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "file0: is empty"),
        (b"NAME  READY\nweb-0  1/1\n", "use -o yaml or -o json"),
        (b"kind: Pod\n\tspec: {}", "file0: line 2, column 1"),
        (b"kind: Service\n---\nreplicas: 3", "file0: document 2: has no kind"),
        ([web(-1)], r"file0: items\[0\]: Deployment web: spec.replicas: Expected `int` >= 0"),
        (web(10**9), "Deployment web: .* limit of 150,000 pods"),
        (web(1, cpu="two"), r"file0: Deployment web: spec.template.spec.containers\[0\].*cpu: 'two' is not a quantity"),
        ({"kind": "Deployment", "metadata": {"name": "web"}}, "containers: is missing"),
        (web(1) | {"kind": "deployment"}, "'deployment' is not written as a kind is"),
        (web(1) | {"kind": "Deploymnet"}, "did you mean Deployment of apiVersion apps/v1"),
        (web(1) | {"apiVersion": "v1"}, "did you mean Deployment of apiVersion apps/v1"),
        ({"kind": "LIST", "items": [web(1)]}, "did you mean List"),
        ({"kind": "Node"}, "metadata.name: is missing"),
        ({"kind": "NodetideSnapshot", "version": 2}, "format 2, and this release reads 1"),
        (MACHINE_DEPLOYMENT | {"spec": {"replicas": "many"}}, "MachineDeployment small: spec.replicas"),
        (MACHINE_DEPLOYMENT | {"spec": {"replicas": 10**8}}, "limit of 15,000 nodes"),
        (MACHINE_DEPLOYMENT | {"metadata": {}}, "metadata.name: is missing"),
        (SAMPLE.read_bytes().replace(b'"price":0.1,', b'"price":NaN,'), "group spot: nan is no price"),
        ([LIVE_GROUP, node("x")], "add its machinesets and machines"),
        (Path("/no/such/file"), "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_name_place_and_cause(plan, content, message):
    with pytest.raises(BadFile, match=message):
        plan(content)


DOCUMENTS = [
    *msgspec.json.decode(SAMPLE.read_bytes())["items"],
    *yaml.safe_load_all((EXAMPLES / "shop.yaml").read_text()),
    MACHINE_DEPLOYMENT,
    {
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "web", "namespace": "shop"},
        "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 2, "maxReplicas": 3},
    },
    {"kind": "Rollout", "metadata": {"name": "next"}, "spec": {"workloadRef": {"kind": "Deployment", "name": "web"}}},
    STUB,
]


@settings(max_examples=400)
@given(damaged(DOCUMENTS) | damaged(json.loads(SAMPLE.read_bytes())))
def test_whatever_is_put_in_any_field_gives_an_answer_or_a_bad_file(plan, documents):
    try:
        assert plan(json.dumps(documents).encode()).cost.before >= 0
    except BadFile as error:
        assert "\n" not in str(error)
