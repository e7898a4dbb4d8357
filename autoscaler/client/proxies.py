"""The proxy that the environment names for a URL, by the rules of Go programs such as the Cluster Autoscaler."""

import ipaddress
import os
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


def proxy_from_environment(url: str) -> str:
    """$HTTPS_PROXY, or $HTTP_PROXY for a plain URL. Empty for loopback, and for a host that $NO_PROXY matches.

    Raises ValueError if the proxy is needed and cannot be used.
    """
    from kubernetes.client.rest import should_bypass_proxies

    parts = urlsplit(url)
    host = parts.hostname or ""
    variable = f"{parts.scheme.upper()}_PROXY"
    proxy = _read(variable)
    if not proxy or _is_loopback(host):
        return ""

    # In Go, *.example.com and .example.com match only subdomains, and a rule may name a port that the URL implies.
    rules = (rule.strip().lower().replace("*.", ".") for rule in _read("NO_PROXY").split(","))
    no_proxy = ",".join(rule for rule in rules if rule != f".{host}")
    address = parts.netloc if parts.port else f"{parts.netloc}:{_DEFAULT_PORTS[parts.scheme]}"
    if should_bypass_proxies(f"//{address}", no_proxy):
        return ""

    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not _is_plain_http(proxy):
        # The value is not quoted, because it may hold a password.
        raise ValueError(f"${variable} is not a URL such as http://host:port; correct it, or add {host} to $NO_PROXY")
    return proxy


def _read(variable: str) -> str:
    return (os.environ.get(variable) or os.environ.get(variable.lower(), "")).strip()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_plain_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme == "http" and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
