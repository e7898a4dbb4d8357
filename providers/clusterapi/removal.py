"""Deletes exactly the named Machines, although Cluster API offers only a delete mark as a hint, and a count to lower.

Delete marks and replicas are in different objects, so the order is what keeps this safe:

1. Put a delete mark on every Machine of the batch.
2. Wait until the watch shows the marks. Then the cache is at least that fresh, and most likely Cluster API's is too.
3. Check the group again, and lower replicas in one conditional write to an absolute number.
4. Take the marks off only when that write cannot be applied any more, and no Machine is about to be chosen. A later
   scale-up does not settle that: each controller must first report that it has acted on its object's latest generation.

Cluster API deletes any marked Machine for any decrement. So an earlier batch's mark may be the one that is left for an
unanswered write, and the marks alone never prove that no write is under way.
"""

import logging
from collections.abc import Callable, Sequence, Set
from functools import partial

from msgspec.structs import replace

from autoscaler.actions.final_checks import why_not_drained
from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Priority
from autoscaler.model.groups import InstanceState, NodeGroup, Pause
from autoscaler.polling import expect_minimum, expect_target, minimum_for
from autoscaler.provider import Conflict, ProviderError, Refused, Unavailable
from providers.clusterapi.cache import CapiCache
from providers.clusterapi.delete_marks import DeleteMark
from providers.clusterapi.object_tree import ObjectTree
from providers.clusterapi.objects import MACHINE, Key, Machine
from providers.clusterapi.writer import UnconfirmedWrite, Writer, provider_errors

log = logging.getLogger(__name__)

WATCH_TIMEOUT = 10.0
UNCONFIRMED_WAIT = 10.0
"""Seconds to keep delete marks while an unconfirmed decrement could still be applied, and cannot be repeated."""


def current_group(tree: ObjectTree, stopped_by: tuple[Pause, ...] = (Pause.ALL,)) -> NodeGroup:
    if not tree.group:
        raise Conflict(f"{tree.owner.key} is no longer a node group")
    if tree.group.pause in stopped_by:
        raise Conflict(f"{tree.owner.key} is paused")
    return tree.group


class Remover:
    """Runs the steps above. The caller must hold the group's lock."""

    def __init__(self, cache: CapiCache, writer: Writer, workload: ApiClient, clock: Callable[[], float]) -> None:
        self._cache, self._writer, self._workload, self._clock = cache, writer, workload, clock
        self._waiting: dict[Key, tuple[str, float]] = {}
        """For a group whose marks should come off: its resourceVersion and the time when the wait for that began."""
        self._renewed: dict[Key, int] = {}
        """By group: the generation of the batch whose marks we have renewed, and not tried to take off since."""
        self._made_at = clock()
        self.closing = False

    def remove(self, key: Key, seen: NodeGroup, instances: Set[str]) -> None:
        tree = self._writer.tree(key)
        if tree.undecided:
            self.settle(key, drained=instances)
            tree = self._writer.tree(key)
            if tree.undecided:
                raise Unavailable(f"{key}: the outcome of an earlier removal is still unknown")
        victims = self._victims(tree, instances)
        if not victims:
            return
        # An earlier attempt may have deleted some of these instances, and lowered the target for each.
        ended = len((seen.counted() & instances) - {machine.instance.id for machine in victims})
        expect_target(seen, tree.target, ended)
        batch = DeleteMark(tree.owner.generation, tree.owner.replicas, tree.owner.replicas - len(victims))
        self._check(tree, victims, batch, seen)
        booting = {one.id for one in seen.instances if one.state in (InstanceState.CREATING, InstanceState.FAILED)}
        tried: list[Key] = []
        try:
            for machine in victims:
                self._expect_not_closing(key)
                tried.append(machine.key)
                mark = replace(batch, joined=machine.instance.id not in booting)
                if not self._writer.mark(machine.key, partial(checked_mark, machine.uid, mark)):
                    raise Conflict(f"{machine.key} is gone")
            echoed = self._cache.wait_for(lambda: self.closing or all(map(self._cache.echoed, tried)), WATCH_TIMEOUT)
            self._expect_not_closing(key)
            if not echoed:
                raise Unavailable(f"{key}: the watch on Machines has not shown our marks")
            self._lower(key, batch, seen)
        except UnconfirmedWrite:
            raise
        except ProviderError:
            self._undo(key, tried, batch)
            raise

    def settle(self, key: Key, drained: Set[str] = frozenset()) -> None:
        """Finishes or undoes a removal that left delete marks. The Nodes of `drained` need no new drain check."""
        tree = self._writer.tree(key)
        if not tree.undecided and (not tree.marked or tree.shrinking or tree.marks_are_final):
            return
        read_at = self._clock()
        tree = self._writer.reread_for_marks(key)
        undecided = tree.undecided
        if not undecided:
            if tree.marked and not (tree.shrinking or tree.marks_are_final or self._may_be_lowered(tree, read_at)):
                log.info("%s keeps %d marked Machines after all; unmarking them", key, len(tree.marked))
                self._unmark(key, [machine.key for machine in tree.marked])
            return
        batch = undecided[0].mark
        assert batch
        # Only a batch that is marked in full can be finished.
        if len(undecided) >= batch.before - batch.after:
            try:
                if all(machine.instance.id in drained or self._is_still_drained(machine) for machine in undecided):
                    self._renew_marks(key, undecided, batch)
                    self._lower(key, batch)
                    return
            except (Conflict, Refused) as error:
                log.info("cannot finish a removal that was interrupted: %s", error)
        tree = self._writer.tree(key)
        if tree.owner.generation == batch.generation and self._may_be_lowered(tree, read_at):
            return
        log.info("%s: unmarking %d Machines of a removal that was interrupted", key, len(undecided))
        self._undo(key, [machine.key for machine in undecided], batch)

    def outwait_earlier_process(self) -> None:
        """Blocks until a decrement that was sent before this process started cannot be applied any more."""
        self._cache.wait_for(lambda: self.closing, self._made_at + UNCONFIRMED_WAIT - self._clock())

    def _victims(self, tree: ObjectTree, instances: Set[str]) -> list[Machine]:
        """The named Machines that still count towards replicas. The others are already marked, deleting or gone."""
        if instances & set(tree.bare_provider_ids):
            raise Refused(f"{tree.owner.key}: {tree.removal_hold}")
        for unknown in instances - {machine.instance.id for machine in tree.machines}:
            namespace, _, name = unknown.partition("/")
            if self._cache.get(Key(MACHINE, namespace, name)):
                raise Refused(f"Machine {unknown} does not belong to {tree.owner.key}")
        return [machine for machine in tree.live if machine.instance.id in instances and not machine.mark]

    def _check(self, tree: ObjectTree, victims: Sequence[Machine], batch: DeleteMark, seen: NodeGroup | None) -> None:
        drains = any(machine.instance.node_name for machine in victims)
        group = current_group(tree, (Pause.ALL, Pause.SCALE_DOWN) if drains else (Pause.ALL,))
        least = minimum_for({machine.instance.id for machine in victims}, seen or group, group)
        expect_minimum(group, batch.after, least)
        if group.removal_hold:
            raise Conflict(f"{group.id}: {group.removal_hold}")
        if tie_hold := tree.tie_hold(victims):
            raise Refused(f"{group.id}: {tie_hold}")

    def _lower(self, key: Key, batch: DeleteMark, seen: NodeGroup | None = None) -> None:
        def needed(tree: ObjectTree) -> bool:
            if tree.owner.replicas == batch.after:
                return False
            if (tree.owner.generation, tree.owner.replicas) != (batch.generation, batch.before):
                raise Conflict(f"{key} was changed by someone else")
            if len(tree.undecided) != batch.before - batch.after:
                raise Conflict(f"{key}: the marked Machines have changed")
            for machine in tree.undecided:
                assert machine.mark
                _expect_no_new_node(machine, machine.mark)
            self._check(tree, tree.undecided, batch, seen)
            return True

        try:
            self._writer.scale(key, batch.after, Priority.ACTION, needed)
        except UnconfirmedWrite:
            # The wait starts again with each write that gets no answer.
            self._waiting.pop(key, None)
            raise

    def _renew_marks(self, key: Key, machines: Sequence[Machine], batch: DeleteMark) -> None:
        """Changes each Machine, so that an unanswered write to take its mark off cannot be applied later."""
        if self._renewed.get(key) == batch.generation:
            return
        for machine in machines:
            if not self._writer.mark(machine.key, _renewed_mark):
                raise Conflict(f"{machine.key} is gone")
        self._renewed[key] = batch.generation

    def _undo(self, key: Key, machines: list[Key], batch: DeleteMark) -> None:
        """Removes a batch's delete marks if that is safe. `settle` later retries any that stay."""
        tree = self._cache.tree(key)
        if tree and tree.marks_are_final:
            return
        # If the generation changed, replicas may have dropped, if only briefly. Cluster API may then be about to delete
        # a Machine, which should be a drained one. So the marks stay until `settle` sees the controllers catch up.
        if not tree or tree.owner.generation == batch.generation:
            self._unmark(key, machines)

    def _unmark(self, key: Key, machines: list[Key]) -> None:
        self._renewed.pop(key, None)
        for machine in machines:
            try:
                self._writer.unmark(machine)
            except ProviderError as error:
                log.warning("the deletion mark stays for now: %s", error)
                if isinstance(error, Unavailable):
                    return

    def _may_be_lowered(self, tree: ObjectTree, read_at: float) -> bool:
        """Whether an unanswered decrement, ours or an earlier leader's, could be applied after `tree` was read.

        Such a write names a resourceVersion, so any change of the object rules it out. So does enough time.
        """
        key = tree.owner.key
        version, since = self._waiting.setdefault(key, (tree.owner.version, self._clock()))
        if version == tree.owner.version and read_at - since < UNCONFIRMED_WAIT:
            return True
        del self._waiting[key]
        return False

    def _is_still_drained(self, machine: Machine) -> bool:
        """Whether the Machine's Node is still drained. The drain that came before the mark may have been long ago."""
        node = machine.instance.node_name
        with provider_errors(machine.key):
            return not (node and why_not_drained(self._workload, node, deadline=self._writer.deadline))

    def _expect_not_closing(self, key: Key) -> None:
        if self.closing:
            raise Unavailable(f"{key}: shutting down")


def checked_mark(uid: str, mark: DeleteMark, machine: Machine, _: str | None) -> str:
    """The annotation's value, for `Writer.mark`. Raises if the Machine is no longer one that we may mark."""
    if machine.uid != uid or machine.deleting or (machine.marked and not machine.mark):
        raise Conflict(f"someone else is removing {machine.key}")
    _expect_no_new_node(machine, mark)
    return str(mark)


def _renewed_mark(machine: Machine, _: str | None) -> str:
    if not machine.mark:
        raise Conflict(f"{machine.key} has lost its mark")
    return str(replace(machine.mark, renewals=machine.mark.renewals + 1))


def _expect_no_new_node(machine: Machine, mark: DeleteMark) -> None:
    if machine.instance.node_name and not mark.joined:
        raise Conflict(f"{machine.key} has joined the cluster after all, and its Node was not drained")
