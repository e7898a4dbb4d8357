"""Tracks a relative resize that got no answer. It cannot be cancelled, and repeating it could resize twice."""

from collections.abc import Mapping

from msgspec.structs import replace

from autoscaler.model.value import Value

WATCHED_FOR = 15 * 60.0
"""Seconds after `until` during which a late increase is still recognised as ours."""
DELETED_KEPT_FOR = 7 * 86400.0
"""Seconds after which a deleted instance is forgotten even if its group has not been read again."""


class UnconfirmedResize(Value, frozen=True):
    """A group's latest resize, from `before` to `after`. The two are equal once the resize is confirmed."""

    before: int
    after: int
    at: float
    until: float
    """Until this time the resize is assumed to be running, and the group is not resized again."""
    lost: tuple[tuple[float, int], ...] = ()
    """Earlier increases that were given up but may still take effect, as (their `until`, number of nodes)."""
    deleting: frozenset[str] = frozenset()
    """The instances that this resize deletes, while it is unconfirmed."""
    deleted: Mapping[str, float] = {}
    """Deletion times of instances that the cloud may still list. A second deletion could lower the target again."""

    @property
    def is_open(self) -> bool:
        return self.before != self.after

    def holds(self, now: float) -> bool:
        return self.is_open and now < self.until

    def landed(self) -> "UnconfirmedResize":
        return replace(self, before=self.after, deleting=frozenset(), deleted=self.deleted_at(self.after))

    def deleted_at(self, target: int) -> Mapping[str, float]:
        """The deleted instances, given the group's target. After a partial deletion any of those named may be one."""
        return {**self.deleted, **dict.fromkeys(self.deleting if target < self.before else (), self.at)}

    def may_yet_delete(self, instance: str, now: float) -> bool:
        return instance in self.deleting and self.holds(now)

    def shows_in(self, target: int) -> bool:
        return target == self.after or self._lost_of(target) is not None

    def surplus(self, target: int) -> int:
        """The extra nodes if both a lost increase and its retry took effect. Zero for any other rise, as not ours."""
        return 0 if self.is_open or self._lost_of(target) is None else target - self.after

    def still_lost(self, target: int) -> tuple[tuple[float, int], ...]:
        """The increases that may still take effect after the next resize, which starts from `target`."""
        if not self.shows_in(target):
            missing = self.after - max(self.before, target)
            return (*self.lost, (self.until, missing)) if missing > 0 else self.lost
        found = self._lost_of(target)
        return tuple(one for index, one in enumerate(self.lost) if index != found)

    def aged(self, now: float) -> "UnconfirmedResize | None":
        """A copy without the expired entries. None once nothing is left to watch for."""
        lost = tuple(one for one in self.lost if now < one[0] + WATCHED_FOR)
        deleted = {key: at for key, at in self.deleted.items() if now < at + DELETED_KEPT_FOR}
        if lost or (self.is_open and now < self.until + WATCHED_FOR):
            return replace(self, lost=lost, deleted=deleted)
        return UnconfirmedResize(self.after, self.after, self.at, self.until, deleted=deleted) if deleted else None

    def _lost_of(self, target: int) -> int | None:
        return next((index for index, (_, count) in enumerate(self.lost) if target == self.after + count), None)
