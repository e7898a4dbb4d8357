"""Options for `World.pods`, and other objects that tests of scale-up share."""

from autoscaler.model.nodes import HOSTNAME as HOST
from autoscaler.model.nodes import ZONE
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP


def apart(app, key=HOST):
    return _affinity("podAntiAffinity", app, key)


def near(app, key=HOST):
    return _affinity("podAffinity", app, key)


def spread(app, key=ZONE, skew=1, **more):
    constraint = {"maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule", **_term(app, key), **more}
    return {"topologySpreadConstraints": [constraint]}


def ranking(text):
    meta = {"name": PRIORITY_CONFIG_MAP, "namespace": "kube-system"}
    return {"kind": "ConfigMap", "metadata": meta, "data": {"priorities": text}}


def _affinity(kind, app, key):
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [_term(app, key)]}}}


def _term(app, key):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
