"""Whatever the API server accepts, the loop goes on, every page is served, and the other groups grow and shrink."""

import json

from autoscaler.model.nodes import (
    CANDIDATE_TAINT,
    CORDONED,
    DELETION_TAINT,
    MARKED_BY,
    REMOVING,
    UNNEEDED_SINCE,
    UPSTREAM,
)
from tests.batch import buffer, flavor, queue, request, resource_group, template
from tests.cluster.shrinking import QUICK
from tests.cluster.test_batch import BUFFERS, QUOTA, REQUESTS, install_autoscaling, install_kueue
from tests.rig import CAPACITY, CAPI, daemon_set, deployment, node, pdb, taint, wait_for
from tests.rig.groups import Group, scalable_object

BILLION, LARGEST_COUNT = 10**9, 2**31 - 1
HUGE = ("9223372036854775807", "8Ei", "1e30", "1n")
ABSURD = ("", "-1", "NaN", "1e999", "9" * 5000, "99999999999", "9999999h", "\u0663\n\x00\U0001f4a5", "[" * 5000)
_NODE_KEYS = (CORDONED, MARKED_BY, REMOVING, UNNEEDED_SINCE, f"{UPSTREAM}scale-down-disabled", "nodetide.io/pause")
_POD_KEYS = ("nodetide.io/max-evictions", f"{UPSTREAM}pod-scale-up-delay", f"{UPSTREAM}safe-to-evict-local-volumes")
_OPTIONS = ("scaledownunneededtime", "scaledownutilizationthreshold", "maxnodeprovisiontime")
_GROUP_KEYS = ("nodetide.io/hourly-price", *(f"{CAPI}/autoscaling-options-{name}" for name in _OPTIONS))


def without_controller(cluster, name, replicas, **options):
    """A group for which no Machine is ever made."""
    return cluster.create(scalable_object(Group(name, replicas, **options), cluster.capi.version))


def add_odd_groups(cluster):
    without_controller(cluster, "billion", BILLION, max=LARGEST_COUNT)
    hasty = {f"{CAPI}/autoscaling-options-maxnodeprovisiontime": "1ms"}
    without_controller(cluster, "billion-overdue", BILLION, max=LARGEST_COUNT, annotations=hasty)
    without_controller(cluster, "over", LARGEST_COUNT, max=1)
    without_controller(cluster, "floor", 0, min=BILLION, max=BILLION)
    without_controller(cluster, "boundless", 0, max=LARGEST_COUNT, annotations={f"{CAPACITY}/maxPods": LARGEST_COUNT})
    for number, amount in enumerate(HUGE):
        without_controller(cluster, f"huge-{number}", 0, cpu=amount, memory=amount, gpus=LARGEST_COUNT)
    for number, text in enumerate((*ABSURD, "1e308")):
        without_controller(cluster, f"absurd-{number}", 1, annotations=dict.fromkeys(_GROUP_KEYS, text))


def add_odd_nodes_and_pods(cluster):
    for number, amount in enumerate(HUGE):
        name, gpus = f"huge-{number}", amount.replace("n", "")
        cluster.create(node(name, cpu=amount, memory=amount, gpus=gpus, pods=HUGE[0], taints=[taint("odd")]))
        cluster.add_pods(name, 2, cpu=amount, memory=amount, node=name)
        cluster.add_pods(f"pending-{name}", 2, cpu=amount, memory=amount, pool=name)
        cluster.create(daemon_set(name, cpu=amount, memory=amount, pool=name))
    odd = cluster.add_group("odd", len(ABSURD))
    for number, (found, text) in enumerate(zip(cluster.nodes(odd.name), ABSURD, strict=True)):
        name, taints = (
            found["metadata"]["name"],
            [taint(CANDIDATE_TAINT, "9" * 63, "PreferNoSchedule"), taint(DELETION_TAINT)],
        )
        change = {
            "metadata": {"annotations": dict.fromkeys(_NODE_KEYS, text)},
            "spec": {"taints": taints[: number % 3]},
        }
        cluster.admin.patch("Node", name, change)
        options = {"annotations": dict.fromkeys(_POD_KEYS, text), "terminationGracePeriodSeconds": 2**62}
        cluster.add_pods("absurd", node=name, **options)
        cluster.add_pods("absurd", pool="nowhere", **options)
    cluster.create(pdb("absurd", minAvailable=LARGEST_COUNT), node("twin", providerID=found["spec"]["providerID"]))


def add_odd_batch_objects(cluster):
    cluster.create(flavor("billion"), template("tiny", cpu="1m", memory="1", pool="boundless"))
    cluster.create(template("huge", cpu="8Ei"), deployment("none", 0))
    for number, text in enumerate((*ABSURD, "100%")):
        cluster.create(queue(f"absurd-{number}", text, resource_group(["billion"], nominal="8Ei"), basis=text or None))
    cluster.create(queue("all", "100%", "billion"))
    for number, (name, count) in enumerate((name, count) for name in ("tiny", "huge") for count in (BILLION, -1)):
        cluster.create(request(f"odd-{number}", {name: count}, ValidUntilSeconds=ABSURD[4]))
        cluster.create(buffer(f"odd-{number}", name, replicas=count))
    cluster.create(buffer("share", deployment="none", percentage=BILLION))


def add_odd_config_maps(cluster):
    far = {"until": 1e308, "failed_at": -1e308, "duration": 1e308, "failure": {"code": "x" * 5000}}
    known = {"backoff": far, "unfilled": [[1e308, 10**18]], "given_up_unfilled": -5}
    state = json.dumps({"version": 1, "groups": {"MachineDeployment/default/absurd-0": known}})
    for name, data in (("status", {"nodetide-state": state}), ("priority-expander", {"priorities": ABSURD[-1]})):
        notes = {f"{UPSTREAM}last-updated": ABSURD[-2], "example.com/filler": "x" * 200_000}
        meta = {"name": f"cluster-autoscaler-{name}", "namespace": "kube-system", "annotations": notes}
        cluster.create({"kind": "ConfigMap", "metadata": meta, "data": data})


def test_odd_objects_stop_neither_the_loop_nor_another_group(cluster):
    install_kueue(cluster)
    install_autoscaling(cluster)
    workers = cluster.add_group("workers")
    for add in (add_odd_groups, add_odd_nodes_and_pods, add_odd_batch_objects, add_odd_config_maps):
        add(cluster)
    features = (QUOTA, REQUESTS, *BUFFERS, "--consolidate", "--balance-similar-node-groups")
    options = ("--expander=priority,cheapest", "--emit-per-nodegroup-metrics", "--scale-down-delay-type-local")
    service = cluster.run_service(*QUICK, *features, *options)

    cluster.create(deployment("web", 2, cpu=3, pool="workers"))
    wait_for(lambda: len(cluster.running("web")) == 2)
    cluster.admin.delete("Deployment", "web")
    wait_for(lambda: workers.replicas == 0)

    pages = ["/status", "/loops", "/metrics", "/explain", "/health-check", "/readyz"]
    pages += [f"/explain/pods/default/{pod['metadata']['name']}" for pod in cluster.pods()]
    pages += [f"/explain/nodes/{one['metadata']['name']}" for one in cluster.nodes()]
    assert {page: status for page in pages if (status := service.get(page).status) not in (200, 404)} == {}
    assert max(workers.history) == 2
    assert "Traceback" not in service.log
