"""The two things that we write: a group's replicas, through /scale, and the mark on a Machine."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from autoscaler.client.api import ApiClient, Json
from autoscaler.client.errors import OutcomeUnknown, Rejected, RequestError, has_status
from autoscaler.client.limiter import Priority
from autoscaler.provider import Conflict, Refused, Unavailable
from providers.clusterapi import wire
from providers.clusterapi.cache import Cache
from providers.clusterapi.family import Family
from providers.clusterapi.marks import DELETE_MACHINE
from providers.clusterapi.objects import MACHINE, Key, Machine, Scalable, reader
from providers.clusterapi.scope import Scope

ATTEMPTS = 6
MOST_UNANSWERED = 3


class InDoubt(Unavailable):
    """A write of replicas has left, and may still be applied."""


class _Listed(msgspec.Struct):
    items: list[wire.Scalable]


class _Scale(msgspec.Struct):
    metadata: wire.Meta


@contextmanager
def provider_errors(key: Key) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        if has_status(error, 404, 409):
            raise Conflict(f"{key}: {error}") from error
        if isinstance(error, Rejected) and not has_status(error, 401, 429):
            raise Refused(f"{key}: {error}") from error
        raise Unavailable(f"{key}: {error}") from error


class Writer:
    """Raises only `ProviderError`. Every answer goes into the cache."""

    def __init__(self, client: ApiClient, scope: Scope, cache: Cache) -> None:
        self._client, self._scope, self._cache = client, scope, cache
        self.deadline = math.inf
        """No request that begins after it is set leaves later than this."""

    def family(self, key: Key) -> Family:
        if family := self._cache.family(key):
            return family
        raise Conflict(f"{key} is gone, or no longer matches --node-group-auto-discovery")

    def reread(self, key: Key, priority: Priority) -> Family:
        """The whole object, since /scale would not show a new pause or bound. A list needs no more than the watch."""
        self._reread(self.family(key).owner, priority)
        return self.family(key)

    def reread_for_marks(self, key: Key) -> Family:
        """All that decides what becomes of our marks. With no write of ours to echo, a watch may be any way behind."""
        family = self.reread(key, Priority.ACTION)
        for machine_set in family.sets:
            if any(machine.parent == machine_set.key for machine in family.marked):
                self._reread(machine_set, Priority.ACTION)
        for machine in family.marked:
            fresh = self.mark(machine.key, lambda _, text: text)
            if fresh is None or fresh.uid != machine.uid:
                self._cache.receive({machine.key: fresh})
        return self.family(key)

    def _reread(self, held: Scalable, priority: Priority) -> None:
        key = held.key
        query = {"fieldSelector": f"metadata.name={key.name}"}
        with provider_errors(key):
            path = self._cache.path(key.kind, key.namespace)
            answer = self._client.request("GET", path, priority, query=query, deadline=self.deadline)
        found = msgspec.json.decode(answer, type=_Listed).items
        if not found or found[0].metadata.uid != held.uid:
            raise Conflict(f"{key} was deleted")
        self._cache.learn(reader(key.kind)[1](self._scope, found[0]))

    def scale(self, key: Key, replicas: int, priority: Priority, needed: Callable[[Family], bool]) -> None:
        """Write replicas, on the condition that the object is as `needed` saw it, which may also raise."""
        family = self.family(key)
        unanswered: list[str] = []
        try:
            for _ in range(ATTEMPTS):
                # A write without an answer is repeated as it was, until it or a newer version shows.
                if family.owner.version not in unanswered and not needed(family):
                    return
                with provider_errors(key):
                    try:
                        self._put_scale(family, replicas, priority)
                        return
                    except OutcomeUnknown:
                        unanswered.append(family.owner.version)
                        if len(unanswered) == MOST_UNANSWERED:
                            raise
                    except Rejected as error:
                        if error.status != 409:
                            raise
                family = self.reread(key, priority)
            raise Conflict(f"{key} keeps changing")
        except (Conflict, Refused, Unavailable) as error:
            if unanswered and (isinstance(error, Unavailable) or family.owner.version in unanswered):
                raise InDoubt(str(error)) from error
            raise

    def _put_scale(self, family: Family, replicas: int, priority: Priority) -> None:
        owner = family.owner
        body = {
            "apiVersion": "autoscaling/v1",
            "kind": "Scale",
            "metadata": {"name": owner.key.name, "namespace": owner.key.namespace, "resourceVersion": owner.version},
            "spec": {"replicas": replicas},
        }
        answer = self._client.request(
            "PUT", self._cache.path(*owner.key, "scale"), priority, body, deadline=self.deadline
        )
        version = msgspec.json.decode(answer, type=_Scale).metadata.resource_version
        self._cache.learn(replace(owner, replicas=replicas, version=version, generation=owner.generation + 1))

    def mark(self, key: Key, value_for: Callable[[Machine, str | None], str | None]) -> Machine | None:
        """Set a Machine's mark to what `value_for` makes of the fresh Machine and its mark. None if it is gone."""
        name = self._scope.key(DELETE_MACHINE)

        def change(found: Json) -> bool:
            annotations = found["metadata"].setdefault("annotations", {})
            old: str | None = annotations.get(name)
            new = value_for(self._machine(found), old)
            if new is None:
                annotations.pop(name, None)
            else:
                annotations[name] = new
            return new != old

        with provider_errors(key):
            try:
                stored = self._client.edit(self._cache.path(*key), Priority.ACTION, change, deadline=self.deadline)
            except Rejected as error:
                if error.status == 404:
                    return None
                raise
        return self._machine(stored)

    def unmark(self, key: Key) -> None:
        self.mark(key, lambda machine, text: None if machine.mark and not machine.deleting else text)

    def _machine(self, found: Json) -> Machine:
        try:
            machine = reader(MACHINE)[1](self._scope, msgspec.convert(found, wire.Machine))
        except msgspec.ValidationError as error:
            raise Refused(f"Machine {found['metadata']['name']} cannot be read: {error}") from error
        assert isinstance(machine, Machine)
        self._cache.learn(machine)
        return machine
