"""Acts as the simulated machines' kubelets: registers each Node, keeps it Ready, and deletes it at the end.

Only the leader does this, and it reads the state and the Nodes again when it takes over.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from autoscaler import clock
from autoscaler.client.errors import GateClosed, Rejected
from autoscaler.client.limiter import Gate, Priority
from autoscaler.model.backoff import next_backoff
from autoscaler.model.health import Problem
from autoscaler.provider import Refused
from providers.stub.cloud_state import CloudState, SimulatedMachine, joined, next_event, provider_id, reconcile
from providers.stub.config import Cloud, GroupSpec
from providers.stub.node_client import NodeClient, RegisteredNode
from providers.stub.state_configmap import StateConfigMap

HEARTBEAT = 20.0
"""Seconds between heartbeats. Kubernetes marks a Node unready after 40 or 50 without one, by version."""
DRIVER_START = 1.5
"""Seconds from when a Node registers until its DRA drivers publish their devices."""
_GATE_CHECK_INTERVAL = 0.5
_FIRST_RETRY = 0.25


class NodeSimulator:
    """Runs on its own thread. `changed` is called when a listing would show something new."""

    def __init__(
        self, cloud: Cloud, store: StateConfigMap, nodes: NodeClient, gate: Gate, changed: Callable[[], None]
    ) -> None:
        self._cloud, self._store, self._nodes, self._gate, self._changed = cloud, store, nodes, gate, changed
        self._registered: dict[str, RegisteredNode] | None = None
        self._heartbeat_at: dict[str, float] = {}
        self._publish_at: dict[RegisteredNode, float] = {}
        self._notified: set[RegisteredNode] = set()
        self._seen, self._next_event = store.state, math.inf
        self._wake = threading.Event()
        self._stopped = False
        self._errors: list[str] = []
        self.problems: tuple[Problem, ...] = ()

    def start(self) -> None:
        threading.Thread(target=self._run, name="simulated-machines", daemon=True).start()

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def refuse_real_cluster(self, priority: Priority) -> None:
        """Refuses a cluster with real nodes: a pod that tolerates all taints would never run on a simulated one."""
        if not self._cloud.allow_real_nodes and (name := self._nodes.find_real_node(priority)):
            raise Refused(
                f"no simulated node joins a cluster with real ones, such as {name}; "
                "for a throwaway cluster, set allowRealNodes: true in the stub's file"
            )

    def _run(self) -> None:
        retry = 0.0
        while not self._stopped:
            self._wake.clear()
            self._errors, due = [], math.inf
            try:
                self._gate.check()
                due = self._sync()
            except GateClosed:
                self._registered, due = None, clock.now() + _GATE_CHECK_INTERVAL
            except Exception as error:
                self._errors.append(str(error) or repr(error))
            retry = next_backoff(retry, _FIRST_RETRY, HEARTBEAT / 2) if self._errors else 0.0
            if self._errors:
                # A request's outcome is unknown, or someone else changed a Node, so list the Nodes again.
                self._registered, due = None, min(due, clock.now() + retry)
            self._report()
            self._wake.wait(min(due - clock.now(), HEARTBEAT))

    def _sync(self) -> float:
        """Makes the Nodes match the cloud's state, and returns the time of the next event or heartbeat."""
        if self._registered is None:
            self._store.load(Priority.ACTION)
            self._registered = self._nodes.own()
        registered, now = self._registered, clock.now()
        with self._isolating_errors("the simulated cloud"):
            self._store.update(lambda state: reconcile(self._cloud, state, now), Priority.ACTION)
        state = self._store.state
        wanted = {
            _node_name(spec, machine): (spec, provider_id(self._cloud, spec, machine))
            for spec, machine in joined(self._cloud, state, now)
        }
        if state != self._seen or now >= self._next_event:
            self._changed()
        self._seen, self._next_event = state, next_event(state, now)
        for name, node in list(registered.items()):
            if name not in wanted or node.provider_id != wanted[name][1]:
                with self._isolating_errors(name):
                    self._nodes.delete(name, node)
                    del registered[name]
        self._keep_ready(registered)
        for name, machine in wanted.items():
            if name not in registered:
                self._join(name, *machine, registered)
        self._heartbeat_at = {name: self._heartbeat_at.get(name, 0.0) for name in registered}
        self._send_notices(state, registered, now)
        self._publish_devices({name: (node, wanted[name][0]) for name, node in registered.items() if name in wanted})
        return min([self._next_event, *self._heartbeat_at.values(), *self._publish_at.values()])

    def _send_notices(self, state: CloudState, registered: dict[str, RegisteredNode], now: float) -> None:
        self._notified &= set(registered.values())
        for spec, machine in joined(self._cloud, state, now):
            name = _node_name(spec, machine)
            if machine.has_notice(now) and name in registered and registered[name] not in self._notified:
                with self._isolating_errors(name):
                    self._nodes.taint(name, registered[name], self._cloud.flavour.notice_taint)
                    self._notified.add(registered[name])

    def _publish_devices(self, nodes: dict[str, tuple[RegisteredNode, GroupSpec]]) -> None:
        now, known = clock.now(), self._publish_at
        self._publish_at = {node: known.get(node, now + DRIVER_START) for node, _ in nodes.values()}
        for name, (node, spec) in nodes.items():
            if self._publish_at[node] <= now or not spec.template.devices:
                self._publish_at[node] = now + DRIVER_START
                with self._isolating_errors(name):
                    self._nodes.publish_devices(name, node, spec.template)
                    self._publish_at[node] = math.inf

    def _join(self, name: str, spec: GroupSpec, machine: str, registered: dict[str, RegisteredNode]) -> None:
        self.refuse_real_cluster(Priority.ACTION)
        with self._isolating_errors(name):
            registered[name] = self._nodes.register(name, machine, spec.template)
            self._heartbeat_at[name] = clock.now() + HEARTBEAT
        # At a low rate limit, registering many machines must not delay the heartbeats of older ones.
        self._keep_ready(registered)

    def _keep_ready(self, registered: dict[str, RegisteredNode]) -> None:
        now = clock.now()
        for name in [name for name in registered if self._heartbeat_at.get(name, 0.0) <= now]:
            self._heartbeat_at[name] = clock.now() + HEARTBEAT
            with self._isolating_errors(name):
                self._nodes.heartbeat(name, registered[name])

    @contextmanager
    def _isolating_errors(self, subject: str) -> Iterator[None]:
        """Records a request that the API server rejects, so that one bad object stops no other."""
        if self._stopped:
            raise GateClosed("not sent: the provider is closed")
        try:
            yield
        except Rejected as error:
            self._errors.append(f"{subject}: {error}")

    def _report(self) -> None:
        problems = tuple(Problem("simulated machines", message) for message in self._errors[:1])
        if problems != self.problems and not self._stopped:
            self.problems = problems
            self._changed()


def _node_name(spec: GroupSpec, machine: SimulatedMachine) -> str:
    return f"sim-{spec.name}-{machine.serial}"
