"""Large output of `kubectl get`, whose items stay JSON text for `files.convert` to pick from.

Most of what kubectl lists is of no interest, and building it all takes several times the time and memory. Whatever is
out of the ordinary is left to `files.parse_documents`, which has the limits, and names the place of a mistake.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import re2

from autoscaler.files import LARGEST_CONFIG, MIB, BadFile, is_json, parse_documents, read_utf8

LARGEST_JSON = 1024 * MIB
LARGEST_YAML = 256 * MIB

_ITEMS = re.compile(rb"^items:\r?\n(?=( *)- )", re.MULTILINE)
_UNUSUAL = re2.compile(
    # What rapidyaml's JSON passes over: anchors, aliases, tags, merges, and the rare spellings of null.
    rb"(?:[-:?][ \n]|[\n,\[{])\s*(?:[&*!~]|<<|Null|NULL)"
    # What it takes otherwise than libyaml: a reserved first character, .5 and 5., a comment after | or >.
    rb"|[-:] +(?:[@`%\]}:]|-?\.[0-9]|-?[0-9]+\.\s|[|>]\S* +#)"
    # What YAML's versions disagree on, or forbid: tabs, rare line breaks and control characters.
    rb"|\r[^\n]|[^\r\n -~\x{a0}-\x{2027}\x{202a}-\x{fefe}\x{ff00}-\x{fffd}\x{10000}-\x{10ffff}]"
)
_ONE_OBJECT = msgspec.json.Decoder(tuple[dict[str, Any]], float_hook=msgspec.Raw)


def read_listing(path: str | int, source: str) -> list[Any]:
    """The file's documents. Raises `BadFile`."""
    data = read_utf8(path, source, LARGEST_JSON)
    if len(data) > LARGEST_YAML and not is_json(data):
        raise BadFile(source, f"is over the limit of {LARGEST_YAML // MIB} MiB for YAML; JSON may be larger")
    if len(data) <= LARGEST_CONFIG:
        return parse_documents(data, source)
    return (json_listing if is_json(data) else yaml_listing)(data, source)


def json_listing(data: bytes | bytearray, source: str) -> list[Any]:
    with suppress(msgspec.MsgspecError, RecursionError):
        fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        types = {"items": list[msgspec.Raw]}
        return [{key: msgspec.json.decode(raw, type=types.get(key, Any)) for key, raw in fields.items()}]
    return parse_documents(data, source)


def yaml_listing(data: bytes | bytearray, source: str) -> list[Any]:
    """An item at a time, since rapidyaml's tree of a whole file takes ten times its size.

    Each item that became JSON leaves a word and its line breaks behind, so the rest keeps its line numbers.
    """
    converted: dict[str, msgspec.Raw] = {}
    rest: list[bytes | bytearray] = []
    done = 0
    with _standard_error_muted():
        for start, dash, end in _items(data):
            if item := _as_json(bytes(data[start:end])):
                converted[word := f"item-{start}"] = item
                rest += data[done:dash], f"- {word}".encode(), b"\n" * data.count(b"\n", start, end)
                done = end
    documents = parse_documents(b"".join((*rest, data[done:])), source)
    for document in documents:
        if isinstance(document, dict) and isinstance(items := document.get("items"), list):
            document["items"] = [converted.pop(one, one) if isinstance(one, str) else one for one in items]
    # One that is left over only looked like an item, inside a quoted text.
    return parse_documents(data, source) if converted else documents


def _items(data: bytes | bytearray) -> Iterator[tuple[int, int, int]]:
    """Where each begins, has its dash, and ends: at the next line that is not indented further than the dash."""
    start = 0
    while heading := _ITEMS.search(data, start):
        start, indent = heading.end(), bytes(heading[1])
        next_line = re.compile(rb"\n(?! {%d}| *[\r\n#])" % (len(indent) + 1))
        while data.startswith(indent + b"- ", start):
            end = found.end() if (found := next_line.search(data, start)) else len(data)
            yield start, start + len(indent), end
            start = end


def _as_json(item: bytes) -> msgspec.Raw | None:
    """None also for one that is nested over rapidyaml's limit of 64 levels."""
    import ryml

    if _UNUSUAL.search(item):
        return None
    try:
        tree = ryml.parse_in_arena(item)
        # Into a buffer of ours, since emit_json never frees its own.
        written = bytes(ryml.emit_json_in_place(tree, bytearray(ryml.compute_json_length(tree))))
        compact = msgspec.json.encode(_ONE_OBJECT.decode(written)[0])
    except (ryml.ExceptionBasic, msgspec.MsgspecError, UnicodeError):
        return None
    # It respells words such as infinity and NaN, which are good names.
    if b'.inf"' in compact or b'.nan"' in compact:
        return None
    # Of a key that is given twice, decoding has dropped one, and with it two quotes.
    return msgspec.Raw(compact) if compact.count(b'"') == written.count(b'"') else None


@contextmanager
def _standard_error_muted() -> Iterator[None]:
    """rapidyaml prints each error from C++ before it raises it, and has no switch for that."""
    with open(os.dup(2), "wb") as before, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(before.fileno(), 2)
