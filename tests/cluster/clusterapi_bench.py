"""The Cluster API provider on its own, with the simulated controllers behind a proxy."""

import contextlib

import pytest

from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Limiter
from autoscaler.conformance import Fault
from autoscaler.provider import ProviderContext, Unavailable
from autoscaler.settings import Settings
from providers.clusterapi import create
from tests.autoscaler.client.servers import Proxy
from tests.rig import CAPI_VERSIONS, DELETE_MARK, wait_for

both_versions = pytest.mark.parametrize("capi_version", CAPI_VERSIONS)


class Bench(contextlib.ExitStack):
    """The simulated Cluster API behind a proxy. It is also the conformance suite's `Harness`."""

    def __init__(self, cluster):
        super().__init__()
        self.cluster, self.proxy, self._groups = cluster, self.enter_context(Proxy(cluster.kubeconfig)), {}

    def add_group(self, min, max, running):
        group = self.cluster.add_group(f"g{len(self._groups)}", running, min=min, max=max)
        self._groups[group.id] = group
        return group.id

    def create(self, limiter, changed, **settings):
        client = ApiClient.connect(limiter, url=self.proxy.url)
        return create(ProviderContext(Settings(**settings), limiter, client, changed))

    def start(self, changed=lambda: None, **settings):
        self.limiter = Limiter()
        started = self.create(self.limiter, changed, **settings)
        self.callback(started.close)
        started.start()

        def answers():
            with contextlib.suppress(Unavailable):
                return started.groups() is not None

        wait_for(answers, step=0.01)
        return started

    def target(self, group):
        return self.cluster.management.get("MachineDeployment", self._groups[group].name)["spec"]["replicas"]

    def instances(self, group):
        found = (machine["metadata"] for machine in self.cluster.capi.machines(self._groups[group]))
        return {f"default/{meta['name']}" for meta in found if "deletionTimestamp" not in meta}

    def set_target(self, group, target):
        self.cluster.capi.scale(self._groups[group], target)

    def requests(self):
        return len(self.proxy.seen)

    def writes(self):
        return sum(method != "GET" for method, *_ in self.proxy.seen)

    def marked(self):
        found = (machine["metadata"] for machine in self.cluster.management.items("Machine"))
        return sorted(meta["name"] for meta in found if DELETE_MARK in meta.get("annotations", {}))

    def freeze(self, frozen=True):
        """Stops the controllers, unknown to the provider, which has no right to read Clusters."""
        self.cluster.capi.pause_cluster(frozen)

    @contextlib.contextmanager
    def intercept(self, respond, method="PUT", path="/scale", times=1000):
        turns = iter(range(times))

        def choose(call):
            chosen = call.command.startswith(method) and path in call.path and next(turns, None) is not None
            (respond if chosen else self.proxy.forward)(call)

        self.proxy.respond = choose
        try:
            yield
        finally:
            self.proxy.respond = self.proxy.forward

    @contextlib.contextmanager
    def fault(self, fault):
        with contextlib.ExitStack() as stack:
            if fault is Fault.NO_LAUNCH:
                self.freeze()
            elif fault is Fault.LOSE_REPLY:
                stack.enter_context(self.intercept(self.proxy.lose_answer, times=1))
            elif fault is Fault.REFUSE:
                stack.enter_context(self.intercept(lambda call: call.answer(403), path=""))
            elif fault is Fault.HANG:
                stack.callback(self.proxy.closed.set)
                stack.enter_context(self.intercept(lambda _: self.proxy.closed.wait(), "", ""))
            else:
                stack.enter_context(self.intercept(lambda call: call.answer(500), "", ""))
                self.proxy.cut_watches()
            yield


def only(started):
    (group,) = started.groups()
    return group


def meanwhile(bench, act, times=1, **where):
    """Does something just before the next write of replicas arrives."""
    return bench.intercept(lambda call: (act(), bench.proxy.forward(call)), times=times, **where)
