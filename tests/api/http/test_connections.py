"""Clients that connect and then say nothing, or too little, against a server of the test's own on loopback."""

import contextlib
import resource
import select
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest
import urllib3

from api.http import connections
from tests.api.http.serving import Served

SERVER_WITH_FEW_FILES = """
import resource, sys
from tests.api.http.serving import Served

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
with Served() as served:
    print(served.server.port, flush=True)
    sys.stdin.read()
"""
REQUEST = b"GET /health-check HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_the_probe_answers_and_the_log_stays_empty_under_more_connections_than_files(many_files, tmp_path):
    log = tmp_path / "log"
    with contextlib.ExitStack() as stack:
        server = subprocess.Popen(
            [sys.executable, "-c", SERVER_WITH_FEW_FILES],
            cwd=Path(__file__).parents[3],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stack.enter_context(log.open("w")),
        )
        port = int(stack.enter_context(server).stdout.readline())
        for count, sent in [(1100, b""), (300, REQUEST[:20]), (300, REQUEST), (300, b"no HTTP\r\n\r\n")]:
            for _ in range(count):
                stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(sent)
            with urllib3.PoolManager(retries=False, timeout=60) as kubelet:
                assert kubelet.request("GET", f"http://127.0.0.1:{port}/health-check").status == 200
    assert log.read_text() == ""


@pytest.mark.parametrize(
    "start",
    [b"", REQUEST[:-2], REQUEST + REQUEST[:-2], REQUEST[:-2] + b"Content-Length: 99999\r\n\r\n"],
    ids=["request line", "header", "second request", "body"],
)
def test_a_request_that_trickles_in_for_ever_is_cut_off(monkeypatch, start):
    monkeypatch.setattr(connections, "REQUEST_TIMEOUT", 0.2)
    with Served() as served, socket.create_connection(("127.0.0.1", served.server.port)) as client:
        client.sendall(start)
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                client.sendall(b"x")
                if select.select([client], [], [], 0.05)[0]:
                    client.recv(4096)


def test_a_client_in_use_outlasts_silent_ones_that_came_later(monkeypatch):
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 3)
    with Served() as served, contextlib.ExitStack() as stack:
        # Unlike a pool, this client fails if the server has closed its connection.
        scraper = stack.enter_context(contextlib.closing(HTTPConnection("127.0.0.1", served.server.port)))
        silent = []
        for _ in range(6):
            for _ in range(3):
                scraper.request("GET", "/health-check")
                assert scraper.getresponse().read() == b"OK"
            silent.append(stack.enter_context(socket.create_connection(("127.0.0.1", served.server.port), timeout=60)))
        assert silent[0].recv(1) == b""
