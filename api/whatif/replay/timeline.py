"""Splits the files into the cluster at the start and the changes in demand after it."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from api.whatif import manifests, recording, saved, validation
from api.whatif.documents import Document
from api.whatif.inputs import Inputs, key_of, named
from api.whatif.planner_input import PlannerInput, planner_input_of
from api.whatif.simulated_controllers import MOST_PODS, SimulatedControllers
from api.whatif.simulation.budgets import budget_of
from api.whatif.simulation.demand import Change, Workload
from autoscaler.cluster import wire
from autoscaler.cluster.kinds import sources
from autoscaler.files import BadFile, errors_at
from autoscaler.settings import Settings
from providers.clusterapi.scope import Scope

TAIL = 3600.0
"""Seconds that a replay of manifests goes on after the last change, so that its effects are counted."""
LONGEST_SPAN = 5 * 366 * 86400.0
_BUDGET = "PodDisruptionBudget"
_TIMED_KINDS = {"Pod": "", _BUDGET: "policy", **manifests.WORKLOADS}
"""The kinds whose timestamps count, each with its API group."""


@dataclasses.dataclass(frozen=True)
class Timeline:
    start: PlannerInput
    changes: Sequence[Change]
    end: float


class _Times(wire.Wire, frozen=True):
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class _Placement(wire.Wire, frozen=True):
    node_name: str = ""


class _Life(wire.Wire, frozen=True):
    metadata: _Times = _Times()
    spec: _Placement = _Placement()

    @property
    def begins(self) -> float:
        return wire.seconds(self.metadata.creation_timestamp)

    @property
    def ends(self) -> float:
        return wire.seconds(self.metadata.deletion_timestamp)


def read_timeline(
    files: Sequence[Sequence[Document]], settings: Settings, scope: Scope, duration: float | None
) -> Timeline:
    """Raises `BadFile`."""
    everything = [document for found in files for document in found]
    lives = {id(one): one.read(_Life) for one in everything if _is_timed(one) or one.kind == "Node"}
    nodes = {one.name for one in everything if one.kind == "Node"}
    start = _start(everything, lives, nodes)

    def comes_later(document: Document) -> bool:
        life = lives.get(id(document))
        if not life or document.kind == "Node" or life.spec.node_name in nodes:
            return False
        # The planner's input would leave these out, as being deleted or as bound to a node that is missing.
        is_left_out = document.kind in ("Pod", "DaemonSet") and bool(life.ends or life.spec.node_name)
        return life.begins > start or is_left_out

    present = [[one for one in found if one.kind != recording.KIND and not comes_later(one)] for found in files]
    inputs = Inputs(present, settings, scope.group)
    given = dataclasses.replace(planner_input_of(inputs, scope), now=start)
    reader = _ChangeReader(inputs)
    changes = list(reader.at_start(start))
    timed = (one for one in everything if _is_timed(one))
    for number, document in enumerate(sorted(timed, key=lambda one: lives[id(one)].begins), 1):
        document.number = document.number or len(everything) + number
        changes += reader.of_manifest(document, lives[id(document)], start, comes_later(document))
    end = max((change.at for change in changes), default=start) + TAIL
    for document in everything:
        if document.kind == recording.KIND:
            changes += reader.of_recording(document, start)
            end = reader.recorded_until
    end = end if duration is None else start + duration
    if end - start > LONGEST_SPAN:
        raise BadFile("the replay", "spans more than the limit of 5 years; check the timestamps, or set --duration")
    inputs.notes[:] = dict.fromkeys(note for note in inputs.notes if not note.startswith(_BUDGET))
    if inputs.tables["ProvisioningRequest"]:
        inputs.notes.append("ProvisioningRequests are not simulated, and are left out.")
    return Timeline(given, sorted(changes, key=lambda change: change.at), end)


def _is_timed(document: Document) -> bool:
    return document.kind in _TIMED_KINDS and (not document.api_version or document.group == _TIMED_KINDS[document.kind])


def _start(documents: Sequence[Document], lives: dict[int, _Life], nodes: set[str]) -> float:
    """When the snapshot or the listing of nodes was taken. Without either, when the first object is created."""
    for document in documents:
        if document.kind == saved.KIND and document.read(saved.Versioned).version == saved.VERSION:
            return document.read(saved.SnapshotHeader).taken_at
    dated = [(one, life) for one in documents if (life := lives.get(id(one))) and life.begins]
    listed = [life.begins for one, life in dated if one.kind == "Node" or life.spec.node_name in nodes]
    return max(listed) if listed else min((life.begins for _, life in dated), default=time.time() // 1)


class _ChangeReader:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._admission = inputs, SimulatedControllers(inputs)
        self._sources = {source.kind: source for source in sources(inputs.settings)}
        self._templates: dict[tuple[str, str], Any] = {}
        """The whole pod template of each workload's latest manifest."""
        self.recorded_until = 0.0

    def at_start(self, start: float) -> Iterator[Change]:
        """The planner's input has these workloads' pods already. This adds how they roll out."""
        for (kind, key), wanted in self._inputs.workloads.items():
            if kind != "DaemonSet" and wanted.manifest.spec.template.spec.containers:
                with errors_at(wanted.place):
                    yield Change(start, kind, key, replace(self._workload(kind, wanted.manifest), replicas=None))

    def of_manifest(self, document: Document, life: _Life, start: float, comes_later: bool) -> Iterator[Change]:
        kind = document.kind
        is_live = not comes_later and kind != _BUDGET and bool(document.read(wire.Object).metadata.uid)
        if is_live or (kind == "Pod" and not comes_later) or (life.ends and life.ends <= max(start, life.begins)):
            return
        wire_type = self._wire_type(kind)
        obj = named(document, document.read(wire_type))
        key, rolls_out = key_of(obj.metadata), False
        if kind not in ("Pod", _BUDGET):
            template = (document.read(dict[str, Any]).get("spec") or {}).get("template")
            rolls_out = self._templates.get((kind, key)) != template
            self._templates[kind, key] = template
        if comes_later and not obj.metadata.uid:
            self._inputs.notes += validation.check(document, wire_type)
        if comes_later or kind == _BUDGET:
            if life.ends:
                # It ran for this span, so a status that says it has finished does not count.
                fields = {"status": wire_type().status} if hasattr(obj, "status") else {}
                obj = replace(obj, metadata=replace(obj.metadata, deletion_timestamp=None), **fields)
            with errors_at(document.place):
                if (item := self._item(kind, obj, rolls_out)) is not None:
                    yield Change(max(start, life.begins), kind, key, item)
        if life.ends:
            yield Change(life.ends, kind, key, None)

    def of_recording(self, document: Document, start: float) -> Iterator[Change]:
        keys: defaultdict[str, set[str]] = defaultdict(set)
        keys["Pod"] = {
            key
            for key, pod in self._inputs.tables["Pod"].items()
            if key in self._inputs.wires["Pod"] and pod and recording.is_recorded(pod)
        }
        self.recorded_until = start
        for place, entry in recording.entries(document.body, document.place):
            kind, moment = entry.kind, max(start, entry.at)
            self.recorded_until = max(self.recorded_until, moment)
            if entry.only is not None:
                yield from (Change(moment, kind, key, None) for key in sorted(keys[kind].difference(entry.only)))
                keys[kind] = set(entry.only)
            elif entry.key and entry.is_deletion:
                keys[kind].discard(entry.key)
                yield Change(moment, kind, entry.key, None)
            elif entry.key:
                keys[kind].add(entry.key)
                if kind not in _TIMED_KINDS and kind not in recording.PLAIN_KINDS:
                    raise BadFile(place, f"kind: a recording holds no {kind}")
                line = Document(kind, "", "", entry.object, place)
                obj = named(line, line.read(self._wire_type(kind)))
                with errors_at(place):
                    yield Change(moment, kind, key_of(obj.metadata), self._item(kind, obj, entry.rollout))

    def _wire_type(self, kind: str) -> type[Any]:
        if kind in manifests.WORKLOADS and kind != "DaemonSet":
            return manifests.Workload
        return {"Pod": manifests.Pod, _BUDGET: manifests.Budget}.get(kind) or self._sources[kind].wire

    def _item(self, kind: str, obj: Any, rolls_out: bool) -> Any:
        """The object as the simulation takes it. Raises ValueError."""
        if isinstance(obj, manifests.Pod):
            pod = self._admission.admit(obj, f"Pod {key_of(obj.metadata)}")
            return None if pod and pod.stays_with_node else pod
        if isinstance(obj, manifests.Workload):
            return replace(self._workload(kind, obj), rolls_out=rolls_out)
        if isinstance(obj, manifests.Budget):
            return budget_of(obj)
        return self._sources[kind].read(obj)

    def _workload(self, kind: str, manifest: manifests.Workload) -> Workload:
        spec = manifest.spec
        replicas = manifest.pods_of_job() if kind == "Job" else spec.replicas
        if (replicas or 0) > MOST_PODS:
            raise ValueError(f"it has more than the limit of {MOST_PODS:,} pods")
        return Workload(
            self._admission.admit_template(manifest, f"{kind} {key_of(manifest.metadata)}"),
            replicas,
            recreates=spec.strategy.type == "Recreate",
            max_surge=spec.strategy.rolling_update.max_surge,
            max_unavailable=spec.strategy.rolling_update.max_unavailable,
            first_ordinal=spec.ordinals.start,
            in_order=spec.pod_management_policy != "Parallel",
            claim_templates=tuple(claim.metadata.name for claim in spec.volume_claim_templates),
        )
