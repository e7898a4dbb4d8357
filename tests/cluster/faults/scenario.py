"""One seeded run: the tide comes and goes while mishaps strike, and afterwards all has to be as if none had.

The seed fixes the sizes, and the order, strength and spacing of the mishaps. It cannot fix how threads interleave.
"""

import contextlib
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random

import urllib3

from api.sandbox.admin import AdminError
from tests.cluster.faults import rolls, workload
from tests.cluster.faults.mishaps import Mishaps
from tests.cluster.faults.notice_and_peak import NoticeAndPeak
from tests.cluster.faults.proxy import FaultyProxy
from tests.cluster.faults.rolls import Rolls
from tests.cluster.faults.workload import EVICTION_WINDOW, EVICTIONS, Workload
from tests.rig import overshoot, wait_for

QPS, BURST = 20, 10
FLAGS = (
    f"--kube-api-qps={QPS}",
    f"--kube-api-burst={BURST}",
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=500ms",
    *workload.FLAGS,
    *rolls.FLAGS,
)
EVERY_FAULT = {"429", "5xx", "slow", "lost reply", "cut watch", "dead watch", "410", "restart", "clock step", "SIGKILL"}
EVERY_FAULT |= {"Kueue gone", "MachinePools gone"}
PATIENCE = 200
"""Seconds for reaching the right size. A dead watch, a kind that is back and a write in doubt take a minute each."""
FULL_QUOTA = "79"
"""Twenty nodes of four cores, less the DaemonSet."""


@dataclass(frozen=True)
class Length:
    cycles: int
    longest_mishap: float
    calm: float
    """Seconds between the mishaps of a lane, in all and on average."""
    kills: int
    waits_out: bool
    """Whether there is time for what takes the service a minute or so to get over."""


class Run:
    def __init__(self, cluster, folder, seed, length):
        self._seed, self._length, self._random = seed, length, Random(seed)
        self.began, self.cycles = time.monotonic(), 0
        self.proxy = cluster.enter_context(FaultyProxy(cluster.kubeconfig, seed))
        # An eviction in doubt is charged for 40 seconds.
        self.proxy.spared = () if length.waits_out else ("eviction",)
        self.workload = Workload(cluster, self._random)
        self._notice_and_peak = NoticeAndPeak(cluster)
        self._rolls = Rolls(cluster)
        env = self._rolls.install_plugin(folder)
        self._mishaps = Mishaps(cluster, self.proxy, folder, FLAGS, env, length.longest_mishap, self._note)
        cluster.callback(self._write_down, folder / "requests.log")

    def play(self):
        self._mishaps.service.wait_until_ready()
        self._notice_and_peak.send_notice()
        self._rolls.request()
        with ThreadPoolExecutor() as threads:
            lanes = [threads.submit(self._strike, number, lane) for number, lane in enumerate(self._lanes())]
            while self.cycles < self._length.cycles or not all(lane.done() for lane in lanes):
                self._cycle(may_interrupt=self._length.waits_out)
        for lane in lanes:
            lane.result()
        if not self._length.waits_out:
            self._mishaps.sigkill(self._random)
        self._settle(self._notice_and_peak.unsettled)
        self._settle(self._rolls.unfinished)
        self._settle(self._rolls.end)
        self._settle(self._rolls.unsettled)
        self._settle(lambda: self.workload.unsettled() or self.workload.leftovers() or self._wrong_quota())
        self._check()

    def _lanes(self):
        """The mishaps of a lane follow one another, and the lanes run side by side."""
        does = self._mishaps
        requests = [does.storm_of_429, does.storm_of_5xx, does.slow_replies, does.lost_replies]
        watches = [does.cut_watches, does.expired_watches, does.dead_watches, does.lost_replies]
        kinds = [does.kueue_comes_and_goes, does.machine_pools_come_and_go]
        machines = [does.api_server_restart, *[does.sigkill, does.clock_step] * self._length.kills]
        for lane in (requests, watches, kinds, machines):
            self._random.shuffle(lane)
        if self._length.waits_out and self._seed % 5 == 0:
            machines.append(does.watches_dead_for_good if self._seed % 2 else does.blind_after_a_purchase)
        return requests, watches, kinds, machines

    def _strike(self, number, lane):
        random = Random(f"{self._seed}/{number}")
        for mishap in lane:
            time.sleep(random.uniform(0, 2 * self._length.calm / len(lane)))
            self._note(f"{mishap.__name__} begins")
            mishap(random)
            self._note(f"{mishap.__name__} is over")

    def _cycle(self, may_interrupt):
        """The MachinePool is not waited for, since its kind may be away. So it often meets a tide in mid-change."""

        def amiss():
            return {name: what for name, what in self.workload.unsettled().items() if name != "pool"}

        self._turn(high=True)
        self._settle(amiss)
        if may_interrupt and self._random.random() < 0.3:
            self._turn(high=False)
            time.sleep(self._random.uniform(1, 5))
            self._turn(high=True)
            self._settle(amiss)
        self._turn(high=False)
        self._settle(amiss)
        self.cycles += 1

    def _turn(self, high):
        self._settle(lambda: self.workload.turn(high))
        self._note(f"replicas: { {one.group.name: one.replicas for one in self.workload.tenants} }")

    def _settle(self, amiss):
        deadline = time.monotonic() + PATIENCE
        while True:
            self._probe()
            try:
                if not (found := amiss()):
                    return
            except AdminError as error:
                found = error
            assert time.monotonic() < deadline, f"after {PATIENCE} s: {found}"
            time.sleep(1)

    def _probe(self):
        """None of the mishaps is a reason for the kubelet to restart the service."""
        with self._mishaps.alive, contextlib.suppress(urllib3.exceptions.HTTPError):
            assert self._mishaps.service.running
            health = self._mishaps.service.get("/health-check")
            assert health.status == 200, health.data

    def _wrong_quota(self):
        return (quota := self._mishaps.quota()) != FULL_QUOTA and f"the quota is {quota}"

    def _check(self):
        self.workload.check_unharmed()
        self._notice_and_peak.check_unharmed()
        self._rolls.check_unharmed()
        lives, evictions = defaultdict(list), defaultdict(dict)
        for one in self.proxy.passages:
            lives[one.sender].append(one)
            if one.write == "eviction" and one.status == 201:
                pod = one.path.split("/")[-2]
                evictions[pod.partition("-")[0]].setdefault(pod, one)
        assert all(overshoot(requests, QPS, BURST) == 0 for requests in lives.values()), "the request limit"
        evictions.pop("agent", None)
        for app, pods in evictions.items():
            _check_eviction_limit(app, sorted(pods.values(), key=lambda one: one.applied_between))
        wait_for(self._mishaps.service.ready)
        assert "Traceback" not in self._mishaps.service.log
        assert set(self.proxy.met) >= EVERY_FAULT
        self.evicted = sum(map(len, evictions.values()))

    def _note(self, text):
        print(f"{datetime.now(UTC):%H:%M:%S} {text}")

    def _write_down(self, path):
        with path.open("w") as log:
            for one in self.proxy.passages:
                at = datetime.fromtimestamp(one.at, UTC).time()
                print(at, one.sender, one.method, one.path, one.status, one.harm, file=log)
        self._note(f"each request is in {path}; targets: { {one.name: one.history for one in self.workload.groups} }")


def _check_eviction_limit(app, evictions):
    for first, last in zip(evictions, evictions[EVICTIONS:], strict=False):
        # A life that began with a wrong clock has the time from a Date header, which counts whole seconds.
        leeway = 0 if first.sender == last.sender else 1
        span = last.applied_between[1] - first.applied_between[0]
        assert span >= EVICTION_WINDOW - leeway, f"{EVICTIONS + 1} pods of {app} were evicted in {span:.1f} s"
