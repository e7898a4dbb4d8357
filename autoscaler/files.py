"""Reads users' YAML and JSON files: a file into documents, and a document into a typed value."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import webencodings
from msgspec import inspect

from autoscaler.syntax import first_mistake, json_documents, yaml_documents

T = TypeVar("T")

MIB = 2**20
LARGEST_CONFIG = 4 * MIB

_JSON_START = re.compile(rb'[\s\[]{0,4096}\{\s*"')
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


class BadFile(ValueError):
    """The message is one line: the file, the place in it, and the cause."""

    def __init__(self, source: str, cause: str) -> None:
        line = f"{source}: {cause if len(cause) <= 400 else f'{cause[:250]}...{cause[-147:]}'}"
        super().__init__("".join(char if char.isprintable() else repr(char)[1:-1] for char in line))


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Turns a ValueError into a `BadFile` that names the place. Nested uses name the outer place first."""
    try:
        yield
    except ValueError as error:
        raise BadFile(place, str(error)) from error


def load(path: str | Path, kind: type[T]) -> T:
    """Read a configuration file that holds exactly one document. Raises `BadFile`."""
    documents = parse_documents(read_utf8(path, str(path), LARGEST_CONFIG), str(path))
    if len(documents) != 1:
        raise BadFile(str(path), f"holds {len(documents)} documents, and should hold one" if documents else "is empty")
    return convert(documents[0], kind, str(path))


def read_utf8(path: str | Path | int, source: str, largest: int) -> bytearray:
    """Read a path or file descriptor as UTF-8. Like kubectl, it converts UTF-16 that has a byte order mark."""
    data = bytearray()
    too_large = BadFile(source, f"is over the limit of {largest / MIB:g} MiB")
    try:
        with open(path, "rb", closefd=not isinstance(path, int)) as file:
            if os.fstat(file.fileno()).st_size > largest:
                raise too_large
            # Decode in pieces: in a single string, one emoji would make every character take four bytes.
            for piece in webencodings.iter_decode(iter(partial(file.read, MIB), b""), "utf-8", "strict")[0]:
                data += piece.encode()
                if len(data) > largest:
                    raise too_large
    except OSError as error:
        raise BadFile(source, f"cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n") + error.object.count(b"\n", 0, error.start) + 1
        raise BadFile(source, f"line {line}: not valid {error.encoding.upper()}; save the file as UTF-8") from error
    return data


def is_json(data: bytes | bytearray) -> bool:
    """Whether to parse the text as JSON. JSON documents that are joined by `---` are YAML."""
    return bool(_JSON_START.match(data)) and b"\n---" not in data


def parse_documents(data: bytes | bytearray, source: str) -> list[Any]:
    """The documents of UTF-8 text that are not empty, as dicts, lists and scalars. Keys are always text."""
    documents = parse_leniently(data, source)
    refuse_mistakes(documents, source)
    return documents


def parse_leniently(data: bytes | bytearray, source: str) -> list[Any]:
    """Like `parse_documents`, but the caller must call `refuse_mistakes` on each object that it does not skip."""
    with errors_at(source):
        documents = (json_documents if is_json(data) else yaml_documents)(data.decode())
    return [document for document in documents if document is not None]


def refuse_mistakes(value: Any, source: str) -> None:
    if mistake := first_mistake(value):
        raise BadFile(source, mistake.cause)


def convert(document: Any, kind: type[T], source: str) -> T:
    """Convert a document to `kind`. Numbers and booleans may stand for text, and an empty field counts as absent."""
    if isinstance(document, msgspec.Raw):
        try:
            return _json_decoder(kind).decode(document)  # type: ignore[no-any-return]
        except msgspec.MsgspecError:
            [document] = parse_documents(bytes(document), source) or [None]
    try:
        try:
            return msgspec.convert(document, kind)
        except msgspec.ValidationError:
            # Coercing the values is slow, so it is only done once the strict conversion has failed.
            return msgspec.convert(_as_wanted(document, type_info(kind)), kind, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).rpartition(" - at `$")
        raise BadFile(source, f"{place.strip('.`')}: {cause}" if cause else place) from error


type_info: Callable[[Any], inspect.Type] = lru_cache(maxsize=None)(inspect.type_info)
_json_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = lru_cache(maxsize=None)(msgspec.json.Decoder)


def _as_wanted(value: Any, wanted: inspect.Type) -> Any:
    if isinstance(wanted, inspect.UnionType):
        choices = [choice for choice in wanted.types if not isinstance(choice, inspect.NoneType)]
        return value if value is None or len(choices) > 1 else _as_wanted(value, choices[0])
    if isinstance(value, dict):
        if isinstance(wanted, inspect.DictType):
            return {key: _as_wanted(item, wanted.value_type) for key, item in value.items()}
        if isinstance(wanted, inspect.StructType):
            fields = {one.encode_name: one.type for one in wanted.fields}
            return {
                key: _as_wanted(item, fields[key]) if key in fields else item
                for key, item in value.items()
                if item is not None or key not in fields
            }
    elif isinstance(value, list):
        if isinstance(wanted, inspect.CollectionType):
            return [_as_wanted(item, wanted.item_type) for item in value]
    elif isinstance(wanted, inspect.StrType) and not isinstance(value, str):
        return "" if value is None else json.dumps(value)
    elif isinstance(wanted, inspect.BoolType) and isinstance(value, str):
        return _SWITCHES.get(value.lower(), value)
    return value
