"""Just enough of Cluster API's CRDs: the names, versions and subresources, with any content allowed."""

from tests.rig.builders import condition
from tests.rig.waiting import wait_for

CAPI = "cluster.x-k8s.io"
INFRASTRUCTURE = f"infrastructure.{CAPI}"
CAPI_VERSIONS = ("v1beta1", "v1beta2")
TEMPLATE_KIND = "SimulatedMachineTemplate"
SCALABLE_KINDS = ("MachineDeployment", "MachineSet", "MachinePool")

_CRD = "CustomResourceDefinition"
_CAPI_KINDS = {**dict.fromkeys(("Cluster", "Machine", *SCALABLE_KINDS), CAPI), TEMPLATE_KIND: INFRASTRUCTURE}


def crd(group, kind, *versions, plural=None, namespaced=True, scale=False):
    """All `versions` are served, and the first is stored."""
    plural = plural or f"{kind.lower()}s"
    subresources = {"status": {}}
    if scale:
        subresources["scale"] = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    # The server takes a group under k8s.io only with this annotation.
    annotations = {"api-approved.kubernetes.io": "unapproved, for tests"}
    return {
        "kind": _CRD,
        "metadata": {"name": f"{plural}.{group}", "annotations": annotations},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": v, "served": True, "storage": v == versions[0], "schema": schema, "subresources": subresources}
                for v in versions
            ],
        },
    }


def install_crd(admin, *definitions):
    """Returns once objects of these kinds can be created."""
    for definition in definitions:
        admin.create(definition)
    wait_for_crds(admin, *definitions)
    # For a CRD's first five seconds, the server holds each create back by two.
    settled = [condition(kind, True, age=60) for kind in ("NamesAccepted", "Established")]
    for definition in definitions:
        admin.patch(_CRD, definition["metadata"]["name"], {"status": {"conditions": settled}}, subresource="status")


def capi_crds(version):
    """They serve `version` alone, or nothing if it is None. Listing both lets `update_crds` switch between them."""
    definitions = [
        crd(group, kind, *CAPI_VERSIONS, scale=kind in SCALABLE_KINDS) for kind, group in _CAPI_KINDS.items()
    ]
    for definition in definitions:
        for entry in definition["spec"]["versions"]:
            entry["served"] = entry["name"] == version
            entry["storage"] = entry["name"] == (version or CAPI_VERSIONS[-1])
    return definitions


def update_crds(admin, *definitions):
    for definition in definitions:
        admin.patch(_CRD, definition["metadata"]["name"], {"spec": definition["spec"]})
    wait_for_crds(admin, *definitions)


def wait_for_crds(admin, *definitions):
    wait_for(lambda: all(map(_discovered(admin), definitions)), step=0.02)


def _discovered(admin):
    resources = admin.discover()

    def matches(definition):
        group, kind = definition["spec"]["group"], definition["spec"]["names"]["kind"]
        wanted = {f"{group}/{entry['name']}" for entry in definition["spec"]["versions"] if entry["served"]}
        return wanted == {r.api_version for r in resources if r.kind == kind and r.api_version.startswith(f"{group}/")}

    return matches
