"""What the custom resources that we write to have in common on the wire."""

from autoscaler.cluster import wire
from autoscaler.model.references import Ref


class Meta(wire.Meta, frozen=True):
    resource_version: str = ""


class Object(wire.Wire, frozen=True):
    """Unlike those of built-in kinds, even the items of a list say which kind and version they are."""

    api_version: str
    kind: str
    metadata: Meta

    @property
    def ref(self) -> Ref:
        meta = self.metadata
        # A manifest in a what-if plan has no UID yet.
        uid = meta.uid or f"{self.kind}/{meta.namespace}/{meta.name}"
        return Ref(self.api_version, self.kind, meta.namespace, meta.name, uid)
