"""Combines the files into the planner's input, with a note for each assumption that was needed."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from api.whatif import manifests
from api.whatif.documents import documents_in
from api.whatif.group_builder import GroupBuilder
from api.whatif.inputs import Inputs
from api.whatif.saved import DEFAULT_CLASS
from api.whatif.simulated_controllers import SimulatedControllers, infer_workload
from autoscaler.cluster.state import ClusterState
from autoscaler.model.health import Problem
from autoscaler.model.memory import Memory
from autoscaler.model.snapshot import Activity, Snapshot
from autoscaler.model.storage import StorageClass, Volume
from autoscaler.model.workloads import Controller
from autoscaler.planning.planner import Planner
from autoscaler.settings import Settings
from providers.clusterapi.scope import Scope
from providers.stub.config import GroupSpec


@dataclasses.dataclass(frozen=True)
class PlannerInput:
    snapshot: Snapshot
    memory: Memory
    settings: Settings
    now: float
    notes: Sequence[str]
    problems: Sequence[Problem]
    tables: Mapping[str, Mapping[str, Any]]
    """The objects that the snapshot was made from, by kind and key."""
    budgets: Mapping[str, manifests.Budget]
    interrupted: Mapping[str, GroupSpec]
    """By id: the stub's groups whose new machines get interruption notices in a replay."""


def read_planner_input(paths: Sequence[str], settings: Settings, scope: Scope) -> PlannerInput:
    """Raises `BadFile`."""
    return planner_input_of(Inputs([documents_in(path) for path in paths], settings, scope.group), scope)


def planner_input_of(inputs: Inputs, scope: Scope) -> PlannerInput:
    """With a snapshot, `now` is the time at which it was taken. Raises `BadFile`."""
    groups = GroupBuilder(inputs, scope)
    SimulatedControllers(inputs).apply(groups.assumed)
    _admit_claims(inputs)
    _note_gaps(inputs)
    saved, settings = inputs.saved, inputs.settings
    if not saved:
        _assume_controllers(inputs)
    state = ClusterState()
    for kind, table in inputs.tables.items():
        state.replace(kind, table)
    snapshot = Snapshot(state.snapshot(), tuple(groups.by_id.values()))
    given = PlannerInput(
        snapshot=snapshot,
        memory=Memory(),
        settings=settings,
        now=time.time(),
        notes=inputs.notes,
        problems=groups.problems,
        tables=inputs.tables,
        budgets=inputs.budgets,
        interrupted=groups.interrupted,
    )
    if not saved:
        return given

    snapshot = replace(
        snapshot, activity=Activity(eviction_records=saved.state.eviction_records), own_pod=saved.leader_pod
    )
    memory = saved.state.memory
    if edited := [name for name, group in groups.saved.items() if groups.by_id[name].template != group.template]:
        # Plan once with the unedited groups, as a running service has, so old nodes do not stand for the new template.
        _, before = Planner(replace(snapshot, groups=saved.groups), memory, settings, saved.taken_at).outcome()
        known = {name: before.durable.groups[name] for name in edited if name in before.durable.groups}
        memory = replace(memory, durable=replace(memory.durable, groups={**memory.durable.groups, **known}))
    problems = (*saved.problems, *groups.problems)
    return dataclasses.replace(given, snapshot=snapshot, memory=memory, now=saved.taken_at, problems=problems)


def _admit_claims(inputs: Inputs) -> None:
    """Gives each new claim the default StorageClass, and a volume unless the class is WaitForFirstConsumer."""
    claims, classes, volumes = (
        inputs.tables[kind] for kind in ("PersistentVolumeClaim", "StorageClass", "PersistentVolume")
    )
    annotations = {name: one.metadata.annotations or {} for name, one in inputs.wires["StorageClass"].items()}
    default = next((name for name, values in annotations.items() if values.get(DEFAULT_CLASS) == "true"), "")
    guessed = 0
    for key, manifest in inputs.wires["PersistentVolumeClaim"].items():
        claim = claims[key]
        if manifest.metadata.uid or claim.bound:
            continue
        if manifest.spec.storage_class_name is None and not claim.storage_class:
            claim = replace(claim, storage_class=default)
        kind = classes.get(claim.storage_class)
        if claim.volume in volumes:
            claim = replace(claim, bound=True)
        elif (kind.provisioner and not kind.waits_for_pod) if kind else not inputs.saved:
            if kind is None:
                guessed += 1
                kind = StorageClass()
            volumes[key] = Volume(kind.node_terms, attachment=(kind.driver, key) if kind.driver else None, claim=key)
            claim = replace(claim, volume=key, bound=True)
        claims[key] = claim
    if guessed:
        inputs.notes.append(f"{guessed} claim(s) have no StorageClass in the files, and are assumed to fit any node.")


def _assume_controllers(inputs: Inputs) -> None:
    """Makes up the pods' controllers for each kind that the files do not list, so that the pods count as owned."""
    owned = [pod for pod in inputs.tables["Pod"].values() if pod and pod.owner and pod.owner.builtin]
    assumed = 0
    for kind in ("ReplicaSet", "StatefulSet", "ReplicationController", "Job"):
        if any(one.metadata.uid for one in inputs.wires[kind].values()):
            continue
        table = inputs.tables[kind]
        made: dict[str, Controller] = {}
        for pod in owned:
            if pod.owner.kind == kind and (key := pod.owner.key) not in table:
                count = made[key].replicas + 1 if key in made else 1
                made[key] = Controller(pod.owner, "/".join(infer_workload(pod, pod.owner)), count)
        table |= made
        assumed += len(made)
    if assumed:
        inputs.notes.append(f"{assumed} controller(s) of pods were not given, and are assumed to exist.")


def _note_gaps(inputs: Inputs) -> None:
    nodes = inputs.tables["Node"]
    if without_node := sum(bool(pod and pod.node and pod.node not in nodes) for pod in inputs.tables["Pod"].values()):
        inputs.notes.append(f"{without_node} pod(s) are bound to nodes that were not given, and are left out.")
    for key, budget in inputs.wires["PodDisruptionBudget"].items():
        if not budget.metadata.uid and not budget.status.disruptions_allowed:
            inputs.notes.append(f"PodDisruptionBudget {key} has no status, so it counts as allowing no disruption.")
