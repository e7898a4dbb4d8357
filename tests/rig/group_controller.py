"""What Cluster API's controllers do for one group: spread replicas over MachineSets, and make and delete Machines."""

import itertools
import time

from tests.rig.builders import owner_reference
from tests.rig.crds import CAPI, TEMPLATE_KIND
from tests.rig.groups import DELETE_MARK, PAUSED, REVISION, scalable_object, scalable_spec, template_status
from tests.rig.machines import SimulatedMachine, victim_order

_HOOKS = (f"pre-drain.delete.hook.machine.{CAPI}/", f"pre-terminate.delete.hook.machine.{CAPI}/")
_DRAIN_AGAIN_AFTER = 0.5


class GroupController:
    """One group's controllers. `later(task, delay)` schedules a task; tasks run one at a time."""

    def __init__(self, group, version, workload, management, later):
        self.group = group
        self._version = version
        self._workload = workload
        self._admin = management
        self._later = later
        self._machines = {}
        self._serial = itertools.count()
        self._end_at = {}
        self._reading = {}
        self._surge = 0
        self._settling = True

    def create(self):
        """Returns the scalable object, once the nodes that the group starts with are ready."""
        group = self.group
        meta = {"name": group.name, "namespace": group.namespace}
        self._admin.create({"kind": TEMPLATE_KIND, "metadata": meta, "spec": {"template": {"spec": {}}}})
        if group.capacity_from == "template":
            self._patch(TEMPLATE_KIND, group.name, {"status": template_status(group)}, "status")
        scalable = self._admin.create(scalable_object(group, self._version))
        if group.kind == "MachineDeployment":
            self._add_set(scalable, group.size)
        self.reconcile()
        self._settling = False
        return scalable

    def begin_rollout(self, surge):
        self._add_set(self._scalable(), surge)
        self._surge += surge
        self.reconcile()

    def finish_rollout(self):
        for old in self._sets()[:-1]:
            self._patch("MachineSet", old["metadata"]["name"], {"spec": {"replicas": 0}})
        self._surge = 0
        self.reconcile()

    def machines(self):
        return self._admin.items("Machine", self.group.namespace, labels=self.group.selector)

    def reconcile(self):
        scalable = self._scalable()
        if not self._settling and self._paused(scalable):
            return
        scalable = self._as_read(scalable)
        if self.group.kind == "MachinePool" and not self.group.pool_machines:
            self._size_bare_pool(scalable["spec"]["replicas"])
        else:
            self._size_owners(scalable)
        if self.group.kind == "MachinePool":
            ids = [machine.provider_id for machine in self._machines.values() if machine.launched]
            if ids != scalable["spec"].get("providerIDList", []):
                self._patch("MachinePool", self.group.name, {"spec": {"providerIDList": ids}})
        self._report(scalable, self._machines.values())

    def _scalable(self):
        return self._admin.get(self.group.kind, self.group.name, self.group.namespace)

    def _as_read(self, obj):
        """The version of an object that its controller acts on now. A slow one finishes with the version that it has
        read, and only then reads the latest."""
        if not self.group.controller_seconds:
            return obj
        uid, now = obj["metadata"]["uid"], time.monotonic()
        current, upcoming, due = self._reading.get(uid, (obj, None, 0))
        if upcoming and now >= due:
            current, upcoming = upcoming, None
        if not upcoming and obj["metadata"]["generation"] > current["metadata"]["generation"]:
            upcoming, due = obj, now + self.group.controller_seconds
        if upcoming:
            self._later(self.reconcile, due - now)
        self._reading[uid] = current, upcoming, due
        return current | {"status": obj.get("status", {})}

    def _paused(self, scalable):
        cluster = self._admin.find("Cluster", self.group.cluster, self.group.namespace)
        return PAUSED in scalable["metadata"].get("annotations", {}) or (cluster and cluster["spec"].get("paused"))

    def _sets(self):
        found = self._admin.items("MachineSet", self.group.namespace, labels=self.group.selector)
        return sorted(found, key=lambda each: int(each["metadata"].get("annotations", {}).get(REVISION, 0)))

    def _add_set(self, deployment, replicas):
        group, revision = self.group, str(len(self._sets()) + 1)
        labels = group.member_labels | {"machine-template-hash": revision}
        meta = {
            "name": f"{group.name}-set{revision}",
            "namespace": group.namespace,
            "labels": labels,
            "annotations": {REVISION: revision},
            "ownerReferences": [owner_reference(deployment)],
        }
        spec = scalable_spec(group, self._version, "MachineSet", labels, replicas)
        self._admin.create({"kind": "MachineSet", "metadata": meta, "spec": spec})
        self._patch(group.kind, group.name, {"metadata": {"annotations": {REVISION: revision}}})

    def _spread(self, replicas):
        """The newest set grows, and the oldest shrinks first. Delete marks play no part in that."""
        sets = self._sets()
        excess = sum(each["spec"]["replicas"] for each in sets) - replicas - self._surge
        for each in sets if excess > 0 else sets[-1:]:
            if cut := min(excess, each["spec"]["replicas"]):
                excess -= cut
                change = {"spec": {"replicas": each["spec"]["replicas"] - cut}}
                each.update(self._patch("MachineSet", each["metadata"]["name"], change))
        return [self._as_read(each) for each in sets]

    def _size_owners(self, scalable):
        owners = self._spread(scalable["spec"]["replicas"]) if self.group.kind == "MachineDeployment" else [scalable]
        found = [each for each in self.machines() if each["metadata"]["name"] in self._machines]
        for name in self._machines.keys() - {each["metadata"]["name"] for each in found}:
            self._machines.pop(name).ending = True
        for owner in owners:
            owned = [m for m in found if m["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]]
            # Machines that are being deleted count, so one that is replaced waits for them to go.
            excess = len(owned) - owner["spec"]["replicas"]
            members = [self._machines[each["metadata"]["name"]] for each in owned]
            members += [self._add_machine(owner) for _ in range(-excess)]
            for victim in victim_order(owned, self.group.delete_order, self.group.before_1_9)[: max(0, excess)]:
                self._delete(victim)
            if owner is not scalable:
                self._report(owner, members)
        for each in found:
            if "deletionTimestamp" in each["metadata"]:
                self._advance_deletion(each["metadata"])

    def _size_bare_pool(self, replicas):
        """With no Machine to mark, the cloud picks: here, the oldest."""
        while len(self._machines) < replicas:
            self._add_machine(None)
        for machine in list(self._machines.values())[: len(self._machines) - replicas]:
            self._record_victim(machine, marked=False)
            machine.end()
            del self._machines[machine.name]

    def _add_machine(self, owner):
        name = f"{self.group.name}-{next(self._serial):03}"
        if (self.group.namespace, self.group.cluster) != ("default", "workload"):
            name = f"{self.group.namespace}-{self.group.cluster}-{name}"
        machine = SimulatedMachine(name, self.group, self._version, self._workload, self._admin)
        self._machines[name] = machine
        if self._settling:
            if owner:
                machine.create_object(owner)
            machine.launch()
            machine.join(warm=True)
            machine.name_node()
            return machine
        stocked, joins = not self.group.out_of_stock, not self.group.never_joins
        self._later(lambda: self._boot(machine, stocked, joins), self.group.boot_seconds)
        if owner:
            machine.create_object(owner)
            machine.report_provisioning()
            if self.group.node_startup_timeout:
                self._later(lambda: self._check_health(machine), self.group.node_startup_timeout)
        return machine

    def _check_health(self, machine):
        if not (machine.joined or machine.ending):
            machine.fail_health_check()
            self._admin.delete("Machine", machine.name, self.group.namespace)

    def _name_node(self, machine):
        machine.name_node()
        self._later(self.reconcile, 0)

    def _boot(self, machine, stocked, joins):
        group = self.group
        if machine.ending:
            return
        if not stocked:
            machine.fail()
            return
        machine.launch()
        if joins:
            machine.join(warm=False)
            self._later(lambda: self._name_node(machine), group.naming_seconds)
            if group.unready_seconds:
                self._later(machine.report_ready, group.unready_seconds)
            if taint := group.startup_taint:
                self._later(lambda: machine.lift_startup_taint(taint["key"]), group.startup_seconds)
            if group.gpu_seconds:
                self._later(machine.report_gpus, group.gpu_seconds)
        self._later(self.reconcile, 0)

    def _delete(self, victim):
        meta = victim["metadata"]
        if "deletionTimestamp" not in meta:
            self._record_victim(self._machines[meta["name"]], marked=DELETE_MARK in meta.get("annotations", {}))
            self._admin.delete("Machine", meta["name"], meta["namespace"])

    def _record_victim(self, machine, marked):
        if not machine.ending:
            machine.ending = True
            self.group.victims.append(machine.name)
            if machine.joined and not marked:
                self.group.unmarked_victims.append(machine.name)

    def _advance_deletion(self, meta):
        machine = self._machines[meta["name"]]
        machine.ending = True
        if machine.name not in self._end_at:
            machine.report_deleting()
            self._end_at[machine.name] = time.monotonic() + self.group.delete_seconds
        if (remaining := self._end_at[machine.name] - time.monotonic()) > 0:
            self._later(self.reconcile, remaining)
        elif self.group.drains and not machine.drain():
            self._later(self.reconcile, _DRAIN_AGAIN_AFTER)
        elif not any(key.startswith(_HOOKS) for key in meta.get("annotations", {})):
            machine.end()

    def _report(self, obj, machines):
        ready = sum(machine.joined and not machine.ending for machine in machines)
        status = {"replicas": len(machines), "readyReplicas": ready, "availableReplicas": ready}
        status["observedGeneration"] = obj["metadata"]["generation"]
        if not status.items() <= obj.get("status", {}).items():
            self._patch(obj["kind"], obj["metadata"]["name"], {"status": status}, "status")

    def _patch(self, kind, name, change, subresource=""):
        return self._admin.patch(kind, name, change, self.group.namespace, subresource)
