import pytest

from autoscaler.actions.final_checks import why_not_drained
from autoscaler.model.nodes import DELETION_TAINT, UPSTREAM
from tests.autoscaler.planning.shrinking import UNSAFE
from tests.autoscaler.simulation.server import Client, Server
from tests.rig import builders

DAEMON = {f"{UPSTREAM}daemonset-pod": "true"}


@pytest.mark.parametrize(
    ("node", "annotations", "may_go"),
    [
        ({}, DAEMON, True),
        ({}, {}, False),
        ({}, DAEMON | UNSAFE, True),
        ({"ready": False}, DAEMON | UNSAFE, True),
        ({"ready": False}, {}, False),
        ({"taints": ()}, DAEMON, False),
        ({"cpu": "many"}, DAEMON, False),
    ],
)
def test_a_machine_may_go_only_if_its_node_is_tainted_and_all_its_pods_may_end_with_it(node, annotations, may_go):
    server = Server()
    server.put(builders.node("n", **{"taints": [builders.taint(DELETION_TAINT)], **node}))
    server.put(builders.pod("agent", node="n", annotations=annotations))
    assert (why_not_drained(Client(server), "n") == "") == may_go


def test_a_machine_whose_node_is_gone_may_go():
    assert why_not_drained(Client(Server()), "n") == ""
