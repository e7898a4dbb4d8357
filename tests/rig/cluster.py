"""One test's view of a cluster: the control plane, the simulated parts around it, and the services it has started."""

import contextlib
import itertools

from api.sandbox.kubelet import SimulatedKubelet
from tests.rig import rbac
from tests.rig.audit import AuditLog
from tests.rig.builders import job, pod
from tests.rig.cluster_api import SimulatedClusterApi
from tests.rig.crds import CAPI, install_crd
from tests.rig.groups import Group
from tests.rig.service import Service


class Cluster(contextlib.ExitStack):
    """Unless the cluster is split, `management_plane` is `plane`."""

    def __init__(self, plane, management_plane, capi_version, folder):
        super().__init__()
        self.plane, self.management_plane = plane, management_plane
        self.admin, self.management = plane.admin, management_plane.admin
        self.kubeconfig = plane.kubeconfig(rbac.USER)
        self.management_kubeconfig = management_plane.kubeconfig(rbac.USER)
        self.audit, self.management_audit = AuditLog(plane.audit_log), AuditLog(management_plane.audit_log)
        self._folder = folder
        self._serial = itertools.count()
        self.set_roles()
        self.callback(SimulatedKubelet(self.admin).stop)
        self.capi = SimulatedClusterApi(self.admin, self.management, capi_version)
        self.callback(self.capi.stop)

    def service(self, *flags, user=rbac.USER, **options):
        """A service that is not started yet. A flag that is given here replaces the rig's default."""
        defaults = {"--kubeconfig": self.plane.kubeconfig(user)}
        if self.management_plane is not self.plane:
            defaults["--cloud-config"] = self.management_plane.kubeconfig(user)
        given = {str(flag).partition("=")[0] for flag in flags}
        folder = self._folder / f"service-{next(self._serial)}"
        folder.mkdir()
        service = Service(folder, *(f"{k}={v}" for k, v in defaults.items() if k not in given), *flags, **options)
        # pytest shows what a teardown prints only if the test failed.
        self.callback(lambda: print(f"--- nodetide {' '.join(map(str, service.flags))}\n{service.log}"))
        self.callback(service.kill)
        return service

    def run_service(self, *flags, **options):
        return self.service(*flags, **options).start()

    def set_roles(
        self, lease="cluster-autoscaler", status_config_map="cluster-autoscaler-status", namespace="kube-system"
    ):
        """Grants the Cluster Autoscaler's roles for these names. This undoes `revoke`."""
        _ensure_namespace(self.admin, namespace)
        rbac.set_role(self.admin, "upstream", rbac.workload_rules(lease))
        rbac.set_role(self.admin, "upstream", rbac.release_namespace_rules(status_config_map), namespace)
        rbac.set_role(self.management, "upstream-cluster-api", rbac.management_rules())

    def grant(self, *rules):
        """Grants more permissions. Rules about Cluster API go to the management cluster."""
        for rule in rules:
            admin = self.management if rule["apiGroups"][0].endswith(CAPI) else self.admin
            rbac.set_role(admin, f"granted-{next(self._serial)}", [rule])

    def revoke(self, resource):
        """Takes a resource, such as "pods/eviction", out of upstream's cluster-wide roles. Open watches stay open."""
        for admin, name in ((self.admin, "upstream"), (self.management, "upstream-cluster-api")):
            rules = admin.get("ClusterRole", name)["rules"]
            rules = [rule | {"resources": [r for r in rule["resources"] if r != resource]} for rule in rules]
            rbac.set_role(admin, name, [rule for rule in rules if rule["resources"]])

    def install_crd(self, *definitions):
        install_crd(self.admin, *definitions)

    def add_group(self, name, size=0, **options):
        group = Group(name, size, **options)
        _ensure_namespace(self.management, group.namespace)
        self.capi.add(group)
        return group

    def create(self, *objects):
        """Creates the objects, and returns the last one as the server stored it."""
        for namespace in {obj["metadata"].get("namespace", "default") for obj in objects}:
            _ensure_namespace(self.admin, namespace)
        return [self.admin.create(obj) for obj in objects].pop()

    def add_owner(self, app, count=1, namespace="default"):
        """Creates a Job to own pods that are made by hand. It has no controller, so no pod is ever replaced."""
        owner = job(f"{app}-{next(self._serial)}", count, namespace)
        owner["spec"]["managedBy"] = "rig.nodetide.io/nobody"
        return self.create(owner)

    def add_pods(self, app, count=1, namespace="default", labels=None, **options):
        """Creates pods of a new owner, and returns their names."""
        owner = self.add_owner(app, count, namespace)
        names = [f"{owner['metadata']['name']}-{index}" for index in range(count)]
        for name in names:
            self.admin.create(pod(name, namespace, owner, labels={"app": app, **(labels or {})}, **options))
        return names

    def pods(self, app=None, fields=""):
        """The pods that are not terminating."""
        found = self.admin.items("Pod", labels=f"app={app}" if app else "", fields=fields)
        return [each for each in found if "deletionTimestamp" not in each["metadata"]]

    def running(self, app=None):
        return self.pods(app, "status.phase=Running")

    def pending(self, app=None):
        """The pods that have no node."""
        return self.pods(app, "spec.nodeName=")

    def unschedulable(self, app=None):
        """The pods that the scheduler has marked unschedulable."""
        return [
            each
            for each in self.pending(app)
            if any(entry.get("reason") == "Unschedulable" for entry in each["status"].get("conditions", ()))
        ]

    def nodes(self, pool=None):
        return self.admin.items("Node", labels=f"pool={pool}" if pool else "")

    def events(self, reason=None):
        return self.admin.items("Event", fields=f"reason={reason}" if reason else "")


def _ensure_namespace(admin, name):
    if not admin.find("Namespace", name):
        admin.create({"kind": "Namespace", "metadata": {"name": name}})
