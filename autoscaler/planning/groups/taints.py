"""Tells a node's permanent taints, which belong in its group's template, from startup and status taints."""

from autoscaler.model.nodes import DELETION_TAINT, UPSTREAM, Taint
from autoscaler.planning.groups.notices import is_notice
from autoscaler.settings import Settings

_STARTUP_PREFIXES = (f"startup-taint.{UPSTREAM}", f"ignore-taint.{UPSTREAM}")
_STARTUP_KEYS = (
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "ebs.csi.aws.com/agent-not-ready",
    "efs.csi.aws.com/agent-not-ready",
)
_STATUS_PREFIXES = (
    f"status-taint.{UPSTREAM}",
    "node.cloudprovider.kubernetes.io/",
    "aws-node-termination-handler/",
    "aks-node-termination-handler/",
)
_CONDITIONS = (
    "not-ready",
    "unreachable",
    "unschedulable",
    "out-of-service",
    "memory-pressure",
    "disk-pressure",
    "pid-pressure",
    "network-unavailable",
)
"""Listed by name, because operators also put permanent taints under node.kubernetes.io/, such as lifecycle."""
_STATUS_KEYS = (
    DELETION_TAINT,
    "NodeWithImpairedVolumes",
    *(f"node.kubernetes.io/{name}" for name in _CONDITIONS),
)


def is_startup(taint: Taint, settings: Settings) -> bool:
    return (
        taint.key in _STARTUP_KEYS
        or taint.key in settings.startup_taint
        or taint.key.startswith(_STARTUP_PREFIXES + settings.startup_taint_prefix)
    )


def lasting(taints: tuple[Taint, ...], settings: Settings) -> tuple[Taint, ...]:
    """The taints that would keep pods off a new node permanently."""
    return tuple(
        taint
        for taint in taints
        if taint.effect != "PreferNoSchedule"
        and taint.key not in _STATUS_KEYS + settings.status_taint
        and not taint.key.startswith(_STATUS_PREFIXES)
        and not is_startup(taint, settings)
        and not is_notice(taint, settings)
    )
