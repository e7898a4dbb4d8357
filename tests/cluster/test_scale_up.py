"""The service buys the right nodes, as judged by the real scheduler. `history` holds every size that a group had."""

import pytest

from tests.rig import CAPACITY, CAPI_VERSIONS, INFRASTRUCTURE, daemon_set, node, rule, taint, wait_for

ZONE = "topology.kubernetes.io/zone"
ARCH = "kubernetes.io/arch"
DISK_ZONE = "topology.disks.example.com/zone"
both_versions = pytest.mark.parametrize("capi_version", CAPI_VERSIONS)


def serve(cluster, *flags):
    """Starts once every pod has been turned down, so that the first plan sees them all."""
    wait_for(lambda: len(cluster.unschedulable()) == len(cluster.pending()))
    return cluster.run_service("--scan-interval=300ms", *flags)


def until_running(cluster, service, app, count):
    wait_for(lambda: len(cluster.running(app)) == count)
    service.wait_for_loops()


def fill(cluster):
    for each in cluster.nodes():
        cluster.add_pods("filler", cpu=4, node=each["metadata"]["name"])


def refusals(cluster, app):
    events = cluster.events("NotTriggerScaleUp")
    return [event["message"] for event in events if event["involvedObject"]["name"].startswith(app)]


def test_pods_spread_over_zones_get_all_their_nodes_in_one_step(cluster):
    groups = [cluster.add_group(zone, 1, labels={ZONE: zone}, boot_seconds=2) for zone in "ab"]
    fill(cluster)
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    cluster.add_pods(
        "web", 8, cpu=3, topologySpreadConstraints=[spread | {"labelSelector": {"matchLabels": {"app": "web"}}}]
    )
    until_running(cluster, serve(cluster), "web", 8)
    assert [group.history for group in groups] == [[1, 5], [1, 5]]


def test_pods_that_repel_each_other_get_a_node_each_from_zero(cluster):
    group = cluster.add_group("workers", boot_seconds=2)
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}
    cluster.add_pods("web", 5, affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    until_running(cluster, serve(cluster), "web", 5)
    assert group.history == [0, 5]


def test_daemon_set_overhead_picks_the_larger_node(cluster):
    small, large = cluster.add_group("small", cpu=4), cluster.add_group("large", cpu=8)
    cluster.create(daemon_set("agent", cpu="600m"))
    cluster.add_pods("web", cpu="3600m")
    until_running(cluster, serve(cluster, "--expander=least-waste"), "web", 1)
    assert (small.history, large.history) == ([0], [0, 1])


@both_versions
def test_sidecars_count_in_the_first_step(cluster):
    group = cluster.add_group("workers")
    sidecar = {
        "name": "proxy",
        "image": "simulated",
        "restartPolicy": "Always",
        "resources": {"requests": {"cpu": "1"}},
    }
    cluster.add_pods("web", 6, cpu=1, initContainers=[sidecar])
    until_running(cluster, serve(cluster), "web", 6)
    assert group.history == [0, 3]


def test_a_node_under_a_startup_taint_is_waited_for_and_kept(cluster):
    group = cluster.add_group("workers", startup_taint=taint("example.com/warming"), startup_seconds=4)
    cluster.add_pods("web", cpu=3)
    hasty = ("--scale-down-unneeded-time=1s", "--scale-down-unready-time=1s", "--scale-down-delay-after-add=0s")
    service = serve(cluster, "--startup-taint=example.com/warming", *hasty)
    wait_for(cluster.nodes)
    service.wait_for_loops()
    cluster.add_pods("web", cpu=3)
    until_running(cluster, service, "web", 2)
    assert (group.history, group.victims) == ([0, 1, 2], [])


def test_nodes_whose_gpus_appear_late_are_not_bought_twice(cluster):
    labelled = cluster.add_group("labelled", gpus=1, gpu_seconds=3)
    bare = cluster.add_group("bare", gpu_seconds=3, real={"gpus": 1}, annotations={f"{CAPACITY}/gpu-count": 1})
    cluster.capi.patch(bare, {"metadata": {"annotations": {f"{CAPACITY}/gpu-type": "nvidia.com/gpu"}}})
    for group in (labelled, bare):
        cluster.add_pods("train", 2, gpus=1, pool=group.name)
    until_running(cluster, serve(cluster), "train", 4)
    assert (labelled.history, bare.history) == ([0, 2], [0, 2])


def bound_claim(cluster, name, key, value):
    size, modes = {"storage": "1Gi"}, ["ReadWriteOnce"]
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    volume = {
        "capacity": size,
        "accessModes": modes,
        "csi": {"driver": "disks.example.com", "volumeHandle": name},
        "claimRef": {"namespace": "default", "name": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    claim = {"accessModes": modes, "resources": {"requests": size}, "volumeName": name, "storageClassName": ""}
    meta = {"name": name, "namespace": "default"}
    cluster.create(
        {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume},
        {"kind": "PersistentVolumeClaim", "metadata": meta, "spec": claim},
    )
    wait_for(lambda: cluster.admin.get("PersistentVolumeClaim", name, "default")["status"]["phase"] == "Bound")
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def test_a_volume_picks_the_zone_or_is_named_as_the_obstacle(cluster):
    groups = [cluster.add_group(zone, labels={DISK_ZONE: zone}) for zone in "abc"]
    cluster.add_pods("db", cpu=3, volumes=bound_claim(cluster, "db", DISK_ZONE, "b"))
    cluster.add_pods("lost", cpu=3, volumes=bound_claim(cluster, "lost", "example.com/undeclared", "b"))
    until_running(cluster, serve(cluster), "db", 1)
    assert "volume node affinity conflict" in wait_for(lambda: refusals(cluster, "lost"))[0]
    assert [group.history for group in groups] == [[0], [0, 1], [0]]


@both_versions
def test_units_in_annotations_are_exact_and_a_bad_one_is_named_while_the_others_go_on(cluster):
    sizes = {"decimal": "16G", "exact": "16384Mi", "garbled": "16 gigs"}
    groups = [cluster.add_group(name, cpu="4000m", memory=memory) for name, memory in sizes.items()]
    cluster.add_pods("web", memory="15Gi")
    service = serve(cluster)
    until_running(cluster, service, "web", 1)
    assert [group.history for group in groups] == [[0], [0, 1], [0]]
    named = [problem["message"] for problem in service.status()["problems"] if problem["subject"] == groups[2].id]
    assert "16 gigs" in named[0]
    assert groups[2].id in service.log


@both_versions
def test_architecture_comes_from_the_machine_template_unless_the_labels_annotation_names_it(cluster):
    cluster.grant(rule(INFRASTRUCTURE, "*"))
    kinds = {
        "a-amd": ("amd64", {"team": "a"}),
        "a-arm": ("arm64", {"team": "a"}),
        "b-amd": ("arm64", {"team": "b", ARCH: "amd64"}),
        "b-arm": ("amd64", {"team": "b", ARCH: "arm64"}),
    }
    groups = [
        cluster.add_group(name, arch=arch, labels=labels, capacity_from="template")
        for name, (arch, labels) in kinds.items()
    ]
    for team in "ab":
        cluster.add_pods("web", nodeSelector={ARCH: "arm64", "team": team})
    until_running(cluster, serve(cluster), "web", 2)
    assert [group.history for group in groups] == [[0], [0, 1], [0], [0, 1]]


def test_the_cluster_cap_counts_unmanaged_and_awaited_nodes(cluster):
    groups = [cluster.add_group(name, 1, boot_seconds=2) for name in ("one", "two")]
    cluster.create(node("stranger"))
    fill(cluster)
    for group in groups:
        cluster.add_pods("web", 4, cpu=3, pool=group.name)
    until_running(cluster, serve(cluster, "--max-nodes-total=6"), "web", 3)
    assert sum(max(group.history) for group in groups) == 5
    wait_for(lambda: sum("max-nodes-total" in message for message in refusals(cluster, "web")) >= 5)


def test_a_group_under_its_minimum_grows_for_pods_and_reaches_it_when_that_is_enforced(cluster):
    group = cluster.add_group("workers", 2, min=6)
    fill(cluster)
    cluster.add_pods("web", 2, cpu=3)
    service = serve(cluster)
    until_running(cluster, service, "web", 2)
    assert (group.history, service.status()["groups"][0]["cannot_grow"]) == ([2, 4], None)
    service.terminate()
    serve(cluster, "--enforce-node-group-min-size")
    wait_for(lambda: group.history == [2, 4, 6])


def test_groups_grow_without_the_right_to_read_machine_templates(cluster):
    seen, annotated = cluster.add_group("seen", 1, capacity_from="template"), cluster.add_group("annotated")
    fill(cluster)
    for group in (seen, annotated):
        cluster.add_pods("web", cpu=3, pool=group.name)
    service = serve(cluster)
    until_running(cluster, service, "web", 2)
    assert (seen.history, annotated.history) == ([1, 2], [0, 1])
    assert any("machinetemplates" in str(problem).lower() for problem in service.status()["problems"])
