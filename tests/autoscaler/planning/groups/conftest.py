import pytest

from tests.autoscaler.planning.rules import ranking
from tests.world import World


class RestartingWorld(World):
    def plan(self):
        self.restart()
        return super().plan()


@pytest.fixture(params=[World, RestartingWorld])
def two_choices(request):
    """Makes a world that prefers `spot` to `steady`. Each test runs also with a restart before every plan."""

    def make(**settings):
        world = request.param(expander=("priority",), scale_down_enabled=False, **settings)
        world.add(ranking("2: [spot]\n1: [steady]"))
        world.group("spot")
        world.group("steady")
        return world

    return make
