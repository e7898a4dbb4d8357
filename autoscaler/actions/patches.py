"""Builds the HTTP request for each write to a Kueue queue, a ProvisioningRequest or a CapacityBuffer."""

from typing import NamedTuple

import msgspec

from autoscaler.client.api import JSON, JSON_PATCH, Json, resource_path
from autoscaler.clock import rfc3339
from autoscaler.cluster.capacity import ACTIVE_STRATEGY
from autoscaler.model.batch import DeleteRequest, SetStatus
from autoscaler.model.quota import SHARE_ANNOTATION, SetQuota
from autoscaler.model.units import format_quantity


class Call(NamedTuple):
    method: str
    path: str
    content_type: str
    body: object


def call_for(write: SetQuota | SetStatus | DeleteRequest) -> Call:
    ref = write.ref
    path = resource_path(ref.api_version, f"{ref.kind.lower()}s", ref.namespace, ref.name)
    if isinstance(write, SetQuota):
        return Call("PATCH", path, JSON_PATCH, _quota_patch(write))
    if isinstance(write, DeleteRequest):
        return Call("DELETE", path, JSON, {"preconditions": {"uid": ref.uid, "resourceVersion": write.before.version}})
    meta = {"name": ref.name, "namespace": ref.namespace, "uid": ref.uid, "resourceVersion": write.before.version}
    body = {"apiVersion": ref.api_version, "kind": ref.kind, "metadata": meta, "status": _status(write)}
    return Call("PUT", f"{path}/status", JSON, body)


def _quota_patch(write: SetQuota) -> list[Json]:
    """A JSON patch of the quotas. The list of resource groups is atomic, so a merge patch would replace all of it.

    The indexes are valid while the generation is. Lowering a quota also needs the latest reservations, in the status.
    """
    queue = write.queue
    seen = {
        "uid": queue.ref.uid,
        "generation": queue.generation,
        f"annotations/{SHARE_ANNOTATION.replace('/', '~1')}": queue.share,
    }
    if any(change.quota < change.before.nominal for change in write.changes):
        seen["resourceVersion"] = queue.version
    patch: list[Json] = [{"op": "test", "path": f"/metadata/{field}", "value": value} for field, value in seen.items()]
    for change in write.changes:
        place = "/spec/resourceGroups/{}/flavors/{}/resources/{}".format(*change.place)
        value = format_quantity(change.before.resource, change.quota)
        patch.append({"op": "replace", "path": f"{place}/nominalQuota", "value": value})
        # A Cohort may lend more than it has.
        if queue.ref.kind == "ClusterQueue" and (change.before.lending_limit or 0) > change.quota:
            patch.append({"op": "replace", "path": f"{place}/lendingLimit", "value": value})
    return patch


def _status(write: SetStatus) -> Json:
    status = msgspec.json.decode(write.before.stored, type=Json)
    conditions = {one.get("type"): one for one in status.get("conditions") or ()}
    for name, one in write.conditions.items():
        conditions[name] = {
            "type": name,
            "status": str(one.holds),
            "reason": one.reason,
            "message": one.message,
            "lastTransitionTime": rfc3339(one.since),
        }
    status["conditions"] = list(conditions.values())
    if buffer_size := write.buffer_size:
        status = {key: value for key, value in status.items() if not key.startswith("podTemplate")}
        status |= {"replicas": buffer_size.replicas, "provisioningStrategy": ACTIVE_STRATEGY}
        if buffer_size.template:
            status |= {
                "podTemplateRef": {"name": buffer_size.template},
                "podTemplateGeneration": buffer_size.template_generation,
            }
    return status
