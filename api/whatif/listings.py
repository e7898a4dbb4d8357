"""Reads `plan`'s files, which may be listings of a whole cluster.

Planning reads little of what kubectl lists, and decoding it all takes several times the time and memory. So large YAML
is turned into JSON, and the items of large JSON stay raw until `files.convert` decodes the fields that are needed.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import ryml

from autoscaler.files import LARGEST_CONFIG, MIB, BadFile, is_json, parse_leniently

LARGEST_JSON = 1024 * MIB
LARGEST_YAML = 256 * MIB
LARGEST_LOADED_YAML = 32 * MIB
"""The limit for YAML that cannot be turned into JSON. The loader needs about 45 times its size in memory."""
SMALL_YAML = MIB // 2

# rapidyaml leaves these unescaped, which JSON forbids. They occur in termination messages, never in names or labels.
_CONTROL_CHARACTERS = bytes(range(32))
_ALIAS_IN_JSON = re.compile(rb'"\*([^"\s]+)"')
_ANCHOR = re.compile(rb"&([^\s,\]}]+)")


def parse_listing(data: bytearray, source: str) -> list[Any]:
    """A file's documents, as `parse_leniently` gives them. Raises `BadFile`."""
    if is_json(data):
        return _json_documents(data, source)
    if len(data) > LARGEST_YAML:
        raise BadFile(source, f"is over the limit of {LARGEST_YAML // MIB} MiB for YAML; JSON may be larger")
    if len(data) > SMALL_YAML:
        try:
            return [document for text in _as_json(data) for document in _json_documents(text, source)]
        except ValueError as error:
            if len(data) > LARGEST_LOADED_YAML:
                limit = f"over {LARGEST_LOADED_YAML // MIB} MiB, YAML has to be as plain as kubectl writes it"
                raise BadFile(source, f"{error}; {limit}") from error
    return parse_leniently(data, source)


def _json_documents(data: bytes | bytearray, source: str) -> list[Any]:
    if len(data) > LARGEST_CONFIG:
        # Anything but one valid object falls through to `parse_leniently`, whose errors give the position.
        with suppress(msgspec.MsgspecError, RecursionError):
            fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
            types = {"items": list[msgspec.Raw]}
            return [{key: msgspec.json.decode(raw, type=types.get(key, Any)) for key, raw in fields.items()}]
    return parse_leniently(data, source)


def _as_json(data: bytearray) -> list[bytearray]:
    """Each YAML document as JSON, with words as they were written. Raises ValueError for aliases and mistakes."""
    try:
        with _without_stderr():
            tree = ryml.parse_in_arena(data)
            root = tree.root_id()
            texts = []
            for document in ryml.children(tree) if tree.is_stream(root) else [root]:
                text = bytearray(ryml.compute_json_length(tree, document))
                ryml.emit_json_in_place(tree, text, document)
                texts.append(text)
            del tree  # It is several times the size of the text.
    except ryml.ExceptionParse as error:
        place = error.errdata_parse.ymlloc
        raise ValueError(f"line {place.line}, column {place.col}: {error.what()}") from error
    except ryml.ExceptionBasic as error:
        raise ValueError(error.what()) from error
    # An alias comes out as the text "*name". rapidyaml can write aliases out, but has no limit on their growth.
    aliases = {name for text in texts for name in _ALIAS_IN_JSON.findall(text)}
    if aliases and not aliases.isdisjoint(_ANCHOR.findall(data)):
        raise ValueError("it has aliases")
    return [text.translate(None, _CONTROL_CHARACTERS) for text in texts]


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Silences standard error, because rapidyaml prints each error from C++ as well as raising it."""
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
