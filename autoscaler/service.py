"""Puts the service together, starts it and stops it."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from autoscaler.client.api import ApiClient
from autoscaler.client.configmap_lock import ConfigMapLock
from autoscaler.client.lease import LeaderElection
from autoscaler.client.lease_times import LeaseTimes
from autoscaler.client.limiter import Limiter
from autoscaler.cluster.observer import Observer
from autoscaler.leadership import Election, Leadership, Term
from autoscaler.loop import Loop
from autoscaler.plugins import load_provider
from autoscaler.provider import ProviderContext
from autoscaler.reporting.event_recorder import EventRecorder
from autoscaler.reporting.report import Report
from autoscaler.reporting.reporter import Reporter
from autoscaler.settings import Settings
from autoscaler.wakeup import Wakeup

log = logging.getLogger(__name__)

LAST_WRITES_WITHIN = 1.3
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def connect(settings: Settings) -> ApiClient:
    """Makes the one limiter, and a client of the workload cluster. Raises `BadCredentials`."""
    limiter = Limiter(
        settings.kube_api_qps,
        settings.kube_api_burst,
        settings.cluster_api_qps,
        settings.cluster_api_burst,
        dry_run=settings.dry_run,
    )
    return ApiClient.connect(limiter, settings.kubeconfig, settings.kubernetes, settings.context)


class Service:
    """The running autoscaler. The constructor sends no request, and raises `BadCredentials` or `BadConfig`."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._wakeup = settings, Wakeup()
        poke = self._wakeup.poke
        create_provider = load_provider(settings.cloud_provider)
        self.client = client = connect(settings)
        self._election = _election(client, settings, poke)
        self._provider = provider = create_provider(
            ProviderContext(settings, client.limiter, client, self._groups_changed)
        )
        self._observer = Observer(client, settings, self._wakeup.arrived, poke)
        self.events = EventRecorder(client, settings)
        self.listeners: list[Callable[[Report], None]] = [] if settings.dry_run else [self.events.observe]
        begin = partial(Term, client=client, provider=provider, settings=settings, finished=poke)
        self._leadership = Leadership(self._election, provider, begin)
        self._reporter = Reporter(settings, client.limiter, self._leadership, self.listeners)
        loop = Loop(
            settings, self._observer, provider, self._leadership, self._reporter, self._wakeup, _own_pod(settings)
        )
        self._thread = threading.Thread(target=loop.run, name="loop", daemon=True)

    def start(self) -> None:
        mode = ", dry run" if self._settings.dry_run else ""
        log.info("provider %s%s; %s", self._settings.cloud_provider, mode, _limits(self.client.limiter))
        for part in (self._election, self._observer, self._provider, self.events, self._thread):
            if part:
                part.start()

    def _groups_changed(self) -> None:
        if self._reporter.report.synced:
            self._wakeup.nudge()
        else:
            self._wakeup.poke()

    def crashed(self, thread: str) -> None:
        self._reporter.crashed(thread)

    def stop(self) -> None:
        """Stop every part. The Lease is released only after the last write."""
        deadline = time.monotonic() + LAST_WRITES_WITHIN
        self._wakeup.stop()
        self.events.close()
        self._thread.join(LAST_WRITES_WITHIN / 3)
        self._leadership.close(deadline)
        self._provider.close()
        if self._election:
            self._election.stop()
        self._observer.stop()


def _election(client: ApiClient, settings: Settings, changed: Callable[[], None]) -> Election | None:
    """The election that decides which process acts. None for a dry run, which never acts."""
    if times := LeaseTimes.of(settings):
        return LeaderElection(client, settings.namespace, settings.leader_elect_resource_name, times, changed)
    if settings.dry_run:
        return None
    return ConfigMapLock(client, settings.namespace, settings.status_config_map_name, changed)


def _limits(limiter: Limiter) -> str:
    def describe(qps: float, burst: int) -> str:
        return f"{qps:g} a second, burst {burst}" if qps > 0 else "unlimited"

    text = f"requests: {describe(limiter.qps, limiter.burst)} (--kube-api-qps), the Lease included"
    if limiter.provider_qps is None:
        return f"{text}, and the provider too"
    return f"{text}; the provider's: {describe(limiter.provider_qps, limiter.provider_burst)} (--cluster-api-qps)"


def _own_pod(settings: Settings) -> str:
    """Our pod, as namespace/name. The hostname stands in for the name where the Deployment does not pass one."""
    mounted = _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else settings.namespace
    return f"{os.environ.get('POD_NAMESPACE', mounted)}/{os.environ.get('POD_NAME', socket.gethostname())}"
