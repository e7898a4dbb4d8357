"""The one reader of users' YAML and JSON files: bytes to documents, and a document to a typed value.

YAML guesses types, and loses what was written: `no` becomes false and `1.10` becomes 1.1. Here a bare word is a number
or a boolean only if it can be spelled back exactly. Otherwise it stays text, and the wanted type decides in `convert`.
"""

import gc
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import inspect

T = TypeVar("T")

MIB = 2**20
LARGEST_FILE = 1024 * MIB
LARGEST_YAML = 256 * MIB
LARGEST_CONFIG = 4 * MIB
DEEPEST_YAML = 100
"""Levels of nesting. JSON ends at the interpreter's recursion limit, near 1,000."""
ALIAS_GROWTH = 8 * MIB
"""Aliases may stand for this many characters in all, or for as many as the file has."""

_JSON_START = re.compile(r'[\s\[]{0,4096}\{\s*"')
_SPACE = re.compile(r"\s*")
_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}|(-?[0-9]{1,19}\.[0-9]{1,19})")
_WORDS = {"true": True, "false": False, "": None, "~": None, "null": None, "Null": None, "NULL": None}
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_HINTS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "there is a no-break space nearby",
    "```": "remove the Markdown fence",
    "// ": "a comment begins with #, and JSON has none",
}
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_TAGS = {*_TEXT_TAGS, *(f"tag:yaml.org,2002:{name}" for name in ("map", "seq", "int", "float", "bool", "null"))}


class BadFile(ValueError):
    """The message is one line: the file, the place in it, and the cause."""

    def __init__(self, source: str, cause: str) -> None:
        line = f"{source}: {cause if len(cause) <= 400 else f'{cause[:250]}...{cause[-147:]}'}"
        super().__init__("".join(char if char.isprintable() else repr(char)[1:-1] for char in line))


def load(path: str | Path, kind: type[T]) -> T:
    """A configuration file, which holds one document."""
    documents = parse_documents(read_bytes(path, str(path), LARGEST_CONFIG), str(path))
    if len(documents) != 1:
        raise BadFile(str(path), f"holds {len(documents)} documents, and should hold one" if documents else "is empty")
    return convert(documents[0], kind, str(path))


def read_bytes(path: str | Path | int, source: str, largest: int = LARGEST_FILE) -> bytes:
    """A number is an open file's descriptor."""
    try:
        with open(path, "rb", closefd=not isinstance(path, int)) as file:
            too_large = os.fstat(file.fileno()).st_size > largest
            data = b"" if too_large else file.read(largest + 1)
    except OSError as error:
        raise BadFile(source, f"cannot be read: {error.strerror}") from error
    if too_large or len(data) > largest:
        raise BadFile(source, f"is over the limit of {largest / MIB:g} MiB")
    return data


def parse_listing(data: bytes, source: str) -> list[Any]:
    """Like `parse_documents`, but the `items` of a large JSON object stay undecoded, for `convert` to pick from.

    Most of what kubectl lists is of no interest, and building it all takes ten times as long.
    """
    if len(data) > LARGEST_CONFIG:
        with suppress(msgspec.MsgspecError, UnicodeError, RecursionError):
            fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
            types = {"items": list[msgspec.Raw]}
            return [{key: msgspec.json.decode(raw, type=types.get(key, Any)) for key, raw in fields.items()}]
    return parse_documents(data, source)


def parse_documents(data: bytes, source: str) -> list[Any]:
    """The documents that are not empty, as dicts, lists and scalars. Keys are always text."""
    try:
        text = data.decode(json.detect_encoding(data))
        with _collector_paused():
            documents = _json_documents(text) if _JSON_START.match(text) else _yaml_documents(text)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadFile(source, f"line {line}: not valid {error.encoding.upper()}; save the file as UTF-8") from error
    except json.JSONDecodeError as error:
        raise BadFile(source, f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}") from error
    except yaml.MarkedYAMLError as error:
        raise BadFile(source, _explain(error, text)) from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise BadFile(source, f"line {line}: {error.reason}") from error
    except RecursionError as error:
        raise BadFile(source, "is nested too deeply") from error
    except ValueError as error:
        raise BadFile(source, str(error)) from error
    return [document for document in documents if document is not None]


def convert(document: Any, kind: type[T], source: str) -> T:
    """Where `kind` wants text, a bare number or boolean is taken as it was written. An empty field counts as absent."""
    if isinstance(document, msgspec.Raw):
        try:
            return _json_decoder(kind).decode(document)  # type: ignore[no-any-return]
        except (msgspec.MsgspecError, UnicodeError):
            [document] = parse_documents(bytes(document), source) or [None]
    try:
        try:
            return msgspec.convert(document, kind)
        except msgspec.ValidationError:
            # The walk is in Python, so documents that a program wrote are spared it.
            return msgspec.convert(_as_wanted(document, _type_info(kind)), kind, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).rpartition(" - at `$")
        raise BadFile(source, f"{place.strip('.`')}: {cause}" if cause else place) from error


_type_info: Callable[[Any], inspect.Type] = lru_cache(maxsize=None)(inspect.type_info)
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


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Documents have no cycles, and looking for some takes longer than reading a large one."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    if not (mark := error.problem_mark):
        return str(error.problem)
    nearby = text[max(0, mark.index - 80) : mark.index + 3] if isinstance(error, yaml.scanner.ScannerError) else ""
    hints = "".join(f" ({hint})" for sign, hint in _HINTS.items() if sign in nearby)
    return f"line {mark.line + 1}, column {mark.column + 1}: {error.problem}{hints}"


def _bare_word(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    number = _NUMBER.fullmatch(text)
    if not number:
        return text
    return _exact_float(text) if number[1] else int(text)


def _exact_float(text: str) -> float | str:
    return float(text) if repr(float(text)) == text else text


def _json_documents(text: str) -> list[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_json_object, parse_float=_exact_float, parse_constant=str)
    documents, position = [], 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        document, position = decoder.raw_decode(text, space.end())
        documents.append(document)
    return documents


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is given twice in the object whose keys are {', '.join(found)}")
    return found


def _yaml_documents(text: str) -> list[Any]:
    if len(text) > LARGEST_YAML:
        raise ValueError(f"is over the limit of {LARGEST_YAML // MIB} MiB for YAML; JSON may be larger")
    return _YamlReader(text).documents()


@dataclass
class _YamlReader:
    """Builds values from libyaml's events. PyYAML's own way is slower, and crashes the process on deep nesting."""

    text: str
    growth: int = 0
    deepest: int = 0
    anchors: dict[str, tuple[Any, int, int]] = field(default_factory=dict)
    """For each: its value, its length in characters with aliases written out, and its levels of nesting."""

    def documents(self) -> list[Any]:
        self._next: Any = yaml.CSafeLoader(self.text).get_event
        # Repeated words then share one object.
        self._bare_word = lru_cache(maxsize=2**16)(_bare_word)
        documents = []
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                documents.append(self._value(self._next(), 0))
        return documents

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.tag and event.tag not in _TAGS:
            raise _mistake(event, f"the tag {event.tag} is not supported")
        if not event.anchor:
            return self._content(event, depth)
        growth, deepest, self.deepest = self.growth, self.deepest, depth
        self._end = event.end_mark
        value = self._content(event, depth)
        length = self._end.index - event.start_mark.index + self.growth - growth
        self.anchors[event.anchor] = value, length, self.deepest - depth
        self.deepest = max(deepest, self.deepest)
        return value

    def _content(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.ScalarEvent:
            return event.value if event.style or event.tag in _TEXT_TAGS else self._bare_word(event.value)
        self._reach(event, depth + 1)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth + 1)
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(event, depth + 1))
        self._end = event.end_mark
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                raise _mistake(event, "a key has to be plain text; is there a {{ placeholder }} left?")
            if event.value in own:
                raise _mistake(event, f"the key {event.value!r} is given twice")
            value = self._value(self._next(), depth)
            if event.value != "<<" or event.style:
                own[event.value] = value
                continue
            for base in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise _mistake(event, "<< takes a mapping, or a list of mappings")
                merged.update(base)
        self._end = event.end_mark
        return merged | own if merged else own

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            raise _mistake(event, f"the alias *{event.anchor} has no complete anchor before it")
        value, length, levels = self.anchors[event.anchor]
        self._reach(event, depth + levels)
        self.growth += length
        if self.growth > max(ALIAS_GROWTH, len(self.text)):
            raise _mistake(event, f"aliases stand for more than {ALIAS_GROWTH // MIB} MiB of text")
        return value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > self.deepest:
            self.deepest = depth
            if depth > DEEPEST_YAML:
                raise _mistake(event, f"nested more than {DEEPEST_YAML} levels deep")


def _mistake(event: Any, cause: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=cause, problem_mark=event.start_mark)
