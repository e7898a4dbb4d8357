"""What we write as the value of a Machine's delete-machine annotation.

Cluster API looks only at the key. The value says that the mark is ours, and holds what a successor needs to tell
whether the decrement that belongs to it was made.
"""

import msgspec

from autoscaler.model.value import Value

DELETE_MACHINE = "delete-machine"
_OURS = "nodetide/"
_FORMAT = "nodetide/v1 "


class Mark(Value, frozen=True):
    generation: int
    """Of the group's object before the decrement. Any change of its spec raises it."""
    before: int
    after: int
    """Replicas before and after the decrement. Their difference is the number of Machines marked together."""
    joined: bool = True
    """The Machine had a Node, which was drained."""

    def __str__(self) -> str:
        return _FORMAT + msgspec.json.encode(self).decode()

    @classmethod
    def parse(cls, text: str) -> "Mark | None":
        """None for someone else's mark. An unreadable one of ours matches no generation, so it is only removed."""
        if not text.startswith(_OURS):
            return None
        try:
            return msgspec.json.decode(text.removeprefix(_FORMAT), type=cls)
        except (msgspec.MsgspecError, RecursionError):
            return cls(-1, 0, 0)
