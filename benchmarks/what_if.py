"""Times `nodetide plan` as a process, on one generated cluster in each form that it reads."""

import json
import os
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml

from api.whatif import saved
from autoscaler.cluster.kinds import sources
from autoscaler.model.groups import NodeGroup
from autoscaler.settings import Settings
from benchmarks.clusters import NOW, Generator, Json

COMMAND = Path(sysconfig.get_path("scripts")) / "nodetide"
EXAMPLES = Path(__file__).parents[1] / "examples"
_SOURCES = {source.kind: source for source in sources(Settings())}


@dataclass(frozen=True)
class Run:
    output: str
    cpu_seconds: float
    peak_mib: float


def snapshot_of(objects: Sequence[Json], groups: tuple[NodeGroup, ...]) -> bytes:
    """What `nodetide snapshot` would write for such a cluster."""
    settings, items = Settings(), []
    for obj in objects:
        wire_object = msgspec.convert(obj, _SOURCES[obj["kind"]].wire)
        items.append(saved.encode_item(obj["kind"], _api_version(obj), wire_object))
    place = settings.namespace, settings.status_config_map_name
    return saved.encode(saved.SnapshotHeader(saved.KIND, saved.VERSION, NOW, *place, groups=groups), items)


def _api_version(obj: Json) -> str:
    return f"{_SOURCES[obj['kind']].group}/v1".lstrip("/")


def write_files(folder: Path) -> None:
    """1,000 nodes in 50 groups, with about 30,000 running pods and 1,000 pending ones."""
    generator = Generator(nodes=1000, pods_per_node=31, groups=50, underused=70)
    objects = [*generator.objects(), *generator.pending(1000, 20, topology=False)]
    for obj in objects:
        obj["apiVersion"] = _api_version(obj)
        obj["metadata"].pop("managedFields", None)  # As kubectl does.
    (folder / "groups.json").write_bytes(snapshot_of([], generator.groups()))
    (folder / "snapshot.json").write_bytes(snapshot_of(objects, generator.groups()))
    listing = msgspec.json.encode({"apiVersion": "v1", "items": objects, "kind": "List"})
    (folder / "get.json").write_bytes(msgspec.json.format(listing, indent=4))
    with (folder / "get.yaml").open("w") as file:
        file.write("apiVersion: v1\nkind: List\nitems:\n")
        for obj in objects:
            yaml.dump([json.loads(json.dumps(obj))], file, yaml.CSafeDumper)


def run_plan(*files: Path) -> Run:
    with subprocess.Popen([COMMAND, "plan", *files], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if not output:
        raise RuntimeError(f"nodetide plan printed nothing, and ended with status {os.waitstatus_to_exitcode(status)}")
    return Run(output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def measure(*files: Path) -> None:
    run = run_plan(*files)
    print(
        f"{files[-1].name:14}{files[-1].stat().st_size / 2**20:5.0f} MiB{run.cpu_seconds:7.2f} s of CPU"
        f"{run.peak_mib:6.0f} MiB at peak   {run.output.splitlines()[0]}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_files, folder).result()
        measure(EXAMPLES / "stub.yaml", EXAMPLES / "shop.yaml")
        measure(folder / "snapshot.json")
        measure(folder / "groups.json", folder / "get.json")
        measure(folder / "groups.json", folder / "get.yaml")
