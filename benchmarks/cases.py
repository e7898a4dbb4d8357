"""Each measurement. They go through the service's own decoding, cache and planner, with no API server."""

import itertools
import resource
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import msgspec

from autoscaler.cluster.kinds import sources
from autoscaler.cluster.state import ClusterState
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Grow, Plan
from autoscaler.model.reasons import Why
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.planner import Planner
from autoscaler.settings import Settings
from benchmarks.clusters import NOW, Generator, Json

SETTINGS = Settings(max_evictions_per_namespace=100, balance_similar_node_groups=True, cores_total=(0, 10**7))


@dataclass(frozen=True)
class Size:
    nodes: int = 5000
    pods_per_node: int = 30
    groups: int = 500
    pending: int = 30_000
    shapes: int = 300
    underused: int = 1500
    seed: int = 1


class Bench:
    def __init__(self, size: Size, underused: int = 0) -> None:
        self.generator = Generator(size.nodes, size.pods_per_node, size.groups, underused, size.seed)
        self.state, self.memory, self.now = ClusterState(), Memory(), NOW
        self._readers = {one.kind: (msgspec.json.Decoder(one.wire).decode, one.read) for one in sources(SETTINGS)}
        self.load(self.generator.objects())
        self._groups = self.generator.groups()
        self.loop()

    def load(self, objects: Iterable[Json]) -> None:
        for obj in objects:
            self.receive(*encoded(obj))

    def receive(self, kind: str, key: str, body: bytes) -> None:
        decode, read = self._readers[kind]
        self.state.put(kind, key, read(decode(body)))

    def loop(self, give_way: Callable[[], bool] = lambda: False) -> tuple[float, float, Plan]:
        """CPU seconds until the resizes could leave, and for the rest."""
        self.now += SETTINGS.scan_interval
        began = time.process_time()
        planner = Planner(Snapshot(self.state.snapshot(), self._groups), self.memory, SETTINGS, self.now)
        planner.scale_up()
        half = time.process_time()
        planner.scale_down(give_way)
        plan, self.memory = planner.outcome()
        return half - began, time.process_time() - half, plan

    def touch(self) -> None:
        """Some change that makes the next loop look at everything again."""
        self.load([{"kind": "Namespace", "metadata": {"name": f"new-{self.now}", "labels": {"new": "yes"}}}])


def encoded(obj: Json) -> tuple[str, str, bytes]:
    meta = obj["metadata"]
    return obj["kind"], "/".join(filter(None, (meta.get("namespace"), meta["name"]))), msgspec.json.encode(obj)


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def idle(size: Size) -> dict[str, float]:
    bench = Bench(size)
    quiet = sorted(sum(bench.loop()[:2]) for _ in range(5))[2]
    bench.touch()
    return {"idle loop, s": quiet, "loop after a change, s": sum(bench.loop()[:2]), "peak MiB": peak_mib()}


def scale_up(size: Size, topology: bool = False) -> dict[str, float]:
    bench = Bench(size)
    bench.load(bench.generator.pending(size.pending, size.shapes, topology))
    took, _, plan = bench.loop()
    return {
        "plan, s": took,
        "nodes added": sum(one.target - one.group.target for one in plan.actions if isinstance(one, Grow)),
        "pods unserved": sum(len(one.pods) for one in plan.pods if one.reason.why is Why.NO_GROUP),
        "peak MiB": peak_mib(),
    }


def scale_up_with_topology(size: Size) -> dict[str, float]:
    return scale_up(size, topology=True)


def scale_down(size: Size) -> dict[str, float]:
    bench = Bench(size, size.underused)
    bench.touch()
    looks: list[float] = []

    def note_look() -> bool:
        looks.append(time.process_time())
        return False

    began = time.process_time()
    _, took, plan = bench.loop(note_look)
    moments = [began, *looks, time.process_time()]
    deaf = max(later - earlier for earlier, later in itertools.pairwise(moments))
    return {
        "plan, s": took,
        "longest without giving way, s": deaf,
        "nodes unneeded": len(plan.unneeded),
        "peak MiB": peak_mib(),
    }


def churn(size: Size) -> dict[str, float]:
    """Decoding and folding in. A snapshot is taken after every 5,000 events, as by one loop a second."""
    bench = Bench(size)
    again = Generator(size.nodes, size.pods_per_node, size.groups, 0, size.seed).objects()
    pods = [obj for obj in again if obj["kind"] == "Pod"][:: max(1, size.nodes * size.pods_per_node // 20_000)]

    def rate(change: Callable[[Json], Json]) -> float:
        events = [encoded(change(pod)) for pod in pods]
        began = time.process_time()
        for number, event in enumerate(events, 1):
            bench.receive(*event)
            if number % 5000 == 0:
                bench.state.snapshot()
        return len(events) / (time.process_time() - began)

    def with_new_ip(pod: Json) -> Json:
        return pod | {"status": pod["status"] | {"podIP": "127.0.0.2"}}

    def as_new_pod(pod: Json) -> Json:
        return pod | {"metadata": pod["metadata"] | {"name": pod["metadata"]["name"] + "-new"}}

    return {"status-only events/s": rate(with_new_ip), "new-pod events/s": rate(as_new_pod)}


CASES = (idle, scale_up, scale_up_with_topology, scale_down, churn)
