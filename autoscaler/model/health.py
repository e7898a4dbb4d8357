"""How current our knowledge is, and what is wrong with what we read."""

from autoscaler.model.value import Value


class Problem(Value, frozen=True):
    """Something that an operator should fix, and that stops nothing else. It names no workload or credential."""

    subject: str
    message: str
    logged: bool = False
    """Whoever met it has told the log already."""
    expected: bool = False
    """It comes with upstream's roles, which are meant to be enough, so no alert is due."""


class Freshness(Value, frozen=True):
    """The state of one cache: a watched kind, or a provider's listing."""

    name: str
    synced: bool
    """It has held a complete list at least once, or is optional and known to be absent."""
    heard_at: float = 0.0
    """When it was last known to be current, by `autoscaler.clock.now`."""
    error: str = ""
    """Why it is not current now. Empty while it is."""
