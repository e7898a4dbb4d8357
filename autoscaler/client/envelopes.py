"""Decodes the wrappers around API objects: list pages and watch events. A page or event leaves its objects raw."""

import re
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")

DEEPEST = 100
"""Levels of nesting that are kept of an over-deep object. No field that we read lies nearly this deep."""
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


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


class ItemList(msgspec.Struct, Generic[T]):
    """A list that is read in one request, with its items decoded."""

    items: tuple[T, ...] = ()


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


def decode_shallow(decoder: msgspec.json.Decoder[T], data: bytes | msgspec.Raw) -> T:
    """Decode JSON, pruning it if it is too deep: the API server accepts ten times more nesting than Python does."""
    try:
        return decoder.decode(data)
    except RecursionError:
        return decoder.decode(_pruned(bytes(data)))


def _pruned(data: bytes) -> bytes:
    """The JSON with `null` in place of each value that lies deeper than `DEEPEST`."""
    kept, depth, start = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[1]:
            depth += 1
            if depth == DEEPEST:
                kept.append(data[start : token.start()])
        elif token[2]:
            if depth == DEEPEST:
                start = token.end()
            depth -= 1
    return b"null".join([*kept, data[start:]])
