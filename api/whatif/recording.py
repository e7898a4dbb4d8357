"""The recording file format. Every later release must read what any release has written.

A recording is JSON Lines in ASCII. Each run of `nodetide record` appends a header that holds a snapshot, and then an
entry for each change in demand. Objects are cut down as in a snapshot.
"""

import io
import json
from collections.abc import Iterator

import msgspec

from autoscaler.files import BadFile
from autoscaler.model.pods import Pod

KIND = "NodetideRecording"
VERSION = 1
MAGIC = b'{"kind":"%s"' % KIND.encode()
SIMULATED_OWNERS = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")
"""A replay creates the pods of these itself."""
PLAIN_KINDS = ("Namespace", "ConfigMap", "DaemonSet", "DeviceClass", "ResourceClaimTemplate")
"""These are recorded with the fields that the service reads."""


class Header(msgspec.Struct, frozen=True):
    kind: str
    version: int
    snapshot: msgspec.Raw = msgspec.Raw(b"{}")


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """With only a time, it says that the recorder was still running."""

    at: float
    """In Unix seconds."""
    kind: str = ""
    key: str = ""
    """The object's namespace/name."""
    object: msgspec.Raw = msgspec.Raw(b"null")
    """What the object is from now on. If it is absent, the object is gone."""
    rollout: bool = False
    """The pod template has changed, perhaps in a field that is not recorded."""
    only: tuple[str, ...] | None = None
    """After a list: the keys of all objects of the kind. Any other is gone."""

    @property
    def is_deletion(self) -> bool:
        return bytes(self.object) == b"null"


def is_recorded(pod: Pod) -> bool:
    """Whether the pod is demand in itself, rather than the work of a controller that a replay simulates."""
    return not pod.stays_with_node and not (pod.owner and pod.owner.builtin and pod.owner.kind in SIMULATED_OWNERS)


def encode_line(line: Header | Entry) -> bytes:
    """ASCII only, so that a cut cannot split a character."""
    data = msgspec.json.encode(line)
    if not data.isascii():
        data = json.dumps(json.loads(data), separators=(",", ":")).encode()
    return data.replace(b"\n", b"") + b"\n"


def is_recording(data: bytes | bytearray) -> bool:
    return data.startswith(MAGIC)


def split(data: bytearray, source: str) -> tuple[bytearray, bytes]:
    """The first snapshot, and the text to give to `entries`. Raises `BadFile`."""
    for number, line in enumerate(io.BytesIO(text := bytes(data)), 1):
        if is_recording(line) and (header := _read_header(line, f"{source}: line {number}")):
            return bytearray(header.snapshot), text
    raise BadFile(source, "is a recording that was cut short before the end of its snapshot")


def entries(text: bytes, source: str) -> Iterator[tuple[str, Entry]]:
    """Each entry with its place. A crash may have cut the last line of any run, which is skipped. Raises `BadFile`."""
    damage, decode = None, msgspec.json.Decoder(Entry).decode
    for number, line in enumerate(io.BytesIO(text), 1):
        place = f"{source}: line {number}"
        if is_recording(line):
            damage = None
            _read_header(line, place)
        elif line.strip():
            if damage:
                raise damage
            try:
                entry = decode(line)
            except (msgspec.DecodeError, RecursionError) as error:
                damage = BadFile(place, f"is damaged: {error}")
            else:
                yield place, entry


def _read_header(line: bytes, place: str) -> Header | None:
    """None if it was cut short."""
    try:
        header = msgspec.json.decode(line, type=Header)
    except (msgspec.DecodeError, RecursionError):
        return None
    if header.version != VERSION:
        raise BadFile(place, f"is a recording of format {header.version}, and this release reads {VERSION}")
    return header
