"""Reads the kubelet's settings out of an instance's user data. No I/O, and no script is ever run.

EKS's images take them in three forms: Bottlerocket's TOML, the `NodeConfig` of Amazon Linux 2023, and kubelet flags
in a script. Whatever is not written out literally, such as a shell variable, is skipped and keeps its default.
"""

import base64
import email
import re
import tomllib
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from autoscaler.model.nodes import TAINT_EFFECTS, Taint
from autoscaler.syntax import yaml_documents

LARGEST = 256 * 1024
"""The most bytes that compressed user data is unpacked to. EC2 allows 16 KiB before unpacking."""

_GZIP = b"\x1f\x8b"
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_EKS_SCRIPT = re.compile(r"/etc/eks/|/etc/eksctl/|node\.eks\.aws|\bnodeadm\b")
_LABEL_KEY = re.compile(r"[A-Za-z0-9][\w./-]*")
_LABEL_VALUE = re.compile(r"[\w.-]*")
_TAINT = re.compile(rf"({_LABEL_KEY.pattern})(?:=({_LABEL_VALUE.pattern}))?:({'|'.join(TAINT_EFFECTS)})")
_BINDS_KUBELET_DIRECTORY = re.compile(r"'ephemeral-storage', 'bind'(\]|[^\]]*'/var/lib/kubelet')")
_NO_EVICTION = {"memory.available": "0", "nodefs.available": "0"}
"""Thresholds from a flag or from Bottlerocket's settings replace all of the defaults, and not only the named ones."""


class Image(Enum):
    UNKNOWN = auto()
    """There is no user data, or it could not be read."""
    EKS_LINUX = auto()
    """Amazon Linux or Ubuntu, as built for EKS."""
    BOTTLEROCKET = auto()
    WINDOWS = auto()
    OTHER = auto()
    """The user data shows no sign of EKS, as with kOps or kubeadm."""


@dataclass
class UserData:
    """What the user data sets. Amounts are the quantities as written, by resource or by eviction signal."""

    image: Image = Image.UNKNOWN
    max_pods: int | None = None
    max_pods_expression: str = ""
    """A formula in CEL that replaces the default limit on Amazon Linux 2023."""
    kube_reserved: dict[str, str] = field(default_factory=dict)
    system_reserved: dict[str, str] = field(default_factory=dict)
    eviction_hard: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[Taint] = field(default_factory=list)
    ignores_eni_limit: bool = False
    local_disks: str = ""
    """How the instance store is set up. With raid0 or raid10, it holds the pods' files."""


def read_user_data(encoded: str) -> UserData:
    """Parses base64 user data. It never raises: what cannot be understood keeps its default."""
    text = _decode(encoded)
    if not text.strip():
        return UserData()
    with suppress(ValueError, RecursionError):
        if settings := _table(tomllib.loads(text), "settings"):
            return _read_bottlerocket(settings)
    parts = _parts(text)
    script = _COMMENT.sub("", "\n".join(parts))
    if "<powershell>" in script.lower():
        found = UserData(Image.WINDOWS)
    else:
        found = UserData(Image.EKS_LINUX if _EKS_SCRIPT.search(script) else Image.OTHER)
    # Flags win over the kubelet's configuration file, so they are read last.
    for part in parts:
        for document in _yaml(part):
            _read_document(found, document)
    _read_flags(found, script)
    return found


def _decode(encoded: str) -> str:
    try:
        data = base64.b64decode(encoded)
        if data.startswith(_GZIP):
            data = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16).decompress(data, LARGEST)
    except (ValueError, zlib.error):
        return ""
    return data.decode(errors="replace")


def _parts(text: str) -> list[str]:
    """The parts of a MIME archive, or the text itself if it is none."""
    with suppress(RecursionError):
        if (message := email.message_from_string(text)).is_multipart():
            bodies = (part.get_payload(decode=True) for part in message.walk())
            return [body.decode(errors="replace") for body in bodies if isinstance(body, bytes)]
    return [text]


def _read_bottlerocket(all_settings: Mapping[str, Any]) -> UserData:
    found, settings = UserData(Image.BOTTLEROCKET), _table(all_settings, "kubernetes")
    if _table(settings, "eviction-hard"):
        found.eviction_hard = dict(_NO_EVICTION)
    _read_amounts(found, settings, "max-pods", "kube-reserved", "system-reserved", "eviction-hard")
    for key, value in _table(settings, "node-labels").items():
        _add_label(found, key, str(value))
    for key, values in _table(settings, "node-taints").items():
        for value in values if isinstance(values, list) else [values]:
            _add_taint(found, f"{key}={value}")
    if cpus := _count_cpus(str(settings.get("reserved-cpus", ""))):
        # The kubelet reserves these CPUs in place of both other reservations.
        found.kube_reserved["cpu"], found.system_reserved["cpu"] = "0", str(cpus)
    for entry in map(_table, _table(all_settings, "bootstrap-commands").values()):
        if entry.get("mode", "off") != "off" and _BINDS_KUBELET_DIRECTORY.search(str(entry.get("commands"))):
            found.local_disks = "raid0"
    return found


def _count_cpus(cpu_list: str) -> int:
    """The number of CPUs in a list such as `0-2,8`."""
    ranges = re.findall(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", cpu_list)
    return sum(max(0, int(last or first) - int(first) + 1) for first, last in ranges)


def _read_document(found: UserData, document: Any) -> None:
    """Reads a `NodeConfig`, or the cloud-config in which eksctl writes out `kubeletExtraConfig`."""
    configs = [_table(document, "spec", "kubelet", "config")]
    files = _table(document).get("write_files")
    for file in map(_table, files if isinstance(files, list) else ()):
        if file.get("path") == "/etc/eksctl/kubelet-extra.json":
            configs += map(_table, _yaml(str(file.get("content", ""))))
    for config in configs:
        _read_amounts(found, config, "maxPods", "kubeReserved", "systemReserved", "evictionHard")
    if expression := _table(document, "spec", "kubelet").get("maxPodsExpression"):
        found.max_pods_expression = str(expression)
    if strategy := _table(document, "spec", "instance", "localStorage").get("strategy"):
        found.local_disks = str(strategy).lower()


def _read_amounts(
    found: UserData, settings: Mapping[str, Any], pods: str, kube: str, system: str, eviction: str
) -> None:
    """Reads the pod limit, reservations and eviction thresholds, which each format stores under its own keys."""
    _set_max_pods(found, str(settings.get(pods, "")))
    for name, amounts in (kube, found.kube_reserved), (system, found.system_reserved), (eviction, found.eviction_hard):
        amounts.update((key, str(value)) for key, value in _table(settings, name).items())


def _read_flags(found: UserData, script: str) -> None:
    # eksctl passes these three to its own script as variables.
    for value in _values(script, "--max-pods|MAX_PODS"):
        _set_max_pods(found, value)
    # In a managed group, eksctl edits bootstrap.sh to put its own limit after the one that EKS passes as $2.
    for value in _values(script, r"\$2 --max-pods"):
        _set_max_pods(found, value)
    label_values: dict[str, set[str]] = {}
    for item in _values(script, "--node-labels|NODE_LABELS"):
        key, _, value = item.partition("=")
        label_values.setdefault(key, set()).add(value)
    for key, values in label_values.items():
        # A key with two values is set in two branches of the script, and either branch may run.
        if len(values) == 1:
            _add_label(found, key, values.pop())
    for item in _values(script, "--register-with-taints|NODE_TAINTS"):
        _add_taint(found, item)
    if any(_values(script, "--eviction-hard")):
        found.eviction_hard = dict(_NO_EVICTION)
    for flag, separator, amounts in (
        ("--kube-reserved", "=", found.kube_reserved),
        ("--system-reserved", "=", found.system_reserved),
        ("--eviction-hard", "<", found.eviction_hard),
    ):
        for item in _values(script, flag):
            name, _, amount = item.partition(separator)
            amounts[name] = amount
    found.ignores_eni_limit = "false" in _values(script, "--use-max-pods|USE_MAX_PODS")
    for value in _values(script, "--local-disks"):
        found.local_disks = value
    for arguments in re.findall(r"setup-local-disks (.*)", script):
        if (level := re.search(r"\braid1?0\b", arguments)) and not re.search("--no-bind-(kubelet|mounts)", arguments):
            found.local_disks = level[0]


def _values(script: str, names: str) -> Iterator[str]:
    """The comma-separated items of every `NAME=VALUE` and `NAME VALUE`, in order. `names` is a pattern."""
    pattern = rf"""(?<!\w)(?:{names})(?:=| +)\\?["']?([^\s"'\\]+)(?=((?:\\?["'])+[\w$`])?)"""
    for value, continuation in re.findall(pattern, script):
        # In `team="$TEAM"` the value goes on after a quote. The `$` marks the last item as not literal.
        yield from (value + "$" if continuation else value).split(",")


def _set_max_pods(found: UserData, text: str) -> None:
    if re.fullmatch(r"[1-9][0-9]{0,5}", text):
        found.max_pods = int(text)


def _add_label(found: UserData, key: str, value: str) -> None:
    if _LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value):
        found.labels[key] = value


def _add_taint(found: UserData, text: str) -> None:
    if taint := _TAINT.fullmatch(text):
        found.taints.append(Taint(taint[1], taint[2] or "", taint[3]))


def _yaml(text: str) -> list[Any]:
    try:
        return yaml_documents(text)
    except ValueError:
        return []


def _table(value: Any, *path: str) -> Mapping[str, Any]:
    """The mapping at this path, or an empty one if something else is there."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
