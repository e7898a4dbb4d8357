"""The reasons why something does not happen, or not yet. Events, logs, metrics and HTTP take their text from here."""

from enum import Enum

from autoscaler.model.nodes import UPSTREAM
from autoscaler.model.units import describe_amount, format_duration
from autoscaler.model.value import Value

_ALLOW_EVICTION = f'Annotate the pod {UPSTREAM}safe-to-evict: "true"'
_LONGEST_DETAIL = 600


class ReasonCode(Enum):
    """Each value is a message template and a remedy. `Reason` fills in the template's fields."""

    # A pod does not fit a node.
    INSUFFICIENT = (
        "Insufficient {subject}: needs {need}; a node has {have} left after DaemonSets",
        "Lower the request, or add a group of larger nodes.",
    )
    NODE_AFFINITY = (
        "node(s) didn't match Pod's node affinity/selector ({subject})",
        "Change the selector, or declare the label on the group.",
    )
    TAINT = ("node(s) had untolerated taint {subject}", "Add a toleration.")
    CORDONED = ("node(s) were unschedulable", "Uncordon the node.")
    HOST_PORT = ("node(s) didn't have free ports for the requested pod ports ({subject})", "Use another host port.")
    POD_AFFINITY = (
        "node(s) didn't match pod affinity rules (on {subject})",
        "Start the pods that it must be near, or relax the rule.",
    )
    POD_ANTI_AFFINITY = (
        "node(s) didn't match pod anti-affinity rules (on {subject})",
        "Add a group in another domain, or relax the rule.",
    )
    OTHERS_ANTI_AFFINITY = (
        "node(s) didn't satisfy existing pods anti-affinity rules (on {subject})",
        "Add a group in another domain, or relax the other pods' rule.",
    )
    SPREAD = (
        "node(s) didn't match pod topology spread constraints (on {subject}, maxSkew {have})",
        "Let a group with that label grow in the emptiest domain, or raise maxSkew.",
    )
    VOLUME_AFFINITY = (
        "node(s) had volume node affinity conflict ({subject})",
        "Declare that label on a group in the volume's zone.",
    )
    VOLUME_UNAVAILABLE = (
        "node(s) didn't find available persistent volumes to bind (class {subject})",
        "Add a volume, or let the storage class provision in this group's topology.",
    )
    CLAIM_UNUSABLE = ("persistentvolumeclaim {subject}", "Fix the claim; no node would help.")
    VOLUME_IN_USE = ("volume {subject} is in use by another pod", "Wait for that pod to end.")
    ATTACH_LIMIT = ("node(s) exceed max volume count of {subject}", "Mount fewer volumes.")
    INSUFFICIENT_DEVICES = (
        "cannot allocate all claims: needs {need} device(s) of class {subject}; a node has {have}",
        "Ask for fewer or other devices, or add a group that has them and declare its devices.",
    )
    DEVICE_CONSTRAINT = (
        "cannot allocate all claims: no set of a node's free devices meets the constraint on {subject}",
        "Relax the constraint, or declare that attribute on the group's devices.",
    )
    DEVICES_TOGETHER = (
        "cannot allocate all claims: a node's devices do not serve the requests {subject} together",
        "Ask for fewer devices, or add a group of nodes with more.",
    )
    DEVICE_SELECTOR = (
        "a device selector fails ({subject})",
        "Correct the CEL expression, or declare the attribute or capacity that it reads on the group's devices.",
    )
    RESOURCE_CLAIM_ELSEWHERE = (
        "resourceclaim not available on the node ({subject})",
        "Make room where the claim is allocated, or give each pod a claim of its own from a template.",
    )
    RESOURCE_CLAIM_UNUSABLE = ("resourceclaim {subject}", "Fix the claim; no node would help.")
    DEVICES_UNREADABLE = (
        "it has a resource claim, and Nodetide cannot list {subject}",
        "Grant list and watch on that kind of resource.k8s.io/v1, which needs Kubernetes 1.34.",
    )
    UNMODELLED = ("it uses {subject}, which Nodetide does not simulate", "Size its group by hand or by its minimum.")

    # A group does not grow.
    GROUP_AT_MAX = ("max node group size reached ({have})", "Raise the group's maximum.")
    SLOW_DELETION = (
        "max node group size reached ({have}), counting {need} machine(s) that are still being deleted",
        "Find what holds up the deletion, or raise the group's maximum.",
    )
    CONFLICTING = (
        "writes to it keep conflicting: {subject}",
        "It is tried again shortly. Find what else writes to it.",
    )
    STEP_LIMIT = ("the group grows by {have} nodes in this loop, the most for one step", "")
    BACKED_OFF = ("in backoff after failed scale-up ({subject})", "It is tried again when the back-off ends.")
    GROUP_UNHEALTHY = ("not ready for scale-up: {have} of its {need} nodes are unready", "Repair those nodes.")
    NO_TEMPLATE = ("its nodes' size is unknown", "Declare the group's capacity, or keep one node in it.")
    FRUITLESS = (
        "{have} of its new nodes did not take this workload",
        "Correct what the group declares about its nodes.",
    )
    DISTURBS = ("the DaemonSet pods on its new node would break a topology rule of the pod", "Relax the rule.")
    EMPTY_ZONE = (
        "its zone has no node, and pods that spread over zones are better served if it gets none",
        "Keep a node in that zone, or set minDomains.",
    )
    CLUSTER_LIMIT = ("max cluster limit reached (--{subject} allows {have})", "Raise that flag.")
    PAUSED = ("paused: {subject}", "Lift the pause.")
    OUT_OF_REACH = ("{subject} is out of reach", "Work goes on once it answers.")
    CLUSTER_UNHEALTHY = ("the cluster is unhealthy: {have} of {need} nodes are unready", "Repair those nodes.")

    # What becomes of a pending pod.
    GROWING = ("a new node of {subject} will take it", "")
    PUT_OFF = ("other pending pods would take a node that was bought for it, so it gets one once they are bound", "")
    GROUP_BUSY = ("{subject} will grow for it once an earlier write to that group has ended", "")
    TRIAL_NODE = (
        "{subject} gets one node first, to see whether its nodes have the storage that the pod needs",
        "Declare the group's disk, to have all its nodes at once.",
    )
    FITS_NODE = ("it fits node {subject}, so it is the scheduler's turn", "")
    FITS_NODE_SOON = ("it fits node {subject} once the pods that are terminating there have gone", "")
    NO_GROUP = ("no node group can take it", "See the reason for each group.")
    NOT_MARKED = ("the scheduler has not marked it unschedulable", "")
    GATED = ("it has a scheduling gate", "Remove the gate.")
    EXPENDABLE = ("its priority {have} is under the cutoff {need}", "Raise its priority.")
    NOMINATED = ("the scheduler has chosen node {subject} for it", "")
    DAEMON = ("a DaemonSet's pod never adds a node", "Make room on its node.")
    TOO_NEW = ("it may add a node once it is {wait} old", "")
    OTHER_SCHEDULER = ("its scheduler {subject} is not in --allowed-scheduler-names", "Add it to that flag.")
    CONSUMES_REQUEST = ("its nodes come from ProvisioningRequest {subject}", "")

    # A node stays.
    UNMANAGED = ("it is in no autoscaled group", "")
    SCALE_DOWN_OFF = ("scale-down is turned off by {subject}", "Remove that setting.")
    STARTING = ("it is still starting", "")
    GROUP_AT_MIN = ("its group is at its minimum of {have}", "Lower the minimum.")
    SCHEDULED_MIN = (
        "its group is at its scheduled minimum of {have}, for {subject}",
        "Change the group's nodetide.io/scheduled-min.",
    )
    INTERRUPTED = ("it has an interruption notice ({subject}), and no pod of it lacks room elsewhere", "")
    INTERRUPTED_ROOM_COMING = (
        "it has an interruption notice ({subject}), and new nodes are coming for {have} of its pods",
        "",
    )
    INTERRUPTED_NO_ROOM = (
        "it has an interruption notice ({subject}), and no group can grow now for {have} of its pods",
        "Let a group that suits those pods grow.",
    )
    CLUSTER_MINIMUM = ("the cluster would fall under the minimum of --{subject}", "Lower that flag.")
    GROUP_HOLD = ("its group cannot remove a chosen node now: {subject}", "")
    UTILIZED = (
        "{have} of its {subject} is requested, over the threshold of {need}",
        "Raise --scale-down-utilization-threshold (for GPUs, --scale-down-gpu-utilization-threshold), or its group's.",
    )
    NOT_SAFE_TO_EVICT = ("pod {subject} is annotated as not safe to evict", f"{_ALLOW_EVICTION}.")
    UNTIL_COMPLETION = ("pod {subject} may go only on completion", "Wait for the pod to end.")
    BAD_ANNOTATION = ("pod {subject}", "Correct the annotation.")
    NOT_REPLICATED = (
        "pod {subject} has no controller known to replace it",
        f"{_ALLOW_EVICTION}, if it may be lost, or run it under a controller.",
    )
    CONTROLLER_MISSING = ("the controller of pod {subject} is gone", "Delete the pod.")
    FEW_REPLICAS = ("pod {subject} has {have} replicas, under --min-replica-count", "Add replicas.")
    SYSTEM_POD = (
        "pod {subject} is a system pod without a disruption budget",
        "Give it a PodDisruptionBudget that allows a disruption.",
    )
    LOCAL_STORAGE = (
        "pod {subject} has local storage",
        f"List {{detail}} in the pod's annotation {UPSTREAM}safe-to-evict-local-volumes, if that data may be lost.",
    )
    OWN_POD = ("the leading autoscaler, pod {subject}, runs on it", "")
    CAME_BACK = (
        "pod {subject} was put on it during its last drain, in spite of the deletion taint",
        f'Narrow its tolerations, or annotate it {UPSTREAM}daemonset-pod: "true" so that it may end with the node.',
    )
    BUDGET = (
        "disruption budget {subject} allows no disruption",
        "Lower its minAvailable or raise its maxUnavailable until it allows one, or repair its unready pods.",
    )
    BUDGET_BUSY = ("another node is being drained under disruption budget {subject}", "")
    TWO_BUDGETS = ("pod {subject} is under two disruption budgets, so it cannot be evicted", "Remove one.")
    LAST_READY = ("pod {subject} is the last ready pod of its workload", "Get another replica ready.")
    OVER_ALLOWANCE = (
        "it takes {need} evictions from {subject}, and a whole window allows {have}",
        "Raise the eviction limit.",
    )
    ALLOWANCE_SPENT = ("it takes {need} evictions from {subject}, and this window has {have} left", "")
    NO_ROOM = ("pod {subject} fits on no other node", "")
    RECEIVES = ("it is to take pod {subject}", "")
    REPLACEMENT = ("it was added for a replacement that is under way", "")
    NOT_EXAMINED = ("it has not been examined yet", "")
    UNNEEDED = ("it is unneeded, and may go once that has lasted {wait}", "")
    COOLDOWN = ("it is unneeded, but --{subject} holds removals for {wait}", "")
    QUEUED = ("it is unneeded, and waits for its turn under --{subject}", "")
    REHEARSED = ("it would be removed now, but this is a dry run", "")
    LEAVING = ("it is being removed ({subject})", "")

    # A node is not drained or replaced, or not yet.
    PREFERENCE = ("pod {subject} has room only on nodes that suit its preferences less", "Relax its preferences.")
    KEEPS_GPU_NODE = ("pod {subject} has room only on a GPU node, which it would keep from being removed", "")
    WINDOW_CLOSED = ("a drain may begin only in the disruption window ({subject})", "Wait for it, or widen it.")
    DISRUPTION_LIMIT = (
        "{subject} allows {have} node(s) to be disrupted at once",
        "Wait for its turn, or raise that limit.",
    )
    AWAITS_ROOM = ("it is drained once the new nodes of {subject} are ready", "")
    AWAITS_TAINTS = ("it is drained once all nodes that are due for replacement have their soft taint", "")
    CANNOT_SURGE = ("its replacement needs a new node first, and {subject} cannot surge", "Let that group grow.")
    ROLL_STOPPED = (
        "replacements in its group have stopped, because {subject}",
        "Repair the group's image or launch template. The roll then goes on by itself.",
    )
    REPLACEMENT_BACKED_OFF = ("replacements in its group are in back-off, after that of node {subject} failed", "")
    NOT_SETTLED = ("it is new, or a scale-down delay is running, so it is not consolidated yet", "")
    SMALL_SAVING = (
        "replacing it would save at most {have:.0%} of its price, and its evictions call for {need:.0%}",
        "Lower --consolidate-min-saving.",
    )
    NOTHING_CHEAPER = ("no cheaper nodes would hold its pods", "")
    CHEAPER_UNAVAILABLE = ("the cheaper group {subject} cannot grow now", "It is tried again once that group can grow.")
    PRICES_DIFFER = ("only one of its price and that of {subject} is stated", "Give both groups a price.")
    MOVED_RECENTLY = ("pod {subject} came from a recent drain, and is not moved again just to save money", "")

    # A Kueue quota is not set to its share.
    BAD_SHARE = ("{subject}, which is no percentage from 0% to 100%", "Give a value such as 60%.")
    BAD_BASIS = ("{subject}, which is neither maximum nor current", "Correct or remove that annotation.")
    OVERSHARED = ("the shares of {subject} add up to {have:.10g}%", "Lower the shares of the queues on those nodes.")
    REVERTED = (
        "somebody has undone our write {have} times, so the next one is put off",
        "Have your GitOps tool ignore nominalQuota and lendingLimit.",
    )
    NO_FLAVOR = ("ResourceFlavor {subject} does not exist", "Create it.")
    NOT_REPORTED = ("none of the flavor's nodes reports {subject}", "Declare it on the group.")
    UNREADABLE_CAPACITY = ("it would be zero, but {subject} cannot be read", "Correct what that group declares.")
    QUOTA_HELD = ("admitted workloads hold more than the share", "It follows them down as they end.")

    # A removal is given up.
    POD_ARRIVED = ("pod {subject} arrived on it", "")
    DRAIN_TIMED_OUT = ("pod {subject} did not leave in time", "")
    WRITE_FAILED = ("{subject}", "")


class Reason(Value, frozen=True):
    why: ReasonCode
    subject: str = ""
    need: float = 0
    have: float = 0
    until: float = 0
    """When the reason expires by itself, in Unix seconds. Zero if it does not."""
    detail: str = ""
    """Particulars that may name a workload, such as a volume or the cloud's own message. Public views omit them."""
    others: tuple["Reason", ...] = ()
    """Further obstacles that hold the same node or group, and that remain once this one is gone."""

    @property
    def obstacles(self) -> tuple["Reason", ...]:
        """This reason, followed by the others."""
        return (self, *self.others)

    @property
    def code(self) -> str:
        """A stable name, such as GroupAtMax."""
        return self.why.name.title().replace("_", "")

    @property
    def remedy(self) -> str:
        return str(self.why.value[1]).format(detail=self.detail or "its local volumes")

    def __str__(self) -> str:
        need: float | str = self.need
        have: float | str = self.have
        if self.why is ReasonCode.INSUFFICIENT:
            need, have = describe_amount(self.subject, self.need), describe_amount(self.subject, self.have)
        elif self.why is ReasonCode.UTILIZED:
            need, have = _distinct_percentages(self.need, self.have)
        text = str(self.why.value[0]).format(
            subject=self.subject, need=need, have=have, wait=format_duration(self.need)
        )
        return f"{text}: {self.detail[:_LONGEST_DETAIL]}" if self.detail else text


def _distinct_percentages(lower: float, higher: float) -> tuple[str, str]:
    """Two shares as percentages, with as many decimals as it takes to show that they differ."""
    low, high = (f"{round(100 * share, 2):g}%" for share in (lower, higher))
    if low == high:
        return low, f"just over {high}"
    is_clear_when_rounded = round(100 * higher) > 100 * lower + 0.5
    return low, f"{higher:.0%}" if is_clear_when_rounded else high
