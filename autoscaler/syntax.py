"""YAML and JSON text to dicts, lists and scalars, within limits of nesting and alias growth.

YAML guesses types, and loses what was written: `no` becomes false and `1.10` becomes 1.1. Here a bare word is a number
or a boolean only if it can be spelled back exactly. Otherwise it stays text, and the wanted type decides later.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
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
_BAD_MERGE = "<< takes a mapping, or a list of mappings"
_TAG = "tag:yaml.org,2002:"


class Mistake:
    """Stands in for a value that cannot be read, such as that of a key given twice.

    It is a value rather than an exception, so that a mistake in an object that the caller skips does no harm.
    """

    def __init__(self, cause: str) -> None:
        self.cause = cause


def first_mistake(value: Any) -> Mistake | None:
    # msgspec walks the value in C, and calls the hook for anything that is not plain data.
    others: list[object] = []
    try:
        msgspec.to_builtins(value, enc_hook=others.append)
    except RecursionError:
        return Mistake("is nested too deeply")
    return next((one for one in others if isinstance(one, Mistake)), None)


def json_documents(text: str) -> list[Any]:
    """Parse one or more JSON documents. Raises ValueError with the position and the cause."""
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
    """Parse a stream of YAML documents. Raises ValueError with the position and the cause."""
    with _explained(text):
        return list(yaml.load_all(text, _Loader))


def yaml_node(text: str) -> yaml.Node | None:
    """One document, for a reader that needs line numbers or keys that are given twice. Raises ValueError."""
    with _explained(text):
        return _Loader(text).get_single_node()


@contextmanager
def _explained(text: str) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        raise ValueError(_explain(error, text)) from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        hint = " (save the file as UTF-8)" if error.character == 0 else ""
        raise ValueError(f"line {line}: {error.reason}{hint}") from error


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    if not (mark := error.problem_mark):
        return str(error.problem)
    nearby = text[max(0, mark.index - 80) : mark.index + 3] if isinstance(error, yaml.scanner.ScannerError) else ""
    hints = "".join(f" ({hint})" for sign, hint in _HINTS.items() if sign in nearby)
    return _at(mark, f"{error.problem}{hints}")


def _bare_word(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    number = _NUMBER.fullmatch(text)
    if not number:
        return text
    return _exact_float(text) if number[1] else int(text)


def _exact_float(text: str) -> float | str:
    return float(text) if repr(float(text)) == text else text


def _at(mark: Any, cause: str) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1}: {cause}"


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys, seen = ", ".join(found), set()
        for key, _ in pairs:
            if key in seen:
                found[key] = Mistake(f"the key {key!r} is given twice in the object whose keys are {keys:.200}")
            seen.add(key)
    return found


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """PyYAML's safe loader, with limits, and with words kept as they were written.

    libyaml parses. The composer is the one in Python, because the one in C crashes the process on deep nesting.
    """

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)
        self._depth = 0
        self._deepest = 0
        self._growth = 0
        self._most_growth = max(ALIAS_GROWTH, len(text))
        # For each complete anchor: its characters with aliases written out, and its levels of nesting.
        self._anchor_sizes: dict[str, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(event)
            return super().compose_node(parent, index)
        if event.anchor is None:
            return self._compose_nested(event, parent, index)
        # YAML allows an anchor name to be reused, but PyYAML rejects that.
        self.anchors.pop(event.anchor, None)
        self._anchor_sizes.pop(event.anchor, None)
        growth, deepest, self._deepest = self._growth, self._deepest, self._depth
        node = self._compose_nested(event, parent, index)
        length = node.end_mark.index - node.start_mark.index + self._growth - growth
        self._anchor_sizes[event.anchor] = length, self._deepest - self._depth
        self._deepest = max(deepest, self._deepest)
        return node

    def _compose_nested(self, event: Any, parent: Any, index: Any) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            return super().compose_node(parent, index)
        self._depth += 1
        self._check_depth(event, self._depth)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _count_alias(self, event: Any) -> None:
        if event.anchor not in self._anchor_sizes:
            raise _error(event, f"the alias *{event.anchor} has no complete anchor before it")
        length, levels = self._anchor_sizes[event.anchor]
        self._check_depth(event, self._depth + levels)
        self._growth += length
        if self._growth > self._most_growth:
            raise _error(event, f"aliases stand for more than {ALIAS_GROWTH >> 20} MiB of text")

    def _check_depth(self, event: Any, depth: int) -> None:
        self._deepest = max(self._deepest, depth)
        if depth > DEEPEST_YAML:
            raise _error(event, f"nested more than {DEEPEST_YAML} levels deep")

    def construct_bare_word(self, node: yaml.ScalarNode) -> Any:
        return _bare_word(self.construct_scalar(node))

    def construct_text_keyed(self, node: Any) -> Any:
        if not isinstance(node, yaml.MappingNode):
            return self.construct_unsupported(node)
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value_node in node.value:
            value = self.construct_object(value_node, deep=True)
            if not isinstance(key, yaml.ScalarNode):
                own[""] = _mistake(key, "a key has to be plain text; is there a {{ placeholder }} left?")
            elif key.value in own:
                own[key.value] = _mistake(key, f"the key {key.value!r} is given twice")
            elif key.value != "<<" or key.style:
                own[key.value] = value
            else:
                for base in reversed(value) if isinstance(value, list) else [value]:
                    merged |= base if isinstance(base, dict) else {"<<": _mistake(key, _BAD_MERGE)}
        return merged | own

    def construct_unsupported(self, node: yaml.Node) -> Mistake:
        return _mistake(node, f"the tag {node.tag} is not supported")


# Every word without quotes gets one tag, and `_bare_word` decides what it is.
_Loader.yaml_implicit_resolvers = {None: [("!bare", re.compile(""))]}
_Loader.yaml_constructors = {
    **dict.fromkeys(("!bare", f"{_TAG}int", f"{_TAG}float", f"{_TAG}bool", f"{_TAG}null"), _Loader.construct_bare_word),
    f"{_TAG}str": _Loader.construct_yaml_str,
    f"{_TAG}seq": _Loader.construct_yaml_seq,
    f"{_TAG}map": _Loader.construct_text_keyed,
    None: _Loader.construct_unsupported,
}


def _mistake(node: yaml.Node, cause: str) -> Mistake:
    return Mistake(_at(node.start_mark, cause))


def _error(event: Any, cause: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=cause, problem_mark=event.start_mark)
