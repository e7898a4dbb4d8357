"""Loopback servers for what a real API server will not do on demand."""

import contextlib
import http.client
import json
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import yaml


class Call(BaseHTTPRequestHandler):
    """One request. A responder that neither answers nor streams leaves it cut off."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.query = dict(parse_qsl(urlsplit(self.path).query))
        self.close_connection = True
        self.server.seen.append((self.command, self.path, self.headers))
        with contextlib.suppress(OSError, http.client.HTTPException):
            self.server.respond(self)

    do_PUT = do_POST = do_PATCH = do_GET

    def answer(self, status, body=b"{}", headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._head(status, {"Content-Length": len(body), **dict(headers)})
        self.wfile.write(body)
        self.close_connection = False

    def stream(self, chunks):
        self._head(200, {"Transfer-Encoding": "chunked"})
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Passes each `Call` to `respond`, which a test may replace."""

    request_queue_size = 128

    def __init__(self, respond=lambda call: call.answer(200), tls=None):
        super().__init__(("127.0.0.1", 0), Call)
        self.respond, self.seen = respond, []
        self.closed = threading.Event()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass


def _read(kubeconfig):
    document = yaml.safe_load(kubeconfig.read_text())
    return document, document["clusters"][0]["cluster"], document["users"][0]["user"]


class Proxy(Server):
    """Stands before a real API server, as the user of a kubeconfig. `respond` may call `forward`, or `fetch`."""

    def __init__(self, kubeconfig):
        _, cluster, user = _read(kubeconfig)
        self._host, self._token = urlsplit(cluster["server"]).netloc, user["token"]
        self._tls = ssl._create_unverified_context()
        self._watches = set()
        super().__init__(self.forward)

    def fetch(self, call):
        connection = http.client.HTTPSConnection(self._host, context=self._tls)
        headers = {name: call.headers[name] for name in ("Accept", "Content-Type") if name in call.headers}
        connection.request(call.command, call.path, call.body, headers | {"Authorization": f"Bearer {self._token}"})
        return connection, connection.getresponse()

    def forward(self, call):
        connection, response = self.fetch(call)
        with contextlib.closing(connection):
            if "watch" in call.query and response.status == 200:
                self._watches |= {call.connection, connection.sock}
                call.stream(iter(response.read1, b""))
            else:
                call.answer(response.status, response.read())

    def lose_answer(self, call):
        self.fetch(call)[0].close()

    def cut_watches(self):
        while self._watches:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._watches.pop(), socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.cut_watches()
        super().__exit__()


def kubeconfig_through(proxy, kubeconfig, plane, folder):
    (folder / "proxied").write_text(kubeconfig.read_text().replace(plane.server, proxy.url))
    return folder / "proxied"


@contextlib.contextmanager
def slow_relay(kubeconfig, relayed_kubeconfig, delay):
    """Passes bytes on to an API server, each piece from the client `delay(connection, piece)` seconds late."""
    document, cluster, _ = _read(kubeconfig)
    server = urlsplit(cluster["server"])

    def pump(source, sink, number):
        with contextlib.suppress(OSError), source:
            for piece, data in enumerate(iter(lambda: source.recv(65536), b"")):
                time.sleep(0 if number is None else delay(number, piece))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            for number, (near, _) in enumerate(iter(listener.accept, None)):
                far = socket.create_connection((server.hostname, server.port))
                threading.Thread(target=pump, args=(near, far, number), daemon=True).start()
                threading.Thread(target=pump, args=(far, near, None), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        cluster["server"] = f"https://127.0.0.1:{listener.getsockname()[1]}"
        relayed_kubeconfig.write_text(json.dumps(document))
        threading.Thread(target=accept, daemon=True).start()
        yield str(relayed_kubeconfig)
        listener.shutdown(socket.SHUT_RDWR)


class Mirror:
    """A sink that keeps what a watch tells it."""

    def __init__(self):
        self.items, self.lists = {}, 0

    def replace(self, items):
        self.items = items
        self.lists += 1

    def upsert(self, key, item):
        if item is not None:
            self.items = self.items | {key: item}
        else:
            self.items = {held: item for held, item in self.items.items() if held != key}
