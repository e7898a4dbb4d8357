"""Where an API server is and who we are to it, from a kubeconfig or the pod's service account.

Files are read again and again, because tokens, certificates and whole kubeconfigs are rotated under a running pod.
Only what a flag names is read: never $KUBECONFIG or ~/.kube.
"""

import base64
import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from autoscaler import files
from autoscaler.client.errors import BadCredentials
from autoscaler.model.value import Value

log = logging.getLogger(__name__)

T = TypeVar("T")

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
REREAD_AFTER = 30.0


class Route(Value, frozen=True):
    """All that a connection is made from. Certificates and keys are PEM."""

    server: str
    authority: bytes = b""
    certificate: bytes = b""
    key: bytes = b""
    server_name: str = ""
    insecure: bool = False
    proxy: str = ""

    def __post_init__(self) -> None:
        for url, schemes in ((self.server, ("https", "http")), (self.proxy or "http://none", ("http",))):
            parts = urlsplit(url)
            if parts.scheme not in schemes or not parts.hostname or parts.query or parts.port == 0:
                shown = url.rpartition("@")[2]
                raise ValueError(f"{shown!r} is not a URL such as {schemes[0]}://host:port, without a query")

    def __repr__(self) -> str:
        return f"Route({self.host})"

    @property
    def host(self) -> str:
        return urlsplit(self.server).netloc.rpartition("@")[2]


class Access(Value, frozen=True):
    route: Route
    headers: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if not all(value.isascii() and value.isprintable() for _, value in self.headers):
            raise ValueError("the token or user name has a line break or a character that is not ASCII")

    def __repr__(self) -> str:
        return f"Access({self.route.host})"


class Credentials:
    """The current `Access`. While its files cannot be read, as in the middle of a rewrite, the last good one stays."""

    def __init__(self, source: str, read: Callable[[bool], Access]) -> None:
        self._source, self._read = source, read
        self._lock = threading.Lock()
        self._refused, self._error = False, ""
        self.last = self._load()
        self._read_at = time.monotonic()

    @classmethod
    def find(cls, kubeconfig: str = "", url: str = "", account: Path = SERVICE_ACCOUNT) -> "Credentials":
        """From `kubeconfig` if given, else from the service account, with `url` in place of the cluster's address."""
        if kubeconfig:
            return cls(str(Path(kubeconfig)), _Kubeconfig(Path(kubeconfig)).read)
        return cls("--kubernetes" if url else "in-cluster configuration", lambda _: _in_cluster(url, account))

    def current(self) -> Access:
        # One slow credential plugin holds up one request; the others go on with what there is.
        if time.monotonic() - self._read_at >= REREAD_AFTER and self._lock.acquire(blocking=False):
            try:
                self.last, self._refused, self._error = self._load(), False, ""
            except BadCredentials as error:
                if str(error) != self._error:
                    log.warning("%s; keeping the credentials read before", error)
                self._error = str(error)
            finally:
                self._read_at = time.monotonic()
                self._lock.release()
        return self.last

    def doubt(self, *, refused: bool) -> None:
        """Read the files before the next request. If the server `refused` us, run a credential plugin again too."""
        self._refused |= refused
        self._read_at = -REREAD_AFTER

    def _load(self) -> Access:
        try:
            return self._read(self._refused)
        except (OSError, ValueError) as error:
            cause = " ".join(str(error).removeprefix(f"{self._source}: ").split())
            raise BadCredentials(f"{self._source}: {cause}") from error


def _in_cluster(url: str, account: Path) -> Access:
    if not url:
        host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
        if not host or not port:
            raise ValueError("this is not a pod (KUBERNETES_SERVICE_HOST is not set), so give --kubeconfig")
        url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    elif url.startswith("http://") or not account.exists():
        return Access(Route(url))
    return Access(Route(url, (account / "ca.crt").read_bytes()), (_bearer((account / "token").read_text("utf-8-sig")),))


def _bearer(token: str) -> tuple[str, str]:
    return "Authorization", f"Bearer {token.strip()}"


class _Cluster(msgspec.Struct, rename="kebab"):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    proxy_url: str = ""


class _User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: dict[str, Any] | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_groups: list[str] | None = None


class _Context(msgspec.Struct):
    cluster: str
    user: str = ""


class _File(msgspec.Struct, rename="kebab"):
    current_context: str = ""
    contexts: list[dict[str, Any]] | None = None
    clusters: list[dict[str, Any]] | None = None
    users: list[dict[str, Any]] | None = None


class _Kubeconfig:
    """Importing `kubernetes` takes 0.3 s and 30 MiB, so that is left to kubeconfigs with a credential plugin."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._plugin: tuple[_User, Any] | None = None

    def read(self, refused: bool) -> Access:
        document = files.load(self._path, dict[str, Any])
        file = files.convert(document, _File, str(self._path))
        if not file.current_context:
            raise ValueError("it has no current-context")
        context = self._entry(file.contexts, "context", file.current_context, _Context)
        cluster = self._entry(file.clusters, "cluster", context.cluster, _Cluster)
        user = self._entry(file.users, "user", context.user, _User) if context.user else _User()
        certificate = self._pem(user.client_certificate_data, user.client_certificate)
        key = self._pem(user.client_key_data, user.client_key)
        headers = [("Impersonate-User", user.as_user)] if user.as_user else []
        headers += [("Impersonate-Group", group) for group in user.as_groups or ()]
        if user.token_file:
            headers.append(_bearer((self._path.parent / user.token_file).read_text("utf-8-sig")))
        elif user.token:
            headers.append(_bearer(user.token))
        elif user.username:
            secret = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
            headers.append(("Authorization", f"Basic {secret}"))
        elif user.exec or user.auth_provider:
            issued = self._run_plugin(document, user, refused)
            if token := issued.get_api_key_with_prefix("BearerToken"):
                headers.append(("Authorization", token))
            if issued.cert_file:
                certificate, key = Path(issued.cert_file).read_bytes(), Path(issued.key_file).read_bytes()
        route = Route(
            cluster.server if "://" in cluster.server else f"https://{cluster.server}",
            self._pem(cluster.certificate_authority_data, cluster.certificate_authority),
            certificate,
            key,
            cluster.tls_server_name,
            cluster.insecure_skip_tls_verify,
            cluster.proxy_url,
        )
        return Access(route, tuple(headers))

    def _entry(self, entries: list[dict[str, Any]] | None, what: str, name: str, kind: type[T]) -> T:
        for entry in entries or ():
            if str(entry.get("name")) == name:
                return files.convert(entry.get(what) or {}, kind, f"{what} {name!r}")
        raise ValueError(f"it has no {what} named {name!r}")

    def _pem(self, data: str, file: str) -> bytes:
        if data:
            return base64.b64decode(data)
        return (self._path.parent / file).read_bytes() if file else b""

    def _run_plugin(self, document: Any, user: _User, refused: bool) -> Any:
        from kubernetes.client import Configuration
        from kubernetes.config.kube_config import KubeConfigLoader

        if refused or not self._plugin or self._plugin[0] != user:
            issued = Configuration()
            try:
                KubeConfigLoader(document, config_base_path=str(self._path.parent)).load_and_set(issued)
            except Exception as error:
                raise ValueError(f"its credential plugin failed: {error}") from error
            if not issued.api_key and not issued.cert_file:
                raise ValueError("its credential plugin gave no credentials")
            self._plugin = user, issued
        return self._plugin[1]
