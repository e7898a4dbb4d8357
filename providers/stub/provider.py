"""Lists and resizes the simulated groups. Each call reads or writes a ConfigMap, and so goes through the limiter."""

import time
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager

from autoscaler import clock
from autoscaler.client.errors import Rejected, RequestError
from autoscaler.client.limiter import Priority
from autoscaler.model.groups import NodeGroup
from autoscaler.polling import Listing, PollingProvider, expect_target
from autoscaler.provider import Conflict, ProviderContext, Refused, Unavailable
from providers.stub.cloud_state import CloudState, end, resize, view
from providers.stub.config import Cloud
from providers.stub.node_client import NodeClient
from providers.stub.node_simulator import NodeSimulator
from providers.stub.state_configmap import StateConfigMap


class StubProvider(PollingProvider):
    def __init__(self, cloud: Cloud, context: ProviderContext) -> None:
        super().__init__("simulated cloud", context.changed)
        client, namespace = context.workload.for_provider(), context.settings.namespace
        self._cloud = cloud
        self._specs = {spec.group.id: spec for spec in cloud.specs.values()}
        self._store = StateConfigMap(client, namespace)
        nodes = NodeClient(client, owner=namespace)
        self._simulator = NodeSimulator(
            cloud, self._store, nodes, context.limiter.gate, lambda: self.refresh_within(0.1)
        )

    def start(self) -> None:
        super().start()
        self._simulator.start()

    def close(self) -> None:
        super().close()
        self._simulator.stop()

    def list_groups(self) -> Listing:
        with self._call():
            state, now = self._store.load(Priority.REFRESH), clock.now()
        return Listing([view(self._cloud, state, spec, now) for spec in self._specs.values()], self._simulator.problems)

    def read_group(self, group: NodeGroup) -> NodeGroup | None:
        if group.id not in self._specs:
            return None
        with self._call():
            return view(self._cloud, self._store.load(Priority.SCALE_UP), self._specs[group.id], clock.now())

    def raise_target(self, group: NodeGroup, target: int) -> None:
        with _as_provider_errors():
            self._simulator.refuse_real_cluster(Priority.SCALE_UP)
        self._resize(group, target, Priority.SCALE_UP)

    def lower_target(self, group: NodeGroup, target: int) -> None:
        self._resize(group, target, Priority.ACTION)

    def end_instances(self, group: NodeGroup, instances: Set[str]) -> None:
        spec = self._specs[group.id]
        self._write(group, Priority.ACTION, lambda state: end(self._cloud, state, spec, instances, clock.now()))

    def _resize(self, group: NodeGroup, target: int, priority: Priority) -> None:
        spec = self._specs[group.id]

        def change(state: CloudState) -> CloudState:
            if target < len(state.record(spec).counted):
                raise Conflict(f"{group.id} has got its machines meanwhile")
            return resize(self._cloud, state, spec, target, clock.now())

        self._write(group, priority, change)

    def _write(self, group: NodeGroup, priority: Priority, change: Callable[[CloudState], CloudState]) -> None:
        def checked(state: CloudState) -> CloudState:
            expect_target(group, state.record(self._specs[group.id]).target)
            return change(state)

        try:
            with self._call():
                self._store.update(checked, priority)
        finally:
            self._simulator.wake()

    @contextmanager
    def _call(self) -> Iterator[None]:
        time.sleep(self._cloud.delays.call)
        with _as_provider_errors():
            yield


@contextmanager
def _as_provider_errors() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        definite = isinstance(error, Rejected) and error.status not in (401, 429)
        raise Refused(str(error)) if definite else Unavailable(str(error)) from error
