"""A turn that fails halfway loses neither the results of earlier actions nor what it has remembered."""

from types import SimpleNamespace

import pytest

from autoscaler import clock
from autoscaler.client.limiter import Limiter, Priority
from autoscaler.leadership import Leadership, Term
from autoscaler.loop import Loop
from autoscaler.model.groups import NodeGroup
from autoscaler.model.plan import Grow
from autoscaler.model.snapshot import ClusterSnapshot
from autoscaler.planning.planner import Planner
from autoscaler.provider import Refused
from autoscaler.reporting.reporter import Reporter, Stopwatch
from autoscaler.settings import Settings
from autoscaler.state.store import Store
from autoscaler.wakeup import Wakeup
from tests.autoscaler.simulation.server import Client, Server
from tests.rig.waiting import wait_for

GROUP = NodeGroup("pool", 0, 5, 0)


def refuse(*_):
    raise Refused("sold out")


def crash(*_, **__):
    raise RuntimeError("simulated")


@pytest.mark.parametrize(
    "step",
    [(Planner, "__init__"), (Planner, "scale_down"), (Planner, "outcome"), (Term, "write"), (Reporter, "planned")],
)
def test_a_refused_increase_ends_in_a_stored_back_off_whichever_step_fails(monkeypatch, step):
    client, settings = Client(Server()), Settings(write_status_configmap=False)
    provider = SimpleNamespace(groups=lambda: [GROUP], freshness=list, problems=list, grow=refuse)
    observer = SimpleNamespace(
        freshness=list,
        problems=list,
        absorb=bool,
        snapshot=ClusterSnapshot,
        lagging=lambda: (frozenset(), frozenset()),
        unschedulable_seen=0,
        has_news=False,
    )
    finished = []
    term = Term(0, client, provider, settings, lambda: finished.append(True))
    leadership = Leadership(None, provider, lambda _: term)
    loop = Loop(settings, observer, provider, leadership, Reporter(settings, Limiter(), leadership, []), Wakeup(), "")
    term.executor.carry_out([Grow(GROUP, 1, ())])
    wait_for(lambda: finished, step=0.01)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(*step, crash)
        loop._run_once(Stopwatch())
    if step[0] is Planner:
        loop._run_once(Stopwatch())

    term.store.flush(Priority.ACTION, float("inf"))
    assert Store(client, settings, clock.now).load().durable.groups["pool"].backoff.failure.message == "sold out"
    assert not term.activity().events
    term.close(0)
