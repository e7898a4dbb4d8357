"""The Cluster Autoscaler's `aws_request_duration_seconds`, with the same buckets and label values."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from botocore.exceptions import BotoCoreError, ClientError
from prometheus_client import CollectorRegistry, Histogram

from providers.aws.errors import code_of

_BUCKETS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 2, 5, 10, 20, 30, 60)
_UPSTREAM_NAMES = {"DescribeAutoScalingGroups": "DescribeAutoScalingGroupsPages"}


@cache
def request_durations(registry: CollectorRegistry) -> Histogram:
    """Cached, because a registry takes each name only once."""
    return Histogram(
        "cluster_autoscaler_aws_request_duration_seconds",
        "Time that a call to AWS took, by operation and outcome.",
        ("endpoint", "status"),
        registry=registry,
        buckets=_BUCKETS,
    )


@contextmanager
def timed(durations: Histogram, operation: str) -> Iterator[None]:
    """A call that the limiter turned away was never sent, and is not recorded."""
    began = time.monotonic()

    def record(status: str) -> None:
        durations.labels(_UPSTREAM_NAMES.get(operation, operation), status).observe(time.monotonic() - began)

    try:
        yield
    except ClientError as error:
        record(code_of(error) or "error")
        raise
    except BotoCoreError:
        record("error")
        raise
    record("success")
