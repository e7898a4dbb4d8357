"""Times `nodetide replay` as a process: a busy day of 1,000 nodes, and a small cluster over two spans."""

import json
import os
import random
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from benchmarks.what_if import COMMAND

GROUPS, DAY = 10, 86400


def write_files(folder: Path, nodes: int, days: int, tasks_a_day: int) -> None:
    """Services of 100 pods fill most of the nodes. Tasks come at random, and run for 5 to 90 minutes."""
    rng = random.Random(1)

    def stamp(seconds: float) -> str:
        return (datetime(2025, 3, 3, tzinfo=UTC) + timedelta(seconds=int(seconds))).isoformat()

    def spec(millis: int) -> dict[str, Any]:
        requests = {"cpu": f"{millis}m", "memory": f"{4 * millis}Mi"}
        return {"containers": [{"name": "app", "resources": {"requests": requests}}]}

    items = []
    for number in range(nodes // 5):
        template = {"metadata": {"labels": {"app": f"web{number}"}}, "spec": spec(rng.choice((250, 500, 1000, 1000)))}
        metadata: dict[str, Any] = {"name": f"web{number}", "creationTimestamp": stamp(0)}
        items.append({"kind": "Deployment", "metadata": metadata, "spec": {"replicas": 100, "template": template}})
    for number in range(days * tasks_a_day):
        begins, job = rng.uniform(1, days * DAY), number % 50
        metadata = {
            "name": f"task{number}",
            "creationTimestamp": stamp(begins),
            "deletionTimestamp": stamp(begins + rng.uniform(300, 5400)),
            "ownerReferences": [{"kind": "Job", "name": f"job{job}", "controller": True}],
        }
        items.append({"kind": "Pod", "metadata": metadata, "spec": spec(500 << job % 3)})
    machine = {"size": nodes // GROUPS, "max": 500, "cpu": 16, "memory": "64Gi"}
    groups = [{"name": f"group{number}", "price": 0.7 + number / 100, **machine} for number in range(GROUPS)]
    (folder / "groups.json").write_text(json.dumps({"groups": groups}))
    (folder / "demand.json").write_text(json.dumps({"kind": "List", "items": items}))


def measure(nodes: int, days: int, tasks_a_day: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        # In a process of its own, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_files, Path(name), nodes, days, tasks_a_day).result()
        command = [str(COMMAND), "replay", "groups.json", "demand.json", f"--duration={24 * days}h", "--output=json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=name) as process:
            assert process.stdout
            loops = json.load(process.stdout)["loops"]
            usage = os.wait4(process.pid, 0)[2]
    print(
        f"{nodes:5} nodes{days:3} days{2 * days * tasks_a_day:8} pod changes{loops:7} loops"
        f"{usage.ru_utime + usage.ru_stime:7.1f} s of CPU{usage.ru_maxrss / 1024:5.0f} MiB at peak"
    )


if __name__ == "__main__":
    measure(20, 1, 500)
    measure(20, 10, 500)
    measure(1000, 1, 50_000)
