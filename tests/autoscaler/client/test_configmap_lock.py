"""The lock while its ConfigMap cannot be written. tests/cluster/test_two_processes.py has the other cases."""

import json
from types import SimpleNamespace

from autoscaler.client import configmap_lock
from autoscaler.client.configmap_lock import PING_EVERY, RETRY, ConfigMapLock
from autoscaler.client.errors import RequestError
from autoscaler.client.limiter import Limiter


class SimulatedServer:
    def __init__(self):
        self.now, self.writable, self.config_map = 0.0, True, {"metadata": {"name": "status"}}

    def request(self, method, path, priority, body, **options):
        if method != "GET":
            if not self.writable:
                raise RequestError("failed calling webhook")
            self.config_map = body
        return json.dumps(self.config_map).encode()

    def lock(self):
        return ConfigMapLock(SimpleNamespace(limiter=Limiter(), request=self.request), "a", "status", lambda: None)

    def run(self, seconds, *locks):
        for _ in range(int(seconds / RETRY)):
            self.now += RETRY
            for lock in locks:
                lock._is_current = False
                lock._try_step()


def test_a_standby_that_cannot_ping_a_dead_holder_scales_up_until_it_gets_the_lock(monkeypatch):
    server = SimulatedServer()
    monkeypatch.setattr(configmap_lock, "time", SimpleNamespace(monotonic=lambda: server.now))
    first, second = server.lock(), server.lock()
    server.run(10, first, second)
    assert (first.is_held, second.leading) == (True, False)

    server.writable = False
    server.run(PING_EVERY + 10, second)
    assert (second.leading, second.problem()) == (False, None)
    server.run(PING_EVERY, second)
    assert (second.leading, second.is_held) == (True, False)

    server.writable = True
    server.run(10, second)
    assert (second.leading, second.is_held) == (True, True)
