"""A provider server for a simulated cloud. It is the conformance suite's harness too.

It shares nothing with the client: messages are written and read here by field number, as the contract's tables give
them. So a wrong number in the client's .proto fails a test.
"""

import itertools
import struct
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc
import yaml
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from api.sandbox.certificates import write_certificate
from autoscaler.conformance import Fault
from tests.providers.witness import Call, Witness

SERVICE = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider"
WRITES = ("NodeGroupIncreaseSize", "NodeGroupDecreaseTargetSize", "NodeGroupDeleteNodes")
READS = ("Refresh", "GPULabel", "NodeGroups", "NodeGroupTargetSize", "NodeGroupNodes")
OPTIONAL = ("NodeGroupTemplateNodeInfo", "NodeGroupGetOptions", "PricingNodePrice")
UNSPECIFIED, RUNNING, CREATING, DELETING = range(4)


def encode(fields):
    """From {number: value}. A dict is a message and a list is repeated."""
    data = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, float):
                data += _varint(number << 3 | 1) + struct.pack("<d", value)
            elif isinstance(value, int):
                data += _varint(number << 3) + _varint(value % 2**64)
            else:
                body = encode(value) if isinstance(value, dict) else value.encode() if isinstance(value, str) else value
                data += _varint(number << 3 | 2) + _varint(len(body)) + body
    return data


def decode(data):
    """To {number: [value, ...]}, with messages and text left as bytes."""
    fields = defaultdict(list)
    for one in UnknownFieldSet(Empty.FromString(data)):
        value = one.data
        if one.wire_type in (0, 1):
            [value] = struct.unpack("<d" if one.wire_type else "<q", struct.pack("<Q", value))
        fields[one.field_number].append(value)
    return fields


def text_map(entries):
    return {entry[1][0].decode(): entry[2][0].decode() for entry in map(decode, entries)}


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


@dataclass
class Group:
    min: int
    max: int
    target: int = 0
    instances: dict = field(default_factory=dict)
    """By id: the state and the error code."""
    resources: dict = field(default_factory=lambda: {"cpu": "2", "memory": "8Gi", "pods": "110"})
    taints: list = field(default_factory=list)
    annotations: tuple = ()
    price: float = 0.0
    options: dict | None = None
    out_of_stock: bool = False


class Server(Witness):
    """`old` speaks the fields of 1.34.1 and before, and otherwise those of 1.35. `secure` demands a certificate."""

    def __init__(self, folder, old=False, secure=False):
        super().__init__(WRITES)
        self.old, self.folder, self.groups = old, folder, {}
        self.errors = {}
        """By method, or by method and group: the status with which it fails."""
        self.error_text = "simulated"
        self.late_errors = {}
        """By method: the status with which it fails once it has done its work."""
        self.before = {}
        """By method: what to call before its handler."""
        self.lists_deleted = False
        self._serial = itertools.count()
        handlers = {
            method: grpc.unary_unary_rpc_method_handler(lambda data, context, m=method: self._serve(m, data, context))
            for method in (*WRITES, *READS, *OPTIONAL)
        }
        self._server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler(SERVICE, handlers)])
        self.config = self._listen_securely() if secure else self._listen()
        self._server.start()

    def _listen(self):
        return {"address": f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"}

    def _listen_securely(self):
        files = {name: self.folder / f"{name}.pem" for name in ("cert", "key", "cacert", "server-key")}
        write_certificate(files["cert"], files["key"])
        write_certificate(files["cacert"], files["server-key"])
        own = files.pop("server-key").read_bytes(), files["cacert"].read_bytes()
        credentials = grpc.ssl_server_credentials([own], files["cert"].read_bytes(), require_client_auth=True)
        port = self._server.add_secure_port("127.0.0.1:0", credentials)
        return {name: str(path) for name, path in files.items()} | {"address": f"127.0.0.1:{port}"}

    def write_config(self, **changes):
        (path := self.folder / "cloud.yaml").write_text(yaml.safe_dump({"grpc_timeout": "30s"} | self.config | changes))
        return str(path)

    def close(self):
        self.misbehaving = None
        self._server.stop(None).wait()

    def add_group(self, min=0, max=5, running=0, **traits):
        name = f"group-{len(self.groups)}"
        self.groups[name] = Group(min, max, **traits)
        self.set_target(name, running)
        return name

    def target(self, group):
        return self.groups[group].target

    def instances(self, group):
        return {name for name, (state, _) in list(self.groups[group].instances.items()) if state == RUNNING}

    def set_target(self, name, target):
        group = self.groups[name]
        for _ in range(0 if self.misbehaving is Fault.NO_LAUNCH else target - group.target):
            status = (CREATING, "OUT_OF_STOCK") if group.out_of_stock else (RUNNING, "")
            group.instances[f"simulated://{name}/{next(self._serial)}"] = status
        group.target = target

    def _serve(self, method, data, context):
        request = decode(data)
        self.calls.append(Call(time.time(), method, request))
        named = request[2 if method in WRITES else 1] if method.startswith("NodeGroup") else ()
        name = named[0].decode() if named else None
        while self.misbehaving is Fault.HANG:
            time.sleep(0.02)
        if self.misbehaving is Fault.DOWN:
            context.abort(grpc.StatusCode.UNAVAILABLE, "simulated")
        if self.misbehaving is Fault.REFUSE and method in WRITES:
            context.abort(grpc.StatusCode.UNKNOWN, "simulated")
        if status := self.errors.get(method) or self.errors.get((method, name)):
            context.abort(status, self.error_text)
        self.before.get(method, lambda: None)()
        reply = getattr(self, method)(name, request)
        if status := self.late_errors.get(method):
            context.abort(status, "simulated")
        if self.misbehaving is Fault.LOSE_REPLY and method in WRITES:
            self.misbehaving = None
            context.abort(grpc.StatusCode.UNAVAILABLE, "simulated")
        return encode(reply or {})

    def Refresh(self, *_):
        """There is no cache to renew."""

    def GPULabel(self, *_):
        return {1: "simulated/gpu"}

    def NodeGroups(self, *_):
        return {1: [{1: name, 2: group.min, 3: group.max, 4: "debug"} for name, group in self.groups.items()]}

    def NodeGroupTargetSize(self, name, _):
        return {1: self.target(name)}

    def NodeGroupNodes(self, name, _):
        instances = list(self.groups[name].instances.items())
        return {1: [{1: key, 2: {1: state, 2: {1: code, 2: "simulated", 3: 1}}} for key, (state, code) in instances]}

    def NodeGroupIncreaseSize(self, name, request):
        assert request[1][0] > 0
        self.set_target(name, self.target(name) + request[1][0])

    def NodeGroupDecreaseTargetSize(self, name, request):
        assert request[1][0] < 0
        self.groups[name].target += request[1][0]

    def NodeGroupDeleteNodes(self, name, request):
        """As careless as the contract allows: each mention of a listed instance lowers the target."""
        group = self.groups[name]
        for key in (decode(node)[1][0].decode() for node in request[1]):
            del group.instances[key]
            group.target -= 1
            if self.lists_deleted:
                group.instances[key] = UNSPECIFIED, ""

    def NodeGroupTemplateNodeInfo(self, name, _):
        group = self.groups[name]
        amounts = [{1: resource, 2: {1: text}} for resource, text in group.resources.items()]
        labels = [{1: "pool", 2: name}, {1: "kubernetes.io/os", 2: "linux"}]
        labels.append({1: "kubernetes.io/hostname", 2: f"template-{len(self.calls)}"})
        taints = [dict(enumerate(taint, 1)) for taint in group.taints]
        annotations = [{1: key, 2: value} for key, value in group.annotations]
        node = {
            1: {1: "template", 11: labels, 12: annotations},
            2: {5: taints},
            3: {1: amounts, 2: amounts, 4: {1: "Ready", 2: "True"}},
        }
        return {1 if self.old else 2: node}

    def NodeGroupGetOptions(self, name, request):
        known = (1, 2, 3, 4, 5) if self.old else (1, 2, 6, 7, 8, 9, 10)
        defaults = {number: values for number, values in decode(request[2][0]).items() if number in known}
        return None if self.groups[name].options is None else {1: defaults | self.groups[name].options}

    def PricingNodePrice(self, _, request):
        start, end = (decode(request[number][0])[1][0] for number in ((2, 3) if self.old else (4, 5)))
        return {1: self.groups[text_map(decode(request[1][0])[3])["pool"]].price * (end - start) / 3600}
