"""A simulated kubelet: bound pods become Running and Ready, and terminating ones go away.

No container runs. Either step is immediate, unless an annotation on the pod gives it a delay in seconds.
"""

import logging
import time
from collections.abc import Callable, Mapping

from api.sandbox.admin import STRATEGIC_PATCH, Admin, AdminError, Object
from api.sandbox.controller import Informer, WorkQueue
from autoscaler.clock import rfc3339

START_SECONDS = "sandbox.nodetide.io/start-seconds"
STOP_SECONDS = "sandbox.nodetide.io/stop-seconds"

log = logging.getLogger(__name__)


def timestamp(age_seconds: float = 0) -> str:
    return rfc3339(time.time() - age_seconds)


class SimulatedKubelet:
    """Serves every node, or with `node_labels` only the nodes that have all of those labels."""

    def __init__(self, admin: Admin, node_labels: Mapping[str, str] | None = None) -> None:
        self._admin, self._node_labels = admin, node_labels
        self._work_queue = WorkQueue()
        self._watch = Informer(admin, "Pod", self._notice)

    def stop(self) -> None:
        self._watch.stop()
        self._work_queue.stop()

    def _notice(self, event: str, pod: Object) -> None:
        meta = pod["metadata"]
        if event == "DELETED" or not pod["spec"].get("nodeName"):
            return

        def later(step: Callable[[Object], None], delay: float) -> None:
            def task() -> None:
                if self._serves(pod["spec"]["nodeName"]):
                    step(meta)

            self._work_queue.add((step, meta["uid"]), task, delay)

        if "deletionTimestamp" in meta:
            later(self._finish, min(_seconds(meta, STOP_SECONDS), meta["deletionGracePeriodSeconds"]))
        elif pod["status"]["phase"] == "Pending":
            later(self._run, _seconds(meta, START_SECONDS))

    def _serves(self, node: str) -> bool:
        if self._node_labels is None:
            return True
        found = self._admin.find("Node", node)
        return found is not None and self._node_labels.items() <= found["metadata"].get("labels", {}).items()

    def _run(self, meta: Object) -> None:
        steps = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
        conditions = [{"type": step, "status": "True", "lastTransitionTime": timestamp()} for step in steps]
        # The uid keeps this from starting a later pod of the same name, which the server refuses as invalid.
        change = {
            "metadata": {"uid": meta["uid"]},
            "status": {"phase": "Running", "startTime": timestamp(), "conditions": conditions},
        }
        try:
            self._admin.patch("Pod", meta["name"], change, meta["namespace"], "status", STRATEGIC_PATCH)
        except AdminError as error:
            if error.status != 422:
                raise

    def _finish(self, meta: Object) -> None:
        only_this = {"uid": meta["uid"]}
        self._admin.delete("Pod", meta["name"], meta["namespace"], gracePeriodSeconds=0, preconditions=only_this)


def _seconds(meta: Object, annotation: str) -> float:
    text = meta.get("annotations", {}).get(annotation, "0")
    try:
        return max(0.0, float(text))
    except ValueError:
        log.warning("pod %s/%s: ignoring %s=%r, not a number", meta["namespace"], meta["name"], annotation, text)
        return 0.0
