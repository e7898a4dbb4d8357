"""Writes our taints, annotations and cordon to a Node, and takes them off again. It touches nothing else."""

import copy

from autoscaler.client.api import ApiClient, Json, resource_path
from autoscaler.client.limiter import Priority
from autoscaler.model.nodes import CORDONED, HARD_TAINT, MARKED_BY, REMOVING, SOFT_TAINT, UNNEEDED_SINCE
from autoscaler.model.plan import Mark
from autoscaler.settings import Settings


def write_mark(client: ApiClient, mark: Mark, settings: Settings, now: float, deadline: float) -> bool:
    """Returns whether it lifted a deletion taint. Raises `RequestError`."""
    lifted = False

    def change(node: Json) -> bool:
        nonlocal lifted
        if node["metadata"]["uid"] != mark.uid:
            return False
        before = copy.deepcopy(node)
        lifted = not mark.removing and any(one["key"] == HARD_TAINT for one in node["spec"].get("taints", ()))
        apply_mark(node, mark, settings, now)
        return node != before

    priority = Priority.BACKGROUND if mark.unneeded_since else Priority.ACTION
    client.edit(resource_path("v1", "nodes", name=mark.node), priority, change, deadline=deadline)
    return lifted


def apply_mark(node: Json, mark: Mark, settings: Settings, now: float) -> None:
    meta, spec = node["metadata"], node["spec"]
    present = meta.get("annotations", {})
    ours: dict[str, str] = {}
    taints = [one for one in spec.get("taints", ()) if one["key"] not in (HARD_TAINT, SOFT_TAINT)]
    if mark.removing:
        ours[REMOVING] = present.get(REMOVING, str(int(now)))
        taints.append({"key": HARD_TAINT, "value": ours[REMOVING], "effect": "NoSchedule"})
        # A cordon that is there already is an administrator's, and is not ours to lift.
        if CORDONED in present or (settings.cordon_node_before_terminating and not spec.get("unschedulable")):
            ours[CORDONED], spec["unschedulable"] = "true", True
    elif CORDONED in present:
        spec.pop("unschedulable", None)
    if mark.unneeded_since:
        ours[UNNEEDED_SINCE] = str(int(mark.unneeded_since))
        if settings.max_bulk_soft_taint_count:
            taints.append({"key": SOFT_TAINT, "value": ours[UNNEEDED_SINCE], "effect": "PreferNoSchedule"})
    if ours:
        ours[MARKED_BY] = settings.instance
    others = {
        key: value for key, value in present.items() if key not in (REMOVING, CORDONED, UNNEEDED_SINCE, MARKED_BY)
    }
    _set(meta, "annotations", others | ours)
    _set(spec, "taints", taints)


def _set(parent: Json, key: str, value: object) -> None:
    """The API server leaves empty fields out."""
    if value:
        parent[key] = value
    else:
        parent.pop(key, None)
