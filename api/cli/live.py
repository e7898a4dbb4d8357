"""Shared by the commands that read a cluster once: the client, the provider, and one-line errors."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import click

from autoscaler.client.api import ApiClient, Json, resource_path
from autoscaler.client.errors import BadCredentials, RequestError, suppress_status
from autoscaler.client.lease import API_VERSION
from autoscaler.client.limiter import Priority
from autoscaler.client.watch import Unreadable, Watch
from autoscaler.model.health import Freshness
from autoscaler.plugins import load_provider
from autoscaler.provider import BadConfig, Provider, ProviderContext, ProviderError
from autoscaler.service import connect
from autoscaler.settings import Settings

T = TypeVar("T")

WATCH_FAILURE_TIMEOUT = 4.0
"""Seconds that a watch may keep failing. The service retries for ever, but a command has a user waiting."""


@contextmanager
def session(settings: Settings) -> Iterator[tuple[ApiClient, Provider]]:
    """A client and a started provider. No write is sent until the caller opens the limiter's gate."""
    if not settings.v:
        logging.disable(logging.WARNING)
    try:
        create = load_provider(settings.cloud_provider)
        client = connect(settings)
        client.limiter.gate.close()
        provider = create(ProviderContext(settings, client.limiter, client, lambda: None))
    except (BadConfig, BadCredentials) as error:
        raise click.UsageError(str(error)) from error
    provider.start()
    try:
        yield client, provider
    except (RequestError, ProviderError) as error:
        raise click.ClickException(str(error)) from error
    finally:
        provider.close()


def _await_current(freshness: Callable[[], Sequence[Freshness]]) -> None:
    last_well = time.monotonic()
    while behind := [cache for cache in freshness() if cache.error or not cache.synced]:
        error = next((cache.error for cache in behind if cache.error), "")
        if not error:
            last_well = time.monotonic()
        elif time.monotonic() - last_well > WATCH_FAILURE_TIMEOUT:
            raise click.ClickException(error)
        time.sleep(0.02)


def read_if_there(client: ApiClient, path: str) -> Json:
    """The object at this path, or an empty dictionary if it does not exist."""
    with suppress_status(404):
        return client.get(path, Priority.ACTION, Json)
    return {}


def lease_spec(client: ApiClient, settings: Settings) -> Json:
    path = resource_path(API_VERSION, "leases", settings.namespace, settings.leader_elect_resource_name)
    spec: Json = read_if_there(client, path).get("spec", {})
    return spec


class ListSink(Generic[T]):
    """A watch sink that keeps the list and ignores later events."""

    def __init__(self) -> None:
        self.items: dict[str, T | Unreadable] = {}

    def replace(self, items: dict[str, T | Unreadable]) -> None:
        self.items = items

    def upsert(self, key: str, item: T | Unreadable | None) -> None:
        pass


def list_once(provider: Provider, watches: Sequence[Watch[Any, Any]]) -> None:
    """Runs the watches until each has listed its kind and the provider has listed its groups."""
    for watch in watches:
        watch.start()
    try:
        _await_current(lambda: [*provider.freshness(), *(watch.freshness() for watch in watches)])
    finally:
        for watch in watches:
            watch.stop()
