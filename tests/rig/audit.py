"""Requests as the API server saw them, which is the only proof of a limit that does not rely on the client."""

import json
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Request:
    at: float
    """When the request arrived, on the clock of `time.time()`."""
    user: str
    verb: str
    resource: str
    """Such as `pods` or `machinedeployments/scale`; empty for discovery."""
    namespace: str
    name: str
    uri: str
    code: int | None
    """The HTTP status, or None until the request has ended."""

    @property
    def is_probe(self):
        """A watch that was not granted. An idle service still checks this way whether a kind is still forbidden."""
        return self.verb == "watch" and self.code in (403, None)


class AuditLog:
    """The requests since this object was made, except those of the administrator and the cluster's controllers."""

    def __init__(self, path):
        self._path = path
        self._start = path.stat().st_size

    def requests(self, since=0.0, **wanted):
        """Oldest first. `requests(verb="update", resource="nodes")` keeps those with these values."""
        with self._path.open("rb") as log:
            log.seek(self._start)
            events = [json.loads(line) for line in log if line.startswith(b'{"kind"') and line.endswith(b"\n")]
        codes = {event["auditID"]: event.get("responseStatus", {}).get("code") for event in events}
        found = (_request(event, codes[event["auditID"]]) for event in events if event["stage"] == "RequestReceived")
        kept = (r for r in found if r.at >= since and all(getattr(r, key) == value for key, value in wanted.items()))
        return sorted(kept, key=lambda request: request.at)


def overshoot(requests, qps, burst, jitter=0.0):
    """The most by which any window of t seconds held more than `burst + qps * t` requests; 0 if none did.

    A request that is slow on its way arrives closer to the next than it left. `jitter` allows that many seconds.
    """
    level = peak = previous = 0.0
    for at in sorted(request.at for request in requests):
        level = max(0.0, level - (at - previous) * qps) + 1
        peak, previous = max(peak, level), at
    return max(0.0, peak - burst - qps * jitter)


def _request(event, code):
    target = event.get("objectRef", {})
    return Request(
        at=datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp(),
        user=event["user"].get("username", ""),
        verb=event["verb"],
        resource="/".join(target[part] for part in ("resource", "subresource") if part in target),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        uri=event["requestURI"],
        code=code,
    )
