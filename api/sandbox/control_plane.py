"""A real etcd, API server, scheduler and controller manager in a temporary folder, listening on loopback only.

etcd asks for no credentials, so anyone on this machine can read a sandbox. Put nothing secret in one.
"""

import base64
import json
import secrets
import shutil
import tempfile
import time
from pathlib import Path
from typing import Self

from api.sandbox.admin import Admin, AdminError
from api.sandbox.binaries import control_plane_program
from api.sandbox.certificates import write_certificate
from api.sandbox.errors import SandboxError
from api.sandbox.processes import LOOPBACK, Child, free_port

ADMIN = "admin"

# The node lifecycle controller is left out: simulated nodes send no heartbeats, and it would evict their pods.
_CONTROLLERS = (
    "daemonset",
    "deployment",
    "disruption",
    "ephemeral-volume",
    "garbage-collector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
    "pod-garbage-collector",
    "replicaset",
    "resourceclaim",
    "resourcequota",
    "statefulset",
)
_START_SECONDS = 180


class ControlPlane:
    """Runs for the length of a `with` block, with one user: `ADMIN`."""

    def __init__(self) -> None:
        self._tokens = {ADMIN: secrets.token_urlsafe()}
        self._children: dict[str, Child] = {}
        self._port = free_port()
        self.server = f"https://{LOOPBACK}:{self._port}"
        self.etcd = f"http://{LOOPBACK}:{free_port()}"

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="nodetide-sandbox-"))
        self.certificate = self.folder / "server.crt"
        self.private_key = self.folder / "server.key"
        try:
            self._write_files()
            self.admin = Admin(self.kubeconfig())
            self._start_etcd()
            self.start_api_server()
            self._start_controllers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self._children:
            self._children.popitem()[1].kill()
        if hasattr(self, "admin"):
            self.admin.close()
        shutil.rmtree(self.folder)

    def kubeconfig(self, user: str = ADMIN) -> Path:
        return self._write_kubeconfig(user, self._tokens[user])

    def start_api_server(self, *extra_flags: str) -> None:
        """Starts the API server, and returns once it is ready."""
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self.etcd}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.private_key}",
            "--token-auth-file=tokens.csv",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://sandbox.invalid",
            f"--service-account-key-file={self.private_key}",
            f"--service-account-signing-key-file={self.private_key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            *extra_flags,
            # Each of these waits for a controller that does not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        )
        deadline = time.monotonic() + _START_SECONDS
        while not self._ready():
            self.check()
            if time.monotonic() > deadline:
                raise self._failure("kube-apiserver", f"was not ready after {_START_SECONDS} s")
            time.sleep(0.1)

    def check(self) -> None:
        """Raises if one of the programs has ended by itself."""
        for name, child in self._children.items():
            if not child.running:
                raise self._failure(name, f"ended with status {child.process.returncode}")

    def _ready(self) -> bool:
        try:
            self.admin.send("GET", "/readyz")
            return all(self.admin.find("Namespace", name) for name in ("default", "kube-system"))
        except AdminError:
            return False

    def _failure(self, name: str, what: str) -> SandboxError:
        last_words = self._children[name].output().strip().rpartition("\n")[2]
        return SandboxError(f"{name} {what}: {last_words}")

    def _write_files(self) -> None:
        write_certificate(self.certificate, self.private_key)
        with (self.folder / "tokens.csv").open("w") as table:
            for user, token in self._tokens.items():
                print(token, user, user, "system:masters" if user == ADMIN else "sandbox", sep=",", file=table)

    def _write_kubeconfig(self, user: str, token: str) -> Path:
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": "sandbox", "cluster": {"server": self.server, "certificate-authority-data": authority}}
            ],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "current-context": "sandbox",
        }
        # Renamed into place, because a program that has just started may be reading the same file.
        draft = self.folder / f"{user}.draft"
        draft.write_text(json.dumps(config))
        return draft.replace(draft.with_suffix(".kubeconfig"))

    def _start_etcd(self) -> None:
        peer = f"http://{LOOPBACK}:{free_port()}"
        self._spawn(
            "etcd",
            "--name=sandbox",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self.etcd}",
            f"--advertise-client-urls={self.etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=sandbox={peer}",
        )

    def _controller_flags(self) -> list[str]:
        """The flags that the scheduler and the controller manager share."""
        return [
            f"--kubeconfig={self.kubeconfig()}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
        ]

    def _start_controllers(self) -> None:
        self._spawn("kube-scheduler", *self._controller_flags())
        self._spawn(
            "kube-controller-manager",
            *self._controller_flags(),
            "--controllers=" + ",".join(f"{name}-controller" for name in _CONTROLLERS),
            "--pvclaimbinder-sync-period=1s",
            "--flex-volume-plugin-dir=volume-plugins",  # It would create a system folder otherwise.
        )

    def _spawn(self, name: str, *flags: str) -> None:
        self._children[name] = Child([control_plane_program(name), *flags], self.folder / f"{name}.log", env={})
