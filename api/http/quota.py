"""Kueue's quotas as `/status` shows them. Amounts are Kubernetes quantities, so that they can be copied."""

from collections.abc import Callable, Sequence

from api.http import schema
from autoscaler.model.quota import Figure, NodePool, QueueFigures, Supply
from autoscaler.model.reasons import Reason
from autoscaler.model.units import Resources, format_quantity


def quota(queues: Sequence[QueueFigures], worded: Callable[[Reason], schema.ReasonView]) -> schema.QuotaView:
    positions: dict[int, int] = {}
    supplies: list[Supply] = []

    def position(supply: Supply) -> int:
        if id(supply) not in positions:
            positions[id(supply)] = len(supplies)
            supplies.append(supply)
        return positions[id(supply)]

    def figure(one: Figure) -> schema.QuotaFigure:
        resource = one.quota_entry.resource
        return schema.QuotaFigure(
            resource=resource,
            quota=format_quantity(resource, one.quota),
            by_share=None if one.by_share is None else format_quantity(resource, one.by_share),
            nominal=format_quantity(resource, one.quota_entry.nominal),
            held=format_quantity(resource, one.quota_entry.held),
            caveat=worded(one.caveat) if one.caveat else None,
        )

    views = [
        schema.QueueView(
            kind=one.queue.ref.kind,
            name=one.queue.ref.name,
            managed=one.queue.share is not None,
            share_percent=one.percent,
            basis="current" if one.live_only else "maximum",
            trouble=worded(one.trouble) if one.trouble else None,
            flavors=[
                schema.FlavorView(flavor.flavor, position(flavor.supply), list(map(figure, flavor.figures)))
                for group in one.resource_groups
                for flavor in group
            ],
        )
        for one in queues
    ]
    groups = {pool.group: pool for supply in supplies for pool in supply.groups}
    return schema.QuotaView(views, list(map(_supply, supplies)), [_group(groups[name]) for name in sorted(groups)])


def _supply(supply: Supply) -> schema.SupplyView:
    return schema.SupplyView([pool.group for pool in supply.groups], supply.live_nodes, _quantities(supply.total))


def _group(pool: NodePool) -> schema.CountedGroup:
    amounts = _quantities(pool.allocatable), _quantities(pool.overhead)
    return schema.CountedGroup(pool.group, pool.nodes, pool.counted.value, *amounts)


def _quantities(resources: Resources) -> dict[str, str]:
    return {resource: format_quantity(resource, amount) for resource, amount in resources.items()}
