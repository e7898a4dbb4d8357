"""The client for every call to AWS. Each request goes through the limiter and is timed."""

import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, Literal
from urllib.parse import urlsplit

import boto3
import botocore.session
import tenacity
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError
from prometheus_client import CollectorRegistry, Histogram

from autoscaler.client.api import retry_wait
from autoscaler.client.errors import NotSent
from autoscaler.client.limiter import Limiter, Priority
from autoscaler.client.usage import NO_ANSWER
from autoscaler.provider import BadConfig, Unavailable
from providers.aws.endpoints import Endpoint
from providers.aws.errors import NoAnswer, code_of, is_transient, to_provider_error
from providers.aws.transport import request_priority, send_through

Service = Literal["autoscaling", "ec2", "eks", "pricing"]
Reply = Mapping[str, Any]

ATTEMPTS = 3
_BUCKETS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 2, 5, 10, 20, 30, 60)
_PRICE_LIST_REGIONS = {"cn-": "cn-northwest-1", "eu-": "eu-central-1", "ap-": "ap-south-1", "": "us-east-1"}
_UPSTREAM_NAMES = {"DescribeAutoScalingGroups": "DescribeAutoScalingGroupsPages"}


class AwsClient:
    """A thread-safe client whose calls raise `ProviderError`. Creating it sends no request."""

    def __init__(self, limiter: Limiter, endpoints: Mapping[tuple[str, str], Endpoint]) -> None:
        self._limiter, self._endpoints = limiter, endpoints
        core = botocore.session.Session()
        try:
            # botocore itself reads only AWS_DEFAULT_REGION.
            self.region: str = os.environ.get("AWS_REGION") or core.get_config_variable("region")
            if not self.region:
                raise BadConfig("aws needs a region: set AWS_REGION")
            self._session = boto3.Session(botocore_session=core, region_name=self.region)
            core.set_default_client_config(Config(retries={"total_max_attempts": 1}, user_agent_extra="nodetide"))
            send_through(limiter, core)
        except BotoCoreError as error:
            raise BadConfig(f"aws: {error}") from error
        self._durations = _request_durations(limiter.registry)
        self._clients: dict[Service, Any] = {}
        self._clients_lock = threading.Lock()
        self._closed = False

    @property
    def is_rate_limited(self) -> bool:
        return self._limiter.qps > 0 or (self._limiter.provider_qps or 0) > 0

    def read(self, service: Service, call: str, priority: Priority = Priority.REFRESH, **arguments: Any) -> Reply:
        def note_retry(_: tenacity.RetryCallState) -> None:
            self._limiter.usage.retried(urlsplit(self._clients[service].meta.endpoint_url).netloc, "POST", NO_ANSWER)

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: service in self._clients and is_transient(error.__cause__)),
            wait=retry_wait(0.5),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            before_sleep=note_retry,
            reraise=True,
        )(self._call, service, call, priority, arguments)

    def pages(
        self, service: Service, call: str, priority: Priority = Priority.REFRESH, **arguments: Any
    ) -> Iterator[Reply]:
        """Each page of a read. Unlike boto3's paginators, this retries a throttled page and keeps the earlier ones."""
        while True:
            yield (page := self.read(service, call, priority, **arguments))
            if not page.get("NextToken"):
                return
            if page["NextToken"] == arguments.get("NextToken"):
                raise Unavailable(f"{call} returned the same page twice")
            arguments["NextToken"] = page["NextToken"]

    def write(self, call: str, priority: Priority, **arguments: Any) -> None:
        """Sends a write once. AWS's writes are not idempotent, so the caller must read the group before a retry."""
        self._call("autoscaling", call, priority, arguments)

    def close(self) -> None:
        self._closed = True

    def _call(self, service: Service, call: str, priority: Priority, arguments: Mapping[str, Any]) -> Reply:
        self._expect_open()
        request_priority.set(priority)
        try:
            client = self._client(service)
            # Making a client can take seconds, and nothing may be sent once the provider has been closed.
            self._expect_open()
            with _timed(self._durations, client.meta.method_to_api_mapping[call]):
                reply: Reply = getattr(client, call)(**arguments)
            return reply
        except ClientError as error:
            raise to_provider_error(error, service, call) from error
        except (ConnectionError, HTTPClientError) as error:
            raise NoAnswer(str(error)) from error
        except (BotoCoreError, NotSent) as error:
            raise Unavailable(str(error)) from error

    def _expect_open(self) -> None:
        if self._closed:
            raise Unavailable("the provider is closed")

    def _client(self, service: Service) -> Any:
        with self._clients_lock:
            if service not in self._clients:
                # A client that is made without credentials never looks for them again.
                if self._session.get_credentials() is None:
                    raise Unavailable("no AWS credentials were found; does the service account have a role?")
                endpoint = self._endpoints.get((service, self.region))
                self._clients[service] = self._session.client(
                    service,
                    region_name=endpoint.signing_region if endpoint else self._region_of(service),
                    endpoint_url=endpoint.url if endpoint else None,
                )
            return self._clients[service]

    def _region_of(self, service: Service) -> str:
        """The price list covers every region, but is served only from a few in each partition."""
        if service != "pricing":
            return self.region
        return next(region for prefix, region in _PRICE_LIST_REGIONS.items() if self.region.startswith(prefix))


def replied_at(reply: Reply) -> datetime:
    return parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])


@cache
def _request_durations(registry: CollectorRegistry) -> Histogram:
    """The Cluster Autoscaler's metric, with its buckets and labels. Cached, as a registry takes a name only once."""
    return Histogram(
        "cluster_autoscaler_aws_request_duration_seconds",
        "Time that a call to AWS took, by operation and outcome.",
        ("endpoint", "status"),
        registry=registry,
        buckets=_BUCKETS,
    )


@contextmanager
def _timed(durations: Histogram, operation: str) -> Iterator[None]:
    """Records a call's duration and outcome. A call that the limiter rejected was never sent, and is not recorded."""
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
