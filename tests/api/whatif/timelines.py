"""Builders of replay inputs. Times are seconds after the start."""

from datetime import UTC, datetime, timedelta

from api.whatif.documents import Document
from api.whatif.replay.figures import play
from api.whatif.replay.timeline import read_timeline
from api.whatif.simulation.demand import Timings
from api.whatif.simulation.run import Simulation
from autoscaler.settings import Settings
from providers.clusterapi.scope import Scope

START = datetime(2025, 3, 3, tzinfo=UTC)
TIMINGS = Timings(boot=60, unready=10)
PROTECTED = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


def group(name="pool", cpu=4, price=1.0, **fields):
    return {"name": name, "max": 50, "cpu": cpu, "memory": f"{4 * cpu}Gi", "price": price, **fields}


def metadata(name, begins=0, ends=None, **fields):
    times = {"creationTimestamp": begins, "deletionTimestamp": ends}
    stamps = {key: (START + timedelta(seconds=at)).isoformat() for key, at in times.items() if at is not None}
    return {"name": name, **stamps, **fields}


def pod_spec(cpu=1, image="app:1", **fields):
    requests = {"cpu": str(cpu), "memory": f"{4 * cpu}Gi"}
    return {"containers": [{"name": "app", "image": image, "resources": {"requests": requests}}], **fields}


def pod(name, begins=0, ends=None, annotations=None, **spec):
    meta = metadata(name, begins, ends, annotations=annotations or {})
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": pod_spec(**spec)}


def workload(name, replicas, begins=0, ends=None, kind="Deployment", fields=None, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(**spec)}
    body = {"template": template, **({} if replicas is None else {"replicas": replicas}), **(fields or {})}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata(name, begins, ends), "spec": body}


def timeline(groups, objects, duration=None, **flags):
    documents = [Document(one["kind"], one["apiVersion"], one["metadata"]["name"], one, "test") for one in objects]
    stub = Document("stub file", "", "", {"groups": groups}, "test")
    return read_timeline([[stub], documents], Settings(**flags), Scope(), duration)


def replay(groups, objects, duration=None, timings=TIMINGS, warm_up=0, seed=0, **flags):
    return play(timeline(groups, objects, duration, **flags), timings, warm_up, seed, "", lambda share: None)


class Stepped:
    """A simulation that a test runs to chosen moments and looks into."""

    def __init__(self, groups, objects, seed=0, **flags):
        made = timeline(groups, objects, **flags)
        self.simulation = Simulation(made.start, made.changes, TIMINGS, seed)
        self.cluster = self.simulation.cluster

    def at(self, seconds):
        self.simulation.run_until(START.timestamp() + seconds)
        return self

    def pods(self, prefix=""):
        return [one for one in self.cluster.pods.values() if one.name.startswith(prefix) and not one.ends_at]
