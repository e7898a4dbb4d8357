"""An API server's address and our credentials for it, from a kubeconfig or the pod's service account.

The `kubernetes` package's loaders do the reading. They run periodically, because tokens, certificates and whole
kubeconfigs are rotated under a running pod. $KUBECONFIG and ~/.kube are read only for a caller that asks for them.
The package is imported on first use, so that commands which reach no cluster start quickly.
"""

import contextlib
import copy
import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from autoscaler import files
from autoscaler.client.errors import BadCredentials
from autoscaler.client.kubeconfig import ContextSelection, MergedKubeconfig, default_paths
from autoscaler.model.value import Value

log = logging.getLogger(__name__)

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
REREAD_AFTER = 30.0
_SERVICE_HOST = "KUBERNETES_SERVICE_HOST"
_MEMORY = "/dev/shm"
_ELSEWHERE = {"certificate-authority", "client-certificate", "client-key", "tokenFile", "exec", "auth-provider"}
"""The keys of a kubeconfig through which credentials may change while the file itself does not."""
# The loaders share one table of their temporary files, which are deleted when a load ends.
_one_load_at_a_time = threading.Lock()


class Route(Value, frozen=True):
    """Everything needed to open a connection to an API server. Certificates and keys are PEM."""

    server: str
    authority: bytes = b""
    certificate: bytes = b""
    key: bytes = b""
    server_name: str = ""
    insecure: bool = False
    proxy: str = ""
    """The kubeconfig's proxy-url. Without one, the environment may name a proxy."""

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
    """Keeps an `Access` up to date. While its files cannot be read, as during a rewrite, the last good one is used."""

    def __init__(self, source: str, read: Callable[[bool], Access]) -> None:
        self._source, self._read = source, read
        self._refused, self._error = False, ""
        with _one_load_at_a_time:
            self.last = self._load()
        self._read_at = time.monotonic()

    @classmethod
    def find(
        cls,
        kubeconfig: str = "",
        url: str = "",
        account: Path = SERVICE_ACCOUNT,
        *,
        context: str = "",
        like_kubectl: bool = False,
    ) -> "Credentials":
        """From `kubeconfig` if given, else from the service account, with `url` in place of the cluster's address.

        With `like_kubectl`, $KUBECONFIG or ~/.kube/config comes before the service account. That is for callers that
        only read: one that writes must never act on whichever cluster a shell happens to point at.
        """
        search = like_kubectl and not url
        if kubeconfig:
            return cls(str(Path(kubeconfig)), _Kubeconfig([Path(kubeconfig)], context).read)
        if search and (paths := default_paths()):
            source = os.pathsep.join(map(str, paths))
            credentials = cls(source, _Kubeconfig(paths, context).read)
            log.info("reading the cluster at %s, as found in %s", credentials.last.route.host, source)
            return credentials
        remedy = "give --kubeconfig" + (", or put a kubeconfig in $KUBECONFIG or ~/.kube/config" if search else "")
        if context:
            raise BadCredentials(f"--context={context} needs a kubeconfig: {remedy}")
        if not url and not os.environ.get(_SERVICE_HOST):
            raise BadCredentials(
                f"in-cluster configuration: this is not a pod ({_SERVICE_HOST} is not set), so {remedy}"
            )
        return cls("--kubernetes" if url else "in-cluster configuration", lambda _: _in_cluster(url, account))

    def current(self) -> Access:
        # A slow credential plugin blocks only this request; the others use the last credentials.
        if time.monotonic() - self._read_at >= REREAD_AFTER and _one_load_at_a_time.acquire(blocking=False):
            try:
                self.last, self._refused, self._error = self._load(), False, ""
            except BadCredentials as error:
                if str(error) != self._error:
                    log.warning("%s; keeping the credentials read before", error)
                self._error = str(error)
            finally:
                self._read_at = time.monotonic()
                _one_load_at_a_time.release()
        return self.last

    def invalidate(self, *, refused: bool) -> None:
        """Reload before the next request. If the server `refused` the credentials, also rerun the credential plugin."""
        self._refused |= refused
        self._read_at = -REREAD_AFTER

    def _load(self) -> Access:
        try:
            return self._read(self._refused)
        except (OSError, ValueError) as error:
            cause = " ".join(str(error).removeprefix(f"{self._source}: ").split())
            raise BadCredentials(f"{self._source}: {cause}") from error


@contextlib.contextmanager
def key_folder() -> Iterator[Path]:
    """A temporary folder for key files. Every pod has /dev/shm, even with a read-only root filesystem."""
    with tempfile.TemporaryDirectory(prefix="nodetide-", dir=_MEMORY if os.access(_MEMORY, os.W_OK) else None) as name:
        yield Path(name)


def _in_cluster(url: str, account: Path) -> Access:
    from kubernetes.config.incluster_config import SERVICE_PORT_ENV_NAME, InClusterConfigLoader

    if url and (url.startswith("http://") or not account.exists()):
        return Access(Route(url))
    # The loader insists on an address, even where `url` replaces it.
    environ = {_SERVICE_HOST: "replaced", SERVICE_PORT_ENV_NAME: "443"} if url else os.environ
    with _loading() as loaded:
        InClusterConfigLoader(account / "token", account / "ca.crt", False, environ).load_and_set(loaded)
        loaded.host = url or loaded.host
        return Access(_route(loaded), _authorization(loaded))


class _User(msgspec.Struct, rename="kebab"):
    """The fields of a kubeconfig user that the loader ignores, or accepts without checking their type."""

    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    exec: dict[str, Any] | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_groups: list[str] | None = None


class _Cluster(msgspec.Struct, rename="kebab"):
    """Checked here, because the loader would turn TLS verification off for any string, even "false"."""

    server: str
    insecure_skip_tls_verify: bool = False


class _Kubeconfig:
    def __init__(self, paths: Sequence[Path], context: str) -> None:
        self._paths, self._context = paths, context
        self._last_context = ""
        self._plugin_result: tuple[ContextSelection, Any, Route] | None = None
        """The selection for which a credential plugin last ran, with the result."""
        self._self_contained: tuple[ContextSelection, Access] | None = None
        """The result for a selection that needs no other file. Reloading would needlessly write its key to a file."""

    def read(self, refused: bool) -> Access:
        from kubernetes.config.kube_config import KubeConfigLoader

        selection = self._select()
        if self._self_contained and self._self_contained[0] == selection:
            return self._self_contained[1]
        cluster = files.convert(selection.cluster, _Cluster, "its cluster")
        user = files.convert(selection.user, _User, "its user")
        with _loading() as loaded, key_folder() as folder:
            working = copy.deepcopy(selection)
            if user.token_file:
                working.user.pop("token", None)  # As in client-go, the file wins, because it gets rotated.
            loader = KubeConfigLoader(
                working.as_document(), config_base_path=str(selection.folder), temp_file_path=str(folder)
            )
            if self._plugin_result and self._plugin_result[0] == selection and not refused:
                _, loaded, route = self._plugin_result
            else:
                loader.load_and_set(loaded)
                loaded.verify_ssl = not cluster.insecure_skip_tls_verify
                route = _route(loaded)
            if user.exec or user.auth_provider:
                if not loaded.api_key and not route.certificate:
                    raise ValueError("its credential plugin gave no credentials")
                self._plugin_result = selection, loaded, route
            headers = [("Impersonate-User", user.as_user)] if user.as_user else []
            headers += [("Impersonate-Group", group) for group in user.as_groups or ()]
            access = Access(route, (*headers, *_authorization(loaded)))
        if _ELSEWHERE.isdisjoint({*selection.cluster, *selection.user}):
            self._self_contained = selection, access
        return access

    def _select(self) -> ContextSelection:
        """The context in use is kept while it exists, so `kubectl config use-context` never moves a running process."""
        merged = MergedKubeconfig(self._paths)
        kept = self._last_context if self._last_context in merged.contexts else ""
        selection = merged.select(self._context or kept or merged.current_context)
        self._last_context = selection.context
        return selection


@contextlib.contextmanager
def _loading() -> Iterator[Any]:
    """An empty `Configuration` for a loader to fill. Whatever goes wrong becomes a ValueError."""
    from kubernetes.client import Configuration

    # The loader reports a failed credential plugin only through the root logger.
    logged_errors: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        logged_errors.append(record.getMessage())
        return False

    logging.root.addFilter(note)
    try:
        yield Configuration(proxy="", no_proxy="")
    except Exception as error:
        raise ValueError("; ".join((str(error), *logged_errors))) from error
    finally:
        logging.root.removeFilter(note)
    if logged_errors:
        raise ValueError(f"its credential plugin failed: {'; '.join(logged_errors)}")


def _route(loaded: Any) -> Route:
    names = (loaded.ssl_ca_cert, loaded.cert_file, loaded.key_file)
    authority, certificate, key = (Path(name).read_bytes() if name else b"" for name in names)
    name, proxy = str(loaded.tls_server_name or ""), str(loaded.proxy or "")
    return Route(loaded.host, authority, certificate, key, name, not loaded.verify_ssl, proxy)


def _authorization(loaded: Any) -> tuple[tuple[str, str], ...]:
    """The Authorization header, if any. This reruns a credential plugin whose token is about to expire."""
    scheme, _, secret = (loaded.get_api_key_with_prefix("BearerToken") or "").partition(" ")
    secret = secret.removeprefix("\ufeff").strip()
    return (("Authorization", f"{scheme.capitalize()} {secret}"),) if secret else ()
