"""Sets the demo up and takes it down: a cluster, a simulated kubelet, and the service with its page."""

import dataclasses
import json
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from api.demo.fixtures import DEVICE_CLASS, NAMESPACE, OWN_NODES, cloud
from api.http.server import HttpServer
from api.sandbox.admin import Admin, AdminError
from api.sandbox.control_plane import ControlPlane
from api.sandbox.errors import SandboxError
from api.sandbox.kubelet import SimulatedKubelet
from api.sandbox.processes import LOOPBACK
from autoscaler.model.events import Event
from autoscaler.reporting.report import Report
from autoscaler.service import Service
from autoscaler.settings import Settings

_DEFAULTS = Settings()
_QUICK = {
    "scan_interval": 1.0,
    "scale_down_unneeded_time": 4.0,
    "scale_down_delay_after_add": 4.0,
    "node_delete_delay_after_taint": 1.0,
}
"""Short values, in seconds, for timers that default to minutes. A flag that the user gives keeps its value."""
_GONE_WITHIN = 60.0


class DemoCluster:
    """The demo's cluster and service. Closing `undo` removes all that `open` set up, even if `open` failed."""

    def __init__(self, undo: ExitStack) -> None:
        self.report = Report()
        self.new_events: deque[Event] = deque()
        self.check: Callable[[], None] = lambda: None
        """Raises `SandboxError` if a program of the control plane has ended."""
        self._undo = undo
        self._nodes_seen: set[str] = set()

    def open(self, settings: Settings, throwaway: Path | None) -> None:
        """Starts everything, on `throwaway` if given. Raises `SandboxError`, `AdminError` or `BadCredentials`."""
        undo = self._undo
        if throwaway:
            self.kubeconfig, self.admin = throwaway, Admin(throwaway)
            undo.callback(self.admin.close)
        else:
            plane = undo.enter_context(ControlPlane())
            self.kubeconfig, self.admin, self.check = plane.kubeconfig(), plane.admin, plane.check
        if self.admin.find("Namespace", NAMESPACE):
            raise SandboxError(f"the cluster has a namespace {NAMESPACE} already: stop the other demo, or delete it")
        self.admin.create({"kind": "Namespace", "metadata": {"name": NAMESPACE}})
        if throwaway:
            undo.callback(self._delete_demo_objects)
        undo.callback(SimulatedKubelet(self.admin, OWN_NODES).stop)

        file = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="nodetide-demo-"))) / "cloud.json"
        file.write_text(json.dumps(cloud(allow_real_nodes=throwaway is not None)))
        self.settings = settings = self._for_the_demo(settings, str(file))
        service = Service(settings)
        http = _listen(settings, service)
        undo.callback(http.close)
        host = settings.listen_address[0] or LOOPBACK
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{http.port}"
        service.listeners += (http.publish, self._on_report)
        service.start()
        undo.callback(service.stop)
        http.start()

    def _for_the_demo(self, settings: Settings, cloud_config: str) -> Settings:
        quick = {name: value for name, value in _QUICK.items() if getattr(settings, name) == getattr(_DEFAULTS, name)}
        return dataclasses.replace(
            settings,
            cloud_provider="stub",
            cloud_config=cloud_config,
            kubeconfig=str(self.kubeconfig),
            namespace=NAMESPACE,
            **quick,  # type: ignore[arg-type]
        )

    def _on_report(self, report: Report) -> None:
        if report.loops and report.loops[-1:] != self.report.loops[-1:]:
            self.new_events += report.loops[-1].events
        self._nodes_seen.update(name for state in report.plan.groups for name in state.members)
        self.report = report

    def _delete_demo_objects(self) -> None:
        admin = self.admin
        admin.delete("Namespace", NAMESPACE)
        if self.report.snapshot.cluster.dynamic_resources.classes:
            admin.delete("DeviceClass", DEVICE_CLASS)
        for node in admin.items("Node", labels=",".join(map("=".join, OWN_NODES.items()))):
            self._nodes_seen.add(node["metadata"]["name"])
            admin.delete("Node", node["metadata"]["name"])
        for name in self._nodes_seen:
            # No kubelet is left to finish deleting these pods. Some may belong to the cluster's own DaemonSets.
            for pod in admin.items("Pod", fields=f"spec.nodeName={name}"):
                admin.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"], gracePeriodSeconds=0)
            for event in admin.items("Event", fields=f"involvedObject.kind=Node,involvedObject.name={name}"):
                admin.delete("Event", event["metadata"]["name"], event["metadata"]["namespace"])
        deadline = time.monotonic() + _GONE_WITHIN
        while admin.find("Namespace", NAMESPACE):
            if time.monotonic() > deadline:
                raise AdminError(0, f"the namespace {NAMESPACE} is still being deleted")
            time.sleep(0.2)


def _listen(settings: Settings, service: Service) -> HttpServer:
    """Binds --address. By default binds loopback only: on the usual port, or on any port if that is taken."""

    def at(address: str) -> HttpServer:
        chosen = dataclasses.replace(settings, address=address)
        return HttpServer(chosen, service.client.limiter, lambda: service.events.dropped)

    if settings.address == _DEFAULTS.address:
        with suppress(OSError):
            return at(LOOPBACK + settings.address)
        return at(f"{LOOPBACK}:0")
    try:
        return at(settings.address)
    except OSError as error:
        raise SandboxError(f"--address={settings.address} cannot be used: {error}") from error
