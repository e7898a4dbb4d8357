"""Which event goes out next. It merges, suppresses and drops, so that neither traffic nor memory grows with a flood."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence

from autoscaler.model.events import Event
from autoscaler.model.plan import Verdict
from autoscaler.model.reasons import ReasonCode
from autoscaler.reporting import kubernetes_events
from autoscaler.reporting.kubernetes_events import KubernetesEvent
from autoscaler.reporting.report import Report
from autoscaler.settings import Settings

QUIET_FOR = 300.0
"""One event for an object and a reason in so many seconds."""
ROOM = 1000
"""Events that may wait: this many about pods, and as many about everything else."""
REMEMBERED = 5000


class EventQueue:
    """Not thread-safe. Times are Unix seconds."""

    def __init__(self, settings: Settings) -> None:
        self.dropped = 0
        self._settings = settings
        self._general: dict[Hashable, tuple[KubernetesEvent, float]] = {}
        self._pods: dict[Hashable, tuple[KubernetesEvent, float]] = {}
        self._sent: OrderedDict[Hashable, float] = OrderedDict()
        self._standing: set[Hashable] = set()
        # Refusals are never queued. They are read off the latest plan, so none is sent that has stopped being true.
        self._refusals: Iterator[KubernetesEvent] = iter(())
        self._told: dict[str, tuple[Hashable, float]] = {}
        self._refusals_turn = False

    def add(self, notice: KubernetesEvent, at: float) -> None:
        if self._is_recent(self._sent.get(notice.key), at):
            return
        queue = self._pods if notice.subject.kind == "Pod" else self._general
        if len(queue) < ROOM or notice.key in queue:
            queue[notice.key] = notice, at
        else:
            self.dropped += 1

    def digest(self, events: Sequence[Event], report: Report, now: float) -> None:
        """Take in the facts of some loops, and the report of the last of them."""
        for notice in kubernetes_events.about_cluster(events, report, self._settings):
            self.add(notice, now)
        for pod, reason, message, warning in kubernetes_events.about_pods(events, report):
            if len(self._pods) < ROOM:
                self.add(KubernetesEvent(kubernetes_events.pod_subject(pod), reason, message, warning), now)
            else:
                self.dropped += 1

        standing = {notice.key: notice for notice in kubernetes_events.standing(report, self._settings)}
        for key in standing.keys() - self._standing:
            self.add(standing[key], now)
        self._standing = set(standing)

        if self._told:
            pending = {pod.uid for pod in report.snapshot.cluster.pending.values()}
            self._told = {uid: told for uid, told in self._told.items() if uid in pending}
        refused = [verdict for verdict in report.plan.pods if verdict.reason.why is ReasonCode.NO_GROUP]
        self._refusals = self._untold(refused, now)

    def take(self, now: float) -> tuple[KubernetesEvent, float] | None:
        """The next event, and when it came about. It counts as sent, unless it is put back."""
        self._refusals_turn = not self._refusals_turn
        queue = self._general or self._pods
        if not self._general and (self._refusals_turn or not queue) and (refusal := next(self._refusals, None)):
            return refusal, now
        if not queue:
            return None
        key = next(iter(queue))
        self._sent[key] = now
        self._sent.move_to_end(key)
        while len(self._sent) > REMEMBERED or now - next(iter(self._sent.values())) > QUIET_FOR:
            self._sent.popitem(last=False)
        return queue.pop(key)

    def put_back(self, notice: KubernetesEvent, at: float, now: float) -> None:
        """For an event that did not get through. It is given up once it is old."""
        self._sent.pop(notice.key, None)
        if now - at < QUIET_FOR:
            self.add(notice, at)
        else:
            self.dropped += 1

    def _untold(self, verdicts: Sequence[Verdict], now: float) -> Iterator[KubernetesEvent]:
        """A pod is told once, and again only when its reasons are of other kinds."""

        def of(verdict: Verdict) -> Iterator[tuple[Verdict, Hashable, kubernetes_events.Subject]]:
            kinds = hash(frozenset((reason.why, reason.subject) for reason, _ in verdict.ruled_out))
            for pod in kubernetes_events.real(verdict.pods):
                told, at = self._told.get(pod.uid, (None, None))
                if told != kinds and not self._is_recent(at, now):
                    yield verdict, kinds, kubernetes_events.pod_subject(pod)

        # Workloads that have heard nothing yet go first, or a large one would keep the others waiting.
        ordered = sorted(verdicts, key=lambda verdict: sum(pod.uid in self._told for pod in verdict.pods))
        for verdict, kinds, subject in kubernetes_events.in_turns(map(of, ordered)):
            self._told[subject.uid] = kinds, now
            yield KubernetesEvent(subject, "NotTriggerScaleUp", kubernetes_events.refusal(verdict))

    def _is_recent(self, at: float | None, now: float) -> bool:
        return at is not None and now - at < QUIET_FOR and not self._settings.record_duplicated_events
