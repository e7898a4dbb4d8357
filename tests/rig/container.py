"""What a container gives the service, without a container engine: a ServiceAccount's files, and a CPU limit."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from urllib.parse import urlsplit

from autoscaler.client.access import SERVICE_ACCOUNT
from tests.rig import rbac
from tests.rig.tools import lacking, on_path

# The mount is private to the process, so nothing is written to the machine's own /var/run.
_MOUNT = (
    f"mount -n -t tmpfs tmpfs /var/run && mkdir -p {SERVICE_ACCOUNT.parent}"
    f' && ln -s "$0" {SERVICE_ACCOUNT} && exec "$@"'
)
_PERIOD = 0.1


def in_pod(cluster, folder, account, namespace, args, env):
    """The service, not started yet, with no kubeconfig. Only its address differs from `args`, to stay on loopback."""
    wrapper = [on_path("unshare"), "--map-root-user", "--mount", "sh", "-c", _MOUNT, folder]
    if (trial := subprocess.run([*wrapper, "true"], capture_output=True, text=True)).returncode:
        lacking(f"this machine gives no mount namespace: {trial.stderr}")
    issued = json.loads(cluster.plane.service_account_kubeconfig(account, namespace).read_text())
    (folder / "token").write_text(issued["users"][0]["user"]["token"])
    (folder / "ca.crt").write_bytes(cluster.plane.certificate.read_bytes())
    (folder / "namespace").write_text(namespace)
    server = urlsplit(cluster.plane.server)
    service = cluster.service(
        env={"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": str(server.port), **env}
    )
    service.wrapper, service.flags = wrapper, [*args, f"--address={service.address}"]
    return service


def add_upstream_account(cluster, name):
    """A ServiceAccount in kube-system that has upstream's roles. Returns the name under which it is audited."""
    admin = cluster.admin
    admin.create({"kind": "ServiceAccount", "metadata": {"name": name, "namespace": "kube-system"}})
    subject = {"kind": "ServiceAccount", "name": name, "namespace": "kube-system"}
    for kind, namespace in (("ClusterRoleBinding", None), ("RoleBinding", "kube-system")):
        for binding in admin.items(kind, namespace):
            if any(each["name"] == rbac.USER for each in binding.get("subjects", ())):
                admin.patch(kind, binding["metadata"]["name"], {"subjects": [*binding["subjects"], subject]}, namespace)
    cluster.set_roles()  # It returns once the authorizer has caught up.
    return f"system:serviceaccount:kube-system:{name}"


@contextlib.contextmanager
def cpu_limit(service, share):
    """Lets a running service run for only `share` of each tenth of a second, which is the kernel's period too."""
    done, pid = threading.Event(), service.pid

    def throttle():
        while not done.wait(_PERIOD * share) and service.running:
            os.kill(pid, signal.SIGSTOP)
            time.sleep(_PERIOD * (1 - share))
            os.kill(pid, signal.SIGCONT)

    thread = threading.Thread(target=throttle, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
