import subprocess
import sys
from types import SimpleNamespace

import pytest

from autoscaler.plugins import load_provider
from autoscaler.provider import BadConfig


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, module, source):
        info = tmp_path / f"{module}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[nodetide.providers]\n{name} = {module}:create\n")
        (tmp_path / f"{module}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    return install


@pytest.mark.parametrize("name", ["gce", "azure"])
def test_a_cloud_that_is_not_built_in_is_pointed_to_the_general_providers(name):
    with pytest.raises(BadConfig, match=r"clusterapi.*externalgrpc"):
        load_provider(name)


def test_a_plugin_may_serve_such_a_cloud(install):
    install("gce", "own_gce", "def create(context): return 'mine'")
    assert load_provider("gce")(None) == "mine"


def test_an_unknown_name_lists_the_installed_ones():
    with pytest.raises(BadConfig, match=r"'stb' is unknown; installed are aws, clusterapi, .*stub"):
        load_provider("stb")


def test_a_broken_plugin_gets_one_line_and_harms_no_other(install):
    install("broken", "broken_plugin", "raise RuntimeError('two\\nlines')")
    with pytest.raises(BadConfig, match="broken_plugin:create: RuntimeError: two lines"):
        load_provider("broken")
    assert load_provider("stub").__module__ == "providers.stub"


def test_a_name_that_two_packages_claim_is_refused(install):
    install("stub", "rival_plugin", "create = print")
    with pytest.raises(BadConfig, match=r"providers\.stub:create and rival_plugin:create"):
        load_provider("stub")


@pytest.mark.parametrize(("name", "package", "extra"), [("aws", "boto3", "aws"), ("externalgrpc", "grpc", "grpc")])
def test_a_missing_extra_gets_the_command_that_installs_it(name, package, extra):
    script = f"import sys; sys.modules[{package!r}] = None; import autoscaler.plugins as p; p.load_provider({name!r})"
    last_line = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()[-1]
    assert f"BadConfig: --cloud-provider={name} needs the {extra} extra" in last_line
    assert "-m pip install" in last_line
    assert last_line.endswith(f"[{extra}]'")


def test_the_released_names_for_relative_resizes_still_work():
    from autoscaler.state.doubts import Doubts, NoVerdict, Relative

    provider = SimpleNamespace(doubts=Doubts())
    assert isinstance(provider, Relative)
    with pytest.raises(NoVerdict), provider.doubts.resizing("workers", 1, 3, hold=60):
        raise NoVerdict("timed out")
    assert list(provider.doubts.current()) == ["workers"]
    assert provider.doubts.read("workers", lambda: 3) == 3
