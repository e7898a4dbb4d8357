import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from autoscaler.conformance import ProviderSuite
from autoscaler.provider import ProviderContext
from autoscaler.settings import Settings
from tests.providers.faulty_server import FaultyServer

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "examples" / "provider"
SOURCE = PACKAGE / "nodetide_example.py"


class ExampleCloud(FaultyServer):
    """The imaginary cloud, and its harness. It takes requests for servers, but never launches one."""

    def __init__(self, folder):
        super().__init__()
        self.pools = {}
        self.config = folder / "cloud.yaml"
        self.config.write_text(f"url: {self.url}")

    def answer(self, method, path, body, headers):
        if method == "GET":
            return 200, list(self.pools.values())
        pool = self.pools[path.split("/")[2]]
        if body["was"] != pool["size"]:
            return 409, {}
        ended = body.get("servers", ())
        pool["servers"] = [server for server in pool["servers"] if server not in ended]
        pool["size"] = body.get("size", pool["size"] - len(ended))
        return 200, {}

    def add_group(self, min, max, running):
        name = f"pool-{len(self.pools)}"
        servers = [f"{name}-{index}" for index in range(running)]
        looks = {"resources": {"cpu": "4", "memory": "16Gi", "pods": "110"}, "labels": {"pool": name}}
        self.pools[name] = {"name": name, "min": min, "max": max, "size": running, "servers": servers, **looks}
        return name

    def create(self, limiter, changed):
        context = ProviderContext(Settings(cloud_config=str(self.config)), limiter, None, changed)
        return runpy.run_path(str(SOURCE))["ExampleProvider"](context)

    def target(self, group):
        return self.pools[group]["size"]

    def instances(self, group):
        return set(self.pools[group]["servers"])

    def set_target(self, group, target):
        self.pools[group]["size"] = target


@pytest.fixture
def harness(tmp_path):
    with ExampleCloud(tmp_path) as cloud:
        yield cloud


class TestExampleProvider(ProviderSuite):
    pass


def test_the_example_is_under_a_hundred_lines():
    assert len(SOURCE.read_text().splitlines()) < 100


LIST_GROUPS = """
import sys, threading
sys.path.append(sys.argv[1])
from autoscaler.client.limiter import Limiter
from autoscaler.plugins import load_provider
from autoscaler.provider import ProviderContext
from autoscaler.settings import Settings

listed = threading.Event()
provider = load_provider("example")(ProviderContext(Settings(cloud_config=sys.argv[2]), Limiter(), None, listed.set))
provider.start()
listed.wait()
print([(group.id, group.target) for group in provider.groups()], "providers" in sys.modules)
"""


def test_once_installed_it_is_found_through_its_entry_point_and_no_other_provider_is_imported(harness, tmp_path):
    harness.add_group(0, 5, 2)
    target = tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", target, PACKAGE], check=True)
    command = [sys.executable, "-c", LIST_GROUPS, target, harness.config]
    assert subprocess.check_output(command, text=True, cwd=tmp_path) == "[('pool-0', 2)] False\n"
