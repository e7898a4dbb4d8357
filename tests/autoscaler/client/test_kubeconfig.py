"""Which cluster is found, from flags, $KUBECONFIG and ~/.kube/config."""

import os
import subprocess

import pytest
import yaml

from autoscaler.client.access import Credentials
from autoscaler.client.errors import BadCredentials
from autoscaler.service import connect
from tests.api.cli.parsing import parse
from tests.rig import tool

HOSTS = {"home": "127.0.0.1:1", "prod": "127.0.0.1:2", "staging": "127.0.0.1:3", "shadowed": "127.0.0.1:4"}


def write(path, current="", **servers):
    """Each keyword names a context and its cluster, and its value is a key of HOSTS."""
    document = {
        "current-context": current,
        "contexts": [{"name": name, "context": {"cluster": name}} for name in servers],
        "clusters": [{"name": name, "cluster": {"server": f"https://{HOSTS[key]}"}} for name, key in servers.items()],
        "users": None,
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(document))


def host(*flags):
    return connect(parse(*flags)[0]).host


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.chdir(tmp_path)
    write(tmp_path / ".kube/config", "home", home="home", prod="prod")
    write(tmp_path / "first", "prod", prod="prod")
    write(tmp_path / "second", "staging", staging="staging", prod="shadowed")
    write(tmp_path / "no-current", prod="prod")
    (tmp_path / "empty").touch()


@pytest.mark.parametrize(
    ("listed", "flags", "expected"),
    [
        ("", [], "home"),
        ("", ["--context=prod"], "prod"),
        ("second", [], "staging"),
        ("first:second", [], "prod"),
        ("first:second", ["--context=staging"], "staging"),
        ("second:first", ["--context=prod"], "shadowed"),
        ("missing::empty:no-current:second", [], "staging"),
        ("second", ["--kubeconfig=first"], "prod"),
    ],
)
def test_a_dry_run_finds_the_cluster_that_kubectl_finds(monkeypatch, listed, flags, expected):
    monkeypatch.setenv("KUBECONFIG", listed)
    view = [tool("kubectl"), *flags, "config", "view", "--minify", "-o=jsonpath={.clusters[0].cluster.server}"]
    assert subprocess.check_output(view, text=True) == f"https://{HOSTS[expected]}"
    assert host("--dry-run", *flags) == HOSTS[expected]


def test_what_may_write_takes_only_the_kubeconfig_that_it_is_given(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "first")
    with pytest.raises(BadCredentials, match=r"not a pod .* give --kubeconfig$"):
        host()
    with pytest.raises(BadCredentials, match="--context=prod needs a kubeconfig"):
        host("--context=prod")
    assert host("--kubeconfig=second", "--context=prod") == HOSTS["shadowed"]


def test_a_server_given_by_url_wins_over_the_search():
    assert host("--dry-run", "--kubernetes=http://127.0.0.1:5") == "127.0.0.1:5"


def test_without_any_kubeconfig_a_dry_run_uses_the_service_account(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    with pytest.raises(BadCredentials, match=r"give --kubeconfig, or put a kubeconfig in \$KUBECONFIG"):
        host("--dry-run")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6")
    for name in ("token", "ca.crt"):
        (tmp_path / name).write_text("text")
    assert Credentials.find(account=tmp_path, like_kubectl=True).last.route.host == "127.0.0.1:6"


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--context=prd", "config: it has no context with the name prd"), ("--kubeconfig=no-current", "give --context")],
)
def test_a_missing_context_is_named(flag, message):
    with pytest.raises(BadCredentials, match=message):
        host("--dry-run", flag)


def test_relative_paths_start_from_the_file_that_holds_them(tmp_path, monkeypatch):
    cluster = {"server": "https://127.0.0.1:1", "certificate-authority": "secret"}
    parts = {
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {"tokenFile": "secret"}}],
        "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u"}}],
    }
    for folder, entries in parts.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "config").write_text(yaml.safe_dump({folder: entries}))
        (tmp_path / folder / "secret").write_text(f"beside-{folder}")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(f"{folder}/config" for folder in parts))
    access = Credentials.find(context="here", like_kubectl=True).last
    assert (access.route.authority, access.headers) == (b"beside-clusters", (("Authorization", "Bearer beside-users"),))


def test_a_running_process_keeps_its_context_for_as_long_as_that_exists(tmp_path):
    credentials = Credentials.find("first")

    def host_after_rewrite(**servers):
        write(tmp_path / "first", "staging", **servers)
        credentials.invalidate(refused=False)
        return credentials.current().route.host

    assert host_after_rewrite(prod="prod", staging="staging") == HOSTS["prod"]
    assert host_after_rewrite(staging="staging") == HOSTS["staging"]
