"""The service on a real control plane, with each of the two providers that talk to a (simulated) cloud."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from autoscaler.conformance import Fault
from tests.providers.aws.account import TEMPLATE_TAG, ZONE, Account, Moto, environment
from tests.providers.externalgrpc.server import Server, decode, text_map
from tests.rig import LONG_HOLD, deployment, node, overshoot, stays, wait_for

HASTY = (
    "--scan-interval=1s",
    "--scale-down-unneeded-time=1s",
    "--scale-down-delay-after-add=0s",
    "--node-delete-delay-after-taint=0s",
)
LIMIT = ("--kube-api-qps=15", "--kube-api-burst=2")


class AwsCloud(Account):
    def add_pool(self, price, out_of_stock=False):
        pool = f"{self.tag}-{len(self.names)}"
        self.add_group(tags={f"{TEMPLATE_TAG}label/pool": pool, "nodetide.io/hourly-price": str(price)})
        if out_of_stock:
            self.out_of_stock.add(pool)
        return pool

    def provider_ids(self, pool):
        return {f"aws:///{ZONE}/{instance}" for instance in self.instances(pool)}

    def run_service(self, cluster, *flags, **options):
        own = ("--cloud-provider=aws", f"--node-group-auto-discovery={self.discovery}")
        return cluster.run_service(*own, *flags, env=environment(self.url), **options)


class GrpcCloud(Server):
    def add_pool(self, price, out_of_stock=False):
        return self.add_group(price=price, out_of_stock=out_of_stock)

    def provider_ids(self, pool):
        return self.instances(pool)

    def run_service(self, cluster, *flags, **options):
        own = ("--cloud-provider=externalgrpc", f"--cloud-config={self.write_config()}")
        return cluster.run_service(*own, *flags, **options)


@pytest.fixture(scope="module")
def moto(no_ambient_credentials, tmp_path_factory):
    with Moto(tmp_path_factory.mktemp("moto")) as made:
        yield made


@pytest.fixture
def cloud(request, tmp_path):
    if request.param == "aws":
        made = AwsCloud(request.getfixturevalue("moto"))
    else:
        made = GrpcCloud(tmp_path, old=request.param == "grpc-old", secure=request.param == "grpc-new-tls")
    with contextlib.closing(made):
        yield made


@contextlib.contextmanager
def machines_joining(cluster, cloud, pools):
    """Keeps one Node for each running machine, as kubelets and a cloud controller manager would."""
    done = threading.Event()

    def follow():
        joined = {}
        while not done.wait(0.2):
            running = {machine: pool for pool in pools for machine in cloud.provider_ids(pool)}
            for machine in running.keys() - joined.keys():
                name = joined[machine] = f"node-{machine.rpartition('/')[2]}"
                cluster.create(node(name, 2, "8Gi", labels={"pool": running[machine]}, providerID=machine))
            for machine in joined.keys() - running.keys():
                cluster.admin.delete("Node", joined.pop(machine))

    with ThreadPoolExecutor(1) as thread:
        following = thread.submit(follow)
        try:
            yield
        finally:
            done.set()
            following.result()


@pytest.mark.parametrize("cloud", ["aws", "grpc-old", "grpc-new-tls"], indirect=True)
def test_it_grows_from_zero_falls_back_on_a_stock_out_and_shrinks_within_one_limit(cluster, cloud):
    dear, cheap, fair = pools = cloud.add_pool(9.0), cloud.add_pool(0.1, out_of_stock=True), cloud.add_pool(0.2)
    with machines_joining(cluster, cloud, pools):
        cloud.run_service(cluster, *HASTY, *LIMIT, constants=LONG_HOLD)
        cluster.create(deployment("web", 2, cpu="1500m"))
        wait_for(lambda: len(cluster.running("web")) == 2)
        wait_for(lambda: cloud.target(cheap) == 0)
        assert (cloud.target(fair), cloud.target(dear)) == (2, 0)
        wait_for(lambda: any(cheap in event["message"] for event in cluster.events("ScaleUpFailed")))

        nodes = {each["metadata"]["name"]: each["spec"]["providerID"] for each in cluster.nodes()}
        cluster.admin.patch("Deployment", "web", {"spec": {"replicas": 1}})
        wait_for(lambda: len(cluster.nodes()) == 1)
        [survivor] = cluster.running("web")
        assert cloud.provider_ids(fair) == {nodes.pop(survivor["spec"]["nodeName"])}
        assert cloud.target(fair) == 1

    assert overshoot([*cluster.audit.requests(), *cloud.calls], qps=15, burst=2, jitter=0.1) == 0
    if isinstance(cloud, GrpcCloud):
        [*_, deletion] = (call for call in cloud.calls if call.method == "NodeGroupDeleteNodes")
        [deleted] = map(decode, deletion.fields[1])
        assert {deleted[2][0].decode(): deleted[1][0].decode()} == nodes
        assert text_map(deleted[3])["pool"] == fair


@pytest.mark.parametrize("cloud", ["aws"], indirect=True)
def test_the_last_of_250_groups_grows_while_aws_throttles(cluster, cloud):
    *_, last = pools = [cloud.add_pool(1.0) for _ in range(250)]
    throttled = (400, "Throttling")
    cloud.errors |= {"DescribeAutoScalingGroups": [None, throttled], "SetDesiredCapacity": [throttled]}
    service = cloud.run_service(cluster, "--scan-interval=1s", *LIMIT, constants=LONG_HOLD)
    wait_for(lambda: {group["id"] for group in service.status()["groups"]} == set(pools))
    with machines_joining(cluster, cloud, [last]):
        cluster.create(deployment("web", 1, cpu=1, pool=last))
        wait_for(lambda: cluster.running("web"))
    assert (cloud.target(last), cloud.writes()) == (1, 2)
    assert overshoot([*cluster.audit.requests(), *cloud.calls], qps=15, burst=2, jitter=0.1) == 0


@pytest.mark.parametrize("cloud", ["aws"], indirect=True)
def test_in_a_private_cluster_the_first_purchase_allows_for_what_the_kubelet_reserves(cluster, cloud):
    managed = cloud.add_managed_group()
    spread = cloud.add_group(max=0, zones=(ZONE, "us-east-1b"))
    cloud.silent.add("DescribeNodegroup")
    cluster.create(deployment("web", 4, cpu=1))
    wait_for(lambda: len(cluster.unschedulable("web")) == 4)
    service = cloud.run_service(cluster, "--scan-interval=1s", "--leader-elect=false")
    # An m5.large has two vCPUs, and leaves 1930m of them to pods.
    assert wait_for(lambda: cloud.target(managed)) == 4
    assert not cloud.described(spread)["SuspendedProcesses"]
    assert cloud.count("DescribeNodegroup") == 1
    assert service.metric("cluster_autoscaler_aws_request_duration_seconds_count", status="success") > 0
    assert service.terminate() == 0


@pytest.mark.parametrize("cloud", ["aws"], indirect=True)
def test_the_log_names_what_upstreams_minimal_policy_lacks_before_any_pod_is_pending(cluster, cloud):
    cloud.add_pool(1.0)
    cloud.denied |= {"DescribeInstanceTypes", "DescribeLaunchTemplateVersions"}
    service = cloud.run_service(cluster, "--aws-use-static-instance-list=true", "--leader-elect=false")
    wait_for(lambda: all(f"allow ec2:{action} in the IAM role's policy" in service.log for action in cloud.denied))


@pytest.mark.parametrize("cloud", ["aws", "grpc-new-tls"], indirect=True)
def test_a_hanging_cloud_holds_up_neither_http_nor_the_lease_nor_shutdown(cluster, cloud):
    cloud.add_pool(1.0)
    service = cloud.run_service(cluster, *HASTY, "--kube-api-qps=15", "--leader-elect-retry-period=500ms")
    wait_for(lambda: service.status()["groups"])

    def renewals():
        return len(cluster.audit.requests(verb="update", resource="leases", code=200))

    with cloud.fault(Fault.HANG):
        answered = cloud.requests()
        cluster.create(deployment("web", 1, cpu=1))
        wait_for(lambda: cloud.requests() > answered)
        before = renewals()
        stays(lambda: all(service.get(path).status == 200 for path in ("/status", "/metrics", "/health-check")))
        service.wait_for_loops()
        wait_for(lambda: renewals() >= before + 3)
        assert service.terminate() == 0


@pytest.mark.parametrize("cloud", ["grpc-new"], indirect=True)
def test_an_increase_that_outlives_its_sender_is_not_bought_again(cluster, cloud):
    pools = cloud.add_pool(1.0), cloud.add_pool(2.0)
    release = threading.Event()
    cloud.before["NodeGroupIncreaseSize"] = lambda: release.wait(120)
    # Both pods are pending before the service starts, so that one increase covers them.
    cluster.create(deployment("web", 2, cpu="1500m"))
    wait_for(lambda: len(cluster.unschedulable("web")) == 2)
    service = cloud.run_service(cluster, "--scan-interval=1s", "--leader-elect=false")
    try:
        wait_for(cloud.writes)
        service.kill()
        # Neither in the same group, nor in the one that the next leader would prefer.
        cloud.groups[pools[1]].price = 0.5
        service.restart()
        service.wait_for_loops(3)
    finally:
        release.set()
    with machines_joining(cluster, cloud, pools):
        wait_for(lambda: len(cluster.running("web")) == 2)
    assert ([*map(cloud.target, pools)], cloud.writes()) == ([2, 0], 1)
