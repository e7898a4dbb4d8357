"""Times `nodetide plan` as a process, on one generated cluster in each form that it reads."""

import json
import os
import subprocess
import sysconfig
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec
import yaml

from api.whatif import saved
from autoscaler.cluster.kinds import sources
from autoscaler.settings import Settings
from benchmarks.clusters import NOW, Generator

COMMAND = Path(sysconfig.get_path("scripts")) / "nodetide"
EXAMPLES = Path(__file__).parents[1] / "examples"


def write_files(folder: Path) -> None:
    """1,000 nodes in 50 groups, with about 30,000 running pods and 1,000 pending ones."""
    generator, settings = Generator(nodes=1000, pods_per_node=31, groups=50, underused=70), Settings()
    objects = [*generator.objects(), *generator.pending(1000, 20, topology=False)]
    table = {source.kind: source for source in sources(settings)}
    items = []
    for obj in objects:
        source = table[obj["kind"]]
        obj["apiVersion"] = f"{source.group}/v1".lstrip("/")
        obj["metadata"].pop("managedFields", None)  # As kubectl does.
        items.append(saved.encode_item(source.kind, obj["apiVersion"], msgspec.convert(obj, source.wire)))
    place = settings.namespace, settings.status_config_map_name
    head = saved.SnapshotHeader(saved.KIND, saved.VERSION, NOW, *place, groups=generator.groups())
    (folder / "groups.json").write_bytes(saved.encode(head, []))
    (folder / "snapshot.json").write_bytes(saved.encode(head, items))
    listing = msgspec.json.encode({"apiVersion": "v1", "items": objects, "kind": "List"})
    (folder / "get.json").write_bytes(msgspec.json.format(listing, indent=4))
    with (folder / "get.yaml").open("w") as file:
        file.write("apiVersion: v1\nkind: List\nitems:\n")
        for obj in objects:
            yaml.dump([json.loads(json.dumps(obj))], file, yaml.CSafeDumper)


def measure(*files: Path) -> None:
    began = time.monotonic()
    with subprocess.Popen([COMMAND, "plan", *files], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        answer = process.stdout.read().partition("\n")[0]
        usage = os.wait4(process.pid, 0)[2]
    print(
        f"{files[-1].name:14}{files[-1].stat().st_size / 2**20:5.0f} MiB{time.monotonic() - began:7.2f} s"
        f"{usage.ru_utime + usage.ru_stime:7.2f} s of CPU{usage.ru_maxrss / 1024:6.0f} MiB at peak   {answer}"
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
