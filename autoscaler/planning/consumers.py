"""Which pending pods wait for a ProvisioningRequest, instead of adding nodes themselves."""

from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, Why
from autoscaler.planning.scene import Scene

REQUEST_LAG = 10.0
"""Requests come by another watch than pods, and `kubectl apply` may even create a request after its pods."""


def waits_for_request(scene: Scene, pod: Pod) -> Reason | None:
    """None once the request has done its work. From then on, a pod that names it is an ordinary pod.

    Kueue makes one request for each admission, and puts its name on every pod that the Job ever creates. A retry may
    come long after the booking has expired, or after the request has been deleted.
    """
    name = pod.traits.provisioning_request
    request = scene.cluster.batch.requests.get(f"{pod.namespace}/{name}")
    if request:
        served = request.status.holds("Provisioned") and request.ended_at is not None
        return None if served else Reason(Why.CONSUMES_REQUEST, name)
    if "ProvisioningRequest" in scene.snapshot.lagging:
        return Reason(Why.CONSUMES_REQUEST, name)
    until = pod.created + REQUEST_LAG
    return Reason(Why.CONSUMES_REQUEST, name, until=until) if scene.now < until else None
