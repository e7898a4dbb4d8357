"""Keeps only the annotations that concern autoscaling. Others can be large, or hold manifests with secrets."""

from collections.abc import Mapping

from autoscaler.model.nodes import UPSTREAM
from autoscaler.model.pods import DELETION_COST

_PREFIXES = (
    UPSTREAM,
    f"delay-deletion.{UPSTREAM}",
    "nodetide.io/",
    DELETION_COST,
    "autoscaling.x-k8s.io/",
    "kubernetes.io/config.mirror",
    "pv.kubernetes.io/bind-completed",
    "volume.kubernetes.io/selected-node",
    "volume.beta.kubernetes.io/storage-class",
)


def relevant(annotations: Mapping[str, str] | None) -> dict[str, str]:
    return {key: value for key, value in (annotations or {}).items() if key.startswith(_PREFIXES)}
