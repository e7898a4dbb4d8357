"""The API server accepts JSON nested ten times deeper than Python follows. One such object must not cost a page."""

import re
from typing import TypeVar

import msgspec

T = TypeVar("T")

DEEPEST = 100
"""No field that we read lies nearly this deep."""
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def decode_shallow(decoder: msgspec.json.Decoder[T], data: bytes | msgspec.Raw) -> T:
    try:
        return decoder.decode(data)
    except RecursionError:
        return decoder.decode(_pruned(bytes(data)))


def _pruned(data: bytes) -> bytes:
    """With `null` for each value that lies deeper than `DEEPEST`."""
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
