"""Tells a launch that has failed from one that is still under way, by the status of a Machine, MachineSet or pool.

Cluster API's contract says nothing about reasons, and a healthy boot is "not ready" too. The names below are those that
Cluster API and its AWS, Azure and vSphere providers use. Other failures are caught by --max-node-provision-time.
"""

import re

from autoscaler.model.groups import Failure
from providers.clusterapi import wire

_LONGEST_MESSAGE = 300
_UNNAMED = "ProvisioningFailed"

_SOLD_OUT = re.compile(
    r"insufficient\s*(instance|host|disk)?\s*(capacity|resources|memory|space)|out\s*of\s*(stock|capacity)"
    r"|quota\s*exceeded|resource_?(pool_?)?exhausted|allocationfailed|skunotavailable",
    re.IGNORECASE,
)
_ONLY_WAITS = re.compile(
    # Preflight checks that hold every MachineSet during an upgrade of the control plane.
    r'"ControlPlaneIsStable"|"ControlPlaneVersionSkew"'
    # The cloud's rate limit.
    r"|RequestLimitExceeded|Throttling|TooManyRequests"
)
_RETRIED_REASONS = {
    "InternalError",  # A controller could not read an object.
    # vSphere tries these again.
    "CloningFailed",
    "PoweringOnFailed",
    "VMCreationFailed",
    # These are reported as errors, but the machine exists and goes on booting.
    "TagsAttachmentFailed",
    "SecurityGroupsSyncFailed",
    "ELBAttachFailed",
}
_NAMES_A_FAILURE = re.compile(r"Failed|Failure|Error|Insufficient|Quota|Exhausted|Invalid")


def launch_failure(status: wire.ObjectStatus, condition_type: str) -> Failure | None:
    reports = [report for report in (status, status.deprecated.v1beta1, status.v1beta2) if report]
    for report in reports:
        if report.failure_message or report.failure_reason:
            return Failure(report.failure_reason or _UNNAMED, report.failure_message[:_LONGEST_MESSAGE])
    unmet = [
        condition
        for report in reports
        for condition in report.conditions
        if condition.type == condition_type and condition.status == "False"
    ]
    # A condition is reported in both the old and the new style, and only the old one has a severity.
    severities = {condition.reason: condition.severity for condition in unmet if condition.severity}
    for condition in unmet:
        if _has_failed(condition, severities.get(condition.reason, "")):
            return Failure(condition.reason or _UNNAMED, condition.message[:_LONGEST_MESSAGE])
    return None


def _has_failed(condition: wire.Condition, severity: str) -> bool:
    # Infrastructure providers retry a launch that is out of stock, but trying another node group is quicker.
    if _SOLD_OUT.search(f"{condition.reason}: {condition.message}"):
        return True
    if condition.reason in _RETRIED_REASONS or _ONLY_WAITS.search(condition.message):
        return False
    if severity:
        return severity == "Error"
    return bool(_NAMES_A_FAILURE.search(condition.reason))
