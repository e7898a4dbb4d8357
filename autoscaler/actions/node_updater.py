"""Puts our taints, annotations and cordon on a Node, and takes them off again."""

import copy
import threading
import time
from collections.abc import Callable

from autoscaler.client.api import ApiClient, Json, resource_path
from autoscaler.client.errors import RequestError, has_status
from autoscaler.client.limiter import Priority
from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure
from autoscaler.model.nodes import (
    AVOID_TAINT,
    CANDIDATE_TAINT,
    CORDONED,
    DELETION_TAINT,
    MARKED_BY,
    REMOVING,
    UNNEEDED_SINCE,
)
from autoscaler.model.plan import TaintUpdate
from autoscaler.settings import Settings

UPDATE_WITHIN = 60.0


class NodeUpdater:
    def __init__(
        self, client: ApiClient, settings: Settings, clock: Callable[[], float], stopping: threading.Event
    ) -> None:
        self._client, self._settings, self._clock, self._stopping = client, settings, clock, stopping

    def apply(self, update: TaintUpdate) -> list[Event]:
        now, lifted = self._clock(), False

        def change(node: Json) -> bool:
            nonlocal lifted
            if node["metadata"]["uid"] != update.uid or (update.removing and self._stopping.is_set()):
                return False
            before = copy.deepcopy(node)
            tainted = any(one["key"] == DELETION_TAINT for one in node["spec"].get("taints", ()))
            lifted = lifted or (tainted and not update.removing)
            apply_taint_update(node, update, self._settings, now)
            return node != before

        def ended(kind: EventKind, failure: Failure | None = None) -> Event:
            return Event(kind, self._clock(), nodes=(update.node,), failure=failure, node_uid=update.uid)

        path = resource_path("v1", "nodes", name=update.node)
        priority = Priority.BACKGROUND if update.unneeded_since or update.avoid else Priority.ACTION
        try:
            self._client.edit(path, priority, change, deadline=time.monotonic() + UPDATE_WITHIN)
        except RequestError as error:
            return [] if has_status(error, 404) else [ended(EventKind.MARK_FAILED, Failure("apiCallError", str(error)))]
        return [ended(EventKind.RELEASED)] if lifted else []


def apply_taint_update(node: Json, update: TaintUpdate, settings: Settings, now: float) -> None:
    meta, spec = node["metadata"], node["spec"]
    present = meta.get("annotations", {})
    ours: dict[str, str] = {}
    taints = [one for one in spec.get("taints", ()) if one["key"] not in (DELETION_TAINT, CANDIDATE_TAINT, AVOID_TAINT)]
    if update.removing:
        ours[REMOVING] = str(int(now))
        taints.append({"key": DELETION_TAINT, "value": ours[REMOVING], "effect": "NoSchedule"})
        # A cordon that is there already is an administrator's, and is not ours to lift.
        if CORDONED in present or (settings.cordon_node_before_terminating and not spec.get("unschedulable")):
            ours[CORDONED], spec["unschedulable"] = "true", True
    elif CORDONED in present:
        spec.pop("unschedulable", None)
    if update.unneeded_since:
        ours[UNNEEDED_SINCE] = str(int(update.unneeded_since))
        if settings.max_bulk_soft_taint_count:
            taints.append({"key": CANDIDATE_TAINT, "value": ours[UNNEEDED_SINCE], "effect": "PreferNoSchedule"})
    if update.avoid:
        taints.append({"key": AVOID_TAINT, "effect": "PreferNoSchedule"})
    if ours or update.avoid:
        ours[MARKED_BY] = settings.instance
    others = {
        key: value for key, value in present.items() if key not in (REMOVING, CORDONED, UNNEEDED_SINCE, MARKED_BY)
    }
    _set(meta, "annotations", others | ours)
    _set(spec, "taints", taints)


def _set(parent: Json, key: str, value: object) -> None:
    """Set a field, or drop it if it is empty, as the API server does."""
    if value:
        parent[key] = value
    else:
        parent.pop(key, None)
