"""The sandbox's control plane, with what only tests need: more users, an audit log, and restarts."""

import json
import secrets

from api.sandbox.control_plane import ControlPlane

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted"],
    "rules": [{"level": "None", "userGroups": ["system:masters"]}, {"level": "Metadata"}],
}


class RigControlPlane(ControlPlane):
    """`users` get a token and no permissions. The audit log has everyone's requests but the administrator's."""

    def __init__(self, users=(), controllers=True):
        super().__init__()
        self._tokens |= {user: secrets.token_urlsafe() for user in users}
        self._has_controllers = controllers

    @property
    def audit_log(self):
        return self.folder / "audit.log"

    def service_account_kubeconfig(self, name, namespace):
        """A kubeconfig for an existing ServiceAccount, with a token that the server issues."""
        path = self.admin.resource("ServiceAccount").path(namespace, name, "token")
        issued = self.admin.call("POST", path, {"spec": {"expirationSeconds": 86_400}})
        return self._write_kubeconfig(f"{namespace}.{name}", issued["status"]["token"])

    def start_api_server(self):
        """After `kill_api_server`, the server comes back on the same port with the same objects."""
        policy = self.folder / "audit-policy.json"
        policy.write_text(json.dumps(_AUDIT_POLICY))
        super().start_api_server(
            f"--audit-policy-file={policy}", f"--audit-log-path={self.audit_log}", "--audit-log-maxsize=10000"
        )

    def kill_api_server(self):
        self._children.pop("kube-apiserver").kill()

    def restart_scheduler(self):
        """Restarts the scheduler, if there is one, so that it forgets deleted nodes."""
        if scheduler := self._children.pop("kube-scheduler", None):
            scheduler.kill()
            self._spawn("kube-scheduler", *self._controller_flags())

    def _start_controllers(self):
        if self._has_controllers:
            super()._start_controllers()
