"""Everything an operator can set. Each field is the one declaration of a flag: `scan_interval` is `--scan-interval`.

The parser, the NODETIDE_* variables, the help and the reference page are all derived from these fields.
Durations are in seconds.
"""

from dataclasses import dataclass, field, fields
from enum import Enum
from typing import TypeVar

from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.windows import Schedule

T = TypeVar("T")

EXPANDERS = ("cheapest", "least-waste", "most-pods", "least-nodes", "priority", "price", "random")


class ValueType(Enum):
    """How a value is written. Each member's value is its placeholder in the help."""

    BOOL = "BOOL"
    INT = "INT"
    COUNT = "COUNT"
    NUMBER = "NUMBER"
    SHARE = "SHARE"
    DURATION = "DURATION"
    TEXT = "TEXT"
    PATH = "PATH"
    REPEATED = "TEXT..."
    NAMES = "NAME,..."
    CHAIN = "EXPANDER,..."
    BOUNDS = "MIN:MAX"
    TYPED_BOUNDS = "TYPE:MIN:MAX..."
    STAGES = "PRIORITY:SECONDS,..."
    ALLOWANCE = "COUNT|PERCENT"
    SEVERITY = "SEVERITY"
    WINDOWS = "WINDOWS"


class FlagSection(Enum):
    """The headings of the help, in order."""

    LIMITER = "Request limiter"
    OWN = "Eviction limits, consolidation, quota and dry run"
    CLUSTER = "Cluster and node groups"
    UP = "Scale-up"
    LIMITS = "Cluster limits"
    TEMPLATES = "Node templates"
    FAILURES = "Failures and cluster health"
    DOWN = "Scale-down"
    REPLACE = "Replacing nodes"
    DRAIN = "Draining"
    BATCH = "Batch capacity"
    LEASE = "Leader election"
    STATUS = "Status and health checks"
    LOGS = "Logging"


@dataclass(frozen=True)
class Flag:
    kind: ValueType
    group: FlagSection
    help: str
    alias: str = ""
    """Another name for the same flag."""
    fallback: str = ""
    """An older flag, which counts only where this one is not given."""
    positive: bool = False
    choices: tuple[str, ...] = ()


def _flag(
    default: T,
    kind: ValueType,
    group: FlagSection,
    help: str,
    *,
    alias: str = "",
    fallback: str = "",
    positive: bool = False,
    choices: tuple[str, ...] = (),
) -> T:
    return field(default=default, metadata={"flag": Flag(kind, group, help, alias, fallback, positive, choices)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    kube_api_qps: float = _flag(
        -1.0,
        ValueType.NUMBER,
        FlagSection.LIMITER,
        "Requests a second, for all requests together; 0 or less is unlimited.",
        alias="kube-client-qps",
    )
    kube_api_burst: int = _flag(
        10,
        ValueType.INT,
        FlagSection.LIMITER,
        "Requests that may leave at once after a quiet spell.",
        alias="kube-client-burst",
    )
    cluster_api_qps: float | None = _flag(
        None,
        ValueType.NUMBER,
        FlagSection.LIMITER,
        "A separate rate for the provider's destination; 0 or less is unlimited.",
    )
    cluster_api_burst: int | None = _flag(
        None,
        ValueType.INT,
        FlagSection.LIMITER,
        "The burst that goes with --cluster-api-qps. If unset, that of --kube-api-burst.",
    )

    max_evictions_per_workload: EvictionLimit | None = _flag(  # noqa: RUF009 - the call makes a field, not a value
        None, ValueType.ALLOWANCE, FlagSection.OWN, "Pods of one workload evicted per window, such as 3 or 20%."
    )
    max_evictions_per_namespace: int | None = _flag(
        None, ValueType.COUNT, FlagSection.OWN, "Pods of one namespace evicted per window."
    )
    eviction_window: float = _flag(
        300.0, ValueType.DURATION, FlagSection.OWN, "The sliding window of both eviction limits.", positive=True
    )
    nominate_pods: bool = _flag(
        True, ValueType.BOOL, FlagSection.OWN, "Tell the scheduler which new node each pending pod was planned for."
    )
    scale_up_ahead: bool = _flag(
        True,
        ValueType.BOOL,
        FlagSection.OWN,
        "While pods keep arriving, choose nodes that have room for the next ones.",
    )
    steer_scale_in: bool = _flag(
        False,
        ValueType.BOOL,
        FlagSection.OWN,
        "Set pod deletion costs, so that a shrinking Deployment empties whole nodes. --consolidate implies it.",
    )
    consolidate: bool = _flag(
        False, ValueType.BOOL, FlagSection.OWN, "Replace nodes when cheaper ones would hold their pods."
    )
    consolidate_min_saving: float = _flag(
        0.15,
        ValueType.SHARE,
        FlagSection.OWN,
        "Least saving worth a replacement, as a share of the replaced nodes' price.",
    )
    kueue_quota: bool = _flag(
        False, ValueType.BOOL, FlagSection.OWN, "Keep the quota of opted-in Kueue queues in step with the node groups."
    )
    dry_run: bool = _flag(
        False, ValueType.BOOL, FlagSection.OWN, "Plan and report, but write nothing to any cluster or cloud."
    )
    expose_workloads: bool = _flag(
        False, ValueType.BOOL, FlagSection.OWN, "Serve pod and workload names on connections other than loopback too."
    )

    cloud_provider: str = _flag(
        "clusterapi",
        ValueType.TEXT,
        FlagSection.CLUSTER,
        "Who owns the nodes: clusterapi, aws, externalgrpc, stub or a plugin.",
    )
    cloud_config: str = _flag(
        "",
        ValueType.PATH,
        FlagSection.CLUSTER,
        "The provider's file; for clusterapi, the management cluster's kubeconfig.",
    )
    clusterapi_cloud_config_authoritative: bool = _flag(
        False,
        ValueType.BOOL,
        FlagSection.CLUSTER,
        "Without --cloud-config, look for Cluster API in-cluster, not through --kubeconfig.",
    )
    kubeconfig: str = _flag(
        "",
        ValueType.PATH,
        FlagSection.CLUSTER,
        "The workload cluster. Without it, the pod's service account; only snapshot and --dry-run look first where "
        "kubectl does.",
    )
    context: str = _flag(
        "", ValueType.TEXT, FlagSection.CLUSTER, "The kubeconfig's context to use instead of its current one."
    )
    kubernetes: str = _flag(
        "", ValueType.TEXT, FlagSection.CLUSTER, "URL of the API server, for use without --kubeconfig."
    )
    namespace: str = _flag(
        "kube-system",
        ValueType.TEXT,
        FlagSection.CLUSTER,
        "Where the Lease and the status and priority ConfigMaps live.",
    )
    nodes: tuple[str, ...] = _flag((), ValueType.REPEATED, FlagSection.CLUSTER, "An aws node group, as MIN:MAX:NAME.")
    node_group_auto_discovery: tuple[str, ...] = _flag(
        (), ValueType.REPEATED, FlagSection.CLUSTER, "Which groups to manage, such as clusterapi:clusterName=prod."
    )

    scan_interval: float = _flag(
        10.0, ValueType.DURATION, FlagSection.UP, "Longest time between two loops.", positive=True
    )
    frequent_loops_enabled: bool = _flag(
        True, ValueType.BOOL, FlagSection.UP, "Start a loop as soon as something relevant changes."
    )
    expander: tuple[str, ...] = _flag(
        ("cheapest",),
        ValueType.CHAIN,
        FlagSection.UP,
        "How to choose among groups; later names break ties.",
        choices=EXPANDERS,
    )
    balance_similar_node_groups: bool = _flag(
        False, ValueType.BOOL, FlagSection.UP, "Spread new nodes evenly over groups that are alike."
    )
    balancing_ignore_label: tuple[str, ...] = _flag(
        (), ValueType.REPEATED, FlagSection.UP, "A label in which groups may differ and still be alike."
    )
    balancing_label: tuple[str, ...] = _flag(
        (), ValueType.REPEATED, FlagSection.UP, "Groups are alike when these labels match, whatever else differs."
    )
    memory_difference_ratio: float = _flag(
        0.015, ValueType.SHARE, FlagSection.UP, "How far the memory capacity of alike groups may differ."
    )
    max_allocatable_difference_ratio: float = _flag(
        0.05, ValueType.SHARE, FlagSection.UP, "How far the allocatable resources of alike groups may differ."
    )
    max_free_difference_ratio: float = _flag(
        0.05, ValueType.SHARE, FlagSection.UP, "How far the room beside DaemonSets may differ between alike groups."
    )
    enforce_node_group_min_size: bool = _flag(
        False, ValueType.BOOL, FlagSection.UP, "Raise a group that has fallen below its minimum."
    )
    scale_up_from_zero: bool = _flag(
        True, ValueType.BOOL, FlagSection.UP, "Act even when the cluster has no ready node at all."
    )
    new_pod_scale_up_delay: float = _flag(
        0.0, ValueType.DURATION, FlagSection.UP, "Buy nothing for pods younger than this."
    )
    expendable_pods_priority_cutoff: int = _flag(
        -10, ValueType.INT, FlagSection.UP, "Pods below this priority never buy or keep a node."
    )
    bypassed_scheduler_names: tuple[str, ...] = _flag(
        (), ValueType.NAMES, FlagSection.UP, "Schedulers whose pods count without waiting for their verdict."
    )
    allowed_scheduler_names: tuple[str, ...] = _flag(
        (), ValueType.NAMES, FlagSection.UP, "Serve the pods of these schedulers only."
    )
    max_nodes_per_scaleup: int = _flag(
        1000, ValueType.COUNT, FlagSection.UP, "Most nodes that one scale-up adds to a group; 0 is no limit."
    )

    max_nodes_total: int = _flag(
        0, ValueType.COUNT, FlagSection.LIMITS, "Most nodes in the cluster, managed or not; 0 is no limit."
    )
    cores_total: tuple[int, int] = _flag(
        (0, 320_000), ValueType.BOUNDS, FlagSection.LIMITS, "Least and most CPU cores in the cluster."
    )
    memory_total: tuple[int, int] = _flag(
        (0, 6_400_000), ValueType.BOUNDS, FlagSection.LIMITS, "Least and most memory in the cluster, in GiB."
    )
    gpu_total: tuple[tuple[str, int, int], ...] = _flag(
        (), ValueType.TYPED_BOUNDS, FlagSection.LIMITS, "Least and most GPUs of one type in the cluster."
    )

    startup_taint: tuple[str, ...] = _flag(
        (),
        ValueType.REPEATED,
        FlagSection.TEMPLATES,
        "Key of a taint that a node carries until it has started.",
        alias="ignore-taint",
    )
    startup_taint_prefix: tuple[str, ...] = _flag(
        (), ValueType.REPEATED, FlagSection.TEMPLATES, "Taints whose key begins with this are startup taints."
    )
    status_taint: tuple[str, ...] = _flag(
        (), ValueType.REPEATED, FlagSection.TEMPLATES, "Key of a passing taint that new nodes will not have."
    )
    interruption_taint: tuple[str, ...] = _flag(
        (),
        ValueType.REPEATED,
        FlagSection.TEMPLATES,
        "Key of a taint which announces that a node is about to end, besides those of AWS, GKE and Azure.",
    )
    node_info_cache_expire_time: float = _flag(
        87_600 * 3600.0,
        ValueType.DURATION,
        FlagSection.TEMPLATES,
        "How long to trust what was learnt from a group's last node.",
    )

    max_node_provision_time: float = _flag(
        900.0, ValueType.DURATION, FlagSection.FAILURES, "Give up on a requested node after this long.", positive=True
    )
    max_node_startup_time: float = _flag(
        900.0,
        ValueType.DURATION,
        FlagSection.FAILURES,
        "How long a new node may be unready and still count as starting.",
    )
    initial_node_group_backoff_duration: float = _flag(
        300.0, ValueType.DURATION, FlagSection.FAILURES, "How long a group is passed over after its first failure."
    )
    max_node_group_backoff_duration: float = _flag(
        1800.0, ValueType.DURATION, FlagSection.FAILURES, "The longest that a failing group is passed over."
    )
    node_group_backoff_reset_timeout: float = _flag(
        10_800.0, ValueType.DURATION, FlagSection.FAILURES, "Forget a group's failures after this long without one."
    )
    max_total_unready_percentage: float = _flag(
        45.0, ValueType.NUMBER, FlagSection.FAILURES, "Stop scaling when more than this percentage of nodes is unready."
    )
    ok_total_unready_count: int = _flag(
        3, ValueType.COUNT, FlagSection.FAILURES, "This many unready nodes never stop scaling."
    )
    force_delete_unregistered_nodes: bool = _flag(
        False,
        ValueType.BOOL,
        FlagSection.FAILURES,
        "Remove machines that never joined, even below the group's minimum.",
    )
    force_delete_failed_nodes: bool = _flag(
        False, ValueType.BOOL, FlagSection.FAILURES, "Remove machines that failed, even below the group's minimum."
    )

    scale_down_enabled: bool = _flag(True, ValueType.BOOL, FlagSection.DOWN, "Remove nodes that are not needed.")
    scale_down_unready_enabled: bool = _flag(True, ValueType.BOOL, FlagSection.DOWN, "Remove unready nodes too.")
    scale_down_utilization_threshold: float = _flag(
        0.5,
        ValueType.SHARE,
        FlagSection.DOWN,
        "A node may go when its pods request at most this share of CPU and memory.",
    )
    scale_down_gpu_utilization_threshold: float = _flag(
        0.5,
        ValueType.SHARE,
        FlagSection.DOWN,
        "A GPU node may go when its pods request at most this share of its GPUs.",
    )
    scale_down_unneeded_time: float = _flag(
        600.0, ValueType.DURATION, FlagSection.DOWN, "How long a ready node is unneeded before it goes."
    )
    scale_down_unready_time: float = _flag(
        1200.0, ValueType.DURATION, FlagSection.DOWN, "How long an unready node is unneeded before it goes."
    )
    scale_down_delay_after_add: float = _flag(
        600.0, ValueType.DURATION, FlagSection.DOWN, "Pause in scale-down after a scale-up."
    )
    scale_down_delay_after_delete: float = _flag(
        0.0, ValueType.DURATION, FlagSection.DOWN, "Pause in scale-down after a removal begins."
    )
    scale_down_delay_after_failure: float = _flag(
        180.0, ValueType.DURATION, FlagSection.DOWN, "Pause in scale-down after a removal fails."
    )
    scale_down_delay_type_local: bool = _flag(
        False, ValueType.BOOL, FlagSection.DOWN, "Those pauses hold only the group concerned."
    )
    ignore_daemonsets_utilization: bool = _flag(
        False, ValueType.BOOL, FlagSection.DOWN, "Do not count DaemonSet pods towards a node's use."
    )
    ignore_mirror_pods_utilization: bool = _flag(
        False, ValueType.BOOL, FlagSection.DOWN, "Do not count static pods towards a node's use."
    )
    skip_nodes_with_system_pods: bool = _flag(
        True, ValueType.BOOL, FlagSection.DOWN, "Keep nodes that run a kube-system pod with no disruption budget."
    )
    blocking_system_pod_distruption_timeout: float = _flag(
        3600.0, ValueType.DURATION, FlagSection.DOWN, "Such a pod stops keeping its node at this age."
    )
    skip_nodes_with_local_storage: bool = _flag(
        True, ValueType.BOOL, FlagSection.DOWN, "Keep nodes whose pods store data on the node's disk."
    )
    skip_nodes_with_custom_controller_pods: bool = _flag(
        True, ValueType.BOOL, FlagSection.DOWN, "Keep nodes that run pods of a custom controller."
    )
    min_replica_count: int = _flag(
        0,
        ValueType.COUNT,
        FlagSection.DOWN,
        "Keep nodes with pods of a ReplicaSet or ReplicationController smaller than this.",
    )
    unremovable_node_recheck_timeout: float = _flag(
        300.0,
        ValueType.DURATION,
        FlagSection.DOWN,
        "Longest wait, if nothing changes, before a kept node is looked at again.",
    )
    max_bulk_soft_taint_count: int = _flag(
        10, ValueType.COUNT, FlagSection.DOWN, "Most soft taints set or lifted in a loop; 0 sets none."
    )
    node_deletion_candidate_ttl: float = _flag(
        0.0, ValueType.DURATION, FlagSection.DOWN, "At start, carry on the idle timers of soft taints up to this age."
    )

    max_node_age: float = _flag(
        0.0, ValueType.DURATION, FlagSection.REPLACE, "Replace nodes at this age, oldest first; 0 is never."
    )
    replace_drifted_nodes: bool = _flag(
        False, ValueType.BOOL, FlagSection.REPLACE, "Replace nodes that differ from what their group launches now."
    )
    max_disrupted_nodes: EvictionLimit | None = _flag(  # noqa: RUF009 - the call makes a field, not a value
        None,
        ValueType.ALLOWANCE,
        FlagSection.REPLACE,
        "Most nodes being replaced or drained at once, such as 3 or 20%. If unset, 10% bounds replacements alone.",
    )
    disruption_window: Schedule | None = _flag(  # noqa: RUF009 - the call makes a field, not a value
        None,
        ValueType.WINDOWS,
        FlagSection.REPLACE,
        "When a drain may begin, such as Mon-Fri 08:00-18:00 Europe/Berlin. If unset, at any time.",
    )

    max_scale_down_parallelism: int = _flag(
        10,
        ValueType.COUNT,
        FlagSection.DRAIN,
        "Most nodes being removed at once, empty or not.",
        fallback="max-empty-bulk-delete",
    )
    max_drain_parallelism: int = _flag(1, ValueType.COUNT, FlagSection.DRAIN, "Most nodes being drained at once.")
    max_graceful_termination_sec: int = _flag(
        600, ValueType.COUNT, FlagSection.DRAIN, "Most seconds that an evicted pod gets to shut down. 0 sets no bound."
    )
    drain_priority_config: tuple[tuple[int, int], ...] = _flag(
        (), ValueType.STAGES, FlagSection.DRAIN, "Drain in stages by pod priority, each with its own grace period."
    )
    max_pod_eviction_time: float = _flag(
        120.0, ValueType.DURATION, FlagSection.DRAIN, "How long to keep trying an eviction that is refused."
    )
    cordon_node_before_terminating: bool = _flag(
        True, ValueType.BOOL, FlagSection.DRAIN, "Cordon a node that is being removed, besides tainting it."
    )
    daemonset_eviction_for_empty_nodes: bool = _flag(
        False, ValueType.BOOL, FlagSection.DRAIN, "Evict DaemonSet pods before an empty node goes."
    )
    daemonset_eviction_for_occupied_nodes: bool = _flag(
        True, ValueType.BOOL, FlagSection.DRAIN, "Evict DaemonSet pods as part of a drain."
    )
    node_delete_delay_after_taint: float = _flag(
        5.0,
        ValueType.DURATION,
        FlagSection.DRAIN,
        "Time for the scheduler to see the taint, before the last look at a node.",
    )
    node_deletion_delay_timeout: float = _flag(
        120.0, ValueType.DURATION, FlagSection.DRAIN, "Longest that a delay-deletion annotation holds up a removal."
    )

    enable_provisioning_requests: bool = _flag(False, ValueType.BOOL, FlagSection.BATCH, "Serve ProvisioningRequests.")
    provisioning_request_initial_backoff_time: float = _flag(
        60.0, ValueType.DURATION, FlagSection.BATCH, "Wait before a request that could not be met is tried again."
    )
    provisioning_request_max_backoff_time: float = _flag(
        600.0, ValueType.DURATION, FlagSection.BATCH, "The longest that this wait grows."
    )
    check_capacity_processor_instance: str = _flag(
        "", ValueType.TEXT, FlagSection.BATCH, "Serve only the check-capacity requests that name this instance."
    )
    capacity_buffer_controller_enabled: bool = _flag(
        False, ValueType.BOOL, FlagSection.BATCH, "Work out the status of CapacityBuffers."
    )
    capacity_buffer_pod_injection_enabled: bool = _flag(
        False, ValueType.BOOL, FlagSection.BATCH, "Keep the headroom that CapacityBuffers ask for."
    )

    leader_elect: bool = _flag(True, ValueType.BOOL, FlagSection.LEASE, "Act only while holding the Lease.")
    leader_elect_lease_duration: float = _flag(
        15.0,
        ValueType.DURATION,
        FlagSection.LEASE,
        "A standby takes over a Lease that was not renewed for this long.",
        positive=True,
    )
    leader_elect_renew_deadline: float = _flag(
        10.0,
        ValueType.DURATION,
        FlagSection.LEASE,
        "The leader stops acting when it could not renew for this long.",
        positive=True,
    )
    leader_elect_retry_period: float = _flag(
        2.0, ValueType.DURATION, FlagSection.LEASE, "Time between attempts to take or renew the Lease.", positive=True
    )
    leader_elect_resource_name: str = _flag(
        "cluster-autoscaler", ValueType.TEXT, FlagSection.LEASE, "Name of the Lease."
    )

    address: str = _flag(
        ":8085",
        ValueType.TEXT,
        FlagSection.STATUS,
        "HOST:PORT for status, metrics and probes; an empty host is every interface.",
    )
    write_status_configmap: bool = _flag(
        True, ValueType.BOOL, FlagSection.STATUS, "Publish the status in a ConfigMap, with events on it."
    )
    status_config_map_name: str = _flag(
        "cluster-autoscaler-status", ValueType.TEXT, FlagSection.STATUS, "The ConfigMap for status and saved state."
    )
    record_duplicated_events: bool = _flag(
        False, ValueType.BOOL, FlagSection.STATUS, "Send an event again even within five minutes of the same one."
    )
    emit_per_nodegroup_metrics: bool = _flag(
        False, ValueType.BOOL, FlagSection.STATUS, "Export the cluster_autoscaler_node_group_* gauges."
    )
    max_inactivity: float = _flag(
        600.0,
        ValueType.DURATION,
        FlagSection.STATUS,
        "Fail the health check after this long without a loop.",
        positive=True,
    )
    max_failing_time: float = _flag(
        900.0,
        ValueType.DURATION,
        FlagSection.STATUS,
        "Fail the health check after this long of failing loops.",
        positive=True,
    )
    max_startup_time: float = _flag(
        1200.0,
        ValueType.DURATION,
        FlagSection.STATUS,
        "Time that the health check allows for the first good loop.",
        positive=True,
    )

    v: int = _flag(0, ValueType.INT, FlagSection.LOGS, "Verbosity, also as -v; debug lines begin at 5.")
    logging_format: str = _flag(
        "text", ValueType.TEXT, FlagSection.LOGS, "The form of log lines.", choices=("text", "json")
    )
    logtostderr: bool = _flag(True, ValueType.BOOL, FlagSection.LOGS, "Log to standard error, and not to --log-file.")
    log_file: str = _flag(
        "", ValueType.PATH, FlagSection.LOGS, "With --logtostderr=false, the file that logs are added to."
    )
    alsologtostderr: bool = _flag(
        False, ValueType.BOOL, FlagSection.LOGS, "While logging to a file, copy every line to standard error."
    )
    stderrthreshold: int = _flag(
        2,
        ValueType.SEVERITY,
        FlagSection.LOGS,
        "While logging to a file, copy lines of this severity or worse to standard error.",
    )

    @property
    def instance(self) -> str:
        """Identifies this installation, with all its replicas, among others in the same cluster."""
        return f"{self.namespace}/{self.status_config_map_name}"

    @property
    def listen_address(self) -> tuple[str, int]:
        """The host of `address`, without brackets and empty for every interface, and its port."""
        host, _, port = self.address.rpartition(":")
        return host.strip("[]"), int(port)


FLAGS: dict[str, Flag] = {declared.name: declared.metadata["flag"] for declared in fields(Settings)}
