"""API discovery: which custom kinds a server has, and at which version. One request covers all of them."""

import math
import threading
import time
from collections.abc import Callable
from urllib.parse import quote

import msgspec

from autoscaler.model.value import Value

MAX_AGE = 65.0
"""Just over a minute, so that a workload and a management cluster together cost under two requests a minute."""
_ACCEPT = ",".join(
    [f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList" for version in ("v2", "v2beta1")]
    + ["application/json"]
)


class Served(Value, frozen=True):
    api_version: str
    plural: str
    kind: str


class _Named(msgspec.Struct):
    name: str = ""
    kind: str = ""


class _Resource(msgspec.Struct, rename="camel"):
    resource: str
    response_kind: _Named | None = None


class _Version(msgspec.Struct):
    version: str
    resources: tuple[_Resource, ...] = ()


class _Group(msgspec.Struct):
    name: str = ""
    metadata: _Named | None = None
    versions: tuple[_Version, ...] = ()


class _Groups(msgspec.Struct):
    items: tuple[_Group, ...] = ()
    groups: tuple[_Group, ...] = ()
    """Before Kubernetes 1.27 the response has only these, and the kinds of each version need a request of their own."""


class _Resources(msgspec.Struct):
    resources: tuple[_Named, ...] = ()


class Discovery:
    def __init__(self, get: Callable[[str, str], bytes]) -> None:
        self._get = get
        self._lock = threading.Lock()
        self._read_at = -math.inf
        self._served: dict[str, list[Served]] = {}
        self._unasked: dict[str, _Group] = {}

    def find(self, group: str, name: str, max_age: float = MAX_AGE) -> Served | None:
        """The most preferred version that serves a kind, named by its plural or its Kind. Raises `RequestError`."""
        with self._lock:
            if time.monotonic() - self._read_at >= max_age:
                self._read()
            if group in self._unasked:
                self._served[group] = self._ask(self._unasked[group])
                del self._unasked[group]
            return next(
                (served for served in self._served.get(group, ()) if name in (served.plural, served.kind)), None
            )

    def _read(self) -> None:
        answer = msgspec.json.decode(self._get("/apis", _ACCEPT), type=_Groups)
        self._unasked = {group.name: group for group in answer.groups}
        self._served = {
            group.metadata.name: [
                Served(f"{group.metadata.name}/{version.version}", resource.resource, resource.response_kind.kind)
                for version in group.versions
                for resource in version.resources
                if resource.response_kind
            ]
            for group in answer.items
            if group.metadata
        }
        self._read_at = time.monotonic()

    def _ask(self, group: _Group) -> list[Served]:
        return [
            Served(api_version, resource.name, resource.kind)
            for api_version in (f"{group.name}/{version.version}" for version in group.versions)
            for resource in msgspec.json.decode(
                self._get(f"/apis/{quote(api_version)}", "application/json"), type=_Resources
            ).resources
            if "/" not in resource.name
        ]
