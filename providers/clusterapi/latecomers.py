"""Marks a Machine that was created for a replica just as that replica was cancelled.

A cancellation lowers replicas with no delete mark, because there is no Machine to put one on. A MachineSet that has not
heard of it yet may still create one, and later deletes one. It picks the new Machine only while that has no Node. After
that it could pick any, so the new Machine gets a mark while it is booting.
"""

from functools import partial

from autoscaler.model.value import Value
from providers.clusterapi.delete_marks import DeleteMark
from providers.clusterapi.object_tree import ObjectTree
from providers.clusterapi.objects import POOL, Key
from providers.clusterapi.removal import checked_mark
from providers.clusterapi.writer import Writer


class _Cancellation(Value, frozen=True):
    version: str
    """The resourceVersion that the write names. While the object has it, an unanswered write may still be applied."""
    mark: DeleteMark
    machines: frozenset[Key]
    """The Machines that the group had before."""


class Latecomers:
    """The caller must hold the group's lock."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._cancelled: dict[Key, _Cancellation] = {}
        """For each group whose controllers have yet to act on a cancellation."""

    def __contains__(self, key: Key) -> bool:
        return key in self._cancelled

    def expect(self, tree: ObjectTree, replicas: int) -> None:
        """Call it before the write that lowers the group to `replicas`, since that may get no answer."""
        owner = tree.owner
        # A pool's cloud chooses the instance itself.
        if owner.key.kind != POOL:
            mark = DeleteMark(owner.generation, owner.replicas, replicas, joined=False)
            earlier = self._cancelled.get(owner.key)
            machines = earlier.machines if earlier else frozenset(one.key for one in tree.machines)
            self._cancelled[owner.key] = _Cancellation(owner.version, mark, machines)

    def mark(self, key: Key) -> None:
        if key not in self._cancelled:
            return
        tree, cancellation = self._writer.tree(key), self._cancelled[key]
        if tree.controllers_are_current and tree.owner.version != cancellation.version:
            del self._cancelled[key]
        elif tree.owner.generation > cancellation.mark.generation and not tree.choice_hold:
            new = (one for one in tree.live if one.key not in cancellation.machines)
            booting = [one for one in new if not (one.marked or one.instance.node_name)]
            for machine in booting[: max(0, tree.counted - tree.target)]:
                self._writer.mark(machine.key, partial(checked_mark, machine.uid, cancellation.mark))
