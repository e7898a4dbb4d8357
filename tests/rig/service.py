"""The installed `nodetide` command as a subprocess, which sees nothing of the environment that the tests run in."""

import os
import sysconfig
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from api.sandbox.processes import LOOPBACK, Child, free_port
from tests.rig.constants import with_constants
from tests.rig.waiting import wait_for

COMMAND = Path(sysconfig.get_path("scripts")) / "nodetide"


def clean_environment(home):
    return {"PATH": os.defpath, "HOME": str(home), "PYTHONUNBUFFERED": "1", "AWS_EC2_METADATA_DISABLED": "true"}


class Service:
    """`folder` becomes its home and holds its log. `flags` may be changed between runs.

    `command` names another autoscaler. That may lack `/readyz`, so start it with `wait=False`.
    """

    def __init__(self, folder, *flags, env=None, constants=None, command=COMMAND):
        self.flags = list(flags)
        self.wrapper = []
        """A command that prepares something, and then turns into the one that follows it."""
        self.address = f"{LOOPBACK}:{free_port()}"
        self.url = f"http://{self.address}"
        self._env = clean_environment(folder) | (env or {})
        self._command = [*with_constants(constants), command]
        self._log = folder / "service.log"
        self._log.touch()
        self._child = None

    def start(self, wait=True):
        assert not self.running
        self.kill()
        command = [*self.wrapper, *self._command, f"--address={self.address}", *self.flags]
        self._child = Child(command, self._log, self._env)
        if wait:
            self.wait_until_ready()
        return self

    def wait_until_ready(self, seconds=90):
        wait_for(lambda: not self.running or self.ready(), seconds)
        assert self.running, f"nodetide ended with status {self.wait()}:\n{self.log}"

    def ready(self):
        try:
            return self.get("/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def get(self, path, headers=None):
        """The reply has `status`, `headers`, `data` and `json()`."""
        with urllib3.PoolManager(retries=False, timeout=30) as pool:
            return pool.request("GET", self.url + path, headers=headers)

    def status(self):
        return self.get("/status").json()

    def metric(self, name, **labels):
        """The sum of the samples of this name that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics").data.decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_for_loops(self, count=2):
        """Waits for this many more loops to end. The second is the first that surely began after the call."""
        goal = self.status()["loop"]["count"] + count
        wait_for(lambda: self.status()["loop"]["count"] >= goal)

    @property
    def log(self):
        """Both output streams, of all its runs."""
        return self._log.read_text(errors="replace")

    @property
    def running(self):
        return self._child is not None and self._child.running

    @property
    def pid(self):
        return self._child.process.pid

    def wait(self, seconds=60):
        """Waits for the process to end, and returns its exit status."""
        return self._child.process.wait(seconds)

    def terminate(self):
        """Sends SIGTERM, and returns the exit status."""
        self._child.process.terminate()
        return self.wait()

    def kill(self):
        if self._child is not None:
            self._child.kill()

    def restart(self, wait=True):
        """Kills the process as a crash would, unless `terminate` has already ended it."""
        self.kill()
        return self.start(wait)
