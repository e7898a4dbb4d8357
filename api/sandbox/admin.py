"""The sandbox's admin client: it reads and writes objects by kind and name, as plain dictionaries.

It plays the rest of the cluster, so it has its own connections and does not use the service's rate limiter.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from autoscaler.client.access import Credentials
from autoscaler.client.api import MERGE_PATCH, resource_path
from autoscaler.client.errors import BadCredentials
from autoscaler.client.transport import tls_context

Object = dict[str, Any]

STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
# The server answers 429 while a new kind's cache fills, which takes far less than the second that it asks us to wait.
_RETRIES = urllib3.Retry(
    total=60,
    connect=0,
    read=0,
    other=0,
    allowed_methods=None,
    status_forcelist=[429],
    respect_retry_after_header=False,
    backoff_factor=0.005,
    backoff_max=0.5,
    raise_on_status=False,
)


class AdminError(Exception):
    """`status` is the HTTP status, or 0 when there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool

    def path(self, namespace: str | None = None, name: str = "", subresource: str = "") -> str:
        scope = namespace if namespace and self.namespaced else ""
        return resource_path(self.api_version, self.plural, scope, name, subresource)


class Admin:
    """Safe to share between threads. The namespace is ignored for kinds that have none."""

    def __init__(self, kubeconfig: Path) -> None:
        """Raises `BadCredentials`."""
        self._credentials = Credentials.find(str(kubeconfig))
        route = self._credentials.last.route
        if route.proxy:
            raise BadCredentials(f"{kubeconfig}: it has a proxy-url, and a sandbox has to be reached directly")
        self._server = route.server.rstrip("/")
        self._pool = urllib3.PoolManager(
            ssl_context=tls_context(route), server_hostname=route.server_name or None, maxsize=32, retries=_RETRIES
        )
        self._resources: list[Resource] = []

    def create(self, obj: Object) -> Object:
        """`apiVersion` may be left out, for the server's preferred one."""
        resource = self.resource(obj["kind"], obj.get("apiVersion"))
        path = resource.path(obj["metadata"].get("namespace", "default"))
        return self.call("POST", path, {"apiVersion": resource.api_version, **obj})

    def get(self, kind: str, name: str, namespace: str = "default", subresource: str = "") -> Object:
        return self.call("GET", self.resource(kind).path(namespace, name, subresource))

    def find(self, kind: str, name: str, namespace: str = "default") -> Object | None:
        return self._unless_gone("GET", self.resource(kind).path(namespace, name))

    def items(self, kind: str, namespace: str | None = None, labels: str = "", fields: str = "") -> list[Object]:
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        found: list[Object] = self.call("GET", f"{self.resource(kind).path(namespace)}?{query}")["items"]
        return found

    def patch(
        self,
        kind: str,
        name: str,
        change: Object,
        namespace: str = "default",
        subresource: str = "",
        style: str = MERGE_PATCH,
    ) -> Object:
        path = self.resource(kind).path(namespace, name, subresource)
        return self.call("PATCH", path, change, {"Content-Type": style})

    def delete(self, kind: str, name: str, namespace: str = "default", **options: object) -> None:
        """Succeeds if it is gone already. `options` are fields of DeleteOptions, such as `gracePeriodSeconds`."""
        self._unless_gone("DELETE", self.resource(kind).path(namespace, name), options)

    def call(
        self, method: str, path: str, body: Object | None = None, headers: Mapping[str, str] | None = None
    ) -> Object:
        answer: Object = json.loads(self.send(method, path, body, headers).data)
        return answer

    def send(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        headers: Mapping[str, str] | None = None,
        stream: bool = False,
        retry: bool = True,
    ) -> urllib3.BaseHTTPResponse:
        try:
            reply = self._pool.request(
                method,
                self._server + path,
                json=body,
                headers={**dict(self._credentials.current().headers), **(headers or {})},
                preload_content=not stream,
                retries=_RETRIES if retry else False,
                timeout=None if stream else 60,
            )
        except urllib3.exceptions.HTTPError as error:
            raise AdminError(0, f"{method} {path}: {error}") from error
        if reply.status >= 300:
            raise AdminError(reply.status, f"{method} {path}: {reply.status} {reply.data.decode()}")
        return reply

    def resource(self, kind: str, api_version: str | None = None) -> Resource:
        def among(resources: list[Resource]) -> Resource | None:
            return next((r for r in resources if r.kind == kind and api_version in (None, r.api_version)), None)

        found = among(self._resources) or among(self.discover())
        if found is None:
            raise AdminError(404, f"the server does not serve {kind} {api_version or 'in any version'}")
        return found

    def discover(self) -> list[Resource]:
        """Refreshes the list of served kinds. Core kinds and preferred versions come first."""
        self._resources = [
            Resource(
                api_version=f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/"),
                kind=entry["responseKind"]["kind"],
                plural=entry["resource"],
                namespaced=entry["scope"] == "Namespaced",
            )
            for root in ("/api", "/apis")
            for group in self.call("GET", root, headers={"Accept": _DISCOVERY})["items"]
            for version in group.get("versions", ())
            for entry in version.get("resources", ())
        ]
        return self._resources

    def close(self) -> None:
        self._pool.clear()

    def _unless_gone(self, method: str, path: str, body: Object | None = None) -> Object | None:
        try:
            return self.call(method, path, body)
        except AdminError as error:
            if error.status != 404:
                raise
            return None
