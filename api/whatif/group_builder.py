"""Merges the files' node groups into a snapshot's, and makes up nodes for groups that exist only in a file."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from api.whatif import validation
from api.whatif.inputs import Inputs
from autoscaler.cluster.devices import PoolSlice, Slice, read_slice
from autoscaler.files import BadFile, convert
from autoscaler.model.devices import Device
from autoscaler.model.groups import Instance, NodeGroup
from autoscaler.model.health import Problem
from autoscaler.model.nodes import HOSTNAME, Node
from providers.clusterapi.inventory import read_groups
from providers.clusterapi.objects import DEPLOYMENT, MACHINE, PLURALS, SET, reader
from providers.clusterapi.scope import Scope
from providers.stub.config import GROUP_LABEL, SIMULATED_TAINT, GroupSpec, parse_cloud
from providers.stub.slices import resource_slices

MOST_ASSUMED = 15_000


class GroupBuilder:
    """Builds the node groups, and adds the nodes that it assumes to `inputs.tables`."""

    def __init__(self, inputs: Inputs, scope: Scope) -> None:
        self._inputs, self._nodes = inputs, inputs.tables["Node"]
        self._has_real_nodes = bool(self._nodes)
        self.saved = {group.id: group for group in inputs.saved.groups} if inputs.saved else {}
        self.by_id = dict(self.saved)
        self.assumed: list[Node] = []
        self.interrupted: dict[str, GroupSpec] = {}
        """By id: the stub's groups whose machines get interruption notices."""
        self.problems: tuple[Problem, ...] = ()
        described = {group.id: group for group in (*self._of_cluster_api(scope), *self._of_stubs())}
        for name, group in described.items():
            self.by_id[name] = _edited(self.saved[name], group) if name in self.saved else self._with_nodes(group)
        if self.assumed:
            inputs.notes.append(
                f"{len(self.assumed)} node(s) that groups begin with were not given, and are assumed ready and empty."
            )
        if not self.by_id:
            inputs.notes.append(
                "No FILE has a node group: add a snapshot, a stub file or annotated Cluster API groups."
            )

    def _of_cluster_api(self, scope: Scope) -> tuple[NodeGroup, ...]:
        documents, objects = self._inputs.cluster_api_objects, []
        lists_machines = any(one.kind == MACHINE for one in documents)
        lists_sets = any(one.kind == SET for one in documents)
        for one in documents:
            objects.append(one.read(dict[str, Any]) | {"apiVersion": one.api_version, "kind": one.kind})
        nodes = self._inputs.wires["Node"].values()
        groups, self.problems = read_groups(objects, scope, (node.metadata.annotations or {} for node in nodes))
        new = {group.id for group in groups if group.target and group.id not in self.saved}
        for one, body in zip(documents, objects, strict=True):
            if one.group == scope.group and one.kind in PLURALS:
                self._inputs.notes += validation.check(one, reader(one.kind)[0])
                meta = convert(body, reader(one.kind)[0], one.place).metadata
                if not meta.name:
                    raise BadFile(one.place, "metadata.name: is missing")
                tied = lists_machines and (lists_sets or one.kind != DEPLOYMENT)
                exists = meta.uid and self._has_real_nodes and f"{one.kind}/{meta.namespace}/{meta.name}" in new
                if exists and one.kind in (DEPLOYMENT, SET) and not tied:
                    raise BadFile(one.place, "nothing says which Nodes are its own; add its machinesets and machines")
        return groups

    def _of_stubs(self) -> Iterator[NodeGroup]:
        for document in self._inputs.stubs:
            for spec in parse_cloud(document.body, document.place).specs.values():
                group = spec.group
                if spec.interrupt_every:
                    self.interrupted[group.id] = spec
                own = [node for node in self._nodes.values() if node.labels.get(GROUP_LABEL) == spec.name]
                if own:
                    instances = tuple(Instance(node.name, node_name=node.name) for node in own)
                    group = replace(group, target=len(own), instances=instances)
                elif group.id not in self.saved:
                    # The taint keeps real pods off simulated machines, which an offline plan does not need.
                    taints = tuple(taint for taint in spec.template.taints if taint != SIMULATED_TAINT)
                    group = replace(group, template=replace(spec.template, taints=taints))
                yield group

    def _with_nodes(self, group: NodeGroup) -> NodeGroup:
        template = group.template
        if group.instances or not template or not group.target:
            return group
        if len(self.assumed) + group.target > MOST_ASSUMED:
            raise BadFile(group.id, f"the groups begin with more than the limit of {MOST_ASSUMED:,} nodes")
        names = [f"{group.id}#{number}" for number in range(1, group.target + 1)]
        for name in names:
            labels = {**template.labels, HOSTNAME: name}
            self._nodes[name] = Node(name, template.capacity, template.allocatable, labels, template.taints, uid=name)
            self._inputs.tables["ResourceSlice"].update(slices_of(name, template.devices))
            self.assumed.append(self._nodes[name])
        instances = tuple(Instance(name, node_name=name) for name in names)
        return replace(group, instances=instances, removal_hold="", launch_failure=None)


def slices_of(node: str, local: Sequence[Device]) -> dict[str, PoolSlice]:
    """By name: the ResourceSlices in which drivers would publish a made-up node's devices."""
    manifests = resource_slices(node, local)
    return {one["metadata"]["name"]: read_slice(msgspec.convert(one, Slice)) for one in manifests}


def _edited(live: NodeGroup, manifest: NodeGroup) -> NodeGroup:
    """A live group with a manifest's settings applied. Its target and instances stay as they are."""
    return replace(
        live,
        min=manifest.min,
        max=manifest.max,
        price=manifest.price,
        options=manifest.options,
        lifecycle=manifest.lifecycle,
        pause=manifest.pause,
        template=manifest.template or live.template,
    )
