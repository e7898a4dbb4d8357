"""How up to date the caches are, and the problems found in what was read."""

from autoscaler.model.value import Value


class Problem(Value, frozen=True):
    """Something that an operator should fix, but that stops no other work. It names no workload or credential."""

    subject: str
    message: str
    logged: bool = False
    """The code that found the problem has logged it already."""
    expected: bool = False
    """The problem is normal under the Cluster Autoscaler's RBAC roles, which we support, so it raises no alert."""


class Freshness(Value, frozen=True):
    """The state of one cache: a watched kind, or a provider's listing."""

    name: str
    synced: bool
    """The cache has held a complete list at least once, or its kind is optional and known to be absent."""
    heard_at: float = 0.0
    """When the cache was last known to be current, by `autoscaler.clock.now`."""
    error: str = ""
    """Why the cache is out of date. Empty while it is current."""
