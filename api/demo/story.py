"""The demo's steps: what each does to the cluster and waits for. The narration is read from the running service."""

import shlex
import sys
import time
from collections.abc import Callable, Iterable
from typing import NoReturn, TypeVar

import click

from api.cli import text
from api.demo.demo_cluster import DemoCluster
from api.demo.fixtures import BATCH, BURST, CLAIM_SETUP, GIANT, INFERENCE, NAMESPACE
from api.http import explain, schema, views
from api.sandbox.admin import Object
from api.sandbox.processes import LOOPBACK
from autoscaler import clock
from autoscaler.model.events import Event, EventKind
from autoscaler.model.health import Problem
from autoscaler.model.plan import GroupState

T = TypeVar("T")

STEP_TIMEOUT = 90.0
_LOOK_EVERY = 0.1
_NOT_WORTH_TELLING = (EventKind.CONFLICT, EventKind.EVICTED)


class StepTimedOut(Exception):
    """A step of the demo timed out. The message says what it waited for."""


class Story:
    def __init__(self, demo: DemoCluster) -> None:
        self._demo, self._admin = demo, demo.admin
        self._began = time.monotonic()
        self._events: list[Event] = []
        self._problems: set[Problem] = set()

    def tell(self, pause: float) -> None:
        """Runs every step, with `pause` seconds of reading time before each. Raises `StepTimedOut`."""
        self._await("the service to start on its first node", lambda: self._has_nodes({"general": 1}))
        for part in (self._burst, self._stock_out, self._resource_claims, self._unschedulable_pod, self._scale_down):
            self._idle(pause)
            part()

    def follow(self) -> NoReturn:
        while True:
            self._idle(60)

    def invite(self) -> None:
        url, settings, nodetide = self._demo.url, self._demo.settings, shlex.quote(sys.argv[0])
        cluster = f"--kubeconfig={shlex.quote(settings.kubeconfig)} --namespace={NAMESPACE}"
        flags = f"{cluster} --cloud-provider=stub --cloud-config={shlex.quote(settings.cloud_config)}"
        _heading("Your turn. Decisions go on being shown here, and Ctrl-C ends the demo and cleans up.")
        _say(
            [
                f"Open {url}/",
                f"kubectl {cluster} scale deployment web --replicas=40",
                f"{nodetide} status --url={url}",
                f"{nodetide} snapshot {flags} | {nodetide} plan -",
                f"{nodetide} --dry-run --address={LOOPBACK}:8086 {flags}",
            ]
        )

    def _burst(self) -> None:
        _heading("1. A burst: 18 pods that need three kinds of node. All three groups grow at once.")
        self._run(*BURST)

    def _stock_out(self) -> None:
        _heading("2. A stock-out: a batch needs four nodes, and the cheap group can supply only two.")
        self._run(BATCH)
        self._await("a launch to fail", lambda: any(event.kind is EventKind.LAUNCH_FAILED for event in self._events))
        self._show_groups()

    def _resource_claims(self) -> None:
        _heading("3. Resource claims: 3 pods each claim a GPU of over 40Gi. Only the empty group that has those grows.")
        if self._demo.report.snapshot.cluster.dynamic_resources.unreadable:
            self._note("skipped: this cluster does not serve resource.k8s.io/v1")
            return
        for one in CLAIM_SETUP:
            self._admin.create(one)
        self._run(INFERENCE)

    def _unschedulable_pod(self) -> None:
        _heading("4. A pod that fits nowhere: it asks for 12 CPUs. Nothing is bought, and the service says why.")
        self._admin.create(GIANT)
        view = self._await("the pod to be explained", self._explain_giant)
        _say([f"$ nodetide explain pod {view.pod} --url {self._demo.url}", *text.pod(view)])

    def _scale_down(self) -> None:
        _heading("5. A scale-down: batch and the GPU pods end, and web shrinks to 3 pods. Timers are cut to seconds.")
        for name in ("batch", "train", "inference"):
            self._admin.delete("Deployment", name, NAMESPACE)
        self._admin.patch("Deployment", "web", {"spec": {"replicas": 3}}, NAMESPACE)
        needed = {"general": 1, "gpu": 0, "gpu-large": 0, "batch-spot": 0, "batch-on-demand": 0}
        self._await("the unneeded nodes to go", lambda: self._has_nodes(needed) and self._running("web") == 3)
        self._show_groups()

    def _run(self, *deployments: Object) -> None:
        wanted = {one["metadata"]["name"]: one["spec"]["replicas"] for one in map(self._admin.create, deployments)}
        self._await("the pods to run", lambda: all(self._running(app) >= count for app, count in wanted.items()))
        self._note(f"all {sum(wanted.values())} pods of {', '.join(wanted)} are running")

    def _running(self, app: str) -> int:
        pods = (pod for info in self._demo.report.snapshot.cluster.node_infos.values() for pod in info.pods)
        return sum(pod.ready and pod.identity.labels.get("app") == app for pod in pods if pod.namespace == NAMESPACE)

    def _has_nodes(self, sizes: dict[str, int]) -> bool:
        def settled(state: GroupState) -> bool:
            return state.target == len(state.ready) == len(state.members) == sizes[state.id]

        return sum(settled(state) for state in self._demo.report.plan.groups if state.id in sizes) == len(sizes)

    def _explain_giant(self) -> schema.PodExplanation | None:
        report = self._demo.report
        for verdict in report.plan.pods:
            pod = verdict.pods[0]
            if verdict.ruled_out and pod.namespace == NAMESPACE and pod.identity.labels.get("app") == "giant":
                return explain.explain_pod(report, NAMESPACE, pod.name, dry_run=False, now=clock.now())
        return None

    def _show_groups(self) -> None:
        _say(text.groups(views.groups(self._demo.report)))

    def _await(self, what: str, check: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + STEP_TIMEOUT
        while not (found := check()):
            if time.monotonic() > deadline:
                trouble = "".join(f"; {cache.error}" for cache in self._demo.report.caches if cache.error)
                raise StepTimedOut(f"waited {STEP_TIMEOUT:g} s in vain for {what}{trouble}")
            self._idle(_LOOK_EVERY)
        self._narrate()
        return found

    def _idle(self, seconds: float) -> None:
        for _ in range(round(seconds / _LOOK_EVERY)):
            time.sleep(_LOOK_EVERY)
            self._narrate()

    def _narrate(self) -> None:
        demo = self._demo
        demo.check()
        while demo.new_events:
            event = demo.new_events.popleft()
            self._events.append(event)
            if event.kind not in _NOT_WORTH_TELLING:
                self._note(str(event))
        before, self._problems = self._problems, set(demo.report.problems)
        for problem in self._problems - before:
            self._note(f"{problem.subject}: {problem.message}")

    def _note(self, line: str) -> None:
        _say([f"{time.monotonic() - self._began:5.1f}s  {line}"])


def _heading(line: str) -> None:
    click.secho(f"\n{line}", bold=True)


def _say(lines: Iterable[str]) -> None:
    click.echo(text.lines(f"   {line}" for line in lines))
