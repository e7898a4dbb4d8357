"""The work of `nodetide cleanup`: finds what one installation left on a cluster's objects, and removes only that."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import click

from api.cli.live import ListSink, lease_spec, list_once, read_if_there
from autoscaler.actions.hints import deletion_cost_patch
from autoscaler.actions.node_updater import apply_taint_update
from autoscaler.client import configmap_lock
from autoscaler.client.api import JSON_PATCH, ApiClient, Json, resource_path
from autoscaler.client.configmap_lock import ConfigMapLock
from autoscaler.client.errors import RequestError, has_status
from autoscaler.client.limiter import Priority
from autoscaler.client.watch import Kind, Watch
from autoscaler.cluster import wire
from autoscaler.cluster.objects import read_node
from autoscaler.cluster.pods import read_pod
from autoscaler.model.groups import InstanceState
from autoscaler.model.nodes import (
    AVOID_TAINT,
    CANDIDATE_TAINT,
    CORDONED,
    DELETION_TAINT,
    MARKED_BY,
    REMOVING,
    UNNEEDED_SINCE,
    Node,
)
from autoscaler.model.plan import TaintUpdate
from autoscaler.model.pods import DELETION_COST, Pod
from autoscaler.planning.scaledown.deletion_costs import OUR_COSTS
from autoscaler.provider import Cleanable, Conflict, Provider, ProviderError
from autoscaler.settings import Settings
from autoscaler.state import format
from autoscaler.state.store import ASIDE

_ANNOTATION_OF = {DELETION_TAINT: REMOVING, CANDIDATE_TAINT: UNNEEDED_SINCE}
"""The Cluster Autoscaler uses the same taints. A taint is ours if its value equals that of our annotation."""
_LOOK_AT_LEASE_EVERY = 0.5


class Leftover(NamedTuple):
    name: str
    what: str
    remove: Callable[[], object]


class Leftovers:
    """The constructor only reads the cluster, and fills `found`. `remove` does the writing."""

    def __init__(self, client: ApiClient, provider: Provider, settings: Settings) -> None:
        self._client, self._provider, self._settings = client, provider, settings
        self._config_map_path = resource_path("v1", "configmaps", settings.namespace, settings.status_config_map_name)
        nodes, pods = ListSink[Node](), ListSink[Pod]()
        node_watch = Watch(client, Kind("nodes"), wire.Node, read_node, nodes)
        list_once(provider, [node_watch, Watch(client, Kind("pods"), wire.Pod, _pod_with_our_cost, pods)])
        # Delete marks go first: while a machine has one, its node must keep the taint that keeps pods off.
        self.found = [*self._of_provider(), *self._on_nodes(nodes), *self._on_pods(pods, nodes), *self._in_config_map()]

    def remove(self) -> dict[str, str]:
        """Returns the reason for each leftover that stays. Raises `click.ClickException` while a replica leads."""
        if not isinstance(self._provider, Cleanable):
            # The provider has nothing to clean, and must not mistake the open write gate for leadership.
            self._provider.close()
        self._refuse_while_led()
        self._refuse_while_locked()
        self._client.limiter.gate.open_until(math.inf)
        stayed = {}
        for leftover in self.found:
            try:
                leftover.remove()
            except (RequestError, ProviderError) as error:
                if not has_status(error, 404):
                    stayed[leftover.name] = str(error)
        return stayed

    def _refuse_while_led(self) -> None:
        """Raises if the Lease's holder renews it before it expires. Waiting for that avoids comparing clocks."""
        first, began = lease_spec(self._client, self._settings), time.monotonic()
        if not first.get("holderIdentity"):
            return
        duration = first.get("leaseDurationSeconds", 0)
        click.echo(f"The Lease has a holder. Waiting up to {duration} s to see whether it still runs...")
        while time.monotonic() - began < duration:
            time.sleep(_LOOK_AT_LEASE_EVERY)
            spec = lease_spec(self._client, self._settings)
            if not (holder := spec.get("holderIdentity")):
                continue
            if spec != first:
                raise click.ClickException(f"nothing was removed: {holder} runs and holds the Lease; stop it first")

    def _refuse_while_locked(self) -> None:
        """Raises if a service without leader election holds the ConfigMap lock and still answers a ping."""
        record = configmap_lock.record_in(read_if_there(self._client, self._config_map_path))
        if not (record and record.holder):
            return
        click.echo("A service without leader election has the lock. Asking whether it still runs...")
        settings, changed = self._settings, threading.Event()
        lock = ConfigMapLock(self._client, settings.namespace, settings.status_config_map_name, changed.set)
        lock.start()
        try:
            while not lock.leading:
                if obstacle := lock.obstacle():
                    raise click.ClickException(f"nothing was removed: {obstacle.subject}: {obstacle.message}")
                if lock.problem() and not lock.leading:
                    raise click.ClickException(f"nothing was removed: {lock.holder} runs; stop it first")
                changed.wait()
                changed.clear()
        finally:
            lock.stop()

    def _of_provider(self) -> Iterator[Leftover]:
        if isinstance(self._provider, Cleanable):
            for name in self._provider.leftovers():
                yield Leftover(name, "deletion mark", partial(self._provider.clean, name))

    def _on_nodes(self, nodes: ListSink[Node]) -> Iterator[Leftover]:
        for name, node in sorted(nodes.items.items()):
            if isinstance(node, Node) and node.annotations.get(MARKED_BY) == self._settings.instance:
                parts = [f"taint {one.key}" for one in node.taints if _is_ours(one.key, one.value, node.annotations)]
                if CORDONED in node.annotations:
                    parts.append("cordon")
                yield Leftover(f"Node/{name}", ", ".join([*parts, "annotations"]), partial(self._release, node))

    def _release(self, node: Node) -> None:
        for group in self._provider.groups():
            for one in group.instances:
                is_its = one.node_name == node.name or (node.provider_id and one.provider_id == node.provider_id)
                if is_its and one.state is InstanceState.DELETING:
                    raise Conflict("its machine is being deleted, so it must take no pods")

        def change(stored: Json) -> bool:
            annotations = stored["metadata"].get("annotations", {})
            if annotations.get(MARKED_BY) != self._settings.instance:
                return False
            taints = stored["spec"].get("taints", ())
            others = [one for one in taints if not _is_ours(one["key"], one.get("value"), annotations)]
            apply_taint_update(stored, TaintUpdate(node.name, node.uid), self._settings, time.time())
            stored["spec"]["taints"] = others
            return True

        self._client.edit(resource_path("v1", "nodes", name=node.name), Priority.ACTION, change)

    def _on_pods(self, pods: ListSink[Pod], nodes: ListSink[Node]) -> Iterator[Leftover]:
        """A deletion cost does not name its installation, so those on nodes that another one has marked stay."""
        instance = self._settings.instance
        for key, pod in sorted(pods.items.items()):
            if isinstance(pod, Pod):
                node = nodes.items.get(pod.node)
                if not isinstance(node, Node) or node.annotations.get(MARKED_BY, instance) == instance:
                    yield Leftover(f"Pod/{key}", "deletion cost", partial(self._remove_deletion_cost, pod))

    def _remove_deletion_cost(self, pod: Pod) -> None:
        """Fails if the cost has changed since the preview, so that a user's new value is never removed."""
        path = resource_path("v1", "pods", pod.namespace, pod.name)
        self._client.request("PATCH", path, Priority.ACTION, deletion_cost_patch(pod, None), content_type=JSON_PATCH)

    def _in_config_map(self) -> Iterator[Leftover]:
        """Our keys in the ConfigMap. The object stays: the Cluster Autoscaler shares it, and it may hold a pause."""
        found = read_if_there(self._client, self._config_map_path)
        keys = [key for key in (format.KEY, ASIDE) if key in found.get("data", {})]
        what = [f"key {', '.join(keys)}"] if keys else []
        if configmap_lock.ANNOTATION in found.get("metadata", {}).get("annotations", {}):
            what.append(f"annotation {configmap_lock.ANNOTATION}")

        def change(stored: Json) -> bool:
            removed = [stored.get("data", {}).pop(key, None) for key in keys]
            removed.append(stored["metadata"].get("annotations", {}).pop(configmap_lock.ANNOTATION, None))
            return any(value is not None for value in removed)

        if what:
            remove = partial(self._client.edit, self._config_map_path, Priority.ACTION, change)
            yield Leftover(f"ConfigMap/{self._settings.instance}", ", ".join(what), remove)


def _is_ours(key: str, value: str | None, annotations: Mapping[str, str]) -> bool:
    """For a taint of a node that this installation has marked."""
    return key == AVOID_TAINT or (key in _ANNOTATION_OF and annotations.get(_ANNOTATION_OF[key], "-") == value)


def _pod_with_our_cost(listed: wire.Pod) -> Pod | None:
    pod = read_pod(listed) if DELETION_COST in (listed.metadata.annotations or {}) else None
    return pod if pod and pod.deletion_cost is not None and pod.deletion_cost in OUR_COSTS else None
