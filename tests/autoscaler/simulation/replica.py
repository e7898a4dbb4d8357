"""The service on one thread: its planner, executor, store and Cluster API provider, with watches fed by hand."""

import contextlib
from types import SimpleNamespace

import msgspec

from autoscaler.actions.executor import Executor
from autoscaler.client.errors import RequestError
from autoscaler.client.limiter import Priority
from autoscaler.client.watch import Kind
from autoscaler.cluster.kinds import sources
from autoscaler.cluster.state import ClusterState
from autoscaler.model.health import Freshness
from autoscaler.model.plan import Plan
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.planner import plan
from autoscaler.state.store import Store
from providers.clusterapi.cache import CapiCache
from providers.clusterapi.objects import Key, reader
from providers.clusterapi.provider import ClusterApi
from providers.clusterapi.scope import DiscoveryFilter, Scope
from tests.autoscaler.simulation.controllers import CLUSTER

SCOPE = Scope((DiscoveryFilter(cluster=CLUSTER),))
WATCHED = ("Pod", "Node", "ReplicaSet", "ConfigMap", "Machine", "MachineSet", "MachineDeployment")


class FedCache(CapiCache):
    def __init__(self, server, client, pass_time):
        super().__init__(client, client, SCOPE, lambda: None)
        self._server, self._pass_time = server, pass_time

    def wait_for(self, condition, seconds):
        deadline = self._server.now + seconds
        while not condition() and self._server.now < deadline:
            self._pass_time()
        return condition()

    def _watch(self, kind, namespace):
        fresh = Freshness(kind, synced=True)
        return SimpleNamespace(
            kind=Kind(kind),
            api_version="capi/v1beta2",
            absent=False,
            freshness=lambda: fresh,
            problem=lambda: None,
            stop=lambda: None,
        )


class Queue(list):
    """In place of a pool of threads. Whoever holds it runs the tasks, in any order."""

    def submit(self, task, *arguments):
        self.append(lambda: task(*arguments))

    def shutdown(self, **_):
        """Its tasks count as begun, so none is cancelled."""


class Replica:
    """Making one lists everything and reads the stored state, which may raise."""

    def __init__(self, server, client, settings, pass_time):
        def clock():
            return server.now

        self._server, self._settings = server, settings
        self._sources, self._state = {source.kind: source for source in sources(settings)}, ClusterState()
        self._cache = FedCache(server, client, pass_time)
        self.provider = ClusterApi(client, client, SCOPE, self._cache, clock)
        self.store, self.tasks = Store(client, settings, clock), Queue()
        self.memory, self.plan = self.store.load(), Plan()
        self.executor = Executor(
            client, self.provider, self.store, settings, clock, lambda: None, lambda *_: self.tasks
        )
        self._seen = {kind: len(server.events[kind]) for kind in WATCHED}
        for kind in WATCHED:
            for obj in server.all(kind):
                self._hear(obj, gone=False)

    def catch_up(self, kind):
        events = self._server.events[kind]
        for event in events[self._seen[kind] :]:
            self._hear(*event)
        self._seen[kind] = len(events)

    def turn(self):
        """Returns what it has heard and decided."""
        activity = self.executor.activity()
        snapshot = Snapshot(self._state.snapshot(), tuple(self.provider.groups()), activity)
        made, self.memory = plan(snapshot, self.memory, self._settings, self._server.now)
        self.plan = made
        self.executor.follow(self.memory, made.events)
        self.executor.carry_out(made.actions)
        self.store.save(self.memory, lambda: None)
        return (*activity.events, *made.events)

    def write_state(self):
        with contextlib.suppress(RequestError):
            self.store.flush(Priority.ACTION, float("inf"))

    def _hear(self, obj, gone):
        kind, meta = obj["kind"], obj["metadata"]
        if source := self._sources.get(kind):
            key = "/".join(filter(None, (meta.get("namespace"), meta["name"])))
            self._state.put(kind, key, None if gone else source.read(msgspec.convert(obj, source.wire)))
        else:
            wire, cut_down = reader(kind)
            item = None if gone else cut_down(SCOPE, msgspec.convert(obj, wire))
            self._cache.receive({Key(kind, "default", meta["name"]): item})
