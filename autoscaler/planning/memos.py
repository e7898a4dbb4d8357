"""Keeps a result from one loop to the next, for as long as what it was computed from stays the same."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from autoscaler.model.batch import Memo
from autoscaler.planning.scene import Scene

T = TypeVar("T")


def remember_batch(scene: Scene, **changes: Any) -> None:
    scene.memory = replace(scene.memory, batch=replace(scene.memory.batch, **changes))


def memoized(scene: Scene, name: str, inputs: object, compute: Callable[[], T]) -> T:
    """Snapshots share what has not changed, so comparing inputs mostly compares addresses."""
    memo = scene.memory.batch.memos.get(name)
    result = cast(T, memo.result) if memo and memo.inputs == inputs else compute()
    keep(scene, name, result, inputs)
    return result


def keep(scene: Scene, name: str, result: object, inputs: object = None) -> None:
    remember_batch(scene, memos={**scene.memory.batch.memos, name: Memo(inputs, result)})


def last_result(scene: Scene, name: str, default: T) -> T:
    memo = scene.memory.batch.memos.get(name)
    return cast(T, memo.result) if memo else default
