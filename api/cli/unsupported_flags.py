"""Cluster Autoscaler flags that have no effect here. They still parse, so an existing Deployment starts unchanged.

Ignoring a flag is right only when scaling decisions stay sound without it. The rest are refused.
"""

from dataclasses import dataclass

from autoscaler.settings import ValueType


@dataclass(frozen=True)
class UnsupportedFlag:
    kind: ValueType
    reason: str
    only: str | None = None
    """The only accepted value, for a flag that is not safe to ignore. None accepts and ignores any value."""


def _ignored(reason: str, **names: str) -> dict[str, UnsupportedFlag]:
    return {
        name: UnsupportedFlag(ValueType[kind.upper()], reason)
        for kind, listed in names.items()
        for name in listed.split()
    }


UNSUPPORTED: dict[str, UnsupportedFlag] = {
    "estimator": UnsupportedFlag(ValueType.TEXT, "binpacking is the only estimator", only="binpacking"),
    "grpc-expander-url": UnsupportedFlag(ValueType.TEXT, "external expanders are not supported", only=""),
    "grpc-expander-cert": UnsupportedFlag(ValueType.PATH, "external expanders are not supported", only=""),
    "scheduler-config-file": UnsupportedFlag(
        ValueType.PATH, "only the default scheduler's rules are simulated", only=""
    ),
    "leader-elect-resource-lock": UnsupportedFlag(ValueType.TEXT, "the lock is always a Lease", only="leases"),
    "capacity-quotas-enabled": UnsupportedFlag(ValueType.BOOL, "CapacityQuota objects are not enforced", only="false"),
    **_ignored(
        "resource claims are always simulated",
        bool="enable-dynamic-resource-allocation",
    ),
    **_ignored("a new node is always expected to run every DaemonSet that matches it", bool="force-ds"),
    **_ignored("CSI attach limits always count", bool="enable-csi-node-aware-scheduling"),
    **_ignored("a new node is never expected to be cordoned", bool="scale-from-unschedulable"),
    **_ignored("the simulated scheduler has fixed rules, whatever gates the real one has", text="feature-gates"),
    **_ignored("the Lease is in --namespace, as it is upstream", text="leader-elect-resource-namespace"),
    **_ignored("only pods that exist buy nodes", bool="enable-proactive-scaleup", int="pod-injection-limit"),
    **_ignored("requests are JSON, under Nodetide's own user agent", text="kube-api-content-type user-agent"),
    **_ignored(
        "planning covers all groups in each loop, within budgets of its own",
        bool="""fastpath-binpacking-enabled parallel-scale-up salvo-scale-up enable-graceful-degradation
            scaleup-simulation-for-skipped-node-groups-enabled enable-inter-pod-affinity-hostname-fast-path
            check-capacity-batch-processing parallel-drain""",
        duration="""max-nodegroup-binpacking-duration max-binpacking-time salvo-scale-up-budget
            pending-pods-batching-timeout scale-down-simulation-timeout
            check-capacity-provisioning-request-batch-timebox""",
        int="""scale-down-non-empty-candidates-count scale-down-candidates-pool-min-count cluster-snapshot-parallelism
            predicate-parallelism provisioning-request-max-backoff-cache-size
            check-capacity-provisioning-request-max-batch-size""",
        number="scale-down-candidates-pool-ratio",
    ),
    **_ignored(
        "taints and deletions run beside the loop, paced by the limiter",
        bool="dynamic-node-delete-delay-after-taint-enabled",
        duration="node-deletion-batcher-interval max-bulk-soft-taint-time",
    ),
    **_ignored("buffer pods are built from their template alone", bool="capacity-buffer-pod-dry-run-enabled"),
    **_ignored(
        "node groups are never created or deleted",
        bool="async-node-groups node-autoprovisioning-enabled",
        int="max-autoprovisioned-node-group-count",
    ),
    **_ignored(
        "there is no built-in list of instance types, so the IAM role needs ec2:DescribeInstanceTypes and "
        "ec2:DescribeLaunchTemplateVersions",
        bool="aws-use-static-instance-list",
    ),
    **_ignored(
        "no provider here reads it",
        bool="regional bulk-mig-instances-listing-enabled gce-expander-ephemeral-storage-support",
        text="cluster-name cloud-provider-gce-lb-src-cidrs cloud-provider-gce-l7lb-src-cidrs",
        int="gce-concurrent-refreshes",
        duration="gce-mig-instances-min-refresh-wait-time",
    ),
    **_ignored(
        "/loops and nodetide snapshot take the place of these diagnostics",
        bool="""profiling debugging-snapshot-enabled node-removal-latency-tracking-enabled
            max-node-skip-eval-time-tracker-enabled""",
    ),
    **_ignored(
        "it tunes Go's logging library",
        bool="""legacy-stderr-threshold-behavior add-dir-header skip-headers skip-log-headers one-output
            log-json-split-stream log-text-split-stream""",
        text="vmodule log-dir log-backtrace-at log-json-info-buffer-size log-text-info-buffer-size",
        int="scheduler-verbosity log-file-max-size",
        duration="log-flush-frequency",
        severity="alsologtostderrthreshold",
    ),
}
