"""Kueue's objects, ProvisioningRequests and CapacityBuffers for tests, and a `World` that takes writes to them."""

import copy

from msgspec.structs import replace

from autoscaler.actions.patches import call_for
from autoscaler.model.batch import DeleteRequest
from autoscaler.model.memory import Memory
from autoscaler.model.quota import BASIS_ANNOTATION, SHARE_ANNOTATION, SetQuota
from autoscaler.planning.capacity.provisioning_requests import ATOMIC
from autoscaler.state import format
from tests.rig.builders import pod_template
from tests.world import World

KUEUE, AUTOSCALING = "kueue.x-k8s.io", "autoscaling.x-k8s.io"
CONSUMES = f"{AUTOSCALING}/consume-provisioning-request"


def flavor(name, version="v1beta2", labels=None, **spec):
    """Without `labels`, it selects the group of its own name."""
    spec["nodeLabels"] = {"pool": name} if labels is None else labels
    return {"apiVersion": f"{KUEUE}/{version}", "kind": "ResourceFlavor", "metadata": {"name": name}, "spec": spec}


def resource_group(flavors, resources=("cpu",), nominal="1", **limits):
    quotas = [{"name": resource, "nominalQuota": nominal, **limits} for resource in resources]
    entries = [{"name": name, "resources": copy.deepcopy(quotas)} for name in flavors]
    return {"coveredResources": list(resources), "flavors": entries}


def queue(name, share, *groups, basis=None, kind="ClusterQueue", version="v1beta2", **spec):
    """A group is a `resource_group`, or the name of a flavor for CPU alone."""
    annotations = {
        key: text for key, text in ((SHARE_ANNOTATION, share), (BASIS_ANNOTATION, basis)) if text is not None
    }
    spec["resourceGroups"] = [resource_group([one]) if isinstance(one, str) else one for one in groups]
    meta = {"name": name, "annotations": annotations}
    return {"apiVersion": f"{KUEUE}/{version}", "kind": kind, "metadata": meta, "spec": spec}


def reservation(flavor, total, borrowed=0):
    resources = [{"name": "cpu", "total": str(total), "borrowed": str(borrowed)}]
    return {"status": {"flavorsReservation": [{"name": flavor, "resources": resources}]}}


def quotas_of(obj, resource="cpu", field="nominalQuota"):
    """By flavor."""
    flavors = (one for group in obj["spec"]["resourceGroups"] for one in group["flavors"])
    return {one["name"]: each.get(field) for one in flavors for each in one["resources"] if each["name"] == resource}


def template(name, **options):
    meta = {"name": name, "namespace": "default"}
    return {"apiVersion": "v1", "kind": "PodTemplate", "metadata": meta, "template": pod_template(name, **options)}


def request(name, counts, provisioning_class=ATOMIC, **parameters):
    """`counts` is by template."""
    pod_sets = [{"podTemplateRef": {"name": key}, "count": count} for key, count in counts.items()]
    spec = {"provisioningClassName": provisioning_class, "podSets": pod_sets, "parameters": parameters}
    meta = {"name": name, "namespace": "default"}
    return {"apiVersion": f"{AUTOSCALING}/v1", "kind": "ProvisioningRequest", "metadata": meta, "spec": spec}


def buffer(name, template=None, deployment=None, **spec):
    if template:
        spec["podTemplateRef"] = {"name": template}
    if deployment:
        spec["scalableRef"] = {"apiGroup": "apps", "kind": "Deployment", "name": deployment}
    meta = {"name": name, "namespace": "default"}
    return {"apiVersion": f"{AUTOSCALING}/v1beta1", "kind": "CapacityBuffer", "metadata": meta, "spec": spec}


def resource_quota(name, hard, used=None, namespace="default", **spec):
    meta, status = {"name": name, "namespace": namespace}, {"used": used or {}}
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": meta,
        "spec": spec | {"hard": hard},
        "status": status,
    }


def conditions_of(obj, field="reason"):
    """Such as {"Provisioned=True": "CapacityIsFound"}."""
    return {f"{one['type']}={one['status']}": one[field] for one in obj.get("status", {}).get("conditions", ())}


def patched(obj, patch):
    """A JSON Patch of tests and replacements, applied to a copy."""
    obj = copy.deepcopy(obj)
    for step in patch:
        *parents, last = (part.replace("~1", "/") for part in step["path"].split("/")[1:])
        holder = obj
        for part in parents:
            holder = holder[int(part) if isinstance(holder, list) else part]
        assert last in holder and (step["op"] == "replace" or holder[last] == step["value"]), step
        holder[last] = step["value"]
    return obj


class BatchWorld(World):
    """All three features are on. `step` also carries the plan's writes out, by the requests that the service sends."""

    def __init__(self, **settings):
        features = ("kueue_quota", "enable_provisioning_requests")
        features += ("capacity_buffer_controller_enabled", "capacity_buffer_pod_injection_enabled")
        super().__init__(**dict.fromkeys(features, True) | settings)
        self.written, self.doubts = {}, {}

    def add(self, *objects, age=0):
        for obj in objects:
            meta = obj["metadata"]
            old = self.objects.get((obj["kind"], "/".join(filter(None, (meta.get("namespace"), meta["name"])))))
            changed = not old or old.get("spec") != obj.get("spec")
            meta["generation"] = (old["metadata"]["generation"] if old else 0) + changed
            meta["resourceVersion"] = str(next(self._serial))
        return super().add(*objects, age=age)

    def snapshot(self):
        return replace(super().snapshot(), quotas_written=dict(self.written), **self.doubts)

    def step(self):
        outcome = super().step()
        for write in outcome.plan.writes:
            obj, body = self.objects[write.ref.kind, write.ref.key], call_for(write).body
            if isinstance(write, SetQuota):
                self.add(patched(obj, body))
                self.written[write.ref.uid] = write
            elif isinstance(write, DeleteRequest):
                self.delete(write.ref.kind, write.ref.key)
            else:
                self.add(copy.deepcopy(obj) | {"status": body["status"]})
        return outcome

    def run(self, seconds, every=10):
        for _ in range(seconds // every):
            self.wait(every)
            self.step()

    def restart(self, crashed=False):
        """A crash may come before the last loop's memory is stored."""
        stored = format.decode(format.encode(format.StoredState.of(self.memory, ())))
        self.memory, self.written = Memory() if crashed else stored.memory, {}

    def quotas(self, name, *args, kind="ClusterQueue"):
        return quotas_of(self.objects[kind, name], *args)

    def conditions(self, name, field="reason", kind="ProvisioningRequest"):
        return conditions_of(self.objects[kind, f"default/{name}"], field)

    @property
    def targets(self):
        return {name: group.target for name, group in self.groups.items()}
