"""The pod that each DaemonSet will run on a new node.

A template does not show what admission adds: a LimitRange's defaults, a sidecar, the value of a priority class. The
DaemonSet's newest pod does, so the two are combined.
"""

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from autoscaler.model.pods import Owner, Pod


class DaemonSets:
    """Tracks the pods of all DaemonSets. A snapshot recomputes only those whose pods or template have changed."""

    def __init__(self) -> None:
        self._pods: defaultdict[Owner, dict[str, Pod]] = defaultdict(dict)
        self._changed: set[Owner | None] = set()
        self._templates: Mapping[str, Pod] = {}
        self._expected: Mapping[str, Pod] = {}

    def put_pod(self, key: str, old: Pod | None, new: Pod | None) -> None:
        if old and old.owner and old.traits.daemon:
            del self._pods[old.owner][key]
            if not self._pods[old.owner]:
                del self._pods[old.owner]
            self._changed.add(old.owner)
        if new and new.owner and new.traits.daemon:
            self._pods[new.owner][key] = new
            self._changed.add(new.owner)

    def expected_pods(self, templates: Mapping[str, Pod]) -> Mapping[str, Pod]:
        """`templates` has the pod that each DaemonSet's template describes, by namespace/name."""
        if self._changed or templates is not self._templates:
            self._expected = {key: self._expected_pod(key, template) for key, template in templates.items()}
            self._templates, self._changed = templates, set()
        return self._expected

    def _expected_pod(self, key: str, template: Pod) -> Pod:
        if template.owner not in self._changed and template is self._templates.get(key):
            return self._expected[key]
        if template.owner is None or template.owner not in self._pods:
            return template
        newest = max(self._pods[template.owner].values(), key=lambda pod: (pod.created, pod.name))
        return _as_admitted(template, newest)


def _as_admitted(template: Pod, admitted: Pod) -> Pod:
    """The template with what admission added to a real pod. The larger request wins, as the template may have grown."""
    declared, actual = template.shape, admitted.shape
    resources = sorted({name for name, _ in (*declared.requests, *actual.requests)})
    shape = replace(
        declared,
        requests=tuple((name, max(declared.request(name), actual.request(name))) for name in resources),
        tolerations=tuple(dict.fromkeys((*declared.tolerations, *actual.tolerations))),
        priority=declared.priority if actual.priority is None else actual.priority,
    )
    return replace(template, shape=shape)
