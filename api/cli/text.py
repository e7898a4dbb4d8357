"""Formats the JSON views for a terminal. `lines` escapes all output, so cluster text cannot control the terminal."""

from collections.abc import Iterable, Iterator, Sequence

from api.cli.logs import one_line
from api.http import schema
from autoscaler.clock import rfc3339
from autoscaler.model.units import format_duration

DRY_RUN = "Dry run: nothing is written, and decisions are what would have been done."
MOST_GROUPS_NAMED = 5


def lines(parts: Iterable[str]) -> str:
    return "\n".join(one_line(part).rstrip() for part in parts)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """A blank line and then the table, or nothing if it has no rows."""
    cells = [headings, *([one_line(str(cell)) for cell in row] for row in rows)]
    if len(cells) > 1:
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        yield ""
        yield from ("  ".join(map(str.ljust, row, widths)) for row in cells)


def status(view: schema.Status) -> Iterator[str]:
    if view.dry_run:
        yield DRY_RUN
    outage = view.outage
    if view.leading:
        role = f"this replica ({view.leader})" if view.leader else "this replica"
    elif outage:
        role = "unknown"
    else:
        role = f"{view.leader or 'none yet'}; this replica is a standby, and has no plan"
    limiter, loop, nodes = view.limiter, view.loop, view.nodes
    limit = _limit(limiter.qps, limiter.burst)
    if limiter.provider_qps is not None:
        limit += f" (provider: {_limit(limiter.provider_qps, limiter.provider_burst)})"
    phases = ", ".join(f"{name} {format_duration(seconds)}" for name, seconds in loop.phases.items())
    planned = outage.planned_at if outage else view.leading and loop.count
    summary = {
        "Leader": role,
        "Unhealthy": view.not_healthy,
        "Outage": outage and _outage(outage, view.now),
        "Not ready": not outage and view.not_ready,
        "Stale": not outage and view.stale and f"the loop last came round {_span(view.now - view.reported_at)} ago",
        "Halted": not outage and view.halted and view.halted.text,
        "Paused": view.pause,
        "Loop": planned and f"number {loop.count} took {format_duration(loop.last_duration_seconds)} ({phases})",
        "Limiter": limit + (f"; {limiter.dropped_writes} writes dropped" if limiter.dropped_writes else ""),
        "Nodes": planned
        and f"{nodes.ready} ready, {nodes.starting + nodes.awaited} on the way, {nodes.unready} unready, "
        + (f"{nodes.suspended} suspended, " if nodes.suspended else "")
        + f"{nodes.unneeded} unneeded, {nodes.deleting} leaving",
        "Pending": planned and (", ".join(f"{count} {code}" for code, count in view.pending_pods.items()) or "none"),
        "Cost": planned and _cost(view.cost),
    }
    yield from (f"{name + ':':<11}{text}" for name, text in summary.items() if text)
    yield from groups(view.groups)
    yield from table(
        ("HOST", "REQUESTS", "WAITED"),
        ((host, one.requests, format_duration(one.waited_seconds)) for host, one in limiter.hosts.items()),
    )
    yield from table(
        ("CACHE", "AGE", "STATE"),
        (
            (
                cache.name,
                "-" if cache.age_seconds is None else _span(cache.age_seconds),
                _cache_state(cache, bool(outage)),
            )
            for cache in view.caches
        ),
    )
    yield from table(("PROBLEM", "DETAIL"), ((problem.subject, problem.message) for problem in view.problems))


def groups(views: Sequence[schema.GroupView]) -> Iterator[str]:
    def row(group: schema.GroupView) -> Sequence[object]:
        price = f"{group.hourly_price:.4g}" + _estimate(group.price_is_estimate)
        state = f"{group.state}: {group.cannot_grow.text}" if group.cannot_grow else group.state
        state = "; ".join((state, *_group_outlook(group)))
        costs = f"{group.cost.hourly:.2f}", f"{group.cost.unused_hourly:.2f}"
        return group.id, group.min, group.max, group.target, group.ready, price, *costs, state

    return table(
        ("GROUP", "MIN", "MAX", "TARGET", "READY", "NODE/HOUR", "COST/HOUR", "UNUSED", "STATE"), map(row, views)
    )


def _group_outlook(group: schema.GroupView) -> Iterator[str]:
    if current := group.scheduled_min:
        yield f"scheduled minimum {current.nodes} until {rfc3339(current.closes)}"
    if coming := group.next_scheduled_min:
        yield f"minimum rises to {coming.nodes} at {rfc3339(coming.raised_at)} for {coming.window}"
    if group.avoided_until:
        yield f"avoided after an interruption until {rfc3339(group.avoided_until)}"


def pod(view: schema.PodExplanation) -> Iterator[str]:
    yield from _caveats(view)
    if not view.reason:
        yield f"Pod {view.pod} is not waiting for a node: it is bound to {view.node}."
        return
    yield f"Pod {view.pod} is pending: {view.reason.text}."
    if view.growing_since:
        verb = "would have been" if view.dry_run else "was"
        yield f"The group {verb} raised {_span(view.now - view.growing_since)} ago."
    if view.ruled_out:
        yield from ruled_out(view.ruled_out, view.now)
    else:
        yield from _outlook(view.reason, view.now)


def ruled_out(entries: Iterable[schema.RuledOut], now: float) -> Iterator[str]:
    for entry in entries:
        named = entry.groups[:MOST_GROUPS_NAMED]
        yield ""
        yield ", ".join(named) + (f" and {entry.count - len(named)} more" if entry.count > len(named) else "")
        for reason in (entry.reason, *entry.others):
            yield from (f"  {line}" for line in (reason.text, *_outlook(reason, now)))


def node(view: schema.NodeExplanation) -> Iterator[str]:
    yield from _caveats(view)
    one = view.node
    yield f"Node {one.name} is {one.state}: {one.reason.text}."
    yield f"It holds {view.pods} pod(s)" + (f", and is in group {one.group}." if one.group else ".")
    if one.due:
        yield f"It is due for replacement {one.due.text}."
    if one.expires_at and one.expires_at > view.now:
        yield f"It reaches its maximum age in {_span(one.expires_at - view.now)}."
    if one.unneeded_since:
        yield f"It has been unneeded for {_span(view.now - one.unneeded_since)}."
    yield from _outlook(one.reason, view.now)
    if one.others:
        yield ""
        yield "It is also held because:"
        yield from obstacles(one.others, view.now)


def obstacles(reasons: Iterable[schema.ReasonView], now: float) -> Iterator[str]:
    for reason in reasons:
        yield f"- {reason.text}"
        yield from (f"  {line}" for line in _outlook(reason, now))


def namespaces(view: schema.Overview) -> Iterator[str]:
    rows = ((one.namespace, f"{one.hourly:.3f}{_estimate(one.is_estimate)}") for one in view.namespaces)
    yield "Each namespace is charged for what its pods request on the groups' nodes."
    yield from table(("NAMESPACE", "COST/HOUR"), rows)


def _caveats(view: schema.PodExplanation | schema.NodeExplanation) -> Iterator[str]:
    if view.dry_run:
        yield DRY_RUN
    if view.outage:
        yield f"Outage: {_outage(view.outage, view.now)}."


def _outage(outage: schema.Outage, now: float) -> str:
    stale = f"; this plan is {_span(now - outage.planned_at)} old" if outage.planned_at else ""
    return f"the API server is out of reach ({outage.error}){stale}"


def _cost(cost: schema.CostView) -> str:
    share = f" ({cost.unused_hourly / cost.hourly:.0%})" if cost.hourly else ""
    return f"{cost.hourly:.2f} an hour{_estimate(cost.is_estimate)}, of which {cost.unused_hourly:.2f}{share} is unused"


def _estimate(is_estimate: bool) -> str:
    return " (estimate)" if is_estimate else ""


def _outlook(reason: schema.ReasonView, now: float) -> Iterator[str]:
    if reason.until and reason.until > now:
        yield f"The wait ends in {_span(reason.until - now)}."
    if reason.remedy:
        yield reason.remedy


def _cache_state(cache: schema.CacheView, is_outage: bool) -> str:
    if cache.error:
        return "out of reach" if is_outage else cache.error
    return "current" if cache.synced else "filling"


def _limit(qps: float, burst: int) -> str:
    return f"{qps:g} qps, burst {burst}" if qps > 0 else "unlimited"


def _span(seconds: float) -> str:
    return format_duration(max(0, round(seconds)))
