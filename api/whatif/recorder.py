"""Watches a live cluster and appends its changes in demand to a recording. It only reads."""

import dataclasses
import hashlib
import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import msgspec
from msgspec.structs import replace

from api.cli.live import session
from api.whatif import manifests, recording, saved
from api.whatif.capture import take_snapshot
from api.whatif.recording import Entry
from autoscaler import clock
from autoscaler.client.api import ApiClient
from autoscaler.client.watch import Kind, Unreadable, Watch
from autoscaler.cluster import wire
from autoscaler.cluster.kinds import sources
from autoscaler.cluster.observer import kind_of
from autoscaler.cluster.pods import controller_of, read_pod
from autoscaler.settings import Settings

HEARTBEAT = 60.0
"""Seconds between entries in a quiet cluster, which is the most that a crash takes off the recorded span."""
_DEPLOYMENTS = Kind("deployments", "apps", optional=True)


class Recorded(NamedTuple):
    text: bytes
    template: bytes = b""
    """A digest of the whole pod template. It tells a rollout from a change in size, and is never written."""


class _TemplateSpec(msgspec.Struct):
    template: Any = None


class _WithTemplate(msgspec.Struct):
    spec: _TemplateSpec = msgspec.field(default_factory=_TemplateSpec)


class ChangeSink:
    """The sink of one kind's watch. It sends an entry only if the recorded part of an object has changed."""

    def __init__(self, kind: str, send: Callable[[Entry], None], warn: Callable[[str], None]) -> None:
        self._kind, self._send, self._warn = kind, send, warn
        self._known: dict[str, Recorded] = {}

    def replace(self, items: dict[str, Recorded | Unreadable]) -> None:
        for key, item in items.items():
            self.upsert(key, item)
        self._known = {key: known for key, known in self._known.items() if key in items}
        self._send(Entry(_now(), self._kind, only=tuple(items)))

    def upsert(self, key: str, item: Recorded | Unreadable | None) -> None:
        known = self._known.get(key)
        if isinstance(item, Unreadable):
            self._warn(f"{self._kind} {key} cannot be read, and is left out: {item.error}")
        elif item is None:
            if self._known.pop(key, None):
                self._send(Entry(_now(), self._kind, key))
        elif item != known:
            self._known[key] = item
            is_rollout = known is not None and known.template != item.template
            self._send(Entry(_now(), self._kind, key, msgspec.Raw(item.text), is_rollout))


def record(
    settings: Settings, output: BinaryIO, duration: float, stop: threading.Event, tell: Callable[[str], None]
) -> int:
    """Runs for `duration` seconds or until `stop` is set. Returns the number of changes."""
    settings = dataclasses.replace(settings, dry_run=True)
    with session(settings) as (client, provider):
        head, items = take_snapshot(client, provider, settings)
    snapshot = msgspec.Raw(saved.encode(head, items))
    # An earlier run may have been cut short in the middle of a line.
    output.write(b"\n" if output.seekable() and output.tell() else b"")
    output.write(recording.encode_line(recording.Header(recording.KIND, recording.VERSION, snapshot)))
    for problem in head.problems:
        tell(f"{problem.subject}: {problem.message}")
    tell(f"Saved {len(head.groups)} group(s) and {len(items)} object(s). Recording changes.")
    entries: queue.SimpleQueue[Entry] = queue.SimpleQueue()
    watches = _start_watches(client, settings, entries.put, tell, stop)
    changes, written_at, error = 0, clock.now(), ""
    try:
        while not stop.is_set() and clock.now() < head.taken_at + duration:
            output.flush()
            stop.wait(0.2)
            while not entries.empty():
                output.write(recording.encode_line(entry := entries.get()))
                changes, written_at = changes + bool(entry.key), entry.at
            if clock.now() > written_at + HEARTBEAT:
                entries.put(Entry(_now()))
            before, error = error, next(filter(None, (watch.freshness().error for watch in watches)), "")
            if bool(error) != bool(before):
                tell(f"Changes are being missed: {error}" if error else "Recording changes again.")
    finally:
        for watch in watches:
            watch.stop()
    output.write(recording.encode_line(Entry(_now())))
    return changes


def _start_watches(
    client: ApiClient,
    settings: Settings,
    send: Callable[[Entry], None],
    tell: Callable[[str], None],
    stop: threading.Event,
) -> list[Watch[Any, Any]]:
    def start(name: str, kind: Kind, wire_type: type[Any], convert: Callable[[Any], Any]) -> Watch[Any, Any]:
        watch: Watch[Any, Any] = Watch(client, kind, wire_type, convert, ChangeSink(name, send, tell))
        watch.start()
        return watch

    deployments = start("Deployment", _DEPLOYMENTS, msgspec.Raw, partial(_workload, "Deployment", False))
    while not deployments.freshness().synced and not stop.wait(0.02):
        pass
    if deployments.absent:
        tell("Deployments cannot be read, so their ReplicaSets are recorded, with rollouts at the pace that they had.")
    watches = [deployments]
    for source in sources(settings):
        name, kind = source.kind, kind_of(source, settings)
        if name == "Pod":
            watches.append(start(name, kind, wire.Pod, _pod))
        elif name == "PodDisruptionBudget":
            watches.append(start(name, kind, manifests.Budget, partial(_slim, name)))
        elif name in recording.PLAIN_KINDS:
            watches.append(start(name, kind, source.wire, partial(_passed_on, name, source.read)))
        elif name in recording.SIMULATED_OWNERS:
            watches.append(start(name, kind, msgspec.Raw, partial(_workload, name, not deployments.absent)))
    return watches


def _pod(pod: wire.Pod) -> Recorded | None:
    """Where and how a pod runs is the result of a simulation, so only what it asks for is kept."""
    model = read_pod(pod)
    if not model or not recording.is_recorded(model):
        return None
    return _slim("Pod", wire.Pod(pod.metadata, replace(pod.spec, node_name="")))


def _workload(kind: str, has_deployments: bool, raw: msgspec.Raw) -> Recorded | None:
    workload = msgspec.json.decode(raw, type=manifests.Workload)
    owner = controller_of(workload.metadata)
    if has_deployments and owner and owner.kind == "Deployment":
        return None
    template = msgspec.json.encode(msgspec.json.decode(raw, type=_WithTemplate).spec.template, order="sorted")
    text = _slim(kind, manifests.Workload(workload.metadata, workload.spec)).text
    return Recorded(text, hashlib.sha256(template).digest())


def _passed_on(kind: str, read: Callable[[Any], Any], obj: Any) -> Recorded | None:
    return None if read(obj) is None else _slim(kind, obj)


def _slim(kind: str, obj: Any) -> Recorded:
    metadata = replace(obj.metadata, generation=0, creation_timestamp=None, deletion_timestamp=None)
    return Recorded(saved.encode_item(kind, "", replace(obj, metadata=metadata)))


def _now() -> float:
    return round(clock.now(), 2)
