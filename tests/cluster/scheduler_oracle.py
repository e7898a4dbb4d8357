"""Asks the real kube-scheduler on which nodes each pending pod may run.

The scheduler hands an extender the nodes that passed all its filters. Ours notes them and refuses them all, so nothing
is ever bound and every pod is judged against the same cluster. A scheduler is started only once the cluster is
complete, so it never judges from a cache that lags.
"""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from api.sandbox.binaries import control_plane_program
from api.sandbox.processes import LOOPBACK, Child
from tests.autoscaler.scheduling.simulations import SOURCES
from tests.rig import wait_for


def create(admin, cluster):
    """Returns the objects as the API server then lists them."""
    uids = {}
    for planned in cluster.objects:
        obj = json.loads(re.sub(r"uid-[0-9]+", lambda found: uids.get(found[0], ""), json.dumps(planned)))
        kind, meta = obj["kind"], obj["metadata"]
        where = {"name": meta["name"], "namespace": meta.get("namespace", "")}
        deleted = meta.pop("deletionTimestamp", None)
        uids[planned["metadata"]["uid"]] = admin.create(obj)["metadata"]["uid"]
        if obj.get("status") and kind != "Node":
            admin.patch(kind, change={"status": obj["status"]}, subresource="status", **where)
        if labels := cluster.relabelled.get(meta["name"]):
            admin.patch(kind, change={"metadata": {"labels": labels}}, **where)
        if deleted:
            admin.delete(kind, **where)  # No kubelet or controller runs that would complete it.
    kinds = sorted({obj["kind"] for obj in cluster.objects} & SOURCES.keys())
    return [obj | {"kind": kind} for kind in kinds for obj in _settled(admin, kind)]


def feasible_nodes(plane, folder, *flags):
    """By the name of each pending pod."""
    feasible = {}

    def judged():
        assert scheduler.running, scheduler.output()
        pods = plane.admin.items("Pod", fields="spec.nodeName=")
        return all(pod["status"].get("conditions") for pod in pods) and pods

    with _extender(feasible) as address:
        config = folder / "scheduler.json"
        config.write_text(json.dumps(_configuration(plane, address)))
        command = [control_plane_program("kube-scheduler"), f"--config={config}", "--secure-port=0", *flags]
        scheduler = Child(command, folder / "scheduler.log", env={})
        try:
            pods = wait_for(judged, seconds=180, step=0.4)
        finally:
            scheduler.kill()
    for pod in pods:
        assert pod["status"]["conditions"][0]["reason"] == "Unschedulable", pod["status"]
    # The extender is not asked about a pod for which no node passed.
    return {(name := pod["metadata"]["name"]): feasible.get(name, set()) for pod in pods}


def _settled(admin, kind):
    """The scheduler lists from the API server's cache, so that must have caught up."""
    objects, path = admin.items(kind), admin.resource(kind).path()

    def versions(items):
        return {(one["metadata"]["uid"], one["metadata"]["resourceVersion"]) for one in items}

    wait_for(lambda: versions(admin.call("GET", f"{path}?resourceVersion=0")["items"]) == versions(objects))
    return objects


def _configuration(plane, extender):
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig()), "qps": -1},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": "DefaultPreemption"}]}}}],
        "extenders": [{"urlPrefix": extender, "filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "60s"}],
    }


@contextlib.contextmanager
def _extender(feasible):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            feasible[asked["Pod"]["metadata"]["name"]] = set(asked["NodeNames"])
            with contextlib.suppress(ConnectionError):  # The scheduler may be trying a pod again when it is ended.
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()
