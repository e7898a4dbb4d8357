"""All known Cluster API objects, linked up, so that a change rebuilds only the groups that it touches. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from typing import Any, TypeVar

from msgspec.structs import replace

from autoscaler.files import BadFile, convert
from autoscaler.model.groups import NodeGroup
from autoscaler.model.health import Problem
from providers.clusterapi.family import Family, blueprint_of
from providers.clusterapi.objects import (
    MACHINE,
    PLURALS,
    SET,
    Cluster,
    Infrastructure,
    Key,
    Machine,
    Scalable,
    Stored,
    cluster_of_node,
    reader,
)
from providers.clusterapi.scope import Scope

S = TypeVar("S", bound=Stored)


def read_groups(
    objects: Iterable[Mapping[str, Any]], scope: Scope, node_annotations: Iterable[Mapping[str, str]] = ()
) -> tuple[tuple[NodeGroup, ...], tuple[Problem, ...]]:
    """The node groups among plain objects, as in a file. Objects of other API groups and kinds are passed over."""
    inventory = Inventory(scope)
    inventory.belong_to(frozenset(filter(None, (cluster_of_node(scope, one) for one in node_annotations))))
    for found in objects:
        group, kind = str(found.get("apiVersion")).rpartition("/")[0], str(found.get("kind"))
        if group != scope.group or kind not in PLURALS:
            kind = f"{kind}.{group}"
            if "Machine" not in kind:
                continue
        wire, cut_down = reader(kind)
        try:
            inventory.put(cut_down(scope, convert(found, wire, kind)))
        except BadFile as error:
            meta = found["metadata"] if isinstance(found.get("metadata"), dict) else {}
            key = Key(kind, str(meta.get("namespace", "default")), str(meta.get("name")))
            inventory.put_unreadable(key, str(error).removeprefix(f"{kind}: "))
    inventory.rebuild()
    return inventory.groups, inventory.problems


class Inventory:
    """Not thread-safe. `families`, `groups` and `problems` are as of the last `rebuild`."""

    def __init__(self, scope: Scope) -> None:
        self.families: dict[Key, Family] = {}
        self.groups: tuple[NodeGroup, ...] = ()
        self.problems: tuple[Problem, ...] = ()
        self.infrastructure_kinds: set[tuple[str, str]] = set()
        """Each kind that a group has referred to, with the group's namespace."""
        self._scope = scope
        self._objects: dict[Key, Stored] = {}
        self._unreadable: dict[Key, str] = {}
        self._children: defaultdict[Key, set[Key]] = defaultdict(set)
        self._users: defaultdict[Key, set[Key]] = defaultdict(set)
        self._groups: dict[Key, NodeGroup] = {}
        self._problems: dict[Key, tuple[Problem, ...]] = {}
        self._dirty: set[Key] = set()
        self._problems_dirty = False
        self._own_clusters: frozenset[Key] = frozenset()
        self._cluster_in_doubt = False

    def belong_to(self, clusters: frozenset[Key]) -> None:
        """Leave out the groups of other Clusters than these, which our Nodes name. With none, nothing is left out."""
        if clusters != self._own_clusters:
            self._own_clusters = clusters
            self._cluster_in_doubt = False
            self._dirty.update(key for key, item in self._objects.items() if isinstance(item, Scalable))
            self._problems_dirty = True

    def get(self, key: Key) -> Stored | None:
        return self._objects.get(key)

    def held(self, kind: str, namespace: str) -> list[Key]:
        """The empty namespace stands for all."""
        keys = (*self._objects, *self._unreadable)
        return [key for key in keys if key.kind == kind and namespace in ("", key.namespace)]

    def put(self, item: Stored) -> None:
        old = self._objects.get(item.key)
        # Most events change a status that we do not read. Only a group's own version matters, for the next write.
        if old is None or isinstance(item, Scalable) or replace(old, version=item.version) != item:
            self.drop(item.key)
            for index, other in self._links(item):
                index[other].add(item.key)
            self._touch(item)
        self._objects[item.key] = item

    def put_unreadable(self, key: Key, error: str) -> None:
        self.drop(key)
        self._unreadable[key] = error
        self._touch_all()

    def drop(self, key: Key) -> None:
        if self._unreadable.pop(key, None) is not None:
            self._touch_all()
        if old := self._objects.pop(key, None):
            self._touch(old)
            for index, other in self._links(old):
                index[other].discard(key)
                if not index[other]:
                    del index[other]

    def touch_awaiting(self) -> None:
        """Have the groups rebuilt that were waiting for a kind to be listed."""
        self._dirty.update(key for key, family in self.families.items() if family.awaits_infrastructure)

    def rebuild(self, listed: Set[tuple[str, str]] | None = None) -> None:
        """`listed` are those of `infrastructure_kinds` that need no more waiting for. By default, none does."""
        if self._rebuild_dirty(listed):
            clusters = {self.families[key].owner.cluster for key in self._groups}
            in_doubt = not self._own_clusters and sum(cluster.name != "" for cluster in clusters) > 1
            if in_doubt != self._cluster_in_doubt:
                self._cluster_in_doubt = in_doubt
                self._touch_all()
                self._rebuild_dirty(listed)
            self.groups = tuple(self._groups[key] for key in sorted(self._groups))
            self._problems_dirty = True
        if self._problems_dirty:
            self._problems_dirty = False
            self.problems = (
                *(problem for key in sorted(self._problems) for problem in self._problems[key]),
                *(Problem(str(key), f"cannot be read: {error}") for key, error in self._unreadable.items()),
                *(
                    Problem(str(cluster), "the Nodes belong to this Cluster, but no node group does")
                    for cluster in sorted(self._own_clusters)
                    if not self._groups
                ),
            )

    def _rebuild_dirty(self, listed: Set[tuple[str, str]] | None) -> bool:
        """Returns whether any group has changed."""
        groups_dirty = False
        while self._dirty:
            key = self._dirty.pop()
            family = self._family(key, listed)
            group, problems = (family.group, family.problems) if family else (None, ())
            if family and group and (infrastructure := family.blueprint.infrastructure):
                self.infrastructure_kinds.add((infrastructure.kind, key.namespace))
            _set(self.families, key, family)
            groups_dirty |= _set(self._groups, key, group)
            self._problems_dirty |= _set(self._problems, key, problems or None)
        return groups_dirty

    def _family(self, key: Key, listed: Set[tuple[str, str]] | None) -> Family | None:
        owner = self._find(key, Scalable)
        if not owner or not owner.selected:
            return None
        cluster = owner.cluster
        is_vouched_for = not cluster.name or self._scope.names_cluster(cluster.namespace, cluster.name)
        if self._own_clusters and cluster not in self._own_clusters and not is_vouched_for:
            return None
        sets = self._children_of([key], Scalable)
        infrastructure = blueprint_of(owner, sets).infrastructure
        awaited = bool(infrastructure and listed is not None and (infrastructure.kind, key.namespace) not in listed)
        return Family(
            self._scope,
            owner,
            sets,
            self._children_of([key, *(one.key for one in sets)], Machine),
            self._find(owner.cluster, Cluster),
            self._find(infrastructure, Infrastructure) if infrastructure else None,
            awaited,
            next(
                (one for one in self._unreadable if one.kind in (MACHINE, SET) and one.namespace == key.namespace), None
            ),
            cluster_in_doubt=self._cluster_in_doubt and not is_vouched_for,
        )

    def _find(self, key: Key, kind: type[S]) -> S | None:
        found = self._objects.get(key)
        return found if isinstance(found, kind) else None

    def _children_of(self, parents: list[Key], kind: type[S]) -> tuple[S, ...]:
        keys = sorted(key for parent in parents for key in self._children.get(parent, ()))
        return tuple(child for key in keys if isinstance(child := self._objects[key], kind))

    def _links(self, item: Stored) -> list[tuple[defaultdict[Key, set[Key]], Key]]:
        if isinstance(item, Scalable) and item.selected:
            return [(self._users, used) for used in (item.cluster, item.infrastructure) if used]
        links = [(self._children, item.parent)] if isinstance(item, Scalable | Machine) and item.parent else []
        if isinstance(item, Scalable) and item.parent and item.infrastructure:
            links.append((self._users, item.infrastructure))
        return links

    def _touch(self, item: Stored) -> None:
        for key in self._users.get(item.key, ()):
            user = self._find(key, Scalable)
            self._dirty.add((user and user.parent) or key)
        if isinstance(item, Scalable):
            self._dirty.add(item.key)
        if isinstance(item, Scalable | Machine) and item.parent:
            self._dirty.add(item.parent)
            if (parent := self._find(item.parent, Scalable)) and parent.parent:
                self._dirty.add(parent.parent)

    def _touch_all(self) -> None:
        self._dirty.update(self.families)
        self._problems_dirty = True


def _set(held: dict[Key, Any], key: Key, value: object) -> bool:
    """Store a value, or remove it for None, and say whether that changed anything. An equal value stays as it is."""
    if held.get(key) == value:
        return False
    if value is None:
        del held[key]
    else:
        held[key] = value
    return True
