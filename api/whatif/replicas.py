"""Objects that change another workload: a HorizontalPodAutoscaler, and an Argo Rollout that refers to a Deployment."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from api.whatif import manifests
from api.whatif.inputs import DesiredWorkload, Inputs
from autoscaler.files import BadFile
from autoscaler.model.pods import Pod

WorkloadKey = tuple[str, str]
"""A kind, and namespace/name."""
Running = Mapping[WorkloadKey, Sequence[Pod]]


def wanted_workloads(inputs: Inputs, running: Running) -> dict[WorkloadKey, DesiredWorkload]:
    """The files' workloads, with the templates and replicas that Rollouts and HPAs give them. Raises `BadFile`."""
    workloads = dict(inputs.workloads)
    for key, wanted in inputs.workloads.items():
        if wanted.kind == "Rollout":
            workloads |= _follow_workload_ref(key, wanted, inputs, running)
    for key, (autoscaler, place) in inputs.pod_autoscalers.items():
        pods, is_live = running.get(key, ()), bool(autoscaler.metadata.uid)
        if not (target := workloads.get(key) or _from_running_pods(key, place, inputs, running)):
            if not is_live:
                inputs.notes.append(f"{' '.join(key)} has a HorizontalPodAutoscaler, but no manifest and no pods.")
            continue
        asked = target.manifest.spec.replicas
        if asked == 0:
            continue  # Kubernetes does not autoscale a workload that is scaled to zero.
        count = asked or len(pods) or 1
        bounded = min(max(count, autoscaler.spec.min_replicas), autoscaler.spec.max_replicas)
        if bounded != count:
            workloads[key] = _with_spec(target, replicas=bounded)
            inputs.notes.append(f"{' '.join(key)} counts with {bounded} pod(s), by its HorizontalPodAutoscaler.")
    return workloads


def _follow_workload_ref(
    key: WorkloadKey, rollout: DesiredWorkload, inputs: Inputs, running: Running
) -> dict[WorkloadKey, DesiredWorkload]:
    if not (reference := rollout.manifest.spec.workload_ref):
        return {}
    referred_key = reference.kind, f"{rollout.manifest.metadata.namespace}/{reference.name}"
    referred = inputs.workloads.get(referred_key) or _from_running_pods(referred_key, rollout.place, inputs, running)
    source = referred or _from_running_pods(key, rollout.place, inputs, running)
    if not source:
        raise BadFile(rollout.place, f"spec.workloadRef: {' '.join(referred_key)} is in none of the files")
    changed = {key: _with_spec(rollout, template=source.manifest.spec.template)}
    if referred and reference.scale_down != "never":
        changed[referred_key] = _with_spec(referred, replicas=0)
    return changed


def _from_running_pods(key: WorkloadKey, place: str, inputs: Inputs, running: Running) -> DesiredWorkload | None:
    """A manifest for a workload that the files show only by its pods. The newest pod is its template."""
    kind, (namespace, name) = key[0], key[1].split("/", 1)
    pods = [pod for pod in running.get(key, ()) if pod.key in inputs.wires["Pod"]]
    if not pods or kind in ("DaemonSet", "Job"):
        return None
    newest = max(pods, key=lambda pod: pod.created)
    listed = inputs.wires["Pod"][newest.key]
    # A StatefulSet names each pod's own claim after the claim template and the pod.
    claim_templates = []
    for volume in listed.spec.volumes or ():
        claim = volume.persistent_volume_claim
        if claim and claim.claim_name == f"{volume.name}-{newest.name}":
            held = inputs.wires["PersistentVolumeClaim"].get(f"{namespace}/{claim.claim_name}")
            claim_spec = replace(held.spec, volume_name="") if held else {}
            claim_templates.append({"metadata": {"name": volume.name}, "spec": claim_spec})
    template = {"metadata": listed.metadata, "spec": replace(listed.spec, node_name="")}
    manifest = {
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"template": template, "volumeClaimTemplates": claim_templates},
    }
    return DesiredWorkload(kind, msgspec.convert(msgspec.to_builtins(manifest), manifests.Workload), place)


def _with_spec(wanted: DesiredWorkload, **fields: Any) -> DesiredWorkload:
    return wanted._replace(manifest=replace(wanted.manifest, spec=replace(wanted.manifest.spec, **fields)))
