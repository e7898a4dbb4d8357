"""Keeps the simulated cloud's state in a ConfigMap, so that it outlasts a restart and a change of leader."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from autoscaler.client.api import ApiClient, Json, resource_path
from autoscaler.client.errors import Rejected, suppress_status
from autoscaler.client.limiter import Priority
from autoscaler.provider import Conflict, Unavailable
from providers.stub.cloud_state import VERSION, CloudState

NAME = "nodetide-stub"
KEY = "ledger"
_ATTEMPTS = 4


class _Versioned(msgspec.Struct):
    version: int


@dataclass(frozen=True)
class _CachedState:
    state: CloudState
    config_map: Json | None = None


class StateConfigMap:
    def __init__(self, client: ApiClient, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._path = resource_path("v1", "configmaps", namespace, NAME)
        self._copy = _CachedState(CloudState(VERSION))
        self._writing, self._swapping = threading.Lock(), threading.Lock()

    @property
    def state(self) -> CloudState:
        """The state as it was last read or written."""
        return self._copy.state

    def load(self, priority: Priority) -> CloudState:
        before, found = self._copy, _CachedState(CloudState(VERSION))
        with suppress_status(404):
            found = self._decode(self._client.request("GET", self._path, priority, retry=False))
        with self._swapping:
            # A write that ended meanwhile may be newer than this answer.
            if self._copy is before:
                self._copy = found
        return found.state

    def update(self, change: Callable[[CloudState], CloudState], priority: Priority) -> None:
        """Applies `change` with a conditional write. After a conflict it reads the state and applies `change` again."""
        with self._writing:
            for _ in range(_ATTEMPTS):
                copy = self._copy
                if (state := change(copy.state)) == copy.state:
                    return
                try:
                    written = self._write(copy.config_map, state, priority)
                except Rejected as error:
                    if error.status != 409 and not (error.status == 404 and copy.config_map):
                        raise
                    self.load(priority)
                else:
                    with self._swapping:
                        self._copy = written
                    return
        raise Conflict(f"someone else keeps writing the ConfigMap {self._namespace}/{NAME}")

    def _write(self, stored: Json | None, state: CloudState, priority: Priority) -> _CachedState:
        data = {"data": {KEY: msgspec.json.encode(state).decode()}}
        if stored:
            return self._decode(self._client.request("PUT", self._path, priority, stored | data))
        path = resource_path("v1", "configmaps", self._namespace)
        return self._decode(self._client.request("POST", path, priority, {"metadata": {"name": NAME}} | data))

    def _decode(self, body: bytes) -> _CachedState:
        config_map = msgspec.json.decode(body)
        text = config_map.get("data", {}).get(KEY, "")
        try:
            if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
                raise ValueError(f"version {version} is of a later release")
            return _CachedState(msgspec.json.decode(text, type=CloudState), config_map)
        except (ValueError, msgspec.MsgspecError) as error:
            raise Unavailable(
                f"cannot read the ConfigMap {self._namespace}/{NAME}: {error}; delete it to start afresh"
            ) from error
