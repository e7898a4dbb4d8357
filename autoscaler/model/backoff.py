"""Exponential back-off, for every wait that doubles with each failure."""


def next_backoff(previous: float | None, first: float, longest: float) -> float:
    """The seconds to wait after a failure. `previous` is the wait after the failure before it, if there was one."""
    return min(2 * previous if previous else first, longest)
