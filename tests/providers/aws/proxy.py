"""A proxy in front of moto. It counts requests, and simulates what moto lacks: stock-outs, activities, throttling."""

import contextlib
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import urllib3

from autoscaler.conformance import Fault
from tests.providers.witness import Call, Witness

WRITES = ("SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup")
NO_CAPACITY = "We currently do not have sufficient m5.large capacity in the Availability Zone you requested."


class Proxy(Witness):
    def __init__(self, upstream, tls=None):
        super().__init__(WRITES)
        self.out_of_stock = set()
        """Groups whose launches fail."""
        self.errors = {}
        """By action: the (status, code) of each of its next answers, or None for one that passes."""
        self.denied = set()
        """Actions that the role lacks."""
        self.silent = set()
        """Actions whose answer is withheld for as long as they are in this set."""
        self.before = {}
        """By action: a function that runs once, just before its next request is served."""
        self.replies = {"GetProducts": '{"PriceList": []}'}
        """By action: the body of its answer, for calls that moto does not have."""
        self.stages = {}
        """By instance: the lifecycle state to show."""
        self.zones = {}
        """By instance: the zone to show."""
        self.versions = {}
        """By instance: the launch template version to show."""
        self.activities = []
        self._unfilled = {}
        self._upstream = upstream
        self._pool = urllib3.PoolManager(retries=False, maxsize=16)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.misbehaving = None
        self.silent.clear()
        self._server.shutdown()
        self._server.server_close()

    def add_activity(self, group, status, message="", description="Launching a new EC2 instance.", age=0):
        at = datetime.fromtimestamp(time.time() - age, UTC).isoformat()
        ended = {"EndTime": at} if status in ("Successful", "Failed", "Cancelled") else {}
        fields = {"AutoScalingGroupName": group, "StatusCode": status, "StatusMessage": message, "StartTime": at}
        self.activities.insert(0, fields | ended | {"Description": description})

    def hold(self, group, desired):
        """Raises the desired capacity, and launches nothing."""
        self._unfilled[group] = desired

    def desired(self, group, in_moto):
        return self._unfilled.get(group, in_moto)

    def answer(self, method, path, headers, body):
        arguments = dict(parse_qsl(body.decode()))
        action = arguments.get("Action") or headers.get("X-Amz-Target", "").partition(".")[2]
        action = action or ("DescribeNodegroup" if "/node-groups/" in path else path)
        self.calls.append(Call(time.time(), action, arguments))
        while self.misbehaving is Fault.HANG or action in self.silent:
            time.sleep(0.02)
        if action in self.before:
            self.before.pop(action)()
        if action in self.denied:
            return _error(headers, 403, "AccessDenied")
        if self.misbehaving is Fault.DOWN:
            return _error(headers, 503, "ServiceUnavailable")
        if self.misbehaving is Fault.REFUSE and action in WRITES:
            return _error(headers, 403, "AccessDenied")
        if self.errors.get(action) and (error := self.errors[action].pop(0)):
            return _error(headers, *error)
        if action in self.replies:
            return 200, self.replies[action].encode()
        if action == "DescribeScalingActivities":
            return 200, self._activities(arguments)
        if action == "SetDesiredCapacity" and self._launches_nothing(arguments):
            return 200, b"<SetDesiredCapacityResponse/>"
        reply = self._pool.request(method, self._upstream + path, body=body, headers=dict(headers))
        if self.misbehaving is Fault.LOSE_REPLY and action in WRITES:
            self.misbehaving = None
            return _error(headers, 500, "InternalFailure")
        if (
            action == "DescribeAutoScalingGroups"
            and reply.status == 200
            and (self._unfilled or self.stages or self.zones or self.versions)
        ):
            return 200, self._amended(reply.data)
        return reply.status, reply.data

    def _launches_nothing(self, arguments):
        group, desired = arguments["AutoScalingGroupName"], int(arguments["DesiredCapacity"])
        if self.misbehaving is not Fault.NO_LAUNCH and group not in self.out_of_stock:
            self._unfilled.pop(group, None)
            return False
        if group in self.out_of_stock and desired > self._unfilled.get(group, 0):
            self.add_activity(group, "Failed", NO_CAPACITY)
        self.hold(group, desired)
        return True

    def _amended(self, data):
        root = ElementTree.fromstring(data)
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        for group in root.iterfind(".//AutoScalingGroups/member"):
            desired = group.find("DesiredCapacity")
            desired.text = str(self.desired(group.findtext("AutoScalingGroupName"), desired.text))
            for instance in group.iterfind("Instances/member"):
                stage = instance.find("LifecycleState")
                stage.text = self.stages.get(instance.findtext("InstanceId"), stage.text)
                zone = instance.find("AvailabilityZone")
                zone.text = self.zones.get(instance.findtext("InstanceId"), zone.text)
                if version := self.versions.get(instance.findtext("InstanceId")):
                    instance.find("LaunchTemplate/Version").text = version
        return ElementTree.tostring(root)

    def _activities(self, arguments):
        group, start = arguments.get("AutoScalingGroupName"), int(arguments.get("NextToken", 0))
        found = [one for one in self.activities if group in (None, one["AutoScalingGroupName"])]
        found.sort(key=lambda one: ("EndTime" not in one, one["StartTime"]), reverse=True)
        members = "".join(
            "<member>" + "".join(f"<{key}>{escape(value)}</{key}>" for key, value in one.items()) + "</member>"
            for one in found[start : start + 100]
        )
        more = f"<NextToken>{start + 100}</NextToken>" if len(found) > start + 100 else ""
        name = "DescribeScalingActivities"
        result = f"<{name}Result><Activities>{members}</Activities>{more}</{name}Result>"
        return f"<{name}Response>{result}</{name}Response>".encode()


def _error(headers, status, code):
    error = f"<Error><Code>{code}</Code><Message>simulated</Message></Error>"
    signed_for = headers.get("Authorization", "")
    if "/eks/" in signed_for or "/pricing/" in signed_for:
        return status, f'{{"__type": "{code}", "message": "simulated"}}'.encode()
    if "/ec2/" in signed_for:
        return status, f"<Response><Errors>{error}</Errors></Response>".encode()
    return status, f"<ErrorResponse>{error}</ErrorResponse>".encode()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, data = self.server.proxy.answer(self.command, self.path, self.headers, body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        with contextlib.suppress(ConnectionError):  # The client may have given up, or been killed.
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        """Keeps the tests' output clean."""
