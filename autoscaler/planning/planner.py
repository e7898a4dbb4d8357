"""Planning from end to end. The service, dry runs, what-if plans and tests all come through here."""

from collections.abc import Callable

from msgspec.structs import replace

from autoscaler.model.memory import Memory
from autoscaler.model.plan import Action, Plan
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.assessment import assess
from autoscaler.planning.quotas import plan_quotas
from autoscaler.planning.scale_down import plan_scale_down
from autoscaler.planning.scale_up import ScaleUp
from autoscaler.settings import Settings


class Planner:
    """One plan in two halves, so that resizes can leave before scale-down is thought about."""

    def __init__(self, snapshot: Snapshot, memory: Memory, settings: Settings, now: float) -> None:
        self._scene = assess(snapshot, memory, settings, now)
        self._scale_up = ScaleUp(self._scene)

    def scale_up(self) -> list[Action]:
        self._scale_up.plan()
        return list(self._scene.actions)

    def scale_down(self, give_way: Callable[[], bool] = lambda: False) -> list[Action]:
        """Long searches end early once `give_way` says so, and go on in a later plan."""
        done = len(self._scene.actions)
        plan_scale_down(self._scene, self._scale_up, give_way)
        return self._scene.actions[done:]

    def outcome(self) -> tuple[Plan, Memory]:
        quotas, writes = plan_quotas(self._scene, lambda: self._scale_up.offers)
        made, memory = self._scene.outcome()
        return replace(made, quotas=tuple(quotas), writes=(*self._scale_up.writes, *writes)), memory


def plan(snapshot: Snapshot, memory: Memory, settings: Settings, now: float) -> tuple[Plan, Memory]:
    planner = Planner(snapshot, memory, settings, now)
    planner.scale_up()
    planner.scale_down()
    return planner.outcome()
