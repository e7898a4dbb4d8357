"""A `World` with what tests of scale-down keep needing."""

from msgspec.structs import replace

from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure
from autoscaler.model.nodes import DELETION_TAINT, UPSTREAM
from autoscaler.model.plan import Evict, Remove
from autoscaler.state import format
from tests.rig import builders
from tests.world import World

UNSAFE = {f"{UPSTREAM}safe-to-evict": "false"}
SAFE = {f"{UPSTREAM}safe-to-evict": "true"}


class Shrinking(World):
    """Its group `pool` has `size` nodes. Beside it is `spare`, a node of no group with room for everything."""

    def __init__(self, size=1, spare=True, group=None, **settings):
        super().__init__(**settings)
        self.last, self.heard, self.withheld = None, [], ()
        self.group("pool", size, **{"max": 100, **(group or {})})
        if spare:
            self.add(builders.node("spare", cpu=64, memory="256Gi"), age=3600)

    def step(self):
        """Actions of the kinds in `withheld` stay under way: they are neither carried out nor answered."""
        self.last = super().step()
        self.heard += self.last.plan.events
        return self.last

    def _carry_out(self, action):
        if not isinstance(action, self.withheld):
            super()._carry_out(action)

    def run(self, seconds, every=10):
        """Returns the outcome of each loop."""
        outcomes = []
        for _ in range(int(seconds / every)):
            self.wait(every)
            outcomes.append(self.step())
        return outcomes

    def run_until(self, check, every=1, most=2000):
        for _ in range(most):
            if check():
                return self.last
            self.run(every, every)
        raise AssertionError(f"it did not happen: {self.last.plan.nodes}")

    def begin_removal(self):
        """Up to the loop that taints the first nodes."""
        self.step()
        self.wait(self.settings.scale_down_unneeded_time)
        assert self.step() and self.tainted, self.last.plan.nodes

    def until_evicting(self):
        self.withheld = (Evict,)
        self.begin_removal()
        return self.run_until(lambda: self.last.evicted)

    def until_asking(self):
        self.withheld = (Remove,)
        self.begin_removal()
        return self.run_until(lambda: self.last.removed)

    def fail(self, kind: EventKind, node="pool-0", code="apiCallError", **fields):
        self.events.append(Event(kind, self.now, "pool", (node,), failure=Failure(code, "no"), **fields))

    def restart(self):
        self.memory = format.decode(format.encode(format.StoredState.of(self.memory, ()))).memory

    def node(self, name="pool-0"):
        return self.objects["Node", name]

    @property
    def nodes(self):
        return sorted(key for kind, key in self.objects if kind == "Node" and key != "spare")

    @property
    def tainted(self):
        return [name for name in self.nodes if DELETION_TAINT in self.taints(name)]

    @property
    def aborts(self):
        return [event.reason.why for event in self.heard if event.kind is EventKind.REMOVAL_ABORTED]

    def taints(self, name="pool-0"):
        return {taint["key"] for taint in self.node(name)["spec"].get("taints", ())}

    def why(self, name="pool-0"):
        return self.last.plan.nodes[name].why

    def annotate(self, node, annotations):
        self.edit("Node", node, lambda obj: obj["metadata"].setdefault("annotations", {}).update(annotations))

    def terminate(self, pod, grace=30):
        self.edit("Pod", f"default/{pod}", lambda obj: obj["metadata"].update(deletionTimestamp=self.timestamp(grace)))

    def budget(self, app, allowed, name=None, namespace="default"):
        budget = builders.pdb(app, namespace) | {"status": {"disruptionsAllowed": allowed}}
        budget["metadata"]["name"] = name or app
        self.add(budget)

    def set_options(self, **options):
        self.change("pool", options=replace(self.groups["pool"].options, **options))


def occupied(count=1, **settings):
    world = Shrinking(**settings)
    world.pods("web", count, node="pool-0")
    return world


def is_as_it_was(world):
    return not (
        world.taints() or world.node()["spec"].get("unschedulable") or world.node()["metadata"].get("annotations")
    )


def nominate(world, app="late", **options):
    """As the scheduler leaves a pod while it binds its volumes: with no condition at all."""
    (name,) = world.pods(app, **options)
    world.edit("Pod", f"default/{name}", lambda pod: pod.update(status={"nominatedNodeName": "pool-0"}))


def claim_for(node, name="data", bound=False):
    """As the scheduler leaves a claim once it has chosen a node for the claim's first pod."""
    annotations = {"volume.kubernetes.io/selected-node": node}
    spec = {"storageClassName": "disk", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    if bound:
        annotations["pv.kubernetes.io/bind-completed"], spec["volumeName"] = "yes", name
    meta = {"name": name, "namespace": "default", "annotations": annotations}
    return {"kind": "PersistentVolumeClaim", "metadata": meta, "spec": spec}


CLAIMED = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


def choose_through_volume(world, bound=False, **options):
    """Before Kubernetes 1.35, only the claim shows which node a pod is waiting for."""
    world.add(claim_for("pool-0", bound=bound))
    (name,) = world.pods("db", **options)
    world.edit("Pod", f"default/{name}", lambda pod: pod["spec"].update(volumes=CLAIMED))


def brake(world, value):
    meta = {
        "name": "cluster-autoscaler-status",
        "namespace": "kube-system",
        "annotations": {"nodetide.io/pause": value},
    }
    world.add({"kind": "ConfigMap", "metadata": meta})
