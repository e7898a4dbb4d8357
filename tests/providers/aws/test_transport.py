"""Whom calls to AWS trust, and which way they go. Every server here is on loopback."""

import contextlib
import socket
import socketserver
import ssl
import threading

import pytest

from api.sandbox.certificates import write_certificate
from api.sandbox.processes import LOOPBACK
from autoscaler.provider import Unavailable
from tests.providers.aws.proxy import Proxy

HOST = "autoscaling.aws.invalid"


@pytest.fixture(autouse=True)
def one_attempt(monkeypatch):
    monkeypatch.setattr("providers.aws.session.ATTEMPTS", 1)


@pytest.fixture
def private_authority(account, monkeypatch, tmp_path):
    """Serves AWS over TLS, and returns the certificate that a client has to trust."""
    write_certificate(certificate := tmp_path / "ca.crt", key := tmp_path / "ca.key")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with contextlib.closing(Proxy(account.moto.url, tls)) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield str(certificate)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "AWS_CA_BUNDLE"])
def test_the_systems_trust_store_is_used(account, limiter, monkeypatch, private_authority, variable):
    """SSL_CERT_FILE moves OpenSSL's default file, which a test cannot mount over."""
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        account.create(limiter, None).list_groups()
    monkeypatch.setenv(variable, private_authority)
    assert account.create(limiter, None).list_groups().groups == []


@pytest.fixture
def request_lines(account, monkeypatch):
    """What arrives at a server that HTTPS_PROXY names. Every host name resolves to it, and it refuses everything."""
    lines = []

    class Refuser(socketserver.BaseRequestHandler):
        def handle(self):
            lines.append(self.request.recv(4096).partition(b" HTTP/")[0])
            self.request.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")

    with socketserver.TCPServer((LOOPBACK, 0), Refuser) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = (socket.AF_INET, socket.SOCK_STREAM, 0, "", server.server_address)
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [address])
        for name in ("https_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", f"http://{LOOPBACK}:{server.server_address[1]}")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://{HOST}")
        yield lines
        server.shutdown()


@pytest.mark.parametrize(
    ("no_proxy", "proxied"),
    [("", True), ("other.invalid", True), ("10.0.0.0/8,.aws.invalid", False), ("*.aws.invalid", False)],
)
def test_https_proxy_and_no_proxy_are_honoured(account, limiter, monkeypatch, request_lines, no_proxy, proxied):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    with pytest.raises(Unavailable):
        account.create(limiter, None).list_groups()
    assert [line == f"CONNECT {HOST}:443".encode() for line in request_lines] == [proxied]
