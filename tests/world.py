"""A cluster in memory, with a clock of its own, for tests of planning.

    world = World(max_nodes_total=6)                 # any setting
    world.group("small", cpu=4, size=1)              # its nodes are small-0, small-1, ... and have the label pool=small
    world.pods("web", 3, cpu=3)                      # pending, or bound with node=; options as in tests.rig.builders
    assert world.step().grown == {"small": 2}        # plans, and carries resizes and marks out
    world.join("small")                              # the awaited nodes register
    world.wait(600)

Objects are ordinary manifests and go through the service's own decoding. Nothing schedules pods here.
"""

import copy
import itertools
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from autoscaler.actions.node_updater import apply_taint_update
from autoscaler.cluster.kinds import sources
from autoscaler.cluster.state import ClusterState
from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Instance, InstanceState, NodeGroup
from autoscaler.model.memory import Memory
from autoscaler.model.nodes import NodeTemplate, Taint
from autoscaler.model.plan import Evict, Grow, Remove, TaintUpdate, Withdraw
from autoscaler.model.snapshot import Activity, Snapshot
from autoscaler.model.units import parse_resources
from autoscaler.planning.planner import plan
from autoscaler.settings import Settings
from autoscaler.state.format import StoredState, decode, encode
from tests.rig import builders

START = 1_800_000_000.0


class Outcome:
    def __init__(self, made):
        self.plan = made
        self.grown = {one.group.id: one.target - one.group.target for one in self.actions(Grow)}
        self.evicted = sorted(one.pod.name for one in self.actions(Evict))
        self.removed = sorted(removal.node for one in self.actions(Remove) for removal in one.removals)

    def actions(self, kind):
        return [action for action in self.plan.actions if isinstance(action, kind)]

    def group(self, name):
        return next(state for state in self.plan.groups if state.id == name)

    def verdict(self, pod):
        return next(one for one in self.plan.pods if any(candidate.name == pod for candidate in one.pods))

    def ruled_out(self, pod):
        """The reason for each group."""
        return {group: reason for reason, groups in self.verdict(pod).ruled_out for group in groups}


class World:
    def __init__(self, **settings):
        self.settings = Settings(**settings)
        self.now, self.memory = START, Memory()
        self.groups, self.objects = {}, {}
        self.events, self.eviction_records, self.out_of_reach, self.own_pod = [], (), "", ""
        self._sources = {source.kind: source for source in sources(self.settings)}
        self._state, self._serial, self._node_options = ClusterState(), itertools.count(), {}

    def add(self, *objects, age=0):
        """Creates or replaces them."""
        for obj in objects:
            meta, source = obj["metadata"], self._sources[obj["kind"]]
            meta.setdefault("uid", f"uid-{next(self._serial)}")
            meta.setdefault("creationTimestamp", self.timestamp(-age))
            key = "/".join(filter(None, (meta.get("namespace"), meta["name"])))
            self.objects[obj["kind"], key] = obj
            self._state.put(obj["kind"], key, source.read(msgspec.convert(_without_nulls(obj), source.wire)))
        return objects[0]

    def delete(self, kind, key):
        del self.objects[kind, key]
        self._state.put(kind, key, None)

    def edit(self, kind, key, change):
        obj = copy.deepcopy(self.objects[kind, key])
        change(obj)
        return self.add(obj)

    def timestamp(self, offset=0):
        return datetime.fromtimestamp(self.now + offset, UTC).isoformat()

    def group(self, name, size=0, min=0, max=10, cpu=4, memory="16Gi", gpus=0, labels=None, taints=(), **fields):
        """`fields` are those of `NodeGroup`. Its first nodes are an hour old."""
        options = {"cpu": cpu, "memory": memory, "gpus": gpus, "labels": {"pool": name, **(labels or {})}}
        self._node_options[name] = options | {"taints": taints}
        sample = builders.node("sample", **options)
        del sample["metadata"]["labels"]["kubernetes.io/hostname"]
        room = parse_resources(sample["status"]["capacity"])
        template = NodeTemplate(room, room, sample["metadata"]["labels"], tuple(Taint(**one) for one in taints))
        self.groups[name] = NodeGroup(name, min, max, size, **{"template": template, **fields})
        return self.join(name, age=3600)

    def change(self, group, **fields):
        self.groups[group] = replace(self.groups[group], **fields)

    def launch(self, group):
        """Gives the group an instance for each node that it was asked for. Returns the ids of all without a Node."""
        held = self.groups[group]
        taken = {one.id for one in held.instances}
        names = (name for number in itertools.count() if (name := f"{group}-{number}") not in taken)
        missing = held.target - sum(one.state is not InstanceState.DELETING for one in held.instances)
        new = (
            Instance(name, InstanceState.CREATING, f"simulated://{name}")
            for name in itertools.islice(names, max(0, missing))
        )
        self.change(group, instances=(*held.instances, *new))
        return [one.id for one in self.groups[group].instances if one.state is InstanceState.CREATING]

    def set_instances(self, group, ids, **fields):
        instances = (replace(one, **fields) if one.id in ids else one for one in self.groups[group].instances)
        self.change(group, instances=tuple(instances))

    def join(self, group, count=None, age=0, **differences):
        """Awaited nodes register. `differences` are options of `builders.node` in which they depart from the group."""
        names = self.launch(group)[:count]
        self.set_instances(group, names, state=InstanceState.RUNNING)
        for name in names:
            options = self._node_options[group] | differences
            self.add(builders.node(name, providerID=f"simulated://{name}", **options), age=age)
        return names

    def pods(self, app, count=1, node=None, namespace="default", kind="ReplicaSet", ready=True, age=0, **options):
        """Named app-0, app-1, ... Calls with one `app` share a controller. With `kind=None` they have none."""
        owner, key = None, f"{namespace}/{app}"
        if kind:
            meta = {"name": app, "namespace": namespace, "uid": f"uid-{key}"}
            meta = self.objects[kind, key]["metadata"] if (kind, key) in self.objects else meta
            replicas = self.objects.get((kind, key), {"spec": {"replicas": 0}})["spec"].get("replicas", 0) + count
            owner = {"apiVersion": "apps/v1", "kind": kind, "metadata": meta, "spec": {"replicas": replicas}}
            if kind in self._sources and kind != "DaemonSet":
                self.add(owner)
        free = (name for n in itertools.count() if ("Pod", f"{namespace}/{(name := f'{app}-{n}')}") not in self.objects)
        names = list(itertools.islice(free, count))
        for name in names:
            pod = builders.pod(name, namespace, owner, node=node, **options)
            resources = pod["spec"]["containers"][0]["resources"]
            # The API server takes a missing request from the limit.
            resources["requests"] = resources.get("limits", {}) | resources.get("requests", {})
            pod["metadata"]["labels"] = {"app": app, **options.get("labels", {})}
            self.add(pod | {"status": _status(node, ready)}, age=age)
        return names

    def bind(self, pod, node, namespace="default", ready=True):
        def change(obj):
            obj["spec"]["nodeName"], obj["status"] = node, _status(node, ready)

        self.edit("Pod", f"{namespace}/{pod}", change)

    def wait(self, seconds):
        self.now += seconds

    def restart(self):
        """Only what is stored in the cluster is remembered."""
        self.memory = decode(encode(StoredState.of(self.memory, self.eviction_records))).memory

    def snapshot(self):
        activity = Activity(eviction_records=self.eviction_records, events=tuple(self.events))
        return Snapshot(self._state.snapshot(), tuple(self.groups.values()), activity, self.out_of_reach, self.own_pod)

    def plan(self):
        """Plans and remembers, but carries nothing out."""
        made, self.memory = plan(self.snapshot(), self.memory, self.settings, self.now)
        self.events = []
        return Outcome(made)

    def step(self):
        """Plans, and every action succeeds at once. An evicted pod is gone, and is not replaced."""
        outcome = self.plan()
        for action in outcome.plan.actions:
            self._carry_out(action)
        return outcome

    def _carry_out(self, action):
        match action:
            case Grow(group=group):
                self.change(group.id, target=action.target)
                self.events.append(Event(EventKind.GREW, self.now, group.id))
            case Withdraw(group=group):
                self._end(group, action.instances)
                self.change(group.id, target=self.groups[group.id].target - action.unfilled, launch_failure=None)
            case Remove(group=group):
                self._end(group, {one.instance for one in action.removals})
                for removal in action.removals:
                    self.delete("Node", removal.node)
                    self.events.append(Event(EventKind.REMOVED, self.now, group.id, (removal.node,)))
            case Evict(pod=pod):
                self.delete("Pod", pod.key)
                self.events.append(Event(EventKind.EVICTED, self.now, nodes=(pod.node,), pods=(pod,)))
            case TaintUpdate():
                self.edit("Node", action.node, lambda node: apply_taint_update(node, action, self.settings, self.now))

    def _end(self, group, ids):
        staying = tuple(one for one in self.groups[group.id].instances if one.id not in ids)
        self.change(group.id, target=group.target - len(ids), instances=staying)


def _status(node, ready):
    if node:
        return {"phase": "Running", "conditions": [builders.condition("Ready", ready)]}
    return {"phase": "Pending", "conditions": [builders.condition("PodScheduled", False, "Unschedulable")]}


def _without_nulls(value):
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value
