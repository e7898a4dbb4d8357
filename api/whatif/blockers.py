"""What keeps the nodes that stay, ranked by money."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from api.http import schema
from autoscaler.model.plan import Plan
from autoscaler.model.snapshot import ClusterSnapshot
from autoscaler.reporting.costs import HOURS_PER_MONTH, requested_share


class Blocker(Struct):
    """The nodes whose first obstacle has one reason code."""

    reason: schema.ReasonView
    """As it reads for the node with the most unused cost."""
    nodes: list[str]
    """Those with the most unused cost first."""
    hourly: float
    unused_hourly: float
    unused_monthly: float


def blockers(kept: Sequence[schema.NodeView], made: Plan, cluster: ClusterSnapshot) -> list[Blocker]:
    """The largest unused cost comes first, since that is the most that lifting the obstacle could save."""
    prices = {state.id: state.price for state in made.groups}
    unused = {
        node.name: prices[node.group] * (1 - requested_share(cluster.node_infos[node.name], cluster.dynamic_resources))
        for node in kept
    }
    by_code = defaultdict(list)
    for node in sorted(kept, key=lambda node: -unused[node.name]):
        by_code[node.reason.code].append(node)
    found = []
    for nodes in by_code.values():
        hourly, wasted = sum(prices[node.group] for node in nodes), sum(unused[node.name] for node in nodes)
        amounts = (round(amount, 6) for amount in (hourly, wasted, wasted * HOURS_PER_MONTH))
        found.append(Blocker(nodes[0].reason, [node.name for node in nodes], *amounts))
    return sorted(found, key=lambda blocker: -blocker.unused_hourly)
