"""An informer: lists one kind in pages, then watches it, and keeps a sink up to date."""

import logging
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import msgspec

from autoscaler import clock
from autoscaler.client.api import ApiClient, Stream, resource_path
from autoscaler.client.discovery import MAX_AGE
from autoscaler.client.envelopes import Meta, WatchEvent, code_of, meta_of, read_event, read_page
from autoscaler.client.errors import Rejected, RequestError, has_status, status_error
from autoscaler.client.limiter import Priority
from autoscaler.model.backoff import next_backoff
from autoscaler.model.health import Freshness, Problem
from autoscaler.model.value import Value

log = logging.getLogger(__name__)

W = TypeVar("W")
T = TypeVar("T")

FIRST_BACKOFF = 0.05


@dataclass(frozen=True)
class Kind:
    name: str
    """The plural. Where the version is discovered, the Kind will do too."""
    group: str = ""
    version: str = "v1"
    """Empty to discover it, as for a CRD."""
    namespace: str = ""
    field_selector: str = ""
    optional: bool = False
    """If the server lacks the kind or refuses it, it counts as empty."""
    if_absent: str = ""
    """Advice to append to the error message if the server lacks the kind."""

    def __str__(self) -> str:
        return ".".join(filter(None, (self.name, self.group))) + (f" in {self.namespace}" if self.namespace else "")


@dataclass(frozen=True)
class Pace:
    """The page size and the timing of a watch. Times are in seconds."""

    page_size: int = 1500
    """Each page is a read of its own in etcd, so small ones slow the start. Large ones cost memory."""
    longest_backoff: float = 3.0
    silence: float = 75.0
    """A healthy watch gets a bookmark about once a minute. One that is silent for this long is reopened."""
    look_again: float = MAX_AGE
    """How often to check again for an optional kind that is absent or forbidden."""
    grace: float = 10.0
    """How long a starting server may deny a kind. One that existed counts as absent only after that."""


class Unreadable(Value, frozen=True):
    """Stands in for an object that exists, but that could not be decoded or converted."""

    namespace: str
    name: str
    error: str
    raw: bytes


class Sink(Protocol[T]):
    """Called on the watch's thread. A key is `namespace/name`, or the name alone for a kind without namespaces."""

    def replace(self, items: dict[str, T | Unreadable]) -> None:
        """Replace all objects. The sink may keep the dictionary."""

    def upsert(self, key: str, item: T | Unreadable | None) -> None:
        """Add or change an object, or with None remove it. The sink may not hold the key."""


class Watch(Generic[W, T]):
    """Each object is decoded as `wire` and passed to `convert`, which returns None for one that is of no interest.

    A `msgspec.Raw` field points into a whole page, so `convert` must copy one that it keeps. `changed` is called when
    `freshness()` or `problem()` has changed in anything but its timestamp.
    """

    def __init__(
        self,
        client: ApiClient,
        kind: Kind,
        wire: type[W],
        convert: Callable[[W], T | None],
        sink: Sink[T],
        changed: Callable[[], None] = lambda: None,
        pace: Pace | None = None,
    ) -> None:
        self.kind = kind
        self.api_version = "/".join(filter(None, (kind.group, kind.version))) if kind.version else ""
        """Known once the kind has been listed."""
        self._client, self._convert, self._sink, self._changed = client, convert, sink, changed
        self._pace = pace or Pace()
        self._decode = msgspec.json.Decoder(wire).decode
        self._path = resource_path(self.api_version, kind.name, kind.namespace) if kind.version else ""
        self._selector = {"fieldSelector": kind.field_selector} if kind.field_selector else {}
        self._resource = kind
        """The kind under its plural name, as an RBAC role spells it."""
        self._version = ""
        self._synced, self._error, self._heard_at = False, "", 0.0
        self.absent = False
        """Whether the kind is optional, and the server lacks or forbids it."""
        self._refusal = ""
        self._denied_since: float | None = None
        self._stream: Stream | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"watch {kind}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Stop without waiting for the thread."""
        self._stopped.set()
        if stream := self._stream:
            stream.interrupt()

    def freshness(self) -> Freshness:
        return Freshness(str(self.kind), self._synced, self._heard_at, self._error)

    def problem(self) -> Problem | None:
        """The missing permission, if an optional kind is forbidden."""
        return Problem(str(self.kind), self._refusal) if self._refusal else None

    def _run(self) -> None:
        longest, backoff, pause = self._pace.longest_backoff, FIRST_BACKOFF, 0.0
        while not self._stopped.wait(pause):
            began, resuming, asked = time.monotonic(), bool(self._version), None
            try:
                self._follow()
            except RequestError as error:
                if self._stopped.is_set():
                    return
                asked = self._failed(error, resuming)
            except Exception as error:
                self._version, asked = "", longest
                self._fail(f"reading {self.kind} crashed: {error!r}", f"crash in {self.kind}", trace=True)
            was_healthy = time.monotonic() - began > longest
            backoff = next_backoff(None if was_healthy else backoff, FIRST_BACKOFF, longest)
            pause = backoff * random.uniform(0.5, 1) if asked is None else asked

    def _follow(self) -> None:
        if not self._path:
            patient = self.kind.optional and (self.absent or not self._synced)
            max_age = self._pace.look_again if patient else self._pace.longest_backoff
            served = self._client.discovery.find(self.kind.group, self.kind.name, max_age)
            if not served:
                raise Rejected("not in discovery", 404)
            self.api_version, self._resource = served.api_version, replace(self.kind, name=served.plural)
            self._path = resource_path(served.api_version, served.plural, self.kind.namespace)
        if self.absent:
            self._check_available()
        if not self._version:
            self._list()
        self._watch()

    def _check_available(self) -> None:
        """Check that a list would succeed now, by opening a watch, which costs the server next to nothing."""
        with self._client.stream(self._path, {**self._selector, "watch": 1, "resourceVersion": 0}, self._pace.silence):
            pass

    def _list(self) -> None:
        items: dict[str, T | Unreadable] = {}
        query: dict[str, str | int] = {**self._selector, "limit": self._pace.page_size}
        while not self._stopped.is_set():
            # A later page is worth a few attempts, since giving up loses all the pages before it.
            body = self._client.request("GET", self._path, Priority.REFRESH, query=query, retry="continue" in query)
            page = read_page(body)
            for raw in page.items or ():
                meta = meta_of(raw)
                if (item := self._read(meta, raw)) is not None:
                    items[meta.key] = item
            if not page.metadata.next_page:
                self._sink.replace(items)
                self._version, self.absent = page.metadata.resource_version, False
                return
            query["continue"] = page.metadata.next_page

    def _watch(self) -> None:
        if self._stopped.is_set():
            return
        query: dict[str, str | int] = {
            **self._selector,
            "watch": 1,
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": random.randint(300, 600),
        }
        with self._client.stream(self._path, query, self._pace.silence) as self._stream:
            if self._stopped.is_set():
                return
            self._recovered()
            self._heard_at, self._denied_since = clock.now(), None
            self._report(synced=True)
            for line in self._stream.lines():
                self._apply(read_event(line))

    def _apply(self, event: WatchEvent) -> None:
        if event.type == "ERROR":
            raise status_error(self._client.host, code_of(event.object), bytes(event.object))
        meta = meta_of(event.object)
        if event.type != "BOOKMARK":
            self._sink.upsert(meta.key, None if event.type == "DELETED" else self._read(meta, event.object))
        self._version, self._heard_at = meta.resource_version, clock.now()

    def _read(self, meta: Meta, raw: msgspec.Raw) -> T | Unreadable | None:
        try:
            return self._convert(self._decode(raw))
        except Exception as error:
            return Unreadable(meta.namespace, meta.name, str(error) or repr(error), bytes(raw))

    def _failed(self, error: RequestError, resuming: bool) -> float | None:
        """Record an error. Returns the seconds to wait, or None for the usual back-off."""
        # "Too large resource version" comes from a server whose etcd was restored to an earlier state.
        if has_status(error, 410) or "Too large resource version" in str(error):
            self._version = ""
            self._report(self._synced, f"{self.kind} fell behind and is being listed again")
            return 0.0 if resuming else None
        if has_status(error, 403, 404):
            return self._denied(refused=has_status(error, 403))
        self._fail(f"cannot read {self.kind}: {error}", self._category_of(error))
        if isinstance(error, Rejected) and not error.reason:
            return error.retry_after or None
        # Flow control answers in plain text. Any other Retry-After is that of a starting server, and far too long.
        return self._pace.longest_backoff / 3 if error.retry_after else None

    def _category_of(self, error: RequestError) -> str:
        """The category for `Outages`. Most errors hit every kind, but a 500 hits one, as with a broken webhook."""
        if has_status(error, 401):
            return "credentials"
        is_general = not error.status or has_status(error, 429, 502, 503, 504)
        return "outage" if is_general else f"error in {self.kind}"

    def _denied(self, refused: bool) -> float | None:
        host = self._client.host
        message = (
            f"no permission to list and watch {self._resource} on {host}" if refused else f"{host} has no {self.kind}"
        )
        if not refused:
            message += self.kind.if_absent
            self._version = ""
            if not self.kind.version:
                self._path = ""
        if self._denied_since is None:
            self._denied_since = time.monotonic()
        had_it = self._synced and not self.absent
        may_be_starting = time.monotonic() - self._denied_since < self._pace.grace
        if not self.kind.optional or (had_it and may_be_starting):
            self._fail(message, message)
            return None
        refusal = f"{message}; going on without them" if refused else ""
        if not self.absent:
            self._sink.replace({})
        self.absent, self._version, self._heard_at = True, "", clock.now()
        self._recovered()
        self._report(synced=True, refusal=refusal)
        if refused and may_be_starting:
            # A server forbids everything until it has read its RBAC roles, so a first refusal may not be meant.
            return min(self._pace.grace, self._pace.look_again)
        # Discovery is cached and shared, so checking it often costs no request.
        return self._pace.look_again if self._path else self._pace.look_again / 20

    def _fail(self, message: str, category: str, trace: bool = False) -> None:
        if self._client.outages.join(self, category):
            log.warning("%s; retrying", message, exc_info=trace)
        self._report(self._synced, message, self._refusal)

    def _recovered(self) -> None:
        if over := self._client.outages.leave(self):
            log.info("reading %s again", self._client.host if over in ("outage", "credentials") else self.kind)

    def _report(self, synced: bool, error: str = "", refusal: str = "") -> None:
        if (synced, error, refusal) != (self._synced, self._error, self._refusal):
            self._error, self._refusal, self._synced = error, refusal, synced
            self._changed()
