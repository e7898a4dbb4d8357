"""Feeds pod events to the service's own watch, from a server on loopback that only replays them."""

import itertools
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Limiter
from autoscaler.client.watch import Kind, Watch
from autoscaler.cluster import wire
from autoscaler.cluster.pods import read_pod
from autoscaler.cluster.state import ClusterState
from benchmarks.clusters import Json


def events_per_second(state: ClusterState, pods: list[Json]) -> float:
    """Events per second of CPU time, including the time of the replaying server."""
    events = b"".join(msgspec.json.encode({"type": "MODIFIED", "object": pod}) + b"\n" for pod in pods)
    seen, done = itertools.count(1), threading.Event()

    class Replay(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(events if "watch" in self.path else b'{"metadata": {"resourceVersion": "1"}}')

        def log_message(self, *_: object) -> None:
            pass

    class Sink:
        def replace(self, items: object) -> None:
            pass

        def upsert(self, key: str, item: object) -> None:
            state.put("Pod", key, item)
            number = next(seen)
            if number % 5000 == 0:
                state.snapshot()
            if number == len(pods):
                watch.stop()
                done.set()

    with ThreadingHTTPServer(("127.0.0.1", 0), Replay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = ApiClient.connect(Limiter(), url=f"http://127.0.0.1:{server.server_port}")
        watch = Watch(client, Kind("pods"), wire.Pod, read_pod, Sink())
        began = time.process_time()
        watch.start()
        if not done.wait(60):
            raise TimeoutError(f"the watch did not deliver every event: {watch.freshness().error}")
        took = time.process_time() - began
        server.shutdown()
    return len(pods) / took
