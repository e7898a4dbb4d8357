"""The one way to AWS. Each request pays the limiter, and errors leave here sorted by remedy."""

import os
import threading
from collections.abc import Iterator, Mapping
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal
from urllib.parse import urlsplit

import boto3
import botocore.session
import tenacity
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError

from autoscaler.client.errors import NotSent
from autoscaler.client.limiter import Limiter, Priority
from autoscaler.client.usage import NO_ANSWER
from autoscaler.provider import BadConfig, Unavailable
from providers.aws.endpoints import Endpoint
from providers.aws.errors import NoAnswer, is_transient, to_provider_error
from providers.aws.request_metrics import request_durations, timed
from providers.aws.transport import request_priority, send_through

Service = Literal["autoscaling", "ec2", "eks"]
Reply = Mapping[str, Any]

ATTEMPTS = 3


class AwsClient:
    """Thread-safe. Making one sends nothing. Calls raise `ProviderError`."""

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
        self._durations = request_durations(limiter.registry)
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
            wait=tenacity.wait_random_exponential(multiplier=0.5, max=4),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            before_sleep=note_retry,
            reraise=True,
        )(self._call, service, call, priority, arguments)

    def pages(
        self, service: Service, call: str, priority: Priority = Priority.REFRESH, **arguments: Any
    ) -> Iterator[Reply]:
        """Unlike boto3's paginators, it repeats a throttled page and keeps the ones before it."""
        while True:
            yield (page := self.read(service, call, priority, **arguments))
            if not page.get("NextToken"):
                return
            if page["NextToken"] == arguments.get("NextToken"):
                raise Unavailable(f"{call} returned the same page twice")
            arguments["NextToken"] = page["NextToken"]

    def write(self, call: str, priority: Priority, **arguments: Any) -> None:
        """One attempt. No write has a precondition or a token, so only a fresh read may lead to another."""
        self._call("autoscaling", call, priority, arguments)

    def close(self) -> None:
        self._closed = True

    def _call(self, service: Service, call: str, priority: Priority, arguments: Mapping[str, Any]) -> Reply:
        if self._closed:
            raise Unavailable("the provider is closed")
        request_priority.set(priority)
        try:
            client = self._client(service)
            with timed(self._durations, client.meta.method_to_api_mapping[call]):
                reply: Reply = getattr(client, call)(**arguments)
            return reply
        except ClientError as error:
            raise to_provider_error(error, service, call) from error
        except (ConnectionError, HTTPClientError) as error:
            raise NoAnswer(str(error)) from error
        except (BotoCoreError, NotSent) as error:
            raise Unavailable(str(error)) from error

    def _client(self, service: Service) -> Any:
        with self._clients_lock:
            if service not in self._clients:
                # A client that is made without credentials never looks for them again.
                if self._session.get_credentials() is None:
                    raise Unavailable("no AWS credentials were found; does the service account have a role?")
                endpoint = self._endpoints.get((service, self.region))
                self._clients[service] = self._session.client(
                    service,
                    region_name=endpoint.signing_region if endpoint else self.region,
                    endpoint_url=endpoint.url if endpoint else None,
                )
            return self._clients[service]


def replied_at(reply: Reply) -> datetime:
    return parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])
