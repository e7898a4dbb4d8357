"""Simulates the workload controllers: adds the pods that applying the manifests would create, and removes others."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from api.whatif import manifests
from api.whatif.inputs import DesiredWorkload, Inputs, key_of
from api.whatif.replicas import wanted_workloads
from autoscaler.cluster import storage, wire
from autoscaler.cluster.capacity import ControllerWithTemplate
from autoscaler.cluster.pods import read_daemon_set, read_pod
from autoscaler.files import errors_at
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Owner, Pod, SchedulingStage, Shape
from autoscaler.model.units import CPU, MEMORY, parse_resources
from autoscaler.model.workloads import Controller

MOST_PODS = 150_000
"""The most pods that all manifests together may create. Kubernetes supports no more in a cluster."""
_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_TEMPLATE_HASH_LABELS = {"Deployment": "pod-template-hash", "Rollout": "rollouts-pod-template-hash"}
"""The kinds that run their pods through ReplicaSets, and the label that ends each ReplicaSet's name."""


def infer_workload(pod: Pod, owner: Owner) -> tuple[str, str]:
    """A pod's workload (kind, key), from its ReplicaSet's name. `ClusterSnapshot.workload_of` needs a snapshot."""
    for kind, label in _TEMPLATE_HASH_LABELS.items():
        suffix = f"-{pod.identity.labels.get(label)}"
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
            return kind, f"{owner.namespace}/{owner.name.removesuffix(suffix)}"
    return owner.kind, owner.key


class SimulatedControllers:
    """Applies the manifests by changing `inputs.tables` in place."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._tables, self._notes = inputs, inputs.tables, inputs.notes
        self._pods: dict[str, Pod | None] = inputs.tables["Pod"]
        self._made = 0
        self._present: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
        classes = inputs.priority_classes
        # A snapshot has no PriorityClasses, but its pods show the values of those in use.
        seen = {pod.spec.priority_class_name: pod.spec.priority for pod in inputs.wires["Pod"].values()}
        self._priorities = seen | _SYSTEM_PRIORITIES | {name: one.value for name, one in classes.items()}
        if defaults := [one.value for one in classes.values() if one.global_default]:
            self._priorities[""] = min(defaults)

    def apply(self, assumed_nodes: Sequence[Node]) -> None:
        for key, (manifest, place) in self._inputs.new_pods.items():
            with errors_at(place):
                self._pods[key] = self._add_claims(self.admit(manifest, f"Pod {key}"), manifest.spec, ())
        if self._inputs.workloads or self._inputs.pod_autoscalers:
            for pod in self._pods.values():
                if pod and pod.owner and pod.owner.builtin and not pod.ends_at:
                    self._present[infer_workload(pod, pod.owner)].append(pod)
        for (kind, key), wanted in wanted_workloads(self._inputs, self._present).items():
            with errors_at(wanted.place):
                if not wanted.manifest.spec.template.spec.containers:
                    raise ValueError("spec.template.spec.containers: is missing or empty")
                reconcile = self._apply_daemon_set if kind == "DaemonSet" else self._apply_replicas
                reconcile(wanted, key, self._present[kind, key])
        with errors_at("the DaemonSets"):
            for daemon in filter(None, self._tables["DaemonSet"].values()):
                self._add_daemon_pods(daemon, assumed_nodes)

    def _apply_replicas(self, wanted: DesiredWorkload, key: str, present: list[Pod]) -> None:
        meta, spec, title = wanted.manifest.metadata, wanted.manifest.spec, f"{wanted.kind} {key}"
        # If a manifest has no replicas, as is usual under an HPA, applying it leaves the count alone.
        count = spec.replicas if spec.replicas is not None else len(present) or 1
        count = wanted.manifest.pods_of_job() if wanted.kind == "Job" else count
        self._count(count)
        model = self.admit_template(wanted.manifest, title)
        alike = [pod for pod in present if self._is_made_from(pod, model, spec.template.spec)]
        owner = self._add_controller(wanted, key, alike or present, count)
        if wanted.kind == "StatefulSet":
            names = [f"{meta.name}-{spec.ordinals.start + index}" for index in range(count)]
            chosen = set(names)
            kept = [pod for pod in alike if pod.name in chosen]
        else:
            kept = sorted(alike, key=lambda pod: (not pod.node, not pod.ready, pod.created, pod.name))[:count]
            fresh = (f"{meta.name}-new-{number}" for number in itertools.count(1))
            free = (name for name in fresh if f"{meta.namespace}/{name}" not in self._pods)
            names = list(itertools.islice(free, count - len(kept)))
        for gone in {pod.key for pod in present} - {pod.key for pod in kept}:
            del self._pods[gone]
        if alike:
            # A running pod also shows what admission adds, such as sidecars and default requests.
            model = replace(model, identity=alike[0].identity, shape=alike[0].shape, traits=alike[0].traits)
        for name in names:
            if (pod_key := f"{meta.namespace}/{name}") not in self._pods:
                pod = replace(model, name=name, uid=pod_key, owner=owner)
                self._pods[pod_key] = self._add_claims(pod, spec.template.spec, spec.volume_claim_templates)
        if present and (len(alike) < len(present) or count != len(present)):
            changed = len(present) - len(alike)
            rollout = f"; {changed} differ from the manifest, and count as replaced" if changed else ""
            self._notes.append(f"{title} goes from {len(present)} to {count} pod(s){rollout}.")

    def _add_controller(self, wanted: DesiredWorkload, key: str, present: Sequence[Pod], count: int) -> Owner:
        meta, kind = wanted.manifest.metadata, "ReplicaSet" if wanted.kind in _TEMPLATE_HASH_LABELS else wanted.kind
        owner = (present[0].owner if present else None) or Owner(kind, meta.namespace, meta.name, meta.uid)
        table, place = self._tables[kind], owner.key
        held, controller = table.get(place), Controller(owner, f"{wanted.kind}/{key}", count)
        table[place] = replace(held, controller=controller) if isinstance(held, ControllerWithTemplate) else controller
        return owner

    def _apply_daemon_set(self, wanted: DesiredWorkload, key: str, present: list[Pod]) -> None:
        meta, before = wanted.manifest.metadata, self._tables["DaemonSet"].get(key)
        if before:
            meta = replace(meta, uid=before.owner.uid)
        daemon = read_daemon_set(wire.DaemonSet(meta, wire.DaemonSetSpec(wanted.manifest.spec.template)))
        self._tables["DaemonSet"][key] = daemon
        if daemon and (before.shape != daemon.shape if before else not (meta.uid and present)):
            for pod in present:
                del self._pods[pod.key]
            self._add_daemon_pods(daemon, self._tables["Node"].values())

    def _add_daemon_pods(self, daemon: Pod, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if daemon.shape.is_meant_for(node):
                self._count(1)
                key = f"{daemon.key}-{node.name}"
                name = key.partition("/")[2]
                self._pods[key] = replace(
                    daemon, name=name, uid=key, stage=SchedulingStage.BOUND, node=node.name, ready=True
                )

    def admit_template(self, workload: manifests.Workload, title: str) -> Pod:
        meta, template = workload.metadata, workload.spec.template
        pod_meta = wire.Meta(meta.name, meta.namespace, template.metadata.labels, template.metadata.annotations)
        pod = self.admit(manifests.Pod(pod_meta, template.spec), title)
        assert pod
        return pod

    def admit(self, manifest: manifests.Pod, title: str) -> Pod | None:
        """The pod as it is after admission by the API server, and before scheduling."""
        spec = manifest.spec
        if not spec.containers:
            raise ValueError("spec.containers: is missing or empty")
        if spec.priority is None:
            if spec.priority_class_name and spec.priority_class_name not in self._priorities:
                self._notes.append(f"{title}: PriorityClass {spec.priority_class_name} was not given, and counts as 0.")
            spec = replace(spec, priority=self._priorities.get(spec.priority_class_name) or 0)
        meta = replace(manifest.metadata, uid=key_of(manifest.metadata))
        if not (pod := read_pod(replace(manifest, metadata=meta, spec=spec))):
            return None
        if not (pod.shape.request(CPU) or pod.shape.request(MEMORY)):
            self._notes.append(f"{title} requests no CPU or memory, so it takes up next to no room.")
        ready = pod.ready or (bool(pod.node) and not manifest.status.conditions)
        return replace(
            pod, stage=SchedulingStage.UNSCHEDULABLE if pod.stage is SchedulingStage.UNSEEN else pod.stage, ready=ready
        )

    def _add_claims(self, pod: Pod | None, spec: manifests.Spec, templates: Sequence[storage.Claim]) -> Pod | None:
        """Creates the pod's own claims from their templates, and returns the pod with every claim that it mounts."""
        if not pod or not (templates or spec.volumes):
            return pod
        own = {f"{one.metadata.name}-{pod.name}": one for one in templates}
        shared = []
        for volume in spec.volumes or ():
            if volume.ephemeral:
                own[f"{pod.name}-{volume.name}"] = volume.ephemeral.volume_claim_template
            elif volume.persistent_volume_claim and all(one.metadata.name != volume.name for one in templates):
                shared.append(volume.persistent_volume_claim.claim_name)
        for name, claim in own.items():
            if (key := f"{pod.namespace}/{name}") not in self._tables["PersistentVolumeClaim"]:
                self._inputs.wires["PersistentVolumeClaim"][key] = claim
                self._tables["PersistentVolumeClaim"][key] = storage.read_claim(claim)
        claims = tuple(dict.fromkeys(f"{pod.namespace}/{name}" for name in (*shared, *own)))
        return replace(pod, claims=claims, generated_claims=())

    def _is_made_from(self, pod: Pod, model: Pod, spec: manifests.Spec) -> bool:
        """Whether a pod matches a manifest. Admission adds containers and more, so only stated fields are compared."""
        running = self._inputs.wires["Pod"].get(pod.key)
        if not running:
            return pod.shape == model.shape
        held = {one.name: one.resources for one in (*running.spec.containers, *(running.spec.init_containers or ()))}
        for container in (*spec.containers, *(spec.init_containers or ())):
            if container.name not in held or not _requests(container.resources) <= _requests(held[container.name]):
                return False
        return (
            _rules(pod.shape) == _rules(model.shape)
            and set(model.shape.tolerations) <= set(pod.shape.tolerations)
            and _requests(spec.resources) <= _requests(running.spec.resources)
            and spec.priority_class_name in ("", running.spec.priority_class_name)
        )

    def _count(self, more: int) -> None:
        self._made += more
        if self._made > MOST_PODS:
            raise ValueError(f"the manifests come to more than the limit of {MOST_PODS:,} pods")


def _requests(resources: wire.Requests | None) -> set[tuple[str, int]]:
    limits = resources.limits if isinstance(resources, wire.LimitedRequests) else None
    return set(parse_resources((limits or {}) | ((resources.requests if resources else None) or {})).items())


def _rules(shape: Shape) -> tuple[object, ...]:
    """A shape's scheduling rules, without the pod selectors, which the API server may extend."""
    return (
        {frozenset(term) for term in shape.node_terms},
        set(shape.ports),
        [term.topology_key for term in shape.affinity],
        [term.topology_key for term in shape.anti_affinity],
        [replace(spread, selector=None) for spread in shape.spread],
    )
