"""Tracks relative resizes ("add 3") while their outcome is in doubt.

Each is stored before it is sent, so that no later leader repeats it. Provider plugins import this module.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from typing import Protocol, runtime_checkable

from msgspec.structs import replace

from autoscaler import clock
from autoscaler.model.unconfirmed_resize import UnconfirmedResize
from autoscaler.provider import ProviderError, Unavailable


class NoVerdict(Unavailable):
    """The call was sent, and no response says that it failed. It may have been applied, or still be running."""


class Doubts:
    """The latest relative resize of each group. Thread-safe, given one resize at a time for a group."""

    def __init__(self, now: Callable[[], float] = clock.now) -> None:
        self._now = now
        self._guard = threading.RLock()
        self._resizes: dict[str, UnconfirmedResize] = {}
        self._store: Callable[[], None] = lambda: None

    def adopt(self, stored: Mapping[str, UnconfirmedResize], store: Callable[[], None]) -> None:
        """Merge in the stored resizes when a term starts. `store` blocks until `current()` is stored, or has failed."""
        with self._guard:
            self._store = store
            for group, resize in stored.items():
                if group not in self._resizes or self._resizes[group].at < resize.at:
                    self._resizes[group] = resize

    def current(self) -> Mapping[str, UnconfirmedResize]:
        with self._guard:
            now = self._now()
            self._resizes = {group: left for group, resize in self._resizes.items() if (left := resize.aged(now))}
            return dict(self._resizes)

    def read(self, group: str, target_now: Callable[[], int]) -> int:
        """Read a group's target size, and confirm its resize if the target shows it."""
        # Look the resize up first: a read that began before a resize says nothing about it.
        resize = self.current().get(group)
        target = target_now()
        if resize and resize.shows_in(target):
            self._amend(group, resize, UnconfirmedResize.landed)
        return target

    def deleted(self, group: str, target: int) -> Mapping[str, float | None]:
        """The instances that any leader has deleted and that are not forgotten yet, with the age of each in seconds.

        If a deletion shows only partly in the target, its instances may still be running. Their age is None.
        """
        with self._guard:
            resize, now = self._resizes.get(group), self._now()
            if resize is None:
                return {}
            return dict.fromkeys(resize.deleted_at(target)) | {key: now - at for key, at in resize.deleted.items()}

    def forget(self, group: str, instances: Set[str]) -> None:
        """Forget deleted instances that have left the listing, or whose ids are in use again."""
        with self._guard:
            if instances and (resize := self._resizes.get(group)):
                deleted = {key: at for key, at in resize.deleted.items() if key not in instances}
                self._resizes[group] = replace(resize, deleting=resize.deleting - instances, deleted=deleted)

    @contextmanager
    def resizing(
        self, group: str, before: int, after: int, hold: float, deleting: Set[str] = frozenset()
    ) -> Iterator[None]:
        """Wrap the one call that resizes a group. Raises `Unavailable` while an earlier call may still be running.

        `deleting` are the instances that the call deletes.
        """
        with self._guard:
            now, earlier = self._now(), self.current().get(group)
            if earlier and earlier.holds(now):
                raise Unavailable(f"{group}: the server may still be working on a change to {earlier.after}")
            lost = earlier.still_lost(before) if earlier else ()
            deleted = earlier.deleted_at(before) if earlier else {}
            resize = self._resizes[group] = UnconfirmedResize(
                before, after, now, now + hold, lost, frozenset(deleting), deleted
            )
        self._store()
        try:
            yield
        except NoVerdict:
            self._amend(group, resize, lambda held: replace(held, until=self._now() + hold))
            raise
        except ProviderError:
            self._amend(group, resize, lambda _: earlier)
            raise
        self._amend(group, resize, UnconfirmedResize.landed)

    def _amend(
        self, group: str, resize: UnconfirmedResize, change: Callable[[UnconfirmedResize], UnconfirmedResize | None]
    ) -> None:
        with self._guard:
            is_latest = group in self._resizes and self._resizes[group].at == resize.at
            if is_latest and (changed := change(self._resizes.pop(group))):
                self._resizes[group] = changed


@runtime_checkable
class Relative(Protocol):
    """For a provider whose cloud only takes relative resizes. It reads and resizes through `Doubts`."""

    doubts: Doubts
