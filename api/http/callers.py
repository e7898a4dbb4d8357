"""Access control. There is no login: a caller that reaches the loopback address, as by port-forward, is trusted.

A browser on the operator's machine reaches a forwarded port too. The same-origin rule keeps other sites from reading
it, except by DNS rebinding (a site points its own name at 127.0.0.1), which the Host header reveals.
"""

import re
from enum import Enum
from ipaddress import IPv4Address, IPv6Address, ip_address

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Caller(Enum):
    LOCAL = "local"
    REMOTE = "remote"
    FOREIGN = "foreign"
    """Reached the loopback address under an unknown host name, as in DNS rebinding."""


def classify(local_address: str, host_header: str) -> Caller:
    """Classifies a caller. `local_address` is the server's end of the connection."""
    reached = _address(local_address)
    if not (reached and reached.is_loopback):
        return Caller.REMOTE
    name = re.sub(r":[0-9]*$", "", host_header).strip("[]").lower()
    if named := _address(name):
        # A sidecar proxy hands other pods' requests to loopback, and they still carry this pod's own address.
        return Caller.LOCAL if named.is_loopback else Caller.REMOTE
    # Or such requests carry the name of our Service, in a domain that no web site can use.
    if name.removesuffix(".").endswith((".svc", ".svc.cluster.local")):
        return Caller.REMOTE
    return Caller.LOCAL if name == "localhost" else Caller.FOREIGN


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
