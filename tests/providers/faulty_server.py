"""An HTTP server on loopback that counts requests and has the conformance suite's faults."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from autoscaler.conformance import Fault


class FaultyServer:
    """Subclasses supply `answer(method, path, body, headers)`, which returns a status and a JSON value."""

    def __init__(self):
        self._arrived = []
        self._faults = set()
        self._flowing = threading.Event()
        self._flowing.set()
        respond = self._respond

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
                status, answer = respond(self.command, self.path, body, self.headers)
                data = json.dumps(answer).encode()
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(data)))
                    self.end_headers()
                    self.wfile.write(data)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def is_write(self, method, path):
        return method != "GET"

    def requests(self):
        return len(self._arrived)

    def writes(self):
        return sum(self._arrived)

    @contextlib.contextmanager
    def fault(self, fault):
        self._faults.add(fault)
        if fault is Fault.HANG:
            self._flowing.clear()
        try:
            yield
        finally:
            self._faults.discard(fault)
            self._flowing.set()

    def _respond(self, method, path, body, headers):
        write = self.is_write(method, path)
        self._arrived.append(write)
        hung = not self._flowing.is_set()
        self._flowing.wait()
        if hung or Fault.DOWN in self._faults:
            return 503, {}
        if write and Fault.REFUSE in self._faults:
            return 403, {}
        reply = self.answer(method, path, body, headers)
        if write and Fault.LOSE_REPLY in self._faults:
            self._faults.discard(Fault.LOSE_REPLY)
            return 504, {}
        return reply
