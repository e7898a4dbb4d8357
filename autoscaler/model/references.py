"""References to the objects that we write to, or send events about."""

from autoscaler.model.value import Value


class Ref(Value, frozen=True):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"
