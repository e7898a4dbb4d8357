"""Delete marks: the value that we give a Machine's delete-machine annotation.

Cluster API looks only at the key. The value shows that the annotation is ours, and lets the next leader tell whether
replicas was already lowered for this Machine.
"""

import msgspec

from autoscaler.model.value import Value

DELETE_MACHINE = "delete-machine"
_OURS = "nodetide/"
_FORMAT = "nodetide/v1 "


class DeleteMark(Value, frozen=True):
    generation: int
    """The scalable object's generation before the decrement. Any change of its spec raises the generation."""
    before: int
    after: int
    """Replicas before and after the decrement. Their difference is the number of Machines marked together."""
    joined: bool = True
    """The Machine had a Node, which was drained."""
    renewals: int = 0
    """Counts up only so that writing the mark again changes the Machine's resourceVersion."""

    def __str__(self) -> str:
        return _FORMAT + msgspec.json.encode(self).decode()

    @classmethod
    def parse(cls, text: str) -> "DeleteMark | None":
        """None for someone else's value. A corrupt one of ours matches no generation, so it can only be removed."""
        if not text.startswith(_OURS):
            return None
        try:
            return msgspec.json.decode(text.removeprefix(_FORMAT), type=cls)
        except (msgspec.MsgspecError, RecursionError):
            return cls(-1, 0, 0)
