"""`nodetide demo`, as a user runs it."""

import contextlib
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from api.demo.fixtures import NAMESPACE
from api.sandbox.admin import Admin, AdminError
from api.sandbox.binaries import ASSETS_VARIABLE, control_plane_program
from api.sandbox.control_plane import ControlPlane
from api.sandbox.processes import LOOPBACK, Child, free_port
from tests.rig import daemon_set, node, pod, toleration, wait_for
from tests.rig.service import COMMAND, clean_environment


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "tmp").mkdir()
    programs = str(control_plane_program("etcd").parent)
    return clean_environment(tmp_path) | {ASSETS_VARIABLE: programs, "TMPDIR": str(tmp_path / "tmp")}


@pytest.fixture
def usual_port_taken():
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(socket.create_server((LOOPBACK, 8085)))
        yield


def run(environment, *flags):
    """Not on the usual port, which it could take and give back just when another worker's test needs it taken."""
    command = [COMMAND, "demo", f"--address={LOOPBACK}:{free_port()}", *flags]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=280)


def test_the_page_follows_the_story_and_ctrl_c_leaves_nothing(environment, usual_port_taken, browser, tmp_path):
    demo = Child([COMMAND, "demo"], tmp_path / "demo.log", environment)

    def said(pattern):
        found = wait_for(lambda: re.search(pattern, demo.output()) or not demo.running, 200)
        assert demo.running, demo.output()
        return found

    try:
        url, kubeconfig = said(r"Status page: (\S+)\s+Kubeconfig: +(\S+)").groups()
        assert url.startswith(f"http://{LOOPBACK}:") and ":8085" not in url
        page, faults = browser.new_page(), []
        page.on("pageerror", faults.append)
        page.goto(url)
        said("Your turn")
        for part, words in (
            ("decisions", "raised gpu from 0"),
            ("decisions", "removed empty node"),
            ("groups", "OutOfStock"),
            ("pending", f"Deployment/{NAMESPACE}/giant"),
        ):
            page.get_by_role("searchbox").fill(words)
            expect(page.locator(f"#{part}")).to_contain_text(words, timeout=30_000)
        assert faults == []
        assert "needs 12; a node has 8 left" in demo.output()

        invitation = said(r"(\S+ snapshot .* plan -)\n")[1]
        planned = subprocess.check_output(invitation, shell=True, env=environment, text=True)
        assert f"Deployment/{NAMESPACE}/giant: 1 pod(s) stay pending" in planned and "batch-spot" in planned

        admin = Admin(Path(kubeconfig))
        admin.patch("Deployment", "cache", {"spec": {"replicas": 3}}, NAMESPACE)
        said("raised memory from 2 to 3")

        os.kill(demo.process.pid, signal.SIGINT)
        assert demo.process.wait(60) == 0
        assert list((tmp_path / "tmp").iterdir()) == []
        with pytest.raises(AdminError):
            admin.items("Node")
    finally:
        demo.kill()


def test_a_throwaway_cluster_is_left_as_it_was_found(environment):
    with ControlPlane() as plane:
        admin = plane.admin
        real = node("real")
        real["status"]["nodeInfo"] = {"containerRuntimeVersion": "containerd://2"}
        for obj in (real, pod("bystander", node="real"), daemon_set("agent", tolerations=[toleration()])):
            admin.create(obj)

        done = run(environment, "--once", f"--kubeconfig={plane.kubeconfig()}")

        assert done.returncode == 0, done.stdout + done.stderr
        assert "failed to launch" in done.stdout and "removed empty node" in done.stdout
        assert [one["metadata"]["name"] for one in admin.items("Node")] == ["real"]
        assert [(one["spec"]["nodeName"], one["status"]["phase"]) for one in admin.items("Pod")] == [
            ("real", "Pending")
        ] * 2
        assert not admin.find("Namespace", NAMESPACE)
        assert admin.items("Event", fields="involvedObject.kind=Node") == []
        assert not admin.find("Lease", "cluster-autoscaler", "kube-system")

        admin.create({"kind": "Namespace", "metadata": {"name": NAMESPACE}})
        refused = run(environment, "--once", f"--kubeconfig={plane.kubeconfig()}")
        assert refused.returncode == 1 and "stop the other demo" in refused.stderr
        assert "deletionTimestamp" not in admin.get("Namespace", NAMESPACE)["metadata"]


@pytest.mark.parametrize(
    ("flag", "status", "words"),
    [
        ("--once", 1, "there is no etcd in"),
        ("--cloud-provider=aws", 2, "takes no --cloud-provider"),
        ("--kubeconfig=/no/such/file", 2, "does not exist"),
    ],
)
def test_what_stops_it_is_said_in_one_line(environment, tmp_path, flag, status, words):
    done = run(environment | {ASSETS_VARIABLE: str(tmp_path)}, flag)
    assert (done.returncode, done.stderr.count("\n")) == (status, 1)
    assert words in done.stderr
    assert list((tmp_path / "tmp").iterdir()) == []
