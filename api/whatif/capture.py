"""Reads a live cluster into a snapshot, with the same kinds and watches as the service."""

import dataclasses
from functools import partial
from typing import Any

from api.cli.live import ListSink, lease_spec, list_once, session
from api.whatif import saved
from autoscaler import clock
from autoscaler.client.api import ApiClient
from autoscaler.client.errors import suppress_status
from autoscaler.client.watch import Unreadable, Watch
from autoscaler.cluster.kinds import Source, sources
from autoscaler.cluster.observer import kind_of
from autoscaler.cluster.unreadable import node_of
from autoscaler.provider import Provider
from autoscaler.settings import Settings
from autoscaler.state.format import StoredState
from autoscaler.state.store import Store


def capture(settings: Settings) -> tuple[saved.SnapshotHeader, list[bytes]]:
    settings = dataclasses.replace(settings, dry_run=True)
    with session(settings) as (client, provider):
        return take_snapshot(client, provider, settings)


def take_snapshot(
    client: ApiClient, provider: Provider, settings: Settings
) -> tuple[saved.SnapshotHeader, list[bytes]]:
    found = {source: ListSink[Any]() for source in sources(settings)}
    watches = [
        Watch(client, kind_of(source, settings), source.wire, partial(_if_it_matters, source), collection)
        for source, collection in found.items()
    ]
    list_once(provider, watches)
    groups, taken_at = tuple(provider.groups()), clock.now()
    refused = (watch.problem() for source, watch in zip(found, watches, strict=True) if not source.quiet)
    problems = (*filter(None, refused), *provider.problems())
    store = Store(client, settings, clock.now)
    state = StoredState.of(store.load(), store.eviction_records)
    leader = _leader_pod(client, settings)

    items, unreadable = [], []
    for (source, collection), watch in zip(found.items(), watches, strict=True):
        for item in collection.items.values():
            if isinstance(item, Unreadable):
                unreadable.append(
                    saved.UnreadableObject(source.kind, item.namespace, item.name, node_of(source.kind, item.raw))
                )
            else:
                items.append(saved.encode_item(source.kind, watch.api_version, item))
    place = settings.namespace, settings.status_config_map_name
    head = saved.SnapshotHeader(
        saved.KIND, saved.VERSION, taken_at, *place, leader, groups, state, problems, tuple(unreadable)
    )
    return head, items


def _if_it_matters(source: Source, obj: Any) -> Any:
    return None if source.read(obj) is None else obj


def _leader_pod(client: ApiClient, settings: Settings) -> str:
    """The leader's pod, whose node is never drained. The Lease holder's identity begins with the pod's name."""
    with suppress_status(403):
        if holder := lease_spec(client, settings).get("holderIdentity"):
            return f"{settings.namespace}/{holder.partition('_')[0]}"
    return ""
