"""Large JSON from `kubectl get`, whose items stay text for `files.convert` to pick from.

Most of what kubectl lists is of no interest, and building it all takes several times the time and memory.
"""

from contextlib import suppress
from typing import Any

import msgspec

from autoscaler.files import LARGEST_CONFIG, MIB, BadFile, is_json, parse_documents, read_utf8

LARGEST_JSON = 1024 * MIB
LARGEST_YAML = 256 * MIB


def read_listing(path: str | int, source: str) -> list[Any]:
    """The file's documents. Raises `BadFile`."""
    data = read_utf8(path, source, LARGEST_JSON)
    if len(data) > LARGEST_YAML and not is_json(data):
        raise BadFile(source, f"is over the limit of {LARGEST_YAML // MIB} MiB for YAML; JSON may be larger")
    if len(data) > LARGEST_CONFIG and is_json(data):
        # What is not one sound object is left to the reader that names the place of a mistake.
        with suppress(msgspec.MsgspecError, RecursionError):
            fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
            types = {"items": list[msgspec.Raw]}
            return [{key: msgspec.json.decode(raw, type=types.get(key, Any)) for key, raw in fields.items()}]
    return parse_documents(data, source)
