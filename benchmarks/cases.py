"""The benchmark cases. They use the service's own decoding, cache and planner, with no API server."""

import dataclasses
import gc
import itertools
import resource
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median

import msgspec
from msgspec.structs import replace

from autoscaler.cluster.kinds import sources
from autoscaler.cluster.state import ClusterState
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Grow, Plan
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.planner import Planner
from autoscaler.settings import Settings
from benchmarks.clusters import NOW, Generator, Json
from benchmarks.devices import DeviceGenerator
from benchmarks.stream import events_per_second
from benchmarks.workloads import Fleet

SETTINGS = Settings(
    balance_similar_node_groups=True,
    capacity_buffer_controller_enabled=True,
    capacity_buffer_pod_injection_enabled=True,
    consolidate=True,
    cores_total=(0, 10**7),
    enable_provisioning_requests=True,
    kueue_quota=True,
    max_evictions_per_namespace=100,
)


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
    def __init__(
        self,
        size: Size,
        underused: int = 0,
        other: DeviceGenerator | Fleet | None = None,
        settings: Settings = SETTINGS,
    ) -> None:
        self._settings = settings
        self.generator = Generator(size.nodes, size.pods_per_node, size.groups, underused, size.seed)
        self.state, self.memory, self.now = ClusterState(), Memory(), NOW
        self._readers = {one.kind: (msgspec.json.Decoder(one.wire).decode, one.read) for one in sources(SETTINGS)}
        self.load((other or self.generator).objects())
        self._groups = (other or self.generator).groups()
        self.load(() if other else self.generator.batch_objects())
        self.loop()

    def load(self, objects: Iterable[Json]) -> None:
        for obj in objects:
            (decode, read), meta = self._readers[obj["kind"]], obj["metadata"]
            key = "/".join(filter(None, (meta.get("namespace"), meta["name"])))
            self.state.put(obj["kind"], key, read(decode(msgspec.json.encode(obj))))

    def loop(self, give_way: Callable[[], bool] = lambda: False) -> tuple[float, float, Plan]:
        """Runs one loop. Returns the CPU seconds until scale-ups could be sent, those of the rest, and the plan."""
        self.now += SETTINGS.scan_interval
        began = time.process_time()
        planner = Planner(Snapshot(self.state.snapshot(), self._groups), self.memory, self._settings, self.now)
        planner.scale_up()
        half = time.process_time()
        planner.scale_down(give_way)
        plan, self.memory = planner.outcome()
        del planner
        gc.collect(1)
        return half - began, time.process_time() - half, plan

    def touch(self) -> None:
        """Changes the cluster, so that the next loop cannot reuse its earlier results."""
        self.load([{"kind": "Namespace", "metadata": {"name": f"new-{self.now}", "labels": {"new": "yes"}}}])


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def idle(size: Size) -> dict[str, float]:
    """Times loops that have nothing to do. One of the six loops includes a search for a consolidation."""
    bench = Bench(size)
    rested = replace(
        bench.memory.durable,
        replacements=(),
        groups={name: replace(known, grown_at=0) for name, known in bench.memory.durable.groups.items()},
    )
    bench.memory = replace(bench.memory, durable=rested)
    loops = [sum(bench.loop()[:2]) for _ in range(6)]
    after_changes = []
    for _ in range(5):
        bench.touch()
        after_changes.append(sum(bench.loop()[:2]))
    bench.load(bench.generator.stuck(size.pending, size.shapes))
    return {
        "idle loop, s": median(loops),
        "with the consolidation search, s": max(loops),
        "loop after a change, s": median(after_changes),
        "loop with stuck pods, s": sum(bench.loop()[:2]),
        "peak MiB": peak_mib(),
    }


def idle_three_times_larger(size: Size) -> dict[str, float]:
    """At full size, 15,000 nodes and 450,000 pods. Consolidation is off, because it would find work to do."""
    larger = dataclasses.replace(size, nodes=3 * size.nodes)
    bench = Bench(larger, settings=dataclasses.replace(SETTINGS, consolidate=False))
    loops = [sum(bench.loop()[:2]) for _ in range(12)]
    return {"idle loop, s": median(loops), "slowest of 12, s": max(loops), "peak MiB": peak_mib()}


def scale_up(size: Size, topology: bool = False) -> dict[str, float]:
    bench = Bench(size)
    bench.load(bench.generator.pending(size.pending, size.shapes, topology))
    return _planned(bench)


def _planned(bench: Bench) -> dict[str, float]:
    took, _, plan = bench.loop()
    return {
        "plan, s": took,
        "nodes added": sum(one.target - one.group.target for one in plan.actions if isinstance(one, Grow)),
        "pods unserved": sum(len(one.pods) for one in plan.pods if one.reason.why is ReasonCode.NO_GROUP),
        "peak MiB": peak_mib(),
    }


def scale_up_with_topology(size: Size) -> dict[str, float]:
    return scale_up(size, topology=True)


def scale_up_with_claims(size: Size) -> dict[str, float]:
    """A fifth as many nodes, of 8 devices each, and five pending claims for each node."""
    generator = DeviceGenerator(size.nodes // 5, size.seed)
    bench = Bench(size, other=generator)
    bench.load(generator.pending(size.nodes))
    return _planned(bench)


def scale_down(size: Size, one_large: bool = False) -> dict[str, float]:
    bench = Bench(size, size.underused)
    bench.load(bench.generator.everywhere() if one_large else ())
    bench.touch()
    checks: list[float] = []

    def note_check() -> bool:
        checks.append(time.process_time())
        return False

    _, took, plan = bench.loop(note_check)
    ended = time.process_time()
    moments = [ended - took, *checks, ended]
    longest_gap = max(later - earlier for earlier, later in itertools.pairwise(moments))
    return {
        "plan, s": took,
        "longest without giving way, s": longest_gap,
        "nodes unneeded": len(plan.unneeded),
        "peak MiB": peak_mib(),
    }


def scale_down_large_spread(size: Size) -> dict[str, float]:
    return scale_down(size, one_large=True)


def churn(size: Size) -> dict[str, float]:
    """Pod events per second, from a socket through a real watch into the cache, with a snapshot every 5,000."""
    bench = Bench(size)
    again = Generator(size.nodes, size.pods_per_node, size.groups, 0, size.seed).objects()
    pods = [obj for obj in again if obj["kind"] == "Pod"][:: max(1, size.nodes * size.pods_per_node // 20_000)]
    with_new_ip = (pod | {"status": pod["status"] | {"podIP": "127.0.0.2"}} for pod in pods)
    renamed = (pod | {"metadata": pod["metadata"] | {"name": pod["metadata"]["name"] + "-new"}} for pod in pods)
    return {
        "status-only events/s": events_per_second(bench.state, list(with_new_ip)),
        "new-pod events/s": events_per_second(bench.state, list(renamed)),
    }


CASES = (
    idle,
    idle_three_times_larger,
    scale_up,
    scale_up_with_topology,
    scale_up_with_claims,
    scale_down,
    scale_down_large_spread,
    churn,
)
