"""An API server in memory, with just the calls that scale-down makes, and a client whose requests go wrong."""

import copy
from collections import defaultdict
from datetime import UTC, datetime

import msgspec

from autoscaler.client.api import ApiClient
from autoscaler.client.errors import NotSent, OutcomeUnknown, Rejected, has_status
from autoscaler.client.limiter import Limiter

START = 1_800_000_000.0
LATEST_WRITE = 8.0
"""Seconds after which a write that got no answer has been applied, or never is."""
KINDS = {
    f"{kind.lower()}s": kind for kind in ("Node", "Pod", "ConfigMap", "Machine", "MachineSet", "MachineDeployment")
}


class Killed(BaseException):
    """The process ends here."""


class Server:
    """Names are unique within a kind. A stored object is never changed, only replaced."""

    def __init__(self):
        self.now = START
        self.objects = defaultdict(dict)
        self.events = defaultdict(list)
        self.witnesses = []
        """Each is called with an object before and after a client's write, just before that is applied."""
        self.looked_at = set()
        """Nodes whose pods a client has listed."""
        self.writes = 0
        self._version = 0

    def timestamp(self, offset=0):
        return datetime.fromtimestamp(self.now + offset, UTC).isoformat()

    def all(self, kind):
        return list(self.objects[kind].values())

    def put(self, obj):
        self._version += 1
        meta = obj["metadata"]
        old = self.objects[obj["kind"]].get(meta["name"])
        meta.setdefault("uid", f"uid-{self._version}")
        meta.setdefault("creationTimestamp", self.timestamp())
        meta["resourceVersion"] = str(self._version)
        meta["generation"] = old["metadata"]["generation"] + (old.get("spec") != obj.get("spec")) if old else 1
        self.objects[obj["kind"]][meta["name"]] = obj
        self.events[obj["kind"]].append((obj, False))
        return obj

    def update(self, obj, **parts):
        """Merges each part into the object as it is stored now. None removes a key."""
        return self.put(_merged(copy.deepcopy(self.objects[obj["kind"]][obj["metadata"]["name"]]), parts))

    def delete(self, obj):
        self.events[obj["kind"]].append((self.objects[obj["kind"]].pop(obj["metadata"]["name"]), True))

    def handle(self, method, path, body, query):
        parts = path.split("/")
        at = next(index for index, part in enumerate(parts) if part in KINDS)
        kind, name, subresource = KINDS[parts[at]], *(*parts[at + 1 :], "", "")[:2]
        if method == "GET" and not name:
            field, _, value = query["fieldSelector"].partition("=")
            part, _, key = field.partition(".")
            self.looked_at.update([value] if kind == "Pod" else [])
            return {"items": [one for one in self.all(kind) if one[part].get(key) == value]}
        old = self.objects[kind].get(name or body["metadata"]["name"])
        if name and not old:
            raise Rejected("not found", 404)
        if method == "GET":
            return old
        if subresource == "eviction":
            options = body["deleteOptions"]
            stale = options["preconditions"]["uid"] != old["metadata"]["uid"]
            ends = old["metadata"].get("deletionTimestamp") or self.timestamp(options["gracePeriodSeconds"])
            new = _merged(copy.deepcopy(old), {"metadata": {"deletionTimestamp": ends}})
        else:
            stale = old and body["metadata"].get("resourceVersion") != old["metadata"]["resourceVersion"]
            new = _merged(copy.deepcopy(old), {"spec": body["spec"]}) if subresource else body
        if stale:
            raise Rejected("conflict", 409)
        for witness in self.witnesses:
            witness(old, new)
        self.writes += 1
        return self.put(new)


class Client:
    """`fault(method, path)` names what happens to a request, and `meanwhile()` runs before and after each."""

    host = "simulated"
    get = ApiClient.get

    def __init__(self, server, fault=lambda method, path: None, meanwhile=lambda: None, later=None):
        self.limiter = Limiter()
        self._server, self._fault, self._meanwhile, self._later = server, fault, meanwhile, later

    def request(self, method, path, priority, body=None, query=None, **_):
        content = msgspec.json.encode(body)

        def apply():
            return msgspec.json.encode(self._server.handle(method, path, msgspec.json.decode(content), query))

        self._meanwhile()
        fault = self._fault(method, path)
        if fault == "late":
            self._later(apply)
        if fault not in (None, "answer lost", "killed after"):
            raise _FAULTS[fault]()
        try:
            return apply()
        finally:
            self._meanwhile()
            if fault:
                raise _FAULTS[fault]()

    def edit(self, path, priority, change, **_):
        """Like the real one, but it does not sleep between attempts."""
        doubt = None
        for attempts_left in (2, 1, 0):
            try:
                current = self.get(path, priority, dict)
                return msgspec.json.decode(self.request("PUT", path, priority, current)) if change(current) else current
            except (NotSent, Rejected, OutcomeUnknown) as error:
                doubt = error if isinstance(error, OutcomeUnknown) else doubt
                if not attempts_left or not (error is doubt or has_status(error, 409)):
                    raise doubt or error from None
        raise AssertionError("unreachable")


_FAULTS = {
    "not sent": lambda: NotSent("cannot connect"),
    "forbidden": lambda: Rejected("forbidden", 403),
    "throttled": lambda: Rejected("too many requests", 429),
    "lost": lambda: OutcomeUnknown("timed out"),
    "answer lost": lambda: OutcomeUnknown("timed out"),
    "late": lambda: OutcomeUnknown("timed out"),
    "killed before": Killed,
    "killed after": Killed,
}


def _merged(target, change):
    for key, value in change.items():
        if value is None:
            target.pop(key, None)
        else:
            target[key] = _merged(target.get(key, {}), value) if isinstance(value, dict) else value
    return target
