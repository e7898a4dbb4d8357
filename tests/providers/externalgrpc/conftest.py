import contextlib
import json

import pytest

from autoscaler.client.limiter import Limiter
from autoscaler.provider import ProviderContext
from autoscaler.settings import Settings
from providers.externalgrpc import create
from tests.providers.externalgrpc.server import Server


class NoNodes:
    """A workload cluster that no machine has joined. tests/cluster/ has the real one."""

    def request(self, *_, **__):
        return json.dumps({"metadata": {}, "items": []}).encode()


class Harness(Server):
    def __init__(self, stack, *arguments, **options):
        super().__init__(*arguments, **options)
        self._stack = stack
        stack.callback(self.close)

    def create(self, limiter=None, changed=lambda: None, **config):
        settings = Settings(cloud_config=self.write_config(**config))
        provider = create(ProviderContext(settings, limiter or Limiter(), NoNodes(), changed))
        self._stack.callback(provider.close)
        return provider


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    with contextlib.ExitStack() as stack:
        yield lambda **options: Harness(stack, tmp_path, **options)


@pytest.fixture
def server(serve):
    return serve()
