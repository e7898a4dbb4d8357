"""The autoscaler that is measured. All that is known of it comes from the API server, its audit log and /proc."""

import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from tests.rig import USER, Cluster, Request, Service, rule

PATIENCE = 900
"""Seconds that any one wait may take. A slow autoscaler should get a figure, not an error."""


class Autoscaler:
    """It ends with the cluster. `folder` becomes its home, and `flags` come after those of the case."""

    def __init__(self, cluster: Cluster, folder: Path, command: Path, flags: Sequence[str] = ()) -> None:
        self._cluster = cluster
        self._service = Service(folder, *flags, command=command)
        cluster.callback(self._service.kill)
        # Autoscalers differ in what they need, and none should be slowed by a refusal.
        cluster.grant(rule("*", "*", "*"))

    def start(self, *flags: str) -> float:
        """Returns the seconds until its status ConfigMap says that it is running, which takes a first loop."""
        began = time.monotonic()
        self._service.flags[:0] = ["--cloud-provider=clusterapi", f"--kubeconfig={self._cluster.kubeconfig}", *flags]
        self._service.start(wait=False)
        self.wait_until("its status ConfigMap says Running", self._reports_running, step=0.1)
        return time.monotonic() - began

    def wait_until(self, what: str, check: Callable[[], bool], step: float = 0.02) -> None:
        deadline = time.monotonic() + PATIENCE
        while not check():
            if time.monotonic() > deadline:
                raise self._failure(f"waited {PATIENCE} s in vain until {what}")
            self.let_run(step)

    def let_run(self, seconds: float) -> None:
        """Sleeps, and fails if the autoscaler has ended meanwhile."""
        time.sleep(max(0.0, seconds))
        if not self._service.running:
            raise self._failure(f"the autoscaler ended with status {self._service.wait()}")

    def requests(self, since: float = 0.0) -> list[Request]:
        return self._cluster.audit.requests(since, user=USER)

    def cpu_seconds(self) -> float:
        # Fields 14 and 15 of proc_pid_stat(5). The second is the program's name in brackets, which may hold spaces.
        from_third = self._proc("stat").rpartition(")")[2].split()
        return sum(map(int, from_third[11:13])) / os.sysconf("SC_CLK_TCK")

    def peak_mib(self) -> float:
        return int(re.findall(r"VmHWM:\s+(\d+) kB", self._proc("status"))[0]) / 1024

    def _proc(self, file: str) -> str:
        return Path("/proc", str(self._service.pid), file).read_text()

    def _reports_running(self) -> bool:
        found = self._cluster.admin.find("ConfigMap", "cluster-autoscaler-status", "kube-system") or {}
        return "autoscalerStatus: Running" in found.get("data", {}).get("status", "")

    def _failure(self, problem: str) -> click.ClickException:
        return click.ClickException("\n".join([f"{problem}. Its log ends:", *self._service.log.splitlines()[-20:]]))
