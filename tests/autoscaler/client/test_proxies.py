"""Which proxy a URL gets. Nothing here connects anywhere."""

import pytest

from autoscaler.client.api import ApiClient
from autoscaler.client.errors import BadCredentials
from autoscaler.client.limiter import Limiter
from autoscaler.client.proxies import proxy_from_environment

PROXY = "http://127.0.0.1:3128"


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.mark.parametrize(
    ("url", "variables", "expected"),
    [
        ("https://api.test", {}, ""),
        ("https://api.test", {"HTTPS_PROXY": PROXY}, PROXY),
        ("https://api.test", {"https_proxy": PROXY}, PROXY),
        ("https://api.test", {"HTTPS_PROXY": PROXY, "https_proxy": "http://127.0.0.1:1"}, PROXY),
        ("https://api.test", {"HTTPS_PROXY": "127.0.0.1:3128\n"}, PROXY),
        ("https://api.test", {"HTTP_PROXY": PROXY}, ""),
        ("http://api.test", {"HTTP_PROXY": PROXY}, PROXY),
        ("http://api.test", {"HTTPS_PROXY": PROXY}, ""),
        ("https://api.test", {"HTTPS_PROXY": PROXY, "no_proxy": "api.test"}, ""),
        ("https://api.test", {"HTTPS_PROXY": "socks5://127.0.0.1:1", "NO_PROXY": "*"}, ""),
        ("https://localhost:6443", {"HTTPS_PROXY": PROXY}, ""),
        ("https://127.0.0.2", {"HTTPS_PROXY": PROXY}, ""),
        ("https://[::1]:6443", {"HTTPS_PROXY": PROXY}, ""),
    ],
)
def test_the_variables_are_read_as_go_reads_them(monkeypatch, url, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert proxy_from_environment(url) == expected


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("192.0.2.1:443", "localhost, 192.0.2.0/24", True),
        ("192.0.2.1:443", "192.0.2.1", True),
        ("192.0.2.1:443", "198.51.100.0/24,192.0.2.10", False),
        ("[2001:db8::1]:443", "2001:db8::/32", True),
        ("api.prod.test", "PROD.test", True),
        ("api.prod.test", ".prod.test", True),
        ("api.prod.test", "*.prod.test", True),
        ("prod.test", ".prod.test,*.prod.test", False),
        ("preprod.test", "prod.test", False),
        ("api.test", "api.test:443", True),
        ("api.test:6443", "api.test:443", False),
    ],
)
def test_no_proxy_matches_networks_domains_and_ports(monkeypatch, host, no_proxy, direct):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_from_environment(f"https://{host}") == ("" if direct else PROXY)


@pytest.mark.parametrize("proxy", ["socks5://ann:secret@127.0.0.1:1", "http://ann:secret", "http://[secret"])
def test_an_unusable_proxy_stops_the_start_without_showing_its_password(monkeypatch, proxy):
    monkeypatch.setenv("HTTP_PROXY", proxy)
    with pytest.raises(BadCredentials, match=r"\$HTTP_PROXY is not a URL .* add api.test to \$NO_PROXY") as error:
        ApiClient.connect(Limiter(), url="http://api.test")
    assert "secret" not in str(error.value)
