"""The workloads of the cases about cost, and their prices. A seed always gives the same ones."""

import math
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass


def price(cores: float, gibibytes: float) -> float:
    """In units of one core. The ratio is close to that of the large clouds' list prices."""
    return cores + 0.134 * gibibytes


@dataclass(frozen=True)
class Workload:
    """Its name, and what each of its pods requests."""

    name: str
    millicores: int
    mebibytes: int


Replicas = dict[Workload, int]


def floor(pods: Replicas) -> float:
    """The price of so many pods of each workload, if machines could be cut to their requests."""
    return sum(count * price(each.millicores / 1000, each.mebibytes / 1024) for each, count in pods.items())


@dataclass(frozen=True)
class Step:
    """What is wanted for some seconds. A job that is not listed has not begun, or has ended."""

    deployments: Replicas
    jobs: Replicas
    rollouts: tuple[Workload, ...] = ()

    @property
    def pods(self) -> Replicas:
        return self.deployments | self.jobs


@dataclass(frozen=True)
class Demand:
    steps: list[Step]
    step_seconds: float
    warm_up_steps: int
    """These are left out of the means, since the cluster starts with no node."""

    def mean(self, figure: Callable[[Replicas], float]) -> float:
        return statistics.fmean(figure(step.pods) for step in self.steps[self.warm_up_steps :])


_MILLICORES = (230, 470, 730, 950, 1450, 2400, 2900)
_MEBIBYTES_PER_MILLICORE = (1, 2, 3, 4, 6, 8)


def _workload(name: str, millicores: int, rng: random.Random) -> Workload:
    return Workload(name, millicores, millicores * rng.choice(_MEBIBYTES_PER_MILLICORE))


def mixed_workloads(seed: int) -> Replicas:
    """Twelve workloads of 5 to 40 pods."""
    rng = random.Random(seed)
    sizes = ((rng.choice(_MILLICORES), rng.randint(5, 40)) for _ in range(12))
    return {_workload(f"service-{index}", cpu, rng): count for index, (cpu, count) in enumerate(sizes)}


def arrival_order(seed: int) -> list[Workload]:
    """The pods of `mixed_workloads`, one entry for each, shuffled."""
    order = [workload for workload, count in mixed_workloads(seed).items() for _ in range(count)]
    random.Random(seed).shuffle(order)
    return order


def busy_hour(seed: int) -> Demand:
    """An hour at six times the speed: 120 steps of 5 seconds. All times below are in steps."""
    rng = random.Random(seed)
    peaks = {}
    for index in range(12):
        service = _workload(f"service-{index}", rng.choice(_MILLICORES), rng)
        peaks[service] = rng.randint(10, 40), rng.uniform(48, 72)
    rollout_steps = {service: rng.randrange(20, 100) for service in rng.sample(list(peaks), 2)}
    runs = {}
    for index in range(8):
        job = _workload(f"job-{index}", rng.choice(_MILLICORES), rng)
        pods, first = rng.randint(5, 25), rng.randrange(12, 96)
        runs[job] = pods, range(first, first + rng.randrange(8, 20))

    def replicas(now: int, most: int, busiest: float) -> int:
        """A bell curve from a quarter of the most, with 5% of noise."""
        share = 0.25 + 0.75 * math.exp(-(((now - busiest) / 24) ** 2))
        return max(2, round(most * share * rng.uniform(0.95, 1.05)))

    steps = [
        Step(
            deployments={service: replicas(now, *peak) for service, peak in peaks.items()},
            jobs={job: pods for job, (pods, span) in runs.items() if now in span},
            rollouts=tuple(service for service, step in rollout_steps.items() if step == now),
        )
        for now in range(120)
    ]
    return Demand(steps, step_seconds=5, warm_up_steps=12)
