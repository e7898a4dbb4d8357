"""A service that has lost a thread, or whose workers crash, never looks well."""

from pathlib import Path

import pytest
from urllib3.exceptions import NewConnectionError

from tests.rig import wait_for


def dying(doomed_file):
    return {"PYTHONPATH": str(Path(__file__).parent / "faults/dying_thread"), "DOOMED_FILE": str(doomed_file)}


@pytest.fixture
def doomed(cluster, tmp_path):
    """Starts a service, dooms a thread of it, and gives every thread something to do."""

    def start(thread):
        workers = cluster.add_group("workers")
        service = cluster.run_service("--scan-interval=500ms", env=dying(tmp_path / "name"))
        service.wait_for_loops(1)
        (tmp_path / "draft").write_text(thread)
        (tmp_path / "draft").replace(tmp_path / "name")
        cluster.add_pods("web", pool="workers")
        return service, workers

    return start


@pytest.mark.parametrize("thread", ["loop", "lease", "watch pods", "store", "events"])
def test_a_dead_thread_fails_both_probes_and_is_named(doomed, thread):
    service, _ = doomed(thread)
    wait_for(lambda: service.get("/health-check").status == 500)
    for probe, status in (("/health-check", 500), ("/readyz", 503)):
        reply = service.get(probe)
        assert (reply.status, reply.data.decode()) == (status, f"a thread has died: {thread}")


def test_a_crashed_action_fails_readiness_and_is_tried_again(doomed):
    service, workers = doomed("resize")
    wait_for(lambda: b"an action has crashed" in service.get("/readyz").data)
    assert (service.get("/readyz").status, service.get("/health-check").status) == (503, 200)
    wait_for(lambda: workers.replicas == 1)


def test_a_dead_http_thread_refuses_probes_rather_than_leaving_them_to_hang(cluster, tmp_path):
    (tmp_path / "name").write_text("http")
    service = cluster.service(env=dying(tmp_path / "name")).start(wait=False)
    wait_for(lambda: "the thread 'http' has died" in service.log)
    with pytest.raises(NewConnectionError):
        service.get("/health-check")
