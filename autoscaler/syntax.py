"""YAML and JSON text to dicts, lists and scalars, within limits of nesting and alias growth.

YAML guesses types, and loses what was written: `no` becomes false and `1.10` becomes 1.1. Here a bare word is a number
or a boolean only if it can be spelled back exactly. Otherwise it stays text, and the wanted type decides later.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import yaml

DEEPEST_YAML = 100
"""Levels of nesting. JSON ends at the interpreter's recursion limit, near 1,000."""
ALIAS_GROWTH = 8 * 2**20
"""Aliases may stand for this many characters in all, or for as many as the text has."""

_SPACE = re.compile(r"\s*")
_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}|(-?[0-9]{1,19}\.[0-9]{1,19})")
_WORDS = {"true": True, "false": False, "": None, "~": None, "null": None, "Null": None, "NULL": None}
_HINTS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "there is a no-break space nearby",
    "```": "remove the Markdown fence",
    "// ": "a comment begins with #, and JSON has none",
}
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_TAGS = {*_TEXT_TAGS, *(f"tag:yaml.org,2002:{name}" for name in ("map", "seq", "int", "float", "bool", "null"))}


def json_documents(text: str) -> list[Any]:
    """Raises ValueError, with the place and the cause."""
    decoder = json.JSONDecoder(object_pairs_hook=_json_object, parse_float=_exact_float, parse_constant=str)
    documents, position = [], 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            document, position = decoder.raw_decode(text, space.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}") from error
    except RecursionError as error:
        raise ValueError("is nested too deeply") from error
    return documents


def yaml_documents(text: str) -> list[Any]:
    """Raises ValueError, with the place and the cause."""
    try:
        return _YamlReader(text).documents()
    except yaml.MarkedYAMLError as error:
        raise ValueError(_explain(error, text)) from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        hint = " (save the file as UTF-8)" * (error.character == 0)
        raise ValueError(f"line {line}: {error.reason}{hint}") from error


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


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is given twice in the object whose keys are {', '.join(found)}")
    return found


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
            raise _mistake(event, f"aliases stand for more than {ALIAS_GROWTH >> 20} MiB of text")
        return value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > self.deepest:
            self.deepest = depth
            if depth > DEEPEST_YAML:
                raise _mistake(event, f"nested more than {DEEPEST_YAML} levels deep")


def _mistake(event: Any, cause: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=cause, problem_mark=event.start_mark)
