"""An index of Cluster API objects by owner and reference, so a change rebuilds only the groups it touches. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from typing import Any, TypeVar

from msgspec.structs import replace

from autoscaler.files import BadFile, convert
from autoscaler.model.groups import NodeGroup
from autoscaler.model.health import Problem
from providers.clusterapi.object_tree import ObjectTree, template_owner_of
from providers.clusterapi.objects import (
    MACHINE,
    PLURALS,
    SET,
    CapiObject,
    Cluster,
    Infrastructure,
    Key,
    Machine,
    Scalable,
    cluster_of_node,
    reader,
)
from providers.clusterapi.scope import Scope

S = TypeVar("S", bound=CapiObject)


def read_groups(
    objects: Iterable[Mapping[str, Any]], scope: Scope, node_annotations: Iterable[Mapping[str, str]] = ()
) -> tuple[tuple[NodeGroup, ...], tuple[Problem, ...]]:
    """The node groups among plain objects, such as those of a file. Other API groups and kinds are skipped."""
    inventory = Inventory(scope)
    inventory.belong_to(frozenset(filter(None, (cluster_of_node(scope, one) for one in node_annotations))))
    for found in objects:
        group, kind = str(found.get("apiVersion")).rpartition("/")[0], str(found.get("kind"))
        if group != scope.group or kind not in PLURALS:
            kind = f"{kind}.{group}"
            if "Machine" not in kind:
                continue
        wire, reduce = reader(kind)
        try:
            inventory.put(reduce(scope, convert(found, wire, kind)))
        except BadFile as error:
            meta = found["metadata"] if isinstance(found.get("metadata"), dict) else {}
            key = Key(kind, str(meta.get("namespace", "default")), str(meta.get("name")))
            inventory.put_unreadable(key, str(error).removeprefix(f"{kind}: "))
    inventory.rebuild()
    return inventory.groups, inventory.problems


class Inventory:
    """Not thread-safe. `trees`, `groups` and `problems` change only in `rebuild`."""

    def __init__(self, scope: Scope) -> None:
        self.trees: dict[Key, ObjectTree] = {}
        self.groups: tuple[NodeGroup, ...] = ()
        self.problems: tuple[Problem, ...] = ()
        self.infrastructure_kinds: set[tuple[str, str]] = set()
        """Each kind that a group has referred to, with the group's namespace."""
        self._scope = scope
        self._objects: dict[Key, CapiObject] = {}
        self._unreadable: dict[Key, str] = {}
        self._children: defaultdict[Key, set[Key]] = defaultdict(set)
        self._users: defaultdict[Key, set[Key]] = defaultdict(set)
        self._groups: dict[Key, NodeGroup] = {}
        self._problems: dict[Key, tuple[Problem, ...]] = {}
        self._dirty: set[Key] = set()
        self._problems_dirty = False
        self._own_clusters: frozenset[Key] = frozenset()
        self._cluster_is_ambiguous = False

    def belong_to(self, clusters: frozenset[Key]) -> None:
        """Keeps only the node groups of these Clusters, which our Nodes name. An empty set keeps all groups."""
        if clusters != self._own_clusters:
            self._own_clusters = clusters
            self._cluster_is_ambiguous = False
            self._dirty.update(key for key, item in self._objects.items() if isinstance(item, Scalable))
            self._problems_dirty = True

    def get(self, key: Key) -> CapiObject | None:
        return self._objects.get(key)

    def held(self, kind: str, namespace: str) -> list[Key]:
        """The keys of all objects of a kind in a namespace. The empty namespace means all namespaces."""
        keys = (*self._objects, *self._unreadable)
        return [key for key in keys if key.kind == kind and namespace in ("", key.namespace)]

    def put(self, item: CapiObject) -> None:
        old = self._objects.get(item.key)
        # Most events change only fields that we do not read. A scalable object's version is needed for the next write.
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
        """Queues for rebuilding the groups that were waiting for their infrastructure kind to be listed."""
        self._dirty.update(key for key, tree in self.trees.items() if tree.awaits_infrastructure)

    def rebuild(self, listed: Set[tuple[str, str]] | None = None) -> None:
        """Rebuilds the changed groups. `listed` has the `infrastructure_kinds` that are synced; None means all."""
        if self._rebuild_dirty(listed):
            clusters = {self.trees[key].owner.cluster for key in self._groups}
            is_ambiguous = not self._own_clusters and sum(cluster.name != "" for cluster in clusters) > 1
            if is_ambiguous != self._cluster_is_ambiguous:
                self._cluster_is_ambiguous = is_ambiguous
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
            tree = self._tree(key, listed)
            group, problems = (tree.group, tree.problems) if tree else (None, ())
            if tree and group and (infrastructure := tree.template_owner.infrastructure):
                self.infrastructure_kinds.add((infrastructure.kind, key.namespace))
            _set(self.trees, key, tree)
            groups_dirty |= _set(self._groups, key, group)
            self._problems_dirty |= _set(self._problems, key, problems or None)
        return groups_dirty

    def _tree(self, key: Key, listed: Set[tuple[str, str]] | None) -> ObjectTree | None:
        owner = self._find(key, Scalable)
        if not owner or not owner.selected:
            return None
        cluster = owner.cluster
        is_named_by_flag = not cluster.name or self._scope.names_cluster(cluster.namespace, cluster.name)
        if self._own_clusters and cluster not in self._own_clusters and not is_named_by_flag:
            return None
        sets = self._children_of([key], Scalable)
        infrastructure = template_owner_of(owner, sets).infrastructure
        awaited = bool(infrastructure and listed is not None and (infrastructure.kind, key.namespace) not in listed)
        return ObjectTree(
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
            cluster_is_ambiguous=self._cluster_is_ambiguous and not is_named_by_flag,
        )

    def _find(self, key: Key, kind: type[S]) -> S | None:
        found = self._objects.get(key)
        return found if isinstance(found, kind) else None

    def _children_of(self, parents: list[Key], kind: type[S]) -> tuple[S, ...]:
        keys = sorted(key for parent in parents for key in self._children.get(parent, ()))
        return tuple(child for key in keys if isinstance(child := self._objects[key], kind))

    def _links(self, item: CapiObject) -> list[tuple[defaultdict[Key, set[Key]], Key]]:
        if isinstance(item, Scalable) and item.selected:
            return [(self._users, used) for used in (item.cluster, item.infrastructure) if used]
        links = [(self._children, item.parent)] if isinstance(item, Scalable | Machine) and item.parent else []
        if isinstance(item, Scalable) and item.parent and item.infrastructure:
            links.append((self._users, item.infrastructure))
        return links

    def _touch(self, item: CapiObject) -> None:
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
        self._dirty.update(self.trees)
        self._problems_dirty = True


def _set(held: dict[Key, Any], key: Key, value: object) -> bool:
    """Stores a value, or removes the key for None. Returns whether anything changed; an equal value is not stored."""
    if held.get(key) == value:
        return False
    if value is None:
        del held[key]
    else:
        held[key] = value
    return True
