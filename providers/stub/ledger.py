"""What the simulated cloud holds, and the rules by which it changes. Time is an argument, in Unix seconds.

A machine's whole future is fixed at its launch. So the ledger is written only when a size changes, and any replica
can tell from the clock what state each machine is in.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Set

from msgspec.structs import replace

from autoscaler.model.groups import Failure, Instance, InstanceState, NodeGroup
from autoscaler.model.value import Value
from autoscaler.provider import Refused
from providers.stub.config import Cloud, Pool
from providers.stub.flavours import Shortage, Signal
from providers.stub.schema import MOST_MACHINES

VERSION = 1


class Machine(Value, frozen=True):
    serial: int
    ready_at: float
    """When it has booted or, if it has a failure, when that shows."""
    joins: bool = True
    failure: str = ""
    gone_at: float | None = None
    """Set once it has been told to end."""


class Holding(Value, frozen=True):
    """One group's part of the ledger."""

    target: int
    machines: tuple[Machine, ...] = ()
    launched: int = 0
    failure: str = ""
    """Why the rest of the target has no machines."""
    failed_at: float = 0.0

    @property
    def counted(self) -> list[Machine]:
        return [machine for machine in self.machines if machine.gone_at is None]


class Ledger(Value, frozen=True):
    version: int
    serial: int = 0
    holdings: Mapping[str, Holding] = {}

    def holding(self, pool: Pool) -> Holding:
        return self.holdings.get(pool.name) or Holding(pool.group.target)

    def with_holding(self, pool: Pool, holding: Holding) -> "Ledger":
        return replace(self, holdings={**self.holdings, pool.name: holding})


def provider_id(cloud: Cloud, pool: Pool, machine: Machine) -> str:
    return cloud.flavour.provider_id.format(name=pool.name, zone=pool.zone, serial=machine.serial)


def view(cloud: Cloud, ledger: Ledger, pool: Pool, now: float) -> NodeGroup:
    holding = ledger.holding(pool)
    return replace(
        pool.group,
        target=holding.target,
        instances=tuple(_instance(provider_id(cloud, pool, machine), machine, now) for machine in holding.machines),
        launch_failure=_failure(holding.failure) if holding.failure and now >= holding.failed_at else None,
    )


def resize(cloud: Cloud, ledger: Ledger, pool: Pool, target: int, now: float) -> Ledger:
    holding = ledger.holding(pool)
    more = target - holding.target
    if more > 0:
        listed = sum(max(held.target, len(held.machines)) for held in map(ledger.holding, cloud.pools.values()))
        if listed + more > MOST_MACHINES:
            raise Refused(f"the simulated cloud holds at most {MOST_MACHINES} machines")
        shortage = cloud.flavour.over_quota
        if shortage.signal is Signal.REJECTION and not _within_quota(cloud, _usage(cloud, ledger), pool, more):
            raise Refused(f"{pool.name}: {more} more would exceed the simulated quota", shortage.code)
        holding = replace(holding, failure="")
    return settle(cloud, ledger.with_holding(pool, replace(holding, target=target)), now)


def end(cloud: Cloud, ledger: Ledger, pool: Pool, instances: Set[str], now: float) -> Ledger:
    holding = ledger.holding(pool)
    ending = {machine.serial for machine in holding.counted if provider_id(cloud, pool, machine) in instances}
    machines = tuple(
        replace(machine, gone_at=now + cloud.delays.shutdown, joins=machine.joins and machine.ready_at <= now)
        if machine.serial in ending
        else machine
        for machine in holding.machines
    )
    ended = replace(holding, target=holding.target - len(ending), machines=machines)
    return settle(cloud, ledger.with_holding(pool, ended), now)


def settle(cloud: Cloud, ledger: Ledger, now: float) -> Ledger:
    """Drops machines that are gone and groups that left the file, and launches what the targets lack."""
    holdings = {}
    for pool in cloud.pools.values():
        holding = ledger.holding(pool)
        left = tuple(machine for machine in holding.machines if machine.gone_at is None or machine.gone_at > now)
        holdings[pool.name] = replace(holding, machines=left)
    ledger = replace(ledger, holdings=holdings)
    usage = _usage(cloud, ledger)
    for pool in cloud.pools.values():
        ledger = _launch(cloud, ledger, pool, usage, now)
    return ledger


def joined(cloud: Cloud, ledger: Ledger, now: float) -> Iterator[tuple[Pool, Machine]]:
    """The machines that should have a Node."""
    for pool in cloud.pools.values():
        for machine in ledger.holding(pool).machines:
            if machine.joins and machine.ready_at <= now and (machine.gone_at is None or now < machine.gone_at):
                yield pool, machine


def next_event(ledger: Ledger, now: float) -> float:
    """When a machine next boots, fails or goes."""
    moments = [holding.failed_at for holding in ledger.holdings.values()]
    for holding in ledger.holdings.values():
        moments += (moment for machine in holding.machines for moment in (machine.ready_at, machine.gone_at or 0))
    return min((moment for moment in moments if moment > now), default=float("inf"))


def _launch(cloud: Cloud, ledger: Ledger, pool: Pool, usage: Counter[str], now: float) -> Ledger:
    holding = ledger.holding(pool)
    machines, serial, launched, gap = list(holding.machines), ledger.serial, holding.launched, ""
    alive = sum(not machine.failure for machine in machines)
    for _ in range(holding.target - len(holding.counted)):
        shortage = _shortage(cloud, pool, alive, usage)
        if shortage and shortage.signal is not Signal.FAILED_INSTANCE:
            gap = shortage.code
            break
        serial += 1
        if shortage:
            machines.append(Machine(serial, now + cloud.delays.failure, joins=False, failure=shortage.code))
            continue
        alive, launched = alive + 1, launched + 1
        usage.update(pool.template.capacity)
        boot = pool.slow_boot_delay if _is_every(launched, pool.slow_every) else pool.boot_delay
        machines.append(Machine(serial, now + boot, joins=not _is_every(launched, pool.never_join_every)))
    failed_at = holding.failed_at if holding.failure else now + cloud.delays.failure
    holding = Holding(holding.target, tuple(machines), launched, gap, failed_at if gap else 0.0)
    return replace(ledger, serial=serial).with_holding(pool, holding)


def _is_every(count: int, every: int) -> bool:
    return every > 0 and count % every == 0


def _shortage(cloud: Cloud, pool: Pool, alive: int, usage: Counter[str]) -> Shortage | None:
    if pool.stock is not None and alive >= pool.stock:
        return cloud.flavour.stock_out
    return None if _within_quota(cloud, usage, pool, 1) else cloud.flavour.over_quota


def _usage(cloud: Cloud, ledger: Ledger) -> Counter[str]:
    usage: Counter[str] = Counter()
    for pool in cloud.pools.values():
        alive = sum(not machine.failure for machine in ledger.holding(pool).machines)
        usage.update({name: amount * alive for name, amount in pool.template.capacity.items()})
    return usage


def _within_quota(cloud: Cloud, usage: Counter[str], pool: Pool, more: int) -> bool:
    capacity = pool.template.capacity
    return all(usage[name] + more * capacity[name] <= most for name, most in cloud.quota.items() if capacity.get(name))


def _instance(name: str, machine: Machine, now: float) -> Instance:
    if machine.gone_at is not None:
        return Instance(name, InstanceState.DELETING, name)
    if now < machine.ready_at:
        return Instance(name, InstanceState.CREATING, name)
    if machine.failure:
        return Instance(name, InstanceState.FAILED, name, failure=_failure(machine.failure))
    return Instance(name, InstanceState.RUNNING, name)


def _failure(code: str) -> Failure:
    return Failure(code, "the simulated cloud cannot supply this machine")
