"""Decides which Kueue quotas to write. The figures are computed again only when their inputs change."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model.backoff import next_backoff
from autoscaler.model.caches import Quotas
from autoscaler.model.health import Problem
from autoscaler.model.quota import Queue, QueueFigures, QuotaChange, Reverts, SetQuota
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.kueue.pools import group_pools, live_pools
from autoscaler.planning.kueue.shares import Shares, counts_live_nodes
from autoscaler.planning.kueue.unlisted_nodes import Unlisted, unlisted_members
from autoscaler.planning.scaleup.expansion_options import ExpansionOption

TOLERATED_REVERTS = 2
FIRST_BACKOFF, LONGEST_BACKOFF = 300.0, 3600.0
FORGIVEN_AFTER = 1800.0
"""Seconds without a revert after which reverts are forgotten. Argo CD and Flux usually reconcile far more often."""


def plan_quotas(context: PlanningContext, options: Callable[[], Sequence[ExpansionOption]]) -> Decisions:
    cluster, snapshot = context.cluster, context.snapshot
    batch, decisions = cluster.batch, Decisions(context)
    if not (batch.cluster_queues or batch.cohorts):
        return decisions
    unlisted = unlisted_members(context, decisions)
    about_nodes = (cluster.node_infos, cluster.daemons, context.unclaimed, unlisted)
    about_groups = (context.groups, context.samples, cluster.pause, snapshot.faulty)
    inputs = (batch.cluster_queues, batch.cohorts, batch.flavors, *about_nodes, *about_groups)
    quotas = context.memory.caches.quotas.get(inputs, lambda: _compute_quotas(context, options(), unlisted, decisions))
    is_stale = snapshot.out_of_reach or snapshot.lagging & {"ClusterQueue", "Cohort", "ResourceFlavor"}
    reverts = {
        uid: one for uid, one in context.memory.transient.reverts.items() if context.now < one.until + FORGIVEN_AFTER
    }
    for figures, changes in quotas:
        queue, written = figures.queue, snapshot.quotas_written.get(figures.queue.ref.uid)
        if changes and not is_stale and not (written and written.queue.generation >= queue.generation):
            if written and _undoes(changes, written):
                reverts[queue.ref.uid] = _count_revert(reverts.get(queue.ref.uid), written.queue, context.now)
            known = reverts.get(queue.ref.uid)
            if known and context.now < known.until:
                figures = replace(figures, trouble=Reason(ReasonCode.REVERTED, have=known.count, until=known.until))
                decisions.wake_at(known.until)
            else:
                decisions.writes.append(SetQuota(queue, changes))
        if figures.trouble:
            decisions.problems.append(Problem(str(queue.ref), f"its quota is left alone: {figures.trouble}"))
        decisions.quotas.append(figures)
    decisions.transient = replace(decisions.transient, reverts=reverts)
    return decisions


def _compute_quotas(
    context: PlanningContext, options: Sequence[ExpansionOption], unlisted: Unlisted, decisions: Decisions
) -> Quotas:
    batch = context.cluster.batch
    queues = [table[name] for table in (batch.cluster_queues, batch.cohorts) for name in sorted(table)]
    named = {one.flavor for queue in queues for group in queue.resource_groups for one in group}
    flavors = {name: flavor for name, flavor in batch.flavors.items() if name in named}
    groups = group_pools(context, options, flavors, queues, unlisted)
    decisions.transient = replace(decisions.transient, group_pools=groups)
    pools = [*groups, *live_pools(context, any(map(counts_live_nodes, queues)), unlisted)]
    unreadable_group = min({*context.groups, *context.snapshot.faulty} - {pool.group for pool in groups}, default="")

    def share_out() -> Quotas:
        return [(figures, _changes(figures)) for figures in Shares(pools, flavors, unreadable_group).figures(queues)]

    # This second cache leaves out pods, which change all the time and do not affect the shares.
    return context.memory.caches.shares.get((queues, flavors, pools, unreadable_group), share_out)


def _changes(figures: QueueFigures) -> tuple[QuotaChange, ...]:
    if figures.queue.share is None or figures.trouble:
        return ()
    return tuple(
        QuotaChange((group, flavor, resource), one.flavor, figure.quota_entry, figure.quota)
        for group, flavors in enumerate(figures.resource_groups)
        for flavor, one in enumerate(flavors)
        for resource, figure in enumerate(one.figures)
        if figure.quota != figure.quota_entry.nominal
    )


def _undoes(changes: Sequence[QuotaChange], written: SetQuota) -> bool:
    """Whether a quota that needs a write is no longer what we last made it."""
    ours: Mapping[tuple[str, str], int] = {(one.flavor, one.before.resource): one.quota for one in written.changes}
    return any(ours.get((one.flavor, one.before.resource), one.before.nominal) != one.before.nominal for one in changes)


def _count_revert(before: Reverts | None, written_on: Queue, now: float) -> Reverts:
    if before and before.generation == written_on.generation:
        return before
    count = before.count + 1 if before else 1
    wait = next_backoff(before.wait, FIRST_BACKOFF, LONGEST_BACKOFF) if before and count > TOLERATED_REVERTS else 0.0
    return Reverts(written_on.generation, count, now + wait, wait)
