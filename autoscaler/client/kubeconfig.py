"""Finds kubeconfig files and picks one context out of them, by kubectl's rules.

The `kubernetes` package has a merger of its own, but it takes `current-context` from the last file, where kubectl takes
it from the first. The two would reach different clusters.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from autoscaler import files
from autoscaler.model.value import Value


class _Context(msgspec.Struct):
    cluster: str
    user: str = ""


class _Entry(msgspec.Struct):
    """An item of `contexts`, `clusters` or `users`. It has one of the three bodies."""

    name: str
    context: dict[str, Any] | None = None
    cluster: dict[str, Any] | None = None
    user: dict[str, Any] | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    contexts: list[_Entry] | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None


class ContextSelection(Value, frozen=True):
    """One context, with the cluster and the user that it names."""

    context: str
    cluster: dict[str, Any]
    user: dict[str, Any]
    folder: Path
    """The folder that the user entry's relative paths start from. The cluster entry's are already absolute."""

    def as_document(self) -> dict[str, Any]:
        """A kubeconfig that holds only this context."""
        return {
            "current-context": self.context,
            "contexts": [{"name": self.context, "context": {"cluster": "selected", "user": "selected"}}],
            "clusters": [{"name": "selected", "cluster": self.cluster}],
            "users": [{"name": "selected", "user": self.user}],
        }


def default_paths() -> list[Path]:
    """The files of $KUBECONFIG, or else ~/.kube/config. Missing and empty files are left out."""
    listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    return [Path(name) for name in listed.split(os.pathsep) if os.path.isfile(name) and os.path.getsize(name)]


class MergedKubeconfig:
    """Several files read as one: the first file to define a name wins. Raises ValueError."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._files = {path: files.load(path, _File) for path in paths}

    @property
    def current_context(self) -> str:
        return next((file.current_context for file in self._files.values() if file.current_context), "")

    @property
    def contexts(self) -> set[str]:
        return {entry.name for file in self._files.values() for entry in file.contexts or ()}

    def select(self, name: str) -> ContextSelection:
        if not name:
            raise ValueError("it has no current-context, so give --context")
        context = files.convert(self._find("context", name)[0], _Context, f"its context {name}")
        cluster, cluster_folder = self._find("cluster", context.cluster)
        if (authority := cluster.get("certificate-authority")) and isinstance(authority, str):
            cluster = cluster | {"certificate-authority": str(cluster_folder / authority)}
        user, user_folder = self._find("user", context.user) if context.user else ({}, cluster_folder)
        return ContextSelection(name, cluster, user, user_folder)

    def _find(self, kind: str, name: str) -> tuple[dict[str, Any], Path]:
        """The body of a context, cluster or user, and the folder of the file that defines it."""
        for path, file in self._files.items():
            for entry in getattr(file, f"{kind}s") or ():
                if entry.name == name:
                    return getattr(entry, kind) or {}, path.absolute().parent
        raise ValueError(f"it has no {kind} with the name {name}")
