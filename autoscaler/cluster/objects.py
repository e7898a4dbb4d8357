"""Converts nodes, controllers and PodDisruptionBudgets to the model."""

import sys

from autoscaler.cluster import wire
from autoscaler.cluster.annotations import relevant
from autoscaler.cluster.pods import controller_of
from autoscaler.cluster.selectors import label_selector
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Owner
from autoscaler.model.units import parse_resources
from autoscaler.model.workloads import Controller, DisruptionBudget

_UNFIT_TAINTS = {f"node.kubernetes.io/{key}" for key in ("not-ready", "disk-pressure", "network-unavailable")}
_NOTICE_CONDITIONS = {"PreemptionScheduled", "PreemptScheduled", "TerminateScheduled"}
"""AKS announces the end of a machine with these. Its VMEventScheduled is left out, as it also covers a brief freeze."""


def read_node(node: wire.Node) -> Node:
    meta, taints = node.metadata, node.spec.taints or ()
    holds = {condition.type for condition in node.status.conditions or () if condition.status == "True"}
    unfit = bool(holds & {"DiskPressure", "NetworkUnavailable"}) or any(one.key in _UNFIT_TAINTS for one in taints)
    return Node(
        name=meta.name,
        capacity=parse_resources(node.status.capacity or {}),
        allocatable=parse_resources(node.status.allocatable or {}),
        # Only keys are interned. Values may name the node, and Python 3.12 never frees an interned string.
        labels={sys.intern(key): value for key, value in (meta.labels or {}).items()},
        taints=taints,
        annotations=relevant(meta.annotations),
        uid=meta.uid,
        provider_id=node.spec.provider_id,
        created=wire.seconds(meta.creation_timestamp),
        ready="Ready" in holds and not unfit,
        cordoned=node.spec.unschedulable,
        deleting=meta.deletion_timestamp is not None,
        suspended="Suspended" in holds,
        notice=min(holds & _NOTICE_CONDITIONS, default=""),
    )


def read_controller(kind: str, controller: wire.Controller) -> Controller:
    meta = controller.metadata
    owner, parent = Owner(kind, meta.namespace, meta.name, meta.uid), controller_of(meta)
    # The ReplicaSets of one Deployment, or of a similar controller, are one workload.
    return Controller(owner, str(parent if parent and kind == "ReplicaSet" else owner), controller.spec.replicas)


def read_budget(budget: wire.Budget) -> DisruptionBudget:
    meta, status = budget.metadata, budget.status
    allowed = status.disruptions_allowed if status.observed_generation >= meta.generation else 0
    return DisruptionBudget(meta.namespace, meta.name, label_selector(budget.spec.selector), allowed)
