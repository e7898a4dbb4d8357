"""The provider's two writes: a group's replicas, through /scale, and the delete mark on a Machine."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from autoscaler.client.api import ApiClient, Json
from autoscaler.client.envelopes import ItemList
from autoscaler.client.errors import OutcomeUnknown, Rejected, RequestError, has_status, suppress_status
from autoscaler.client.limiter import Priority
from autoscaler.provider import Conflict, Refused, Unavailable
from providers.clusterapi import wire
from providers.clusterapi.cache import CapiCache
from providers.clusterapi.delete_marks import DELETE_MACHINE
from providers.clusterapi.object_tree import ObjectTree
from providers.clusterapi.objects import MACHINE, Key, Machine, Scalable, reader
from providers.clusterapi.scope import Scope

ATTEMPTS = 6
MOST_UNANSWERED = 3


class UnconfirmedWrite(Unavailable):
    """A write of replicas was sent but not answered, so it may still be applied."""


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
    """Raises only `ProviderError`. Every object that a request returns is stored in the cache."""

    def __init__(self, client: ApiClient, scope: Scope, cache: CapiCache) -> None:
        self._client, self._scope, self._cache = client, scope, cache
        self.deadline = math.inf
        """The monotonic time after which new requests are no longer sent. It is set on shutdown."""

    def tree(self, key: Key) -> ObjectTree:
        if tree := self._cache.tree(key):
            return tree
        raise Conflict(f"{key} is gone, or no longer matches --node-group-auto-discovery")

    def reread(self, key: Key, priority: Priority) -> ObjectTree:
        """Reads the whole object, as /scale shows no pause or bounds. It lists, which needs only the watch's RBAC."""
        self._reread(self.tree(key).owner, priority)
        return self.tree(key)

    def reread_for_marks(self, key: Key) -> ObjectTree:
        """Reads again every object that decides the fate of our delete marks, because a watch may be far behind."""
        tree = self.reread(key, Priority.ACTION)
        for machine_set in tree.sets:
            if any(machine.parent == machine_set.key for machine in tree.marked):
                self._reread(machine_set, Priority.ACTION)
        for machine in tree.marked:
            fresh = self.mark(machine.key, lambda _, text: text)
            if fresh is None or fresh.uid != machine.uid:
                self._cache.receive({machine.key: fresh})
        return self.tree(key)

    def _reread(self, held: Scalable, priority: Priority) -> None:
        key = held.key
        query = {"fieldSelector": f"metadata.name={key.name}"}
        with provider_errors(key):
            path = self._cache.path(key.kind, key.namespace)
            found = self._client.get(path, priority, ItemList[wire.Scalable], query=query, deadline=self.deadline).items
        if not found or found[0].metadata.uid != held.uid:
            raise Conflict(f"{key} was deleted")
        self._cache.learn(reader(key.kind)[1](self._scope, found[0]))

    def scale(self, key: Key, replicas: int, priority: Priority, needed: Callable[[ObjectTree], bool]) -> None:
        """Writes replicas if `needed` says so (it may also raise), provided the object has not changed since."""
        tree = self.tree(key)
        unanswered: list[str] = []
        try:
            for _ in range(ATTEMPTS):
                # An unanswered write is repeated unchanged, until it succeeds or the object has a newer version.
                if tree.owner.version not in unanswered and not needed(tree):
                    return
                with provider_errors(key), suppress_status(409):
                    try:
                        self._put_scale(tree, replicas, priority)
                        return
                    except OutcomeUnknown:
                        unanswered.append(tree.owner.version)
                        if len(unanswered) == MOST_UNANSWERED:
                            raise
                tree = self.reread(key, priority)
            raise Conflict(f"{key} keeps changing")
        except (Conflict, Refused, Unavailable) as error:
            if unanswered and (isinstance(error, Unavailable) or tree.owner.version in unanswered):
                raise UnconfirmedWrite(str(error)) from error
            raise

    def _put_scale(self, tree: ObjectTree, replicas: int, priority: Priority) -> None:
        owner = tree.owner
        body = {
            "apiVersion": "autoscaling/v1",
            "kind": "Scale",
            "metadata": {"name": owner.key.name, "namespace": owner.key.namespace, "resourceVersion": owner.version},
            "spec": {"replicas": replicas},
        }
        answer = self._client.request(
            "PUT", self._cache.path(*owner.key, "scale"), priority, body, deadline=self.deadline
        )
        version = msgspec.json.decode(answer, type=wire.Object).metadata.resource_version
        self._cache.learn(replace(owner, replicas=replicas, version=version, generation=owner.generation + 1))

    def mark(self, key: Key, value_for: Callable[[Machine, str | None], str | None]) -> Machine | None:
        """Sets the delete mark to `value_for(current Machine, current value)`. Returns None if the Machine is gone."""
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

        with provider_errors(key), suppress_status(404):
            stored = self._client.edit(self._cache.path(*key), Priority.ACTION, change, deadline=self.deadline)
            return self._machine(stored)
        return None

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
