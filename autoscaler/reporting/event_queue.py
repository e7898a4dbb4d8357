"""Orders the Kubernetes events to send. It merges, suppresses and drops them to bound traffic and memory."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence

from autoscaler.model.events import Event
from autoscaler.model.plan import Verdict
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.references import Ref
from autoscaler.reporting import kubernetes_events
from autoscaler.reporting.blocked_nodes import BlockedNodes
from autoscaler.reporting.kubernetes_events import KubernetesEvent
from autoscaler.reporting.report import Report
from autoscaler.settings import Settings

QUIET_FOR = 300.0
"""Seconds in which only one event is sent for the same object and reason."""
ROOM = 1000
"""The most events that may wait: this many about pods, and as many again about everything else."""
REMEMBERED = 5000


class EventQueue:
    """Not thread-safe. Times are Unix seconds."""

    def __init__(self, settings: Settings) -> None:
        self.dropped = 0
        self._settings = settings
        self._general: dict[Hashable, tuple[KubernetesEvent, float]] = {}
        self._pods: dict[Hashable, tuple[KubernetesEvent, float]] = {}
        self._sent: OrderedDict[Hashable, float] = OrderedDict()
        self._ongoing: set[Hashable] = set()
        # NotTriggerScaleUp events are not queued but drawn from the latest plan, so that none is sent out of date.
        self._refusals: Iterator[KubernetesEvent] = iter(())
        self._explained: dict[str, tuple[Hashable, float]] = {}
        self._refusals_turn = False
        # So are the events on blocked nodes, which are sent only when nothing else waits.
        self._blocked_nodes = BlockedNodes()
        self._blocked: Iterator[KubernetesEvent] = iter(())

    def add(self, kube_event: KubernetesEvent, at: float) -> None:
        if self._is_recent(self._sent.get(kube_event.key), at):
            return
        queue = self._pods if kube_event.subject.kind == "Pod" else self._general
        if len(queue) < ROOM or kube_event.key in queue:
            queue[kube_event.key] = kube_event, at
        else:
            self.dropped += 1

    def digest(self, events: Sequence[Event], report: Report, now: float) -> None:
        """Queue what is to be said about the `events` of one or more loops. `report` is that of the last loop."""
        for kube_event in kubernetes_events.about_cluster(events, report, self._settings):
            self.add(kube_event, now)
        for pod, reason, message, warning in kubernetes_events.about_pods(events, report):
            if len(self._pods) < ROOM:
                self.add(KubernetesEvent(kubernetes_events.pod_subject(pod), reason, message, warning), now)
            else:
                self.dropped += 1

        standing = {kube_event.key: kube_event for kube_event in kubernetes_events.standing(report, self._settings)}
        for key in standing.keys() - self._ongoing:
            self.add(standing[key], now)
        self._ongoing = set(standing)

        if self._explained:
            pending = {pod.uid for pod in report.snapshot.cluster.pending.values()}
            self._explained = {uid: told for uid, told in self._explained.items() if uid in pending}
        refused = [verdict for verdict in report.plan.pods if verdict.reason.why is ReasonCode.NO_GROUP]
        self._refusals = self._unexplained(refused, now)
        self._blocked = self._blocked_nodes.events(report)

    def take(self, now: float) -> tuple[KubernetesEvent, float] | None:
        """The next event to send, and when it occurred. It counts as sent unless it is put back."""
        self._refusals_turn = not self._refusals_turn
        queue = self._general or self._pods
        if not self._general and (self._refusals_turn or not queue) and (refusal := next(self._refusals, None)):
            return refusal, now
        if not queue:
            blocked = next(self._blocked, None)
            return (blocked, now) if blocked else None
        key = next(iter(queue))
        self._sent[key] = now
        self._sent.move_to_end(key)
        while len(self._sent) > REMEMBERED or now - next(iter(self._sent.values())) > QUIET_FOR:
            self._sent.popitem(last=False)
        return queue.pop(key)

    def put_back(self, kube_event: KubernetesEvent, at: float, now: float) -> None:
        """Queue again an event that could not be sent, unless it is too old by now."""
        self._sent.pop(kube_event.key, None)
        if now - at < QUIET_FOR:
            self.add(kube_event, at)
        else:
            self.dropped += 1

    def _unexplained(self, verdicts: Sequence[Verdict], now: float) -> Iterator[KubernetesEvent]:
        """NotTriggerScaleUp events. Each pod gets one, and another only when the kinds of reason change."""

        def of(verdict: Verdict) -> Iterator[tuple[Verdict, Hashable, Ref]]:
            kinds = hash(verdict.obstacle_kinds)
            for pod in kubernetes_events.real(verdict.pods):
                told, at = self._explained.get(pod.uid, (None, None))
                if told != kinds and not self._is_recent(at, now):
                    yield verdict, kinds, kubernetes_events.pod_subject(pod)

        # Workloads with the fewest events so far go first, or a large one would keep the others waiting.
        ordered = sorted(verdicts, key=lambda verdict: sum(pod.uid in self._explained for pod in verdict.pods))
        for verdict, kinds, subject in kubernetes_events.in_turns(map(of, ordered)):
            self._explained[subject.uid] = kinds, now
            yield KubernetesEvent(subject, "NotTriggerScaleUp", kubernetes_events.refusal(verdict))

    def _is_recent(self, at: float | None, now: float) -> bool:
        return at is not None and now - at < QUIET_FOR and not self._settings.record_duplicated_events
