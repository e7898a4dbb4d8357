"""The machine's clock is wrong, or is set while the service runs."""

import time
from pathlib import Path

import pytest

from tests.rig import wait_for

DAY = 86_400


@pytest.mark.parametrize("offset", [-DAY, DAY])
def test_the_service_keeps_the_clusters_time(cluster, tmp_path, offset):
    workers, file = cluster.add_group("workers"), tmp_path / "offset"
    file.write_text(str(offset))
    env = {"PYTHONPATH": str(Path(__file__).parent / "faults/stepped_clock"), "CLOCK_OFFSET_FILE": str(file)}
    service = cluster.run_service("--new-pod-scale-up-delay=1s", "--scan-interval=5m", env=env)
    cluster.add_pods("web", pool="workers")
    wait_for(lambda: workers.replicas == 1)
    assert service.status()["reported_at"] == pytest.approx(time.time(), abs=600)

    (tmp_path / "draft").write_text(str(2 * DAY))
    (tmp_path / "draft").replace(file)
    assert service.get("/health-check").status == 200
    assert "from the API server's, whose time is used" in service.log
