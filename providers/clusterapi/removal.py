"""Ends exactly the named Machines, although Cluster API offers only a mark that it prefers and a count to lower.

Marks and replicas are in different objects, so the order is what keeps this safe:

1. Mark every Machine of the batch.
2. Wait until the watch shows the marks. Then the cache is at least that fresh, and most likely Cluster API's is too.
3. Check the group again, and lower replicas in one conditional write to an absolute number.
4. Take the marks off only when that write cannot be applied any more, and no Machine is about to be chosen. A later
   scale-up does not settle that: each controller must first report that it has acted on its object's latest generation.
"""

import logging
from collections.abc import Callable, Sequence, Set
from functools import partial

from msgspec.structs import replace

from autoscaler.actions.final_checks import why_not_drained
from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Priority
from autoscaler.model.groups import InstanceState, NodeGroup, Pause
from autoscaler.polling import minimum_for
from autoscaler.provider import Conflict, ProviderError, Refused, Unavailable
from providers.clusterapi.cache import Cache
from providers.clusterapi.family import Family
from providers.clusterapi.marks import Mark
from providers.clusterapi.objects import MACHINE, Key, Machine
from providers.clusterapi.writer import InDoubt, Writer, provider_errors

log = logging.getLogger(__name__)

ECHO_WITHIN = 10.0
DOUBT_FOR = 10.0
"""Seconds that marks stay while a decrement of unknown outcome could still arrive, and cannot be made for certain."""


def current_group(family: Family, stopped_by: tuple[Pause, ...] = (Pause.ALL,)) -> NodeGroup:
    if not family.group:
        raise Conflict(f"{family.owner.key} is no longer a node group")
    if family.group.pause in stopped_by:
        raise Conflict(f"{family.owner.key} is paused")
    return family.group


def expect_target(family: Family, seen: int) -> None:
    if family.target != seen:
        raise Conflict(f"the target of {family.owner.key} is {family.target}, and no longer {seen}")


def expect_minimum(group: NodeGroup, target: int) -> None:
    if target < group.min:
        raise Refused(f"{group.id}: {target} is under the minimum, {group.min}")


class Remover:
    """One call at a time for a group."""

    def __init__(self, cache: Cache, writer: Writer, workload: ApiClient, clock: Callable[[], float]) -> None:
        self._cache, self._writer, self._workload, self._clock = cache, writer, workload, clock
        self._doubts: dict[Key, tuple[str, float]] = {}
        self.closing = False

    def remove(self, key: Key, seen: NodeGroup, instances: Set[str]) -> None:
        family = self._writer.family(key)
        if family.undecided:
            self.settle(key, drained=instances)
            family = self._writer.family(key)
            if family.undecided:
                raise Unavailable(f"{key}: the outcome of an earlier removal is still unknown")
        victims = self._victims(family, instances)
        if not victims:
            return
        # An earlier attempt may have ended some of them, and lowered the target for each.
        counted = {one.id for one in seen.instances if one.state != InstanceState.DELETING}
        ended = len((counted & instances) - {machine.instance.id for machine in victims})
        if not seen.target - ended <= family.target < seen.target:
            expect_target(family, seen.target)
        batch = Mark(family.owner.generation, family.owner.replicas, family.owner.replicas - len(victims))
        self._check(family, victims, batch, seen)
        booting = {one.id for one in seen.instances if one.state in (InstanceState.CREATING, InstanceState.FAILED)}
        tried: list[Key] = []
        try:
            for machine in victims:
                self._stay_open(key)
                tried.append(machine.key)
                mark = replace(batch, joined=machine.instance.id not in booting)
                if not self._writer.mark(machine.key, partial(_mark, machine.uid, mark)):
                    raise Conflict(f"{machine.key} is gone")
            echoed = self._cache.wait_for(lambda: self.closing or all(map(self._cache.echoed, tried)), ECHO_WITHIN)
            self._stay_open(key)
            if not echoed:
                raise Unavailable(f"{key}: the watch on Machines has not shown our marks")
            self._lower(key, batch, seen)
        except InDoubt:
            raise
        except ProviderError:
            self._undo(key, tried, batch)
            raise

    def settle(self, key: Key, drained: Set[str] = frozenset()) -> None:
        """Finish or undo what left marks in a group. Nodes of `drained` instances are known to be fit for removal."""
        family = self._writer.family(key)
        if not family.undecided and (not family.marked or family.shrinking or family.marks_are_final):
            return
        family = self._writer.reread_for_marks(key)
        undecided = family.undecided
        if not undecided:
            self._doubts.pop(key, None)
            if family.marked and not (family.shrinking or family.marks_are_final):
                log.info("%s keeps %d marked Machines after all; unmarking them", key, len(family.marked))
                self._unmark([machine.key for machine in family.marked])
            return
        batch = undecided[0].mark
        assert batch
        # With a mark of the batch missing, the decrement was never sent.
        if len(undecided) >= batch.before - batch.after:
            try:
                if all(machine.instance.id in drained or self._is_held_empty(machine) for machine in undecided):
                    self._lower(key, batch)
                    return
            except (Conflict, Refused) as error:
                log.info("cannot finish a removal that was interrupted: %s", error)
            if self._may_still_be_lowered(self._writer.family(key), batch):
                return
        log.info("%s: unmarking %d Machines of a removal that was interrupted", key, len(undecided))
        self._undo(key, [machine.key for machine in undecided], batch)

    def _victims(self, family: Family, instances: Set[str]) -> list[Machine]:
        """The named Machines that still count. The others are on their way out, or gone."""
        if instances & set(family.nameless):
            raise Refused(f"{family.owner.key}: {family.removal_hold}")
        for stranger in instances - {machine.instance.id for machine in family.machines}:
            namespace, _, name = stranger.partition("/")
            if self._cache.get(Key(MACHINE, namespace, name)):
                raise Refused(f"Machine {stranger} does not belong to {family.owner.key}")
        return [machine for machine in family.live if machine.instance.id in instances and not machine.mark]

    def _check(self, family: Family, victims: Sequence[Machine], batch: Mark, seen: NodeGroup | None) -> None:
        drains = any(machine.instance.node_name for machine in victims)
        group = current_group(family, (Pause.ALL, Pause.SCALE_DOWN) if drains else (Pause.ALL,))
        least = minimum_for({machine.instance.id for machine in victims}, seen or group, group)
        expect_minimum(replace(group, min=least), batch.after)
        if group.removal_hold:
            raise Conflict(f"{group.id}: {group.removal_hold}")
        if rivalry := family.rivalry(victims):
            raise Refused(f"{group.id}: {rivalry}")

    def _lower(self, key: Key, batch: Mark, seen: NodeGroup | None = None) -> None:
        def needed(family: Family) -> bool:
            if family.owner.replicas == batch.after:
                return False
            if (family.owner.generation, family.owner.replicas) != (batch.generation, batch.before):
                raise Conflict(f"{key} was changed by someone else")
            if len(family.undecided) != batch.before - batch.after:
                raise Conflict(f"{key}: the marked Machines have changed")
            for machine in family.undecided:
                assert machine.mark
                _expect_no_new_node(machine, machine.mark)
            self._check(family, family.undecided, batch, seen)
            return True

        self._writer.scale(key, batch.after, Priority.ACTION, needed)
        self._doubts.pop(key, None)

    def _undo(self, key: Key, machines: list[Key], batch: Mark) -> None:
        """Marks that cannot be taken off now still show in the cache, so `settle` comes back to them."""
        self._doubts.pop(key, None)
        family = self._cache.family(key)
        if family and family.marks_are_final:
            return
        # With a new generation, replicas may have gone down all the same, if only for a moment. Then a Machine may be
        # about to end, and it had better be a drained one. `settle` waits for the controllers to tell.
        if not family or family.owner.generation == batch.generation:
            self._unmark(machines)

    def _unmark(self, machines: list[Key]) -> None:
        for machine in machines:
            try:
                self._writer.unmark(machine)
            except ProviderError as error:
                log.warning("the deletion mark stays for now: %s", error)
                if isinstance(error, Unavailable):
                    return

    def _may_still_be_lowered(self, family: Family, batch: Mark) -> bool:
        if self.closing or family.owner.generation != batch.generation:
            return False
        version, since = self._doubts.setdefault(family.owner.key, (family.owner.version, self._clock()))
        return version == family.owner.version and self._clock() - since < DOUBT_FOR

    def _is_held_empty(self, machine: Machine) -> bool:
        """Whoever marked it had drained its Node, but that may have been long ago."""
        node = machine.instance.node_name
        with provider_errors(machine.key):
            return not (node and why_not_drained(self._workload, node, deadline=self._writer.deadline))

    def _stay_open(self, key: Key) -> None:
        if self.closing:
            raise Unavailable(f"{key}: shutting down")


def _mark(uid: str, mark: Mark, machine: Machine, _: str | None) -> str:
    if machine.uid != uid or machine.deleting or (machine.marked and not machine.mark):
        raise Conflict(f"someone else is removing {machine.key}")
    _expect_no_new_node(machine, mark)
    return str(mark)


def _expect_no_new_node(machine: Machine, mark: Mark) -> None:
    if machine.instance.node_name and not mark.joined:
        raise Conflict(f"{machine.key} has joined the cluster after all, and its Node was not drained")
