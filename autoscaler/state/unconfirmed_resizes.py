"""The record of relative resizes. Each is stored before it leaves, so that no later leader sends it again."""

import threading
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from typing import Protocol, runtime_checkable

from msgspec.structs import replace

from autoscaler import clock
from autoscaler.model.unconfirmed_resize import UnconfirmedResize
from autoscaler.provider import ProviderError, Unavailable


class NoVerdict(Unavailable):
    """The call left, and no answer says that it failed. It may have been applied, or still be running."""


class UnconfirmedResizes:
    """Thread-safe, given one resize at a time for a group."""

    def __init__(self, now: Callable[[], float] = clock.now) -> None:
        self._now = now
        self._guard = threading.RLock()
        self._doubts: dict[str, UnconfirmedResize] = {}
        self._store: Callable[[], None] = lambda: None

    def adopt(self, stored: Mapping[str, UnconfirmedResize], store: Callable[[], None]) -> None:
        """At the start of a term. `store` returns once `current()` has been stored, or cannot be."""
        with self._guard:
            self._store = store
            for group, doubt in stored.items():
                if group not in self._doubts or self._doubts[group].at < doubt.at:
                    self._doubts[group] = doubt

    def current(self) -> Mapping[str, UnconfirmedResize]:
        with self._guard:
            now = self._now()
            self._doubts = {group: left for group, doubt in self._doubts.items() if (left := doubt.aged(now))}
            return dict(self._doubts)

    def read(self, group: str, target_now: Callable[[], int]) -> int:
        """Reads a group's target, and closes its doubt if that shows the resize."""
        # A reading that began before a resize says nothing about it.
        doubt = self.current().get(group)
        target = target_now()
        if doubt and doubt.shows_in(target):
            self._amend(group, doubt, UnconfirmedResize.landed)
        return target

    def deleted(self, group: str, target: int) -> Mapping[str, float | None]:
        """The instances that any leader has deleted and that are not forgotten yet, with the age of each in seconds.

        Those of a deletion that has only partly shown in the target may be alive. They have no age, which is None.
        """
        with self._guard:
            doubt, now = self._doubts.get(group), self._now()
            if doubt is None:
                return {}
            return dict.fromkeys(doubt.deleted_at(target)) | {key: now - at for key, at in doubt.deleted.items()}

    def forget(self, group: str, instances: Set[str]) -> None:
        """For deleted instances that have left the listing, or whose ids are in use again."""
        with self._guard:
            if instances and (doubt := self._doubts.get(group)):
                deleted = {key: at for key, at in doubt.deleted.items() if key not in instances}
                self._doubts[group] = replace(doubt, deleting=doubt.deleting - instances, deleted=deleted)

    @contextmanager
    def resizing(
        self, group: str, before: int, after: int, hold: float, deleting: Set[str] = frozenset()
    ) -> Iterator[None]:
        """The body sends the one call. Raises `Unavailable` instead while an earlier one may still be running.

        `deleting` are the instances that the call deletes.
        """
        with self._guard:
            now, earlier = self._now(), self.current().get(group)
            if earlier and earlier.holds(now):
                raise Unavailable(f"{group}: the server may still be working on a change to {earlier.after}")
            lost = earlier.still_lost(before) if earlier else ()
            deleted = earlier.deleted_at(before) if earlier else {}
            doubt = self._doubts[group] = UnconfirmedResize(
                before, after, now, now + hold, lost, frozenset(deleting), deleted
            )
        self._store()
        try:
            yield
        except NoVerdict:
            self._amend(group, doubt, lambda held: replace(held, until=self._now() + hold))
            raise
        except ProviderError:
            self._amend(group, doubt, lambda _: earlier)
            raise
        self._amend(group, doubt, UnconfirmedResize.landed)

    def _amend(
        self, group: str, resize: UnconfirmedResize, change: Callable[[UnconfirmedResize], UnconfirmedResize | None]
    ) -> None:
        with self._guard:
            is_latest = group in self._doubts and self._doubts[group].at == resize.at
            if is_latest and (changed := change(self._doubts.pop(group))):
                self._doubts[group] = changed


@runtime_checkable
class Relative(Protocol):
    """For a provider whose cloud takes only "add so many". It reads and resizes through its `doubts`."""

    doubts: UnconfirmedResizes
