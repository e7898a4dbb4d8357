"""Reads `--cloud-config` for AWS: the Cluster Autoscaler's INI file, which overrides the URLs of services."""

import configparser
from dataclasses import dataclass
from urllib.parse import urlsplit

from autoscaler.files import LARGEST_CONFIG, BadFile, read_utf8
from autoscaler.provider import BadConfig


@dataclass(frozen=True)
class Endpoint:
    url: str
    signing_region: str


def read_endpoints(path: str) -> dict[tuple[str, str], Endpoint]:
    """The overrides, by service and region. Other sections are skipped, as other programs may share the file."""
    endpoints: dict[tuple[str, str], Endpoint] = {}
    for title, section in _parse(path).items():
        if not title.lower().startswith("serviceoverride"):
            continue
        values = {key: (section.get(key) or "").strip('" ') for key in ("Service", "Region", "URL", "SigningRegion")}
        if missing := [key for key, value in values.items() if not value]:
            raise BadConfig(f"{path}: [{title}] lacks {', '.join(missing)}")
        if not _is_url(values["URL"]):
            raise BadConfig(f"{path}: [{title}] has the URL {values['URL']!r}, which is not like https://HOST")
        key = values["Service"], values["Region"]
        if key in endpoints:
            raise BadConfig(f"{path}: [{title}] is the second override of {key[0]} in {key[1]}")
        endpoints[key] = Endpoint(values["URL"], values["SigningRegion"])
    return endpoints


def _parse(path: str) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(
        interpolation=None, inline_comment_prefixes=(";", "#"), allow_no_value=True, strict=False
    )
    try:
        text = read_utf8(path, path, LARGEST_CONFIG).decode()
        # Indentation means nothing in Go's INI dialect, while configparser would take it to continue a value.
        parser.read_file(map(str.strip, text.splitlines()), path)
    except BadFile as error:
        raise BadConfig(str(error)) from error
    except configparser.Error as error:
        raise BadConfig(f"{path}: is not an INI file: {' '.join(str(error).split())[:300]}") from error
    return parser


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)
