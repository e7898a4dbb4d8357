"""The simulated cloud behind the provider contract. A call to it is a request for its ledger, and pays the limiter."""

import time
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager

from autoscaler import clock
from autoscaler.client.errors import Rejected, RequestError
from autoscaler.client.limiter import Priority
from autoscaler.model.groups import NodeGroup
from autoscaler.polling import Listing, PollingProvider
from autoscaler.provider import Conflict, ProviderContext, Refused, Unavailable
from providers.stub.config import Cloud
from providers.stub.fleet import Fleet
from providers.stub.ledger import Ledger, end, resize, view
from providers.stub.nodes import Nodes
from providers.stub.store import Store


class StubProvider(PollingProvider):
    def __init__(self, cloud: Cloud, context: ProviderContext) -> None:
        super().__init__("simulated cloud", context.changed)
        client, namespace = context.workload.for_provider(), context.settings.namespace
        self._cloud = cloud
        self._pools = {pool.group.id: pool for pool in cloud.pools.values()}
        self._store = Store(client, namespace)
        nodes = Nodes(client, owner=namespace)
        self._fleet = Fleet(cloud, self._store, nodes, context.limiter.gate, lambda: self.refresh_within(0.1))

    def start(self) -> None:
        super().start()
        self._fleet.start()

    def close(self) -> None:
        super().close()
        self._fleet.stop()

    def list_groups(self) -> Listing:
        with self._call():
            ledger, now = self._store.load(Priority.REFRESH), clock.now()
        return Listing([view(self._cloud, ledger, pool, now) for pool in self._pools.values()], self._fleet.problems)

    def read_group(self, group: NodeGroup) -> NodeGroup | None:
        if group.id not in self._pools:
            return None
        with self._call():
            return view(self._cloud, self._store.load(Priority.SCALE_UP), self._pools[group.id], clock.now())

    def raise_target(self, group: NodeGroup, target: int) -> None:
        with _by_remedy():
            self._fleet.refuse_real_cluster(Priority.SCALE_UP)
        self._resize(group, target, Priority.SCALE_UP)

    def lower_target(self, group: NodeGroup, target: int) -> None:
        self._resize(group, target, Priority.ACTION)

    def end_instances(self, group: NodeGroup, instances: Set[str]) -> None:
        pool = self._pools[group.id]
        self._write(group, Priority.ACTION, lambda ledger: end(self._cloud, ledger, pool, instances, clock.now()))

    def _resize(self, group: NodeGroup, target: int, priority: Priority) -> None:
        pool = self._pools[group.id]

        def change(ledger: Ledger) -> Ledger:
            if target < len(ledger.holding(pool).counted):
                raise Conflict(f"{group.id} has got its machines meanwhile")
            return resize(self._cloud, ledger, pool, target, clock.now())

        self._write(group, priority, change)

    def _write(self, group: NodeGroup, priority: Priority, change: Callable[[Ledger], Ledger]) -> None:
        def checked(ledger: Ledger) -> Ledger:
            if ledger.holding(self._pools[group.id]).target != group.target:
                raise Conflict(f"the target of {group.id} is no longer {group.target}")
            return change(ledger)

        try:
            with self._call():
                self._store.update(checked, priority)
        finally:
            self._fleet.wake()

    @contextmanager
    def _call(self) -> Iterator[None]:
        time.sleep(self._cloud.delays.call)
        with _by_remedy():
            yield


@contextmanager
def _by_remedy() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        definite = isinstance(error, Rejected) and error.status not in (401, 429)
        raise (Refused if definite else Unavailable)(str(error)) from error
