"""Lists and resizes groups over gRPC. The protocol's resizes are relative, so each is recorded to make retries safe."""

import time
from collections.abc import Iterator, Mapping, Set
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from msgspec.structs import replace

from autoscaler.client.limiter import Priority
from autoscaler.model.groups import Instance, InstanceState, NodeGroup, Pause
from autoscaler.model.health import Problem
from autoscaler.polling import IDLE, Listing, PollingProvider, busy_pace, in_motion
from autoscaler.provider import ProviderContext, ProviderError, Refused, Unavailable
from autoscaler.state.doubts import Doubts, NoVerdict
from providers.externalgrpc import externalgrpc_pb2 as wire
from providers.externalgrpc.client import GrpcClient, Unimplemented
from providers.externalgrpc.config import GrpcConfig
from providers.externalgrpc.group_details import GroupDetails, read_details
from providers.externalgrpc.messages import default_options, instance_of
from providers.externalgrpc.node_references import NodeDirectory

WRITE_HOLD_TIMEOUTS = 12
"""A write that got no definite answer is assumed to run on the server for this many times `grpc_timeout`."""
ID_REUSED_AFTER = 3600.0
"""Seconds after which a deleted id that is still listed, and fits within the target, counts as a new machine."""
_MAX_UNANSWERED_GROUPS = 3
"""When this many groups in a row get no answer, the server counts as down and the listing fails."""


class GrpcProvider(PollingProvider):
    def __init__(self, config: GrpcConfig, context: ProviderContext) -> None:
        super().__init__("externalgrpc", context.changed, busy=busy_pace(context.settings.scan_interval))
        self.doubts = Doubts()
        self._config = config
        self._client = GrpcClient(config, context.limiter)
        self._nodes = NodeDirectory(context.workload)
        self._defaults = default_options(context.settings)
        self._gpu_label: str | None = None
        self._details: dict[str, GroupDetails] = {}
        self._last: dict[str, NodeGroup] = {}
        self._to_reread: set[str] = set()
        self._all_read_at = -IDLE

    def list_groups(self) -> Listing:
        began = time.monotonic()
        listed = self._listed(Priority.REFRESH)
        if self._gpu_label is None:
            self._gpu_label = self._read_gpu_label()
        # Reading a group takes two calls, so a listing that comes early reads only the groups that are changing.
        changing = self._to_reread | {name for name, group in self._last.items() if in_motion(group)}
        self._to_reread -= changing
        doubts = {name: doubt for name, doubt in self.doubts.current().items() if name in listed}
        changing |= doubts.keys()
        if any(doubt.is_open or doubt.lost for doubt in doubts.values()):
            self.refresh_within(self._busy)
        read_all = not changing or began - self._all_read_at >= IDLE
        # A group that could not be read is paused, and so is tried again.
        unchanged = {name for name, group in self._last.items() if not (read_all or name in changing or group.pause)}
        try:
            listing = self._read_all(listed, unchanged)
        except ProviderError:
            self._to_reread |= changing
            raise
        self._last = {group.id: group for group in listing.groups}
        self._details = {name: self._details[name] for name in self._last}
        if read_all:
            self._all_read_at = began
        else:
            self.refresh_within(self._all_read_at + IDLE - time.monotonic())
        return listing

    def read_group(self, group: NodeGroup) -> NodeGroup | None:
        self._to_reread.add(group.id)
        bounds = self._listed(Priority.SCALE_UP).get(group.id)
        return self._complete(self._read(bounds, Priority.SCALE_UP), bounds) if bounds else None

    def raise_target(self, group: NodeGroup, target: int) -> None:
        self._resize("NodeGroupIncreaseSize", group, target, Priority.SCALE_UP)

    def lower_target(self, group: NodeGroup, target: int) -> None:
        self._resize("NodeGroupDecreaseTargetSize", group, target, Priority.ACTION)

    def end_instances(self, group: NodeGroup, instances: Set[str]) -> None:
        nodes = self._nodes.references([one for one in group.instances if one.id in instances])
        request = wire.DeleteNodesRequest(id=group.id, nodes=nodes)
        target = group.target - len(instances)
        # The refusal is checked while the write is on record, so a deletion that failed halfway stays recorded.
        with self._recorded(group, target, instances), self._checking_refusal(group, Priority.ACTION):
            self._client.call("NodeGroupDeleteNodes", request, wire.Empty, Priority.ACTION, write=True)

    def close(self) -> None:
        # Cleanup is not called: it is the server's signal to shut down, and other replicas still need the server.
        super().close()
        self._client.close()

    def _resize(self, method: str, group: NodeGroup, target: int, priority: Priority) -> None:
        request = wire.ResizeRequest(id=group.id, delta=target - group.target)
        with self._checking_refusal(group, priority), self._recorded(group, target):
            self._client.call(method, request, wire.Empty, priority, write=True)

    def _recorded(
        self, group: NodeGroup, target: int, deleting: Set[str] = frozenset()
    ) -> AbstractContextManager[None]:
        # An unchanged target does not prove that a call failed, since a server may go on past the call's deadline.
        return self.doubts.resizing(
            group.id, group.target, target, WRITE_HOLD_TIMEOUTS * self._config.timeout, deleting
        )

    @contextmanager
    def _checking_refusal(self, group: NodeGroup, priority: Priority) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            # A server can also report an error after making all or part of the change, so check the target.
            try:
                self._refresh(priority)
                changed = self._read_target(group.id, priority) != group.target
            except ProviderError as error:
                raise NoVerdict(f"{group.id} cannot be read ({error}) after the server said: {refusal}") from error
            if changed:
                raise NoVerdict(f"{group.id} changed although the server said: {refusal}") from refusal
            raise
        finally:
            self._to_reread.add(group.id)

    def _refresh(self, priority: Priority) -> None:
        """Lets the server renew the cache from which it answers the other calls."""
        self._client.call("Refresh", wire.Empty(), wire.Empty, priority)

    def _listed(self, priority: Priority) -> dict[str, wire.Group]:
        self._refresh(priority)
        reply = self._client.call("NodeGroups", wire.Empty(), wire.NodeGroupsResponse, priority)
        return {group.id: group for group in reply.groups}

    def _read_all(self, listed: Mapping[str, wire.Group], unchanged: Set[str]) -> Listing:
        groups: list[NodeGroup] = []
        problems = []
        if not self._config.cert and (self._config.key or self._config.cacert):
            message = "the connection is not encrypted, because --cloud-config has no cert"
            problems.append(Problem("externalgrpc", message))
        failed = silent = 0
        for name, bounds in listed.items():
            try:
                group = self._last[name] if name in unchanged else self._read(bounds, Priority.REFRESH)
                details = self._details.get(name)
                if not details or details.expired:
                    details = self._details[name] = read_details(self._client, name, self._defaults, details)
                groups.append(self._complete(group, bounds))
                problems += (Problem(name, message) for message in details.problems)
                silent = 0
            except ProviderError as error:
                failed += 1
                if isinstance(error, Unavailable):
                    silent += 1
                if silent >= _MAX_UNANSWERED_GROUPS or failed == len(listed):
                    raise
                problems.append(Problem(name, f"it is left alone until it can be read: {error}"))
                if name in self._last:
                    groups.append(replace(self._last[name], pause=Pause.ALL))
        return Listing(groups, problems)

    def _read_gpu_label(self) -> str | None:
        """The label that names a node's GPU type. None if the call failed, so that the next listing asks again."""
        try:
            return self._client.call("GPULabel", wire.Empty(), wire.GPULabelResponse, Priority.REFRESH).label
        except Unimplemented:
            return ""
        except ProviderError:
            return None

    def _read_target(self, name: str, priority: Priority) -> int:
        request = wire.GroupRequest(id=name)
        call = partial(self._client.call, "NodeGroupTargetSize", request, wire.TargetSizeResponse, priority)
        return self.doubts.read(name, lambda: call().target_size)

    def _read(self, bounds: wire.Group, priority: Priority) -> NodeGroup:
        name, target = bounds.id, self._read_target(bounds.id, priority)
        if not name or target < 0 or not 0 <= bounds.min_size <= bounds.max_size:
            raise Refused(f"{name!r} has a target of {target} and bounds of {bounds.min_size}:{bounds.max_size}")
        # Fetch the deleted ids before the instances: a listing says nothing about a deletion that came after it.
        deleted = self.doubts.deleted(name, target)
        reply = self._client.call("NodeGroupNodes", wire.GroupRequest(id=name), wire.NodesResponse, priority)
        instances = {message.id: instance_of(message) for message in reply.instances if message.id}
        going = _still_listed(deleted, instances, target)
        self.doubts.forget(name, deleted.keys() - going)
        instances |= {key: replace(instances[key], state=InstanceState.DELETING, failure=None) for key in going}
        ordered = tuple(instances[key] for key in sorted(instances))
        return NodeGroup(name, bounds.min_size, bounds.max_size, target, ordered)

    def _complete(self, group: NodeGroup, bounds: wire.Group) -> NodeGroup:
        details = self._details.get(group.id) or GroupDetails()
        return replace(
            group,
            min=bounds.min_size,
            max=bounds.max_size,
            template=details.template,
            price=details.price,
            options=details.options,
            lifecycle=details.lifecycle,
            pause=details.pause,
            removal_hold=details.removal_hold,
            gpu_label=self._gpu_label or "",
        )


def _still_listed(deleted: Mapping[str, float | None], instances: Mapping[str, Instance], target: int) -> set[str]:
    """The deleted machines that are still listed. A server without instance states lists them like live ones.

    A server can also reuse an id, as the Cluster Autoscaler's AWS code does for placeholders. An id counts as reused if
    every listed instance fits within the target, and the instance is being created or has stayed listed for long.
    """
    listed = deleted.keys() & instances.keys()
    if sum(one.state is not InstanceState.DELETING for one in instances.values()) > target:
        return listed
    launching = (InstanceState.CREATING, InstanceState.FAILED)
    recent = {key for key, age in deleted.items() if age is not None and age < ID_REUSED_AFTER}
    return {key for key in listed & recent if instances[key].state not in launching}
