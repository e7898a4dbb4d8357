"""Keeps a result from one loop to the next, for as long as what it was computed from stays the same."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from autoscaler.model.batch import Memo
from autoscaler.planning.readiness import SETTLING_TIME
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


def node_ages(scene: Scene) -> list[set[str]]:
    """Stands for the time in the key of a result that simulates nodes.

    A simulation reads the clock only to tell which nodes are new. Until it has settled, a node is credited with what
    its template promises. Until its startup time is over, room is kept for the DaemonSet pods that it lacks, and if it
    is in no group it may be taken for an awaited one.
    """
    hosts = scene.cluster.hosts
    return [
        {name for name, host in hosts.items() if scene.now - host.node.created < age}
        for age in (SETTLING_TIME, scene.settings.max_node_startup_time)
    ]


def keep(scene: Scene, name: str, result: object, inputs: object = None) -> None:
    remember_batch(scene, memos={**scene.memory.batch.memos, name: Memo(inputs, result)})


def last_result(scene: Scene, name: str, default: T) -> T:
    memo = scene.memory.batch.memos.get(name)
    return cast(T, memo.result) if memo else default
