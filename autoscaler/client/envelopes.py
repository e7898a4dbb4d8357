"""What the API server wraps objects in: a page of a list, or a watch event. The objects in them stay undecoded."""

import msgspec

from autoscaler.client.nesting import decode_shallow


class Meta(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class _Head(msgspec.Struct, gc=False):
    metadata: Meta


class Page(_Head):
    items: list[msgspec.Raw] | None = None


class WatchEvent(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _Failure(msgspec.Struct):
    code: int = 500


_head, _page, _event = msgspec.json.Decoder(_Head), msgspec.json.Decoder(Page), msgspec.json.Decoder(WatchEvent)


def read_page(body: bytes) -> Page:
    return decode_shallow(_page, body)


def read_event(line: bytes) -> WatchEvent:
    return decode_shallow(_event, line)


def meta_of(raw: msgspec.Raw) -> Meta:
    return decode_shallow(_head, raw).metadata


def code_of(failure: msgspec.Raw) -> int:
    """The HTTP status that an event of the type ERROR stands for."""
    return msgspec.json.decode(failure, type=_Failure).code
