import threading
from contextlib import closing

from autoscaler.actions.status_writer import WRITERS, StatusWriter
from autoscaler.model.batch import DeleteRequest, ObjectStatus, SetStatus
from autoscaler.model.references import Ref
from tests.rig.waiting import wait_for


class SlowToDelete:
    def __init__(self):
        self.methods, self.released = [], threading.Event()

    def request(self, method, *_, **__):
        if method == "DELETE":
            self.released.wait(120)
        self.methods.append(method)


def test_old_requests_that_wait_to_be_deleted_hold_up_no_other_write():
    def subject(name):
        ref = Ref("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "default", name, uid=name)
        return ref, ObjectStatus("1", {}, b"{}")

    client, old = SlowToDelete(), [DeleteRequest(*subject(f"old-{number}")) for number in range(2 * WRITERS)]
    with closing(StatusWriter(client, lambda: None)) as status_writer:
        status_writer.carry_out([*old, SetStatus(*subject("new"), {})], ())
        wait_for(lambda: client.methods == ["PUT"])
        client.released.set()
        wait_for(lambda: client.methods.count("DELETE") == len(old))
