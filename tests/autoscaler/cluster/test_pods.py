import gc
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.cluster import pods
from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.pods import SchedulingStage, Traits
from autoscaler.model.selectors import matches
from autoscaler.model.units import GIB, LARGEST
from tests.autoscaler.scheduling.random_cluster import DELETED, REQUIRED
from tests.autoscaler.scheduling.simulations import read

ANNOTATIONS = [
    pods.SAFE_TO_EVICT,
    pods.LOCAL_VOLUMES,
    pods.DAEMON,
    pods.EVICT_DAEMON,
    pods.SCALE_UP_DELAY,
    pods.MAX_EVICTIONS,
]


def pod(meta=(), status=(), **spec):
    metadata = {"name": "web", "namespace": "shop", **dict(meta)}
    return read({"kind": "Pod", "metadata": metadata, "spec": spec, "status": dict(status)})


def daemon(meta=(), **spec):
    template = {"metadata": dict(meta), "spec": spec}
    return read(
        {"kind": "DaemonSet", "metadata": {"name": "agent", "namespace": "shop"}, "spec": {"template": template}}
    )


def container(name="main", sidecar=False, **requests):
    return {"name": name, "resources": {"requests": requests}, **({"restartPolicy": "Always"} if sidecar else {})}


@given(
    st.lists(st.tuples(st.integers(0, 9), st.booleans())), st.lists(st.integers(0, 9), min_size=1), st.integers(0, 3)
)
def test_a_pod_requests_the_most_that_runs_at_any_moment_plus_its_overhead(inits, mains, overhead):
    running, moments = [], []
    for cpu, keeps_running in [*inits, *((cpu, True) for cpu in mains)]:
        moments.append(sum(running) + cpu)
        running += [cpu] * keeps_running
    made = pod(
        initContainers=[container(sidecar=sidecar, cpu=str(cpu)) for cpu, sidecar in inits],
        containers=[container(cpu=str(cpu)) for cpu in mains],
        overhead={"cpu": str(overhead)},
    )
    assert made.shape.request("cpu") == 1000 * (max(moments) + overhead)


def test_fractions_of_a_byte_are_added_before_they_are_rounded():
    made = pod(containers=[container(memory="107374182400m"), container(memory="966367641600m")])
    assert made.shape.requests == (("memory", GIB), ("pods", 1))


def test_absurd_requests_add_up_to_the_largest_amount():
    assert pod(containers=[container(cpu="123456789" * 30)] * 2).shape.request("cpu") == LARGEST


def test_a_pod_level_request_replaces_only_the_resource_that_it_names():
    made = pod(
        containers=[container(cpu="1", memory="1Gi")], resources={"requests": {"cpu": "3"}}, overhead={"cpu": "1"}
    )
    assert dict(made.shape.requests) == {"cpu": 4000, "memory": GIB, "pods": 1}


@pytest.mark.parametrize(
    ("wanted", "reason", "counted"), [(1, "Deferred", 3), (8, "Deferred", 8), (8, "Infeasible", 3)]
)
def test_a_pod_that_is_being_resized_holds_the_most_that_it_may_get(wanted, reason, counted):
    status = {
        "containerStatuses": [container(cpu="2") | {"allocatedResources": {"cpu": "3"}}],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
    }
    assert pod(status=status, containers=[container(cpu=str(wanted))]).shape.request("cpu") == 1000 * counted
    as_a_whole = {"resources": {"requests": {"cpu": "2"}}, "allocatedResources": {"cpu": "3"}}
    made = pod(status=as_a_whole | {"conditions": status["conditions"]}, resources={"requests": {"cpu": str(wanted)}})
    assert made.shape.request("cpu") == 1000 * counted


def test_a_templates_own_label_is_added_to_a_selector_that_already_names_the_key():
    any_tenant = {"matchExpressions": [{"key": "tenant", "operator": "Exists"}]}
    term = {"topologyKey": "pool", "labelSelector": any_tenant, "mismatchLabelKeys": ["tenant"]}
    (made,) = daemon({"labels": {"tenant": "a"}}, affinity={"podAntiAffinity": {REQUIRED: [term]}}).shape.anti_affinity
    assert [matches(made.selector, labels) for labels in ({"tenant": "a"}, {"tenant": "b"}, {})] == [False, True, False]


def test_what_the_api_server_does_not_check_in_a_template_is_not_read():
    odd = {"creationTimestamp": "0000-01-01T00:00:00Z", "deletionTimestamp": DELETED, "ownerReferences": [{}]}
    assert daemon(odd) == daemon()


def test_null_lists_and_maps_are_read_as_empty():
    made = pod(
        {"labels": None, "annotations": None, "creationTimestamp": None, "ownerReferences": None},
        affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": None}}, "podAffinity": {REQUIRED: None}},
        volumes=[{"name": "data", "rbd": {"monitors": None}}],
    )
    assert (made.shape.node_terms, made.shape.affinity, made.owner, made.created) == ((), (), None, 0)


@pytest.mark.parametrize(
    ("annotations", "traits"),
    [
        ({pods.SAFE_TO_EVICT: " False\n"}, Traits(safe_to_evict="false")),
        ({pods.SAFE_TO_EVICT: f"{' ' * 999}false"}, Traits(safe_to_evict="false")),
        ({pods.DAEMON: "true", pods.EVICT_DAEMON: "FALSE"}, Traits(daemon=True, evict_daemon=False)),
        ({pods.DAEMON: "1", pods.EVICT_DAEMON: "maybe", pods.SCALE_UP_DELAY: "soon"}, Traits()),
        ({pods.SCALE_UP_DELAY: "1m30s"}, Traits(scale_up_delay=90)),
        ({pods.MAX_EVICTIONS: "0"}, Traits(max_evictions=EvictionLimit(0))),
        ({pods.MAX_EVICTIONS: "25%"}, Traits(max_evictions=EvictionLimit(25, percent=True))),
        ({pods.MIRROR: ""}, Traits(mirror=True)),
        ({pods.CONSUMES[1]: "job"}, Traits(provisioning_request="job")),
    ],
)
def test_annotations_become_traits(annotations, traits):
    assert pod({"annotations": annotations}).traits == traits


@given(st.dictionaries(st.sampled_from(ANNOTATIONS), st.text() | st.text("019%.-hms ")))
def test_no_annotation_makes_a_pod_unreadable_and_a_bad_eviction_limit_is_named(annotations):
    traits = pod({"annotations": annotations}, volumes=[{"name": "scratch", "emptyDir": {}}]).traits
    assert (pods.MAX_EVICTIONS in traits.bad_annotation) == (
        pods.MAX_EVICTIONS in annotations and not traits.max_evictions
    )


@pytest.mark.parametrize(("expendable", "local"), [("", "scratch,logs"), ("logs", "scratch"), ("scratch, logs", "")])
def test_a_local_volume_counts_unless_it_is_in_memory_or_listed(expendable, local):
    volumes = [
        {"name": "scratch", "emptyDir": {}},
        {"name": "logs", "hostPath": {"path": "/var/log"}},
        {"name": "ram", "emptyDir": {"medium": "Memory"}},
    ]
    assert pod({"annotations": {pods.LOCAL_VOLUMES: expendable}}, volumes=volumes).traits.local_volume == local


def test_the_owner_is_the_reference_that_controls_and_a_namesake_is_not_built_in():
    references = [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "bystander", "uid": "1"},
        {"apiVersion": "apps.example.com/v1", "kind": "StatefulSet", "name": "db", "uid": "2", "controller": True},
    ]
    owner = pod({"ownerReferences": references}).owner
    assert (str(owner), owner.builtin) == ("StatefulSet/shop/db", False)
    assert pod({"ownerReferences": references[:1]}).owner is None


def test_only_the_schedulers_own_verdict_makes_a_pod_unschedulable():
    def stage(reason, **spec):
        return pod(status={"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}, **spec).stage

    assert stage("Unschedulable") is SchedulingStage.UNSCHEDULABLE
    assert stage("Unschedulable", nodeName="a") is SchedulingStage.BOUND
    assert stage("SchedulerError") is SchedulingStage.UNSEEN
    assert stage("SchedulingGated", schedulingGates=[{"name": "quota"}]) is SchedulingStage.GATED


def test_a_pod_that_will_never_run_again_is_left_out_but_one_that_is_ending_is_not():
    assert pod(status={"phase": "Failed"}, nodeName="a") is pod({"deletionTimestamp": DELETED}) is None
    assert pod({"deletionTimestamp": DELETED}, nodeName="a").ends_at == 1_893_456_000


def test_pods_that_ask_for_the_same_share_one_shape():
    assert pod(containers=[container("a", cpu="1")]).shape is pod(containers=[container("b", cpu="1000m")]).shape


def test_large_pods_that_have_gone_leave_little_behind():
    tracemalloc.start()
    try:
        for number in range(500):
            text = f"{number}{'7' * 100_000}"
            pod({"annotations": {pods.SAFE_TO_EVICT: text}, "labels": {"n": text}}, containers=[container(cpu=text)])
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2**20
    finally:
        tracemalloc.stop()
