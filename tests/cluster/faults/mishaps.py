"""The service behind its proxy, and each thing that can go wrong for it. A mishap returns once it is over."""

import contextlib
import json
import os
import threading
import time
from collections import Counter
from pathlib import Path

from api.sandbox.admin import AdminError
from autoscaler.client.watch import Pace
from tests.batch import KUEUE, flavor, queue, quotas_of
from tests.cluster.faults.proxy import WRITES
from tests.rig import CAPI, CAPI_VERSIONS, crd, rule, wait_for
from tests.rig.crds import capi_crds, update_crds

HOUR = 3600
_HERE = Path(__file__).parent
_KUEUE_CRDS = [crd(KUEUE, kind, "v1beta2", namespaced=False) for kind in ("ClusterQueue", "Cohort", "ResourceFlavor")]
_VITAL_KINDS = ("pods", "nodes", "machines", "machinedeployments", "machinesets", "poddisruptionbudgets")


class Mishaps:
    """Each takes a `random.Random`. `longest` bounds how many seconds one lasts."""

    def __init__(self, cluster, proxy, folder, flags, env, longest, note):
        self._cluster, self._proxy, self._longest, self._note = cluster, proxy, longest, note
        self._kubeconfig, self._offset = folder / "proxied", folder / "clock-offset"
        self._offset.write_text("0")
        self._server_up = threading.Lock()
        self.alive = threading.Lock()
        """Held while the service is being killed and started."""
        self.lives = 0
        path = os.pathsep.join(map(str, (_HERE / "stepped_clock", _HERE.parents[2], env["PYTHONPATH"])))
        env = env | {"PYTHONPATH": path, "CLOCK_OFFSET_FILE": str(self._offset)}
        self.service = cluster.service(f"--kubeconfig={self._kubeconfig}", "--kueue-quota", *flags, env=env)
        cluster.grant(rule(KUEUE, "clusterqueues cohorts resourceflavors", "list watch patch"))
        self._install_kueue()
        self._begin_life()

    def storm_of_429(self, random):
        self._storm("429", random)

    def storm_of_5xx(self, random):
        self._storm("5xx", random)

    def slow_replies(self, random):
        self._storm("slow", random)

    def lost_replies(self, random):
        """They strike the next writes of each kind, whenever those come."""
        self._proxy.replies_to_lose.update(Counter({write: random.randint(1, 3) for write in WRITES}))

    def cut_watches(self, random):
        for watch in self._some_watches(random):
            watch.cut()
            self._proxy.met["cut watch"] += 1

    def expired_watches(self, random):
        for watch in self._some_watches(random):
            self._proxy.expire(watch)

    def dead_watches(self, random):
        watches = self._silence(self._some_watches(random))
        self._last(random, 2)
        for watch in watches:
            watch.cut()

    def watches_dead_for_good(self, random):
        """Only the service can end this one."""
        self._wait_out(self._silence(self._some_watches(random)))

    def blind_after_a_purchase(self, _):
        """The provider reports the new machines, while to the service their Nodes stay away and the pods pending."""
        silenced = []

        def strike(write):
            if write == "scale" and not silenced and self._cluster.unschedulable():
                silenced.extend(self._silence([one for one in self._proxy.watches() if one.kind in ("pods", "nodes")]))

        self._proxy.after_write = strike
        self._wait_out(wait_for(lambda: silenced, 300))

    def api_server_restart(self, _):
        with self._server_up:
            self._cluster.plane.kill_api_server()
            self._cluster.plane.start_api_server()
        self._proxy.met["restart"] += 1

    def kueue_comes_and_goes(self, random):
        admin = self._cluster.admin
        with self._server_up:
            for name in (definition["metadata"]["name"] for definition in _KUEUE_CRDS):
                admin.delete("CustomResourceDefinition", name)
            wait_for(lambda: not any(one["spec"]["group"] == KUEUE for one in admin.items("CustomResourceDefinition")))
        self._last(random, 1.5)
        with self._server_up:
            self._install_kueue()
        self._proxy.met["Kueue gone"] += 1

    def machine_pools_come_and_go(self, random):
        """The kind stops being served. Its objects, and their Machines and Nodes, stay."""

        def serve(version):
            (pools,) = (one for one in capi_crds(version) if one["metadata"]["name"] == f"machinepools.{CAPI}")
            with self._server_up:
                update_crds(self._cluster.admin, pools)

        serve(None)
        self._last(random, 1.5)
        serve(CAPI_VERSIONS[-1])
        self._proxy.met["MachinePools gone"] += 1

    def clock_step(self, random):
        """It stays wrong until the next step, so a later life may begin with it."""
        offset = int(self._offset.read_text())
        offset = random.choice([one for one in (-24 * HOUR, -HOUR, 0, HOUR, 24 * HOUR) if one != offset])
        self._offset.with_suffix(".new").write_text(str(offset))
        self._offset.with_suffix(".new").replace(self._offset)
        self._note(f"the clock is off by {offset // HOUR} h")
        self._proxy.met["clock step"] += 1

    def sigkill(self, random):
        """At the worst moment if one comes soon: when a write has been applied, and the service does not know yet."""
        fatal, struck, dead = random.choice(WRITES[:-1]), threading.Event(), threading.Event()

        def strike(write):
            if write == fatal:
                struck.set()
                dead.wait()

        self._proxy.after_write = strike
        if struck.wait(random.uniform(0, 2 * self._longest)):
            self._note(f"SIGKILL after a write of {fatal}")
            self._proxy.met["SIGKILL after a write"] += 1
        with self.alive:
            ended_by_itself = not self.service.running
            self.service.kill()
            dead.set()
            self._proxy.after_write = lambda _: None
            assert not ended_by_itself
            self._begin_life()
        self._proxy.met["SIGKILL"] += 1

    def quota(self):
        with contextlib.suppress(AdminError):
            return quotas_of(self._cluster.admin.get("ClusterQueue", "team"))["batch"]

    def _begin_life(self):
        """Each has a token of its own, by which the proxy tells their requests apart."""
        self.lives += 1
        config = json.loads(self._cluster.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": self._proxy.url}
        config["users"][0]["user"]["token"] = f"life-{self.lives}"
        self._kubeconfig.write_text(json.dumps(config))
        self.service.start(wait=False)

    def _install_kueue(self):
        self._cluster.install_crd(*_KUEUE_CRDS)
        self._cluster.create(flavor("batch"), queue("team", "100%", "batch"))

    def _storm(self, name, random):
        before = self._proxy.met[name]
        self._proxy.storms[name] = random.choice((0.3, 0.6, 1))
        self._last(random)
        wait_for(lambda: self._proxy.met[name] > before)
        del self._proxy.storms[name]

    def _last(self, random, factor=1):
        time.sleep(random.uniform(0.3, 1) * self._longest * factor)

    def _some_watches(self, random):
        """At least one is of a kind that decisions rest on."""

        def vital():
            return [watch for watch in self._proxy.watches() if watch.kind in _VITAL_KINDS]

        share, first = random.choice((0.2, 0.5, 1)), random.choice(wait_for(vital, 120))
        return {first, *(watch for watch in self._proxy.watches() if random.random() < share)}

    def _wait_out(self, watches):
        for watch in watches:
            assert watch.ended.wait(Pace.silence + 60), f"the dead watch of {watch.kind} was never given up"
        self._proxy.met["dead watch, given up"] += 1

    def _silence(self, watches):
        for watch in watches:
            watch.dead = True
        kinds = sorted({watch.kind for watch in watches} & {*_VITAL_KINDS, "machinepools"})
        self._note(f"dead: {' '.join(kinds)}")
        self._proxy.met["dead watch"] += 1
        return watches
