"""Stands between the service and the real API server, does it harm on request, and keeps a record."""

import contextlib
import random
import select
import socket
import struct
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from autoscaler.client.bucket import LONGEST_HOLD
from tests.autoscaler.client.servers import Call, Proxy

WRITES = ("scale", "machines", "nodes", "eviction", "configmaps")
"""The writes that change something which matters, by a part of their path."""
_EXPIRED = b'{"kind":"Status","status":"Failure","reason":"Expired","message":"too old resource version","code":410}'
_SO_TIMESTAMP = 29


class _StampedCall(Call):
    """The kernel says when a request arrived. If this process is held up, it reads many at once that came apart."""

    def handle_one_request(self):
        _, stamps, _, _ = self.connection.recvmsg(1, 64, socket.MSG_PEEK)
        seconds, microseconds = struct.unpack("ll", stamps[0][2]) if stamps else (time.time(), 0)
        self.arrived_at = seconds + microseconds / 1e6
        super().handle_one_request()


@dataclass
class Passage:
    at: float
    """When it arrived, in Unix seconds, but no later than the limiter takes it to have."""
    sender: str
    """The bearer token, which the proxy replaces."""
    method: str
    path: str
    status: int = 0
    """The real server's, if it was asked."""
    applied_between: tuple = ()
    harm: str = ""

    @property
    def write(self):
        return next((part for part in WRITES if self.method != "GET" and part in self.path.split("/")), "")


@dataclass(eq=False)
class _Watch:
    path: str
    sockets: tuple
    dead: bool = False
    ended: threading.Event = field(default_factory=threading.Event)

    @property
    def kind(self):
        return self.path.rpartition("/")[2]

    def cut(self):
        for one in self.sockets:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(one, socket.SHUT_RDWR)


class FaultyProxy(Proxy):
    def __init__(self, kubeconfig, seed):
        self.passages, self.met = [], Counter()
        self.storms = {}
        """The share of requests that each of "429", "5xx" and "slow" strikes."""
        self.replies_to_lose = Counter()
        """By kind of write."""
        self.spared = ()
        """Kinds of write whose outcome the proxy never puts in doubt."""
        self.after_write = lambda write: None
        """Called when a write has been applied, and before the sender can know."""
        self._random, self._open, self._expired = random.Random(seed), set(), set()
        super().__init__(kubeconfig)
        self.respond, self.RequestHandlerClass = self._pass, _StampedCall
        if sys.platform == "linux":
            self.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)

    def watches(self):
        return sorted(self._open.copy(), key=lambda watch: watch.path)

    def cut_watches(self):
        for watch in self.watches():
            watch.cut()

    def expire(self, watch):
        """The next attempt to watch this kind gets a 410."""
        self._expired.add(watch.path)
        watch.cut()

    def _pass(self, call):
        sender = call.headers["Authorization"].removeprefix("Bearer ")
        # An overloaded machine can hold loopback packets for seconds, and then deliver them all at once.
        at = min(call.arrived_at, float(call.headers["Left-At"]) + LONGEST_HOLD)
        passage = Passage(at, sender, call.command, urlsplit(call.path).path)
        self.passages.append(passage)
        if self._strikes("429", passage):
            return call.answer(429, b"Too many requests, please try again later.", {"Retry-After": 1})
        if passage.write not in self.spared and self._strikes("5xx", passage):
            return call.answer(self._random.choice((500, 502, 503, 504)), b"no healthy upstream")
        if "watch" in call.query and passage.path in self._expired:
            return self._answer_expired(call, passage)
        # A request that is slow on its way there may be applied after its sender has given up, or has died.
        delays = [0.0, self._random.uniform(0.3, 4) if self._strikes("slow", passage) else 0.0]
        self._random.shuffle(delays)
        time.sleep(delays[0])
        began = time.monotonic()
        connection, response = self.fetch(call)
        passage.status, passage.applied_between = response.status, (began, time.monotonic())
        with contextlib.closing(connection):
            if "watch" in call.query and response.status == 200:
                return self._relay(call, _Watch(passage.path, (call.connection, connection.sock)), response)
            body = response.read()
        if passage.write and response.status < 300:
            self.after_write(passage.write)
            if self.replies_to_lose[passage.write] > 0 and passage.write not in self.spared:
                self.replies_to_lose[passage.write] -= 1
                self._note("lost reply", passage)
                return call.answer(504, b"upstream timed out") if self._random.random() < 0.5 else None
        time.sleep(delays[1])
        return call.answer(response.status, body)

    def _strikes(self, storm, passage):
        return self._random.random() < self.storms.get(storm, 0) and self._note(storm, passage)

    def _note(self, harm, passage):
        passage.harm = harm
        self.met[harm] += 1
        return True

    def _answer_expired(self, call, passage):
        self._expired.discard(passage.path)
        self._note("410", passage)
        if self._random.random() < 0.5:
            call.answer(410, _EXPIRED)
        else:
            call.stream([b'{"type":"ERROR","object":%s}\n' % _EXPIRED])

    def _relay(self, call, watch, response):
        def living_chunks():
            with contextlib.suppress(Exception):
                yield from (chunk for chunk in iter(response.read1, b"") if not watch.dead)
            # Not even the end of a dead watch gets through.
            if watch.dead:
                watch.ended.wait()

        def end():
            watch.cut()
            self._open.discard(watch)
            watch.ended.set()

        def notice_hang_up():
            with contextlib.suppress(OSError, ValueError):
                select.select([call.connection], [], [])
            end()

        self._open.add(watch)
        threading.Thread(target=notice_hang_up, daemon=True).start()
        try:
            call.stream(living_chunks())
        finally:
            end()
