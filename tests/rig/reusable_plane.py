"""Starting a control plane takes seconds, so tests share one and put it back as it was.

That is done in etcd, where no finalizer, grace period or forgotten kind can hold it up. The API server and the
controllers see ordinary deletions.
"""

import base64
import time

import urllib3

from tests.rig.crds import capi_crds, install_crd, update_crds, wait_for_crds
from tests.rig.waiting import wait_for

# The API server keeps these up by itself.
_SERVER_OWNED = tuple(
    f"/registry/{prefix}".encode()
    for prefix in (
        "apiregistration.k8s.io/",
        "configmaps/kube-system/extension-apiserver-authentication",
        "configmaps/kube-system/kube-apiserver-",
        "flowschemas/",
        "ipaddresses/10.96.0.1",
        "leases/kube-system/apiserver-",
        "prioritylevelconfigurations/",
        "ranges/",
        "servicecidrs/",
        "services/specs/default/kubernetes",
    )
)
# These go first, and in this order. A controller replaces what is deleted before its owner.
_OWNERS = (b"deployments", b"replicasets", b"statefulsets", b"daemonsets", b"jobs", b"pods")
_QUIET_SECONDS = 0.1


class ReusablePlane:
    def __init__(self, plane, capi_version):
        self.plane = plane
        self._capi_version = capi_version
        install_crd(plane.admin, *capi_crds(capi_version))
        self._baseline = self._read()

    def reset(self, capi_version):
        """Leaves no object of an earlier test, and this version of Cluster API served (none, for None)."""
        self.plane.check()
        # The first pass has no deadline: a long run leaves thousands of events, and each takes a request.
        if not self._clean():
            wait_for(self._clean, step=0)
        # The scheduler may not have seen the deletions yet, and would bind pods to a node of an earlier test.
        self.plane.restart_scheduler()
        wait_for_crds(self.plane.admin, *capi_crds(self._capi_version))
        if capi_version != self._capi_version:
            update_crds(self.plane.admin, *capi_crds(capi_version))
            self._capi_version = capi_version
            self._baseline |= self._read(b"/registry/apiextensions.k8s.io/")

    def _clean(self):
        found = self._read()
        added = sorted(found.keys() - self._baseline.keys(), key=_owners_first)
        changes = [("deleterange", {"key": key}) for key in added]
        changes += [("put", {"key": key, "value": value}) for key, value in self._baseline.items() - found.items()]
        # Not in a transaction, whose changes share a revision. A watch that is cut among them would resume after the
        # last, and its controller would keep the other objects for good.
        for call, body in changes:
            self._etcd(call, body)
        if changes:
            time.sleep(_QUIET_SECONDS)  # A controller may still act on what its cache holds.
        return not changes

    def _read(self, prefix=b"/registry/"):
        """Keys and values stay in base64, as etcd gives and takes them."""
        span = {"key": prefix, "range_end": prefix + b"\xff"}
        entries = self._etcd("range", {name: base64.b64encode(key).decode() for name, key in span.items()})["kvs"]
        return {e["key"]: e["value"] for e in entries if not base64.b64decode(e["key"]).startswith(_SERVER_OWNED)}

    def _etcd(self, call, body):
        reply = urllib3.request("POST", f"{self.plane.etcd}/v3/kv/{call}", json=body, timeout=60)
        assert reply.status == 200, reply.data
        return reply.json()


def _owners_first(key):
    resource = base64.b64decode(key).split(b"/")[2]
    return _OWNERS.index(resource) if resource in _OWNERS else len(_OWNERS), key
