"""A simulated Cluster API: it watches objects in the management cluster and keeps Nodes in the workload cluster."""

import threading

from api.sandbox.controller import Informer, WorkQueue
from tests.rig.crds import SCALABLE_KINDS, TEMPLATE_KIND
from tests.rig.group_controller import GroupController


class SimulatedClusterApi:
    def __init__(self, workload, management, version):
        self.version = version
        self._workload = workload
        self._admin = management
        self._controllers = {}
        self._seen = {}
        self._turn = threading.Lock()
        self._work_queue = WorkQueue()
        self._watches = []

    def add(self, group):
        if not self._watches:
            self._watches = [
                Informer(self._admin, kind, self._notice) for kind in ("Cluster", "Machine", *SCALABLE_KINDS)
            ]
        if not self._admin.find("Cluster", group.cluster, group.namespace):
            meta = {"name": group.cluster, "namespace": group.namespace}
            self._admin.create({"kind": "Cluster", "metadata": meta, "spec": {"paused": False}})
        controller = GroupController(group, self.version, self._workload, self._admin, self._later)
        group.history.append(group.size)
        with self._turn:
            meta = controller.create()["metadata"]
            self._seen[meta["uid"]] = group, meta["generation"]
            self._controllers = self._controllers | {group: controller}
        # A running service may have resized the group before its controller was registered.
        self._notice("MODIFIED", self._admin.get(group.kind, group.name, group.namespace))

    def remove(self, group):
        """Deletes the objects of a group that has no Machine left."""
        with self._turn:
            self._controllers = {one: made for one, made in self._controllers.items() if one is not group}
            for kind in (group.kind, TEMPLATE_KIND):
                self._admin.delete(kind, group.name, group.namespace)

    def machines(self, group):
        return self._controllers[group].machines()

    def patch(self, group, change):
        """Merges `change` into the group's scalable object, as an operator would."""
        return self._admin.patch(group.kind, group.name, change, group.namespace)

    def scale(self, group, replicas):
        self.patch(group, {"spec": {"replicas": replicas}})

    def pause_cluster(self, paused=True, name="workload", namespace="default"):
        self._admin.patch("Cluster", name, {"spec": {"paused": paused}}, namespace)

    def begin_rollout(self, group, surge=1):
        """Adds a MachineSet of a new revision, with `surge` extra Machines, and stays there until `finish_rollout`."""
        with self._turn:
            self._controllers[group].begin_rollout(surge)

    def finish_rollout(self, group):
        """Ends the rollout. Old Machines are deleted without a delete mark, and are recorded as unmarked."""
        with self._turn:
            self._controllers[group].finish_rollout()

    def stop(self):
        for watch in self._watches:
            watch.stop()
        self._work_queue.stop()

    def _later(self, task, delay):
        def in_turn():
            with self._turn:
                task()

        self._work_queue.add(task, in_turn, delay)

    def _notice(self, event, obj):
        meta = obj["metadata"]
        self._record_replicas(obj)
        if obj["kind"] == "Machine" and event != "DELETED" and "deletionTimestamp" not in meta:
            return
        for group, controller in self._controllers.items():
            member = group.member_labels.items() <= meta.get("labels", {}).items()
            if meta["namespace"] == group.namespace and (member or meta["name"] in (group.name, group.cluster)):
                self._later(controller.reconcile, 0)

    def _record_replicas(self, obj):
        meta = obj["metadata"]
        group, generation = self._seen.get(meta["uid"], (None, 0))
        if group and meta["generation"] > generation:
            self._seen[meta["uid"]] = group, meta["generation"]
            if obj["spec"]["replicas"] != group.replicas:
                group.history.append(obj["spec"]["replicas"])
