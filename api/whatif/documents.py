"""Splits files, and the lists in them, into single objects that each record their place for error messages."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from api.whatif import recording, saved
from api.whatif.listings import LARGEST_JSON, parse_listing
from autoscaler import files
from autoscaler.files import BadFile

T = TypeVar("T")

STUB = "stub file"
_HELM_BANNER = {"Pulled", "Digest"}
"""Helm prints these lines before the manifests of a chart from an OCI registry."""
_KIND = re.compile(r"[A-Z][A-Za-z0-9]*")


class _Head(msgspec.Struct, rename="camel", gc=False):
    kind: str = ""
    api_version: str = ""


class _Name(msgspec.Struct, gc=False):
    name: Any = ""


class _Named(msgspec.Struct, gc=False):
    metadata: _Name = msgspec.field(default_factory=_Name)


@dataclass(slots=True)
class Document:
    kind: str
    api_version: str
    name: str
    body: Any
    place: str
    number: int = 0
    """The document's position among the documents of all files."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def read(self, kind: type[T]) -> T:
        files.refuse_mistakes(self.body, self.place)
        return files.convert(self.body, kind, self.place)


def documents_in(path: str) -> list[Document]:
    """A file's objects; `-` is standard input. A snapshot gives its header, then its items. Raises `BadFile`."""
    source = "standard input" if path == "-" else path
    data = files.read_utf8(sys.stdin.fileno() if path == "-" else path, source, LARGEST_JSON)
    if recording.is_recording(data):
        snapshot, entries = recording.split(data, source)
        return [*_documents_of(snapshot, source), Document(recording.KIND, "", "", entries, source)]
    return _documents_of(data, source)


def _documents_of(data: bytearray, source: str) -> list[Document]:
    found = parse_listing(data, source)
    found = [body for body in found if not (isinstance(body, dict) and body and body.keys() <= _HELM_BANNER)]
    if not found:
        raise BadFile(source, "is empty")
    places = [f"{source}: document {number}" for number in range(1, len(found) + 1)] if len(found) > 1 else [source]
    try:
        return [one for body, place in zip(found, places, strict=True) for one in _split(body, place, _Head())]
    except RecursionError as error:
        raise BadFile(source, "is nested too deeply") from error


def _split(body: Any, place: str, implied: _Head) -> Iterator[Document]:
    """The objects in `body`. Items of a typed list such as PodList have no kind, and take it from `implied`."""
    if isinstance(body, list):
        for index, item in enumerate(body):
            yield from _split(item, f"{place}: items[{index}]", implied)
        return
    if not isinstance(body, dict | msgspec.Raw):
        files.refuse_mistakes(body, place)
        raise BadFile(place, "is no Kubernetes object; from kubectl get, use -o yaml or -o json")
    if isinstance(body, dict):
        # Two objects without a --- between them have their kind twice, and the second must not hide the first.
        files.refuse_mistakes([body.get("kind"), body.get("apiVersion")], place)
    head = files.convert(body, _Head, place)
    kind, api_version = head.kind or implied.kind, head.api_version or implied.api_version
    is_custom = "." in api_version.rpartition("/")[0]
    if kind and not is_custom and not _KIND.fullmatch(kind):
        raise BadFile(place, f"kind: {kind!r} is not written as a kind is, such as Deployment or List")
    if isinstance(body, msgspec.Raw) and kind.endswith("List"):
        body = files.convert(body, dict[str, Any], place)
    if isinstance(body, dict) and (kind == saved.KIND or _is_list(kind, body, is_custom)):
        if kind == saved.KIND:
            yield Document(kind, "", "", {key: value for key, value in body.items() if key != "items"}, place)
        items = body.get("items") or []
        if not isinstance(items, list):
            files.refuse_mistakes(items, place)
            raise BadFile(place, "items: should be a list")
        item_kind = "" if kind == saved.KIND else kind.removesuffix("List")
        yield from _split(items, place, _Head(item_kind, api_version))
    elif kind:
        name = _name_of(body)
        yield Document(kind, api_version, name, body, f"{place}: {kind} {name}".rstrip())
    elif isinstance(body, dict) and "groups" in body:
        files.refuse_mistakes(body, place)
        yield Document(STUB, "", "", body, place)
    else:
        files.refuse_mistakes(body, place)
        raise BadFile(place, "has no kind, so it is no Kubernetes object, snapshot or stub file")


def _is_list(kind: str, body: dict[str, Any], is_custom: bool) -> bool:
    """A custom kind may end in List, as IPAllowList does, and still be a single object with a name."""
    return kind.endswith("List") and "items" in body and not (is_custom and _name_of(body))


def _name_of(body: Any) -> str:
    """The object's name, or empty. This never raises, since the object may be of a kind that is skipped."""
    try:
        name = files.convert(body, _Named, "").metadata.name
    except BadFile:
        return ""
    return str(name) if isinstance(name, str | int | float) else ""
