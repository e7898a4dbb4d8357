"""Which of Kueue's quotas to write. Figures are worked out again only when something behind them has changed."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model.health import Problem
from autoscaler.model.quota import Queue, QueueFigures, QuotaChange, Reverts, SetQuota
from autoscaler.model.reasons import Reason, Why
from autoscaler.planning.membership import Unlisted, unlisted_members
from autoscaler.planning.memos import memoized, remember_batch
from autoscaler.planning.offers import Offer
from autoscaler.planning.pools import group_pools, live_pools
from autoscaler.planning.scene import Scene
from autoscaler.planning.shares import Shares, counts_live_nodes

TOLERATED_REVERTS = 2
FIRST_BACKOFF, LONGEST_BACKOFF = 300.0, 3600.0
FORGIVEN_AFTER = 1800.0
"""Seconds without a revert. It is well over the intervals at which Argo CD and Flux usually reconcile."""

_Reckoning = list[tuple[QueueFigures, tuple[QuotaChange, ...]]]


def plan_quotas(scene: Scene, offers: Callable[[], Sequence[Offer]]) -> tuple[list[QueueFigures], list[SetQuota]]:
    cluster, snapshot = scene.cluster, scene.snapshot
    batch = cluster.batch
    if not (batch.cluster_queues or batch.cohorts):
        return [], []
    unlisted = unlisted_members(scene)
    about_nodes = (cluster.hosts, cluster.daemons, scene.unclaimed, unlisted)
    about_groups = (scene.groups, scene.samples, cluster.pause, snapshot.faulty)
    inputs = (batch.cluster_queues, batch.cohorts, batch.flavors, *about_nodes, *about_groups)
    reckoning = memoized(scene, "quotas", inputs, lambda: _reckon(scene, offers(), unlisted))
    blind = snapshot.out_of_reach or snapshot.lagging & {"ClusterQueue", "Cohort", "ResourceFlavor"}
    reverts = {uid: one for uid, one in scene.memory.batch.reverts.items() if scene.now < one.until + FORGIVEN_AFTER}
    queues, writes = [], []
    for figures, changes in reckoning:
        queue, written = figures.queue, snapshot.quotas_written.get(figures.queue.ref.uid)
        if changes and not blind and not (written and written.queue.generation >= queue.generation):
            if written and _undoes(changes, written):
                reverts[queue.ref.uid] = _count(reverts.get(queue.ref.uid), written.queue, scene.now)
            known = reverts.get(queue.ref.uid)
            if known and scene.now < known.until:
                figures = replace(figures, trouble=Reason(Why.REVERTED, have=known.count, until=known.until))
                scene.wake_at(known.until)
            else:
                writes.append(SetQuota(queue, changes))
        if figures.trouble:
            scene.problems.append(Problem(str(queue.ref), f"its quota is left alone: {figures.trouble}"))
        queues.append(figures)
    remember_batch(scene, reverts=reverts)
    return queues, writes


def _reckon(scene: Scene, offers: Sequence[Offer], unlisted: Unlisted) -> _Reckoning:
    batch = scene.cluster.batch
    queues = [table[name] for table in (batch.cluster_queues, batch.cohorts) for name in sorted(table)]
    named = {one.flavor for queue in queues for group in queue.resource_groups for one in group}
    flavors = {name: flavor for name, flavor in batch.flavors.items() if name in named}
    groups = group_pools(scene, offers, flavors, queues, unlisted)
    pools = [*groups, *live_pools(scene, any(map(counts_live_nodes, queues)), unlisted)]
    doubt = min({*scene.groups, *scene.snapshot.faulty} - {pool.group for pool in groups}, default="")

    def share_out() -> _Reckoning:
        return [(figures, _changes(figures)) for figures in Shares(pools, flavors, doubt).figures(queues)]

    # Pods come and go all the time, and change none of this.
    return memoized(scene, "shares", (queues, flavors, pools, doubt), share_out)


def _changes(figures: QueueFigures) -> tuple[QuotaChange, ...]:
    if figures.queue.share is None or figures.trouble:
        return ()
    return tuple(
        QuotaChange((group, flavor, resource), one.flavor, figure.allotment, figure.quota)
        for group, flavors in enumerate(figures.resource_groups)
        for flavor, one in enumerate(flavors)
        for resource, figure in enumerate(one.figures)
        if figure.quota != figure.allotment.nominal
    )


def _undoes(changes: Sequence[QuotaChange], written: SetQuota) -> bool:
    """Whether a quota that needs a write is no longer what we last made it."""
    ours: Mapping[tuple[str, str], int] = {(one.flavor, one.before.resource): one.quota for one in written.changes}
    return any(ours.get((one.flavor, one.before.resource), one.before.nominal) != one.before.nominal for one in changes)


def _count(before: Reverts | None, written_on: Queue, now: float) -> Reverts:
    if before and before.generation == written_on.generation:
        return before
    count = before.count + 1 if before else 1
    excess = count - TOLERATED_REVERTS
    wait = min(LONGEST_BACKOFF, FIRST_BACKOFF * 2 ** min(excess - 1, 10)) if excess > 0 else 0.0
    return Reverts(written_on.generation, count, now + wait)
