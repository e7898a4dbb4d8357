"""Start-up validation of flag values that parse but are out of range, or contradict another flag."""

import math
import re
from collections.abc import Iterator
from typing import Any

from autoscaler.client.lease_times import LeaseTimes, qps_too_low
from autoscaler.settings import FLAGS, Flag, Settings, ValueType

_Rule = tuple[str, bool, str]
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_ADDRESS = r"(?:\[[0-9A-Fa-f:.]+(?:%[\w.-]+)?\]|[\w.-]*):([0-9]{1,5})"


def find_fault(settings: Settings) -> tuple[str, str] | None:
    """The first field that is out of range or contradicts another, and the rule that it breaks."""
    for name, flag in FLAGS.items():
        if (value := getattr(settings, name)) is not None and (fault := _range_fault(flag, value)):
            return name, fault
    rules = (*_name_rules(settings), *_combination_rules(settings), *_lease_rules(settings))
    return next(((name, rule) for name, holds, rule in rules if not holds), None)


def _range_fault(flag: Flag, value: Any) -> str | None:
    if isinstance(value, float) and not math.isfinite(value):
        return "must be a finite number"
    if flag.positive and value <= 0:
        return "must be more than 0"
    match flag.kind:
        case ValueType.COUNT | ValueType.DURATION if value < 0:
            return "must not be negative"
        case ValueType.SHARE if not 0 <= value <= 1:
            return "must be from 0 to 1"
        case ValueType.REPEATED if not all(value):
            return "must not be empty"
        case ValueType.BOUNDS if not 0 <= value[0] <= value[1]:
            return "needs 0 <= MIN <= MAX"
        case ValueType.TYPED_BOUNDS if not all(name and 0 <= least <= most for name, least, most in value):
            return "needs a TYPE, and 0 <= MIN <= MAX"
        case ValueType.STAGES if any(seconds < 0 for _, seconds in value):
            return "must not have negative seconds"
        case ValueType.STAGES | ValueType.TYPED_BOUNDS if len({entry[0] for entry in value}) < len(value):
            return f"names a {'priority' if flag.kind is ValueType.STAGES else 'type'} twice"
        case ValueType.CHAIN if not value or not set(value) <= set(flag.choices):
            return f"must be one or more of {', '.join(flag.choices)}"
        case ValueType.CHAIN if len(set(value)) < len(value):
            return "names an expander twice"
        case ValueType.CHAIN if "random" in value[:-1]:
            return "may have random only last, since it leaves no tie to break"
        case ValueType.TEXT if flag.choices and value not in flag.choices:
            return f"must be {' or '.join(flag.choices)}"
    return None


def _name_rules(s: Settings) -> Iterator[_Rule]:
    address = re.fullmatch(_ADDRESS, s.address, re.ASCII)
    yield "address", bool(address and int(address[1]) <= 65535), "must be like :8085, 127.0.0.1:8085 or [::1]:8085"
    yield "cloud_provider", bool(s.cloud_provider), "must not be empty"
    yield "namespace", len(s.namespace) <= 63 and bool(re.fullmatch(_LABEL, s.namespace)), "is not a namespace name"
    for name in ("status_config_map_name", "leader_elect_resource_name"):
        text = getattr(s, name)
        yield name, len(text) <= 253 and bool(re.fullmatch(rf"{_LABEL}(?:\.{_LABEL})*", text)), "is not an object name"


def _combination_rules(s: Settings) -> Iterator[_Rule]:
    yield "kube_api_burst", s.kube_api_qps <= 0 or s.kube_api_burst >= 1, "must be at least 1 with a positive qps"
    if s.cluster_api_burst is not None:
        yield "cluster_api_burst", s.cluster_api_qps is not None, "needs --cluster-api-qps"
        limited = (s.cluster_api_qps or 0) > 0
        yield "cluster_api_burst", not limited or s.cluster_api_burst >= 1, "must be at least 1 with a positive qps"
    yield "max_total_unready_percentage", 0 <= s.max_total_unready_percentage <= 100, "must be from 0 to 100"
    yield "balancing_label", not (s.balancing_label and s.balancing_ignore_label), "excludes --balancing-ignore-label"
    usual_grace = s.max_graceful_termination_sec == Settings.max_graceful_termination_sec
    yield "drain_priority_config", usual_grace or not s.drain_priority_config, "excludes --max-graceful-termination-sec"


def _lease_rules(s: Settings) -> Iterator[_Rule]:
    """Rules for leader election. Lease requests do not count against --cluster-api-qps, so that has no minimum."""
    if not (times := LeaseTimes.of(s)):
        return
    deadline, retry = times.renew_deadline, times.retry_period
    yield "leader_elect_renew_deadline", deadline < times.duration, "must be shorter than --leader-elect-lease-duration"
    yield "leader_elect_retry_period", retry < deadline, "must be shorter than --leader-elect-renew-deadline"
    if retry < deadline:
        floor = math.ceil(times.lowest_qps() * 100) / 100
        rule = f"is too low to keep the Lease: it must be at least {floor:g}"
        yield "kube_api_qps", not qps_too_low(s.kube_api_qps, times), rule
