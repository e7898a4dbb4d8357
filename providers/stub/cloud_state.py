"""The simulated cloud's state, and pure functions that change it. Times are arguments, in Unix seconds.

When a machine will boot or fail is fixed at its launch. So the state is written only when a size changes, and any
replica can work out each machine's state from the clock.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Set

from msgspec.structs import replace

from autoscaler.model.groups import Failure, Instance, InstanceState, NodeGroup
from autoscaler.model.value import Value
from autoscaler.provider import Refused
from providers.stub.config import Cloud, GroupSpec
from providers.stub.file_format import MAX_MACHINES
from providers.stub.flavours import FailureMode, Shortage

VERSION = 1


class SimulatedMachine(Value, frozen=True):
    serial: int
    ready_at: float
    """When the machine finishes booting or, if its launch fails, when the failure shows."""
    joins: bool = True
    failure: str = ""
    gone_at: float | None = None
    """When the machine's shutdown ends. None until it is removed."""
    settings: str = ""
    """The group's `launch_settings` at the launch. Empty if they are unknown."""
    interruption: tuple[float, float] | None = None
    """When the machine gets an interruption notice, and when the cloud takes it back."""

    def exists(self, now: float) -> bool:
        is_taken_back = self.interruption is not None and self.interruption[1] <= now
        return not is_taken_back and (self.gone_at is None or now < self.gone_at)

    def has_notice(self, now: float) -> bool:
        return self.interruption is not None and self.interruption[0] <= now


class GroupRecord(Value, frozen=True):
    """One group's target and machines."""

    target: int
    machines: tuple[SimulatedMachine, ...] = ()
    launched: int = 0
    failure: str = ""
    """The error code for the part of the target that has no machines."""
    failed_at: float = 0.0

    @property
    def counted(self) -> list[SimulatedMachine]:
        return [machine for machine in self.machines if machine.gone_at is None]


class CloudState(Value, frozen=True):
    version: int
    serial: int = 0
    holdings: Mapping[str, GroupRecord] = {}

    def record(self, spec: GroupSpec) -> GroupRecord:
        return self.holdings.get(spec.name) or GroupRecord(spec.group.target)

    def with_record(self, spec: GroupSpec, record: GroupRecord) -> "CloudState":
        return replace(self, holdings={**self.holdings, spec.name: record})


def provider_id(cloud: Cloud, spec: GroupSpec, machine: SimulatedMachine) -> str:
    return cloud.flavour.provider_id.format(name=spec.name, zone=spec.zone, serial=machine.serial)


def view(cloud: Cloud, state: CloudState, spec: GroupSpec, now: float) -> NodeGroup:
    record = state.record(spec)
    return replace(
        spec.group,
        target=record.target,
        instances=tuple(
            _instance(provider_id(cloud, spec, machine), spec, machine, now) for machine in record.machines
        ),
        launch_failure=_failure(record.failure) if record.failure and now >= record.failed_at else None,
    )


def resize(cloud: Cloud, state: CloudState, spec: GroupSpec, target: int, now: float) -> CloudState:
    record = state.record(spec)
    more = target - record.target
    if more > 0:
        listed = sum(max(held.target, len(held.machines)) for held in map(state.record, cloud.specs.values()))
        if listed + more > MAX_MACHINES:
            raise Refused(f"the simulated cloud holds at most {MAX_MACHINES} machines")
        shortage = cloud.flavour.over_quota
        if shortage.mode is FailureMode.REJECTION and not _within_quota(cloud, _usage(cloud, state), spec, more):
            raise Refused(f"{spec.name}: {more} more would exceed the simulated quota", shortage.code)
        record = replace(record, failure="")
    return reconcile(cloud, state.with_record(spec, replace(record, target=target)), now)


def end(cloud: Cloud, state: CloudState, spec: GroupSpec, instances: Set[str], now: float) -> CloudState:
    record = state.record(spec)
    ending = {machine.serial for machine in record.counted if provider_id(cloud, spec, machine) in instances}
    machines = tuple(
        replace(machine, gone_at=now + cloud.delays.shutdown, joins=machine.joins and machine.ready_at <= now)
        if machine.serial in ending
        else machine
        for machine in record.machines
    )
    ended = replace(record, target=record.target - len(ending), machines=machines)
    return reconcile(cloud, state.with_record(spec, ended), now)


def reconcile(cloud: Cloud, state: CloudState, now: float) -> CloudState:
    """Drops machines that are gone and groups that left the file, and launches what the targets lack."""
    holdings = {}
    for spec in cloud.specs.values():
        record = state.record(spec)
        left = tuple(machine for machine in record.machines if machine.exists(now))
        holdings[spec.name] = replace(record, machines=left)
    state = replace(state, holdings=holdings)
    usage = _usage(cloud, state)
    for spec in cloud.specs.values():
        state = _launch(cloud, state, spec, usage, now)
    return state


def joined(cloud: Cloud, state: CloudState, now: float) -> Iterator[tuple[GroupSpec, SimulatedMachine]]:
    """The machines that should have a Node."""
    for spec in cloud.specs.values():
        for machine in state.record(spec).machines:
            if machine.joins and machine.ready_at <= now and machine.exists(now):
                yield spec, machine


def next_event(state: CloudState, now: float) -> float:
    """The next time that a machine boots, fails, is interrupted or finishes shutting down."""
    moments = [record.failed_at for record in state.holdings.values()]
    for record in state.holdings.values():
        for machine in record.machines:
            moments += (machine.ready_at, machine.gone_at or 0, *(machine.interruption or ()))
    return min((moment for moment in moments if moment > now), default=float("inf"))


def _launch(cloud: Cloud, state: CloudState, spec: GroupSpec, usage: Counter[str], now: float) -> CloudState:
    record = state.record(spec)
    machines, serial, launched, gap = list(record.machines), state.serial, record.launched, ""
    alive = sum(not machine.failure for machine in machines)
    for _ in range(record.target - len(record.counted)):
        shortage = _shortage(cloud, spec, alive, usage)
        if shortage and shortage.mode is not FailureMode.FAILED_INSTANCE:
            gap = shortage.code
            break
        serial += 1
        if shortage:
            machines.append(SimulatedMachine(serial, now + cloud.delays.failure, joins=False, failure=shortage.code))
            continue
        alive, launched = alive + 1, launched + 1
        usage.update(spec.template.capacity)
        boot = spec.slow_boot_delay if _is_every(launched, spec.slow_every) else spec.boot_delay
        notice_at = now + boot + spec.interrupt_after
        is_interrupted = _is_every(launched, spec.interrupt_every)
        machine = SimulatedMachine(
            serial,
            ready_at=now + boot,
            joins=not _is_every(launched, spec.never_join_every),
            settings=spec.launch_settings,
            interruption=(notice_at, notice_at + spec.notice_period) if is_interrupted else None,
        )
        machines.append(machine)
    failed_at = record.failed_at if record.failure else now + cloud.delays.failure
    record = GroupRecord(record.target, tuple(machines), launched, gap, failed_at if gap else 0.0)
    return replace(state, serial=serial).with_record(spec, record)


def _is_every(count: int, every: int) -> bool:
    return every > 0 and count % every == 0


def _shortage(cloud: Cloud, spec: GroupSpec, alive: int, usage: Counter[str]) -> Shortage | None:
    if spec.stock is not None and alive >= spec.stock:
        return cloud.flavour.stock_out
    return None if _within_quota(cloud, usage, spec, 1) else cloud.flavour.over_quota


def _usage(cloud: Cloud, state: CloudState) -> Counter[str]:
    usage: Counter[str] = Counter()
    for spec in cloud.specs.values():
        alive = sum(not machine.failure for machine in state.record(spec).machines)
        usage.update({name: amount * alive for name, amount in spec.template.capacity.items()})
    return usage


def _within_quota(cloud: Cloud, usage: Counter[str], spec: GroupSpec, more: int) -> bool:
    capacity = spec.template.capacity
    return all(usage[name] + more * capacity[name] <= most for name, most in cloud.quota.items() if capacity.get(name))


def _instance(name: str, spec: GroupSpec, machine: SimulatedMachine, now: float) -> Instance:
    if machine.gone_at is not None:
        return Instance(name, InstanceState.DELETING, name)
    if now < machine.ready_at:
        return Instance(name, InstanceState.CREATING, name)
    if machine.failure:
        return Instance(name, InstanceState.FAILED, name, failure=_failure(machine.failure))
    has_drifted = machine.settings not in ("", spec.launch_settings)
    drift = "it was launched from another image or template than its group now has" if has_drifted else ""
    return Instance(name, InstanceState.RUNNING, name, drift=drift)


def _failure(code: str) -> Failure:
    return Failure(code, "the simulated cloud cannot supply this machine")
