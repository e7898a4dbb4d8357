"""Reports as the loop publishes them, for the tests of what operators read."""

import time
from types import SimpleNamespace

from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure, Instance, NodeGroup, Pause
from autoscaler.model.health import Freshness, Problem
from autoscaler.model.memory import Backoff, DurableMemory, GroupMemory, Memory
from autoscaler.model.nodes import Node
from autoscaler.model.plan import GroupState, Plan, Verdict
from autoscaler.model.pods import Owner, Pod, Shape, identity_of
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.references import Ref
from autoscaler.model.snapshot import ClusterSnapshot, NodeInfo, Snapshot
from autoscaler.model.units import GIB
from autoscaler.reporting.report import LoopRecord, Report

HOST = "api.example:6443"
TOO_BIG = Reason(ReasonCode.INSUFFICIENT, "cpu", need=12_000, have=7_400)
AT_MAX = Reason(ReasonCode.GROUP_AT_MAX, have=10)
_SHAPE = Shape((("cpu", 500), ("pods", 1)))
_SIZE = {"cpu": 8000, "memory": 32 * GIB}


def pods(app, count=1, namespace="shop", **fields):
    identity, owner = identity_of(namespace, {"app": app}), Owner("StatefulSet", namespace, app)
    return tuple(Pod(f"{app}-{n}", identity, _SHAPE, owner=owner, uid=f"uid-{app}-{n}", **fields) for n in range(count))


def group(name, ready=0, awaited=0, unready=0, deleting=0, least=0, most=10, pause=Pause.NONE, failure=None, **fields):
    names = [f"{name.rpartition('/')[2]}-{n}" for n in range(ready + unready + deleting)]
    target, now = ready + unready + awaited, time.time()
    usual = {
        "group": NodeGroup(name, least, most, target, pause=pause),
        "target": target,
        "template": None,
        "price": 0.384,
        "price_is_estimate": True,
        "members": {node: Instance(node) for node in names},
        "ready": tuple(names[:ready]),
        "starting": (),
        "unready": tuple(names[ready : ready + unready]),
        "deleting": tuple(names[ready + unready :]),
        "awaited": awaited,
        "given_up": 0,
        "backoff": failure and Backoff(failure, now, now + 300, 300),
        "healthy": True,
        "cannot_grow": failure and Reason(ReasonCode.BACKED_OFF, failure.code, until=now + 300),
    }
    return GroupState(**usual | fields)


def refused(some, *ruled_out):
    return Verdict(some, Reason(ReasonCode.NO_GROUP), ruled_out or ((TOO_BIG, ("small",)),))


def grew(name, before, after, some=()):
    return Event(EventKind.GREW, time.time(), name, pods=some, before=before, after=after)


def report(groups=(), verdicts=(), events=(), number=1, bound=None, plan=None, pause=Pause.NONE, **fields):
    """A leader's. `bound` gives some nodes their pods, and `plan` holds further fields of the plan."""
    now, bound = time.time(), bound or {}
    names = dict.fromkeys([*(name for state in groups for name in state.members), *bound])
    unready = {name for state in groups for name in state.unready}
    nodes = (Node(name, _SIZE, _SIZE, uid=f"uid-{name}", ready=name not in unready) for name in names)
    node_infos = {node.name: NodeInfo.of(node, bound.get(node.name, ())) for node in nodes}
    pending = {pod.key: pod for verdict in verdicts for pod in verdict.pods}
    phases = {"observe": 0.001, "scale_up": 0.004, "scale_down": 0.002, "act": 0.001}
    usual = {
        "at": now,
        "succeeded_at": now,
        "leading": True,
        "leader": "nodetide-0",
        "synced": True,
        "caches": tuple(Freshness(name, True, now - 2) for name in ("nodes", "pods", "machinedeployments")),
        "snapshot": Snapshot(ClusterSnapshot(node_infos, pending, pause=pause)),
        "plan": Plan(tuple(groups), pods=tuple(verdicts), **plan or {}),
        "loops": (LoopRecord(number, now, 0.008, phases, {HOST: 3}, 0.0, tuple(events)),),
        "events": tuple(events),
    }
    return Report(**usual | fields)


def with_quota_trouble(queue, trouble, **fields):
    ref = Ref("kueue.x-k8s.io/v1beta2", "ClusterQueue", "", queue, f"uid-{queue}")
    return report(plan={"quotas": (SimpleNamespace(queue=SimpleNamespace(ref=ref), trouble=trouble),)}, **fields)


def standby():
    return report(leading=False, leader="nodetide-1", loops=())


def cut_off():
    """A leader's report once the API server has been away for long enough to cost it the Lease."""
    cause = f"cannot reach {HOST}: [SSL: UNEXPECTED_EOF_WHILE_READING] EOF occurred in violation of protocol"
    names = ("pods", "nodes", *(f"kind{n}" for n in range(11)))
    caches = tuple(Freshness(name, True, time.time() - 20, f"cannot read {name}: {cause}") for name in names)
    return report(leading=False, leader="", caches=caches, problems=(Problem("Lease", cause),))


def history(count=120, load=1):
    """Loops five seconds apart, with a burst of work now and then."""
    now, loops = time.time(), []
    for n in range(count):
        work = load * (1 + 9 * (n % 40 in range(20, 28)) + n % 3)
        phases = {"observe": 0.002, "scale_up": 0.004 * work, "scale_down": 0.006, "act": 0.0005 * work}
        requests = {HOST: 2 + work, "management.example:6443": work // 2}
        waited = 0.3 * work * (work > 9)
        loops.append(LoopRecord(n + 1, now - 5 * (count - n), sum(phases.values()), phases, requests, waited, ()))
    return tuple(loops)


def busy():
    """Something of everything. All its workloads are in the namespace `shop`."""
    now, stock_out = time.time(), Failure("OutOfStock", "no capacity in zone b")
    groups = (
        group("general", ready=6, awaited=3, least=2, most=20, price=0.192, price_is_estimate=False),
        group("small", ready=10),
        group("gpu", ready=1, most=4, failure=stock_out, price=3.06),
        group("batch", ready=3, deleting=1, most=30),
        group("legacy", ready=2, least=1, pause=Pause.SCALE_DOWN),
    )
    web = pods("web", 24)
    verdicts = (
        Verdict(web, Reason(ReasonCode.GROWING, "general")),
        refused(
            pods("train", 2), (TOO_BIG, ("general", "small", "batch", "legacy")), (groups[2].cannot_grow, ("gpu",))
        ),
    )
    nodes = {name: Reason(ReasonCode.UTILIZED, "cpu", 0.5, 0.8) for state in groups for name in state.members} | {
        "batch-0": Reason(ReasonCode.BUDGET, "shop/db"),
        "batch-1": Reason(ReasonCode.UNNEEDED, need=600, until=now + 480),
        "batch-3": Reason(ReasonCode.LEAVING, "draining"),
    }
    events = (
        Event(EventKind.GROW_FAILED, now - 50, "gpu", after=2, failure=stock_out),
        Event(EventKind.EVICTED, now - 40, "batch", ("batch-3",), pods("cache")),
        grew("general", 6, 9, web),
    )
    *earlier, last = history()
    return report(
        groups,
        verdicts,
        events,
        bound={"batch-0": pods("db", node="batch-0")},
        plan={"nodes": nodes, "unneeded": {"batch-1": now - 120}},
        memory=Memory(DurableMemory({"general": GroupMemory(grown_at=now - 30)})),
        problems=(Problem("arm", "its maximum size annotation is not a number"),),
        loops=(
            *earlier,
            LoopRecord(last.number, last.started_at, last.duration, last.phases, last.requests, 0, events),
        ),
    )


def large():
    """500 groups, 1,000 nodes and 30,000 pods, of which 8,000 are pending."""
    groups = [group(f"MachineDeployment/fleet/pool-{n:03}", ready=2, awaited=n % 7 == 0) for n in range(500)]
    names, ids = [name for state in groups for name in state.members], tuple(state.id for state in groups)
    verdicts = [refused(pods(f"job{n}", 20), (TOO_BIG, ids[:400]), (AT_MAX, ids[400:])) for n in range(400)]
    bound = {name: pods(f"on-{name}", 22, node=name) for name in names}
    nodes = dict.fromkeys(names, Reason(ReasonCode.LOCAL_STORAGE, "shop/db-0"))
    return report(groups, verdicts, bound=bound, plan={"nodes": nodes}, loops=history())
