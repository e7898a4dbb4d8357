"""A MachineDeployment, MachineSet or MachinePool with the objects under it, read as a node group. No I/O or clock."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
from msgspec.structs import replace

from autoscaler.model.groups import PAUSE_ANNOTATION, PRICE_ANNOTATION, Instance, NodeGroup, Pause
from autoscaler.model.health import Problem
from autoscaler.model.lifecycle import read_lifecycle
from providers.clusterapi.annotations import Annotations, count, read_options
from providers.clusterapi.objects import CAPACITY, DEPLOYMENT, POOL, Cluster, Infrastructure, Key, Machine, Scalable
from providers.clusterapi.scope import Scope
from providers.clusterapi.template import read_template
from providers.values import number

GPU_LABEL = "cluster-api/accelerator"
IDENTITY_LABELS = ("topology.ebs.csi.aws.com/zone", "topology.disk.csi.azure.com/zone", "topology.gke.io/zone")
MANAGED_BY = "cluster.x-k8s.io/replicas-managed-by"
HONOURS_MARKS = "nodetide.io/honours-delete-machine"
_POOLS_THAT_HONOUR_MARKS = ("AzureMachinePool", "DevMachinePool", "DockerMachinePool")
"""Pool kinds that delete the marked Machine. An AWSMachinePool has Machines too, but lets the cloud choose."""
_POOL_WITH_FINAL_MARKS = "AzureMachinePool"


def template_owner_of(owner: Scalable, sets: Sequence[Scalable]) -> Scalable:
    """The object that describes a group's next Machine.

    While rollouts are paused, an edited template gets no MachineSet, and the one that is in use grows instead.
    """
    in_use = [one for one in sets if one.replicas] or sets
    if not owner.rollouts_paused or any(one.launch == owner.launch for one in in_use):
        return owner
    return max(in_use, key=lambda one: one.revision, default=owner)


@dataclass(frozen=True)
class ObjectTree:
    """A scalable object (`owner`), with its MachineSets, Machines, Cluster and infrastructure template."""

    scope: Scope
    owner: Scalable
    sets: tuple[Scalable, ...] = ()
    machines: tuple[Machine, ...] = ()
    cluster: Cluster | None = None
    infrastructure: Infrastructure | None = None
    """The infrastructure template that `template_owner` refers to."""
    awaits_infrastructure: bool = False
    """The kind of that template has not been listed yet."""
    unreadable: Key | None = None
    """A Machine or MachineSet that could not be read, and may belong here."""
    cluster_is_ambiguous: bool = False
    """The node groups belong to several Clusters, and neither a Node nor a flag says which Cluster is ours."""

    @property
    def template_owner(self) -> Scalable:
        return template_owner_of(self.owner, self.sets)

    @cached_property
    def live(self) -> list[Machine]:
        """The Machines that Cluster API has not begun to delete."""
        return [machine for machine in self.machines if not machine.deleting]

    @cached_property
    def marked(self) -> list[Machine]:
        """The live Machines that carry our delete mark."""
        return [machine for machine in self.live if machine.mark]

    @cached_property
    def undecided(self) -> list[Machine]:
        """The marked Machines for which replicas has not been lowered yet, but still could be."""
        owner = self.owner
        return [
            machine
            for machine in self.marked
            if machine.mark and machine.mark.generation >= owner.generation and machine.mark.before == owner.replicas
        ]

    @property
    def target(self) -> int:
        return max(0, self.owner.replicas - len(self.undecided))

    @property
    def bare_provider_ids(self) -> tuple[str, ...]:
        """The provider ids of a pool that has no Machines. With Machines, the id list lags and is not used."""
        return () if self.machines else tuple(dict.fromkeys(self.owner.provider_ids))

    @property
    def counted(self) -> int:
        """The number of instances that count towards the target."""
        return len(self.live) - len(self.marked) + len(self.bare_provider_ids)

    @property
    def most_instances(self) -> int:
        """An upper bound on `counted`: a pool may list instances whose Machines do not exist yet."""
        ending = {machine.instance.provider_id for machine in self.machines if machine.deleting or machine.mark}
        return max(self.counted, len(set(self.owner.provider_ids) - ending))

    @property
    def catching_up(self) -> bool:
        """Whether the controller of an owner of our marked Machines has yet to act on that owner's latest spec.

        Until then the controller may act on an older spec, such as a decrement that a scale-up has since undone.
        """
        parents = {machine.parent for machine in self.marked}
        above = (self.owner, *(one for one in self.sets if one.key in parents))
        return any(one.observed_generation < one.generation for one in above)

    @property
    def controllers_are_current(self) -> bool:
        """Whether the owner and all its MachineSets have acted on the owner's latest replicas."""
        has_acted = all(one.observed_generation >= one.generation for one in (self.owner, *self.sets))
        return has_acted and (self.rolling_out or sum(one.replicas for one in self.sets) <= self.owner.replicas)

    @property
    def shrinking(self) -> bool:
        """Whether Cluster API may be about to delete a Machine. Removing a delete mark now could change which one."""
        ordered = sum(one.replicas for one in self.sets) if self.sets else self.owner.replicas
        # A MachineSet that has not received a decrement yet replaces a lost Machine, and later deletes one.
        set_is_behind = ordered > self.owner.replicas and not self.rolling_out
        return self.catching_up or set_is_behind or len(self.live) > min(self.owner.replicas, ordered)

    @property
    def marks_are_final(self) -> bool:
        """Whether a delete mark cannot be undone. Azure's provider copies it, and deletes the Machine regardless."""
        return self._pool_kind == _POOL_WITH_FINAL_MARKS

    @property
    def _pool_kind(self) -> str:
        infrastructure = self.owner.infrastructure
        return infrastructure.kind.partition(".")[0] if infrastructure and self.owner.key.kind == POOL else ""

    @cached_property
    def _newest_set(self) -> Scalable:
        return max(self.sets, key=lambda one: (one.revision, one.replicas), default=self.owner)

    @cached_property
    def _holding_replicas(self) -> set[Key]:
        """The deleting Machines that get no replacement until they are gone.

        A MachineSet counts a Machine until it is gone, and so does a rollout, which may go over by its surge.
        A pool's cloud counts instances by rules of its own.
        """
        if self.owner.key.kind == POOL:
            return set()
        deleting = [machine for machine in self.machines if machine.deleting]
        current = [machine.key for machine in deleting if machine.parent == self._newest_set.key]
        outdated = [machine.key for machine in deleting if machine.parent != self._newest_set.key]
        return {*current, *outdated[self.owner.max_surge :]}

    @property
    def rolling_out(self) -> bool:
        if not self.sets:
            return False
        newest = self._newest_set
        return (
            any(one.replicas or one.reported_replicas for one in self.sets if one is not newest)
            or any(machine.parent != newest.key for machine in self.live)
            # The MachineSet for a new template is not there yet.
            or (newest.infrastructure is not None and newest.launch != self.template_owner.launch)
        )

    @property
    def choice_hold(self) -> str:
        """Why lowering replicas could delete the wrong Machine. Empty if it is safe."""
        if self.unreadable:
            return f"{self.unreadable} cannot be read"
        if self.rolling_out:
            return "a rollout is in progress"
        if paused := next((one for one in self.sets if one.paused and one.replicas), None):
            return f"MachineSet {paused.key.name} is paused"
        if foreign := next((machine for machine in self.live if machine.marked and not machine.mark), None):
            return f"someone else has marked Machine {foreign.key.name} for deletion"
        return ""

    @property
    def cancel_hold(self) -> str:
        """Why replicas that have no Machine yet cannot be cancelled. Empty if they can.

        A Machine may appear during the write. Cluster API then deletes a Machine that has no Node or is unhealthy,
        so cancelling is safe only while every unmarked Machine with a Node is healthy.
        """
        if hold := self.choice_hold:
            return hold
        for machine in self.live:
            if machine.instance.node_name and not (machine.healthy or machine.mark):
                return f"Cluster API might end Machine {machine.key.name} instead, which is unhealthy or being updated"
        return ""

    @property
    def removal_hold(self) -> str:
        if hold := self.choice_hold:
            return hold
        if self.bare_provider_ids:
            return "the pool has no Machines, so no instance can be named for removal"
        if not self._honours_marks:
            return f"its provider may end another Machine than the marked one; if it never does, set {HONOURS_MARKS}"
        if self.counted != self.target:
            if self.marked and self.shrinking:
                return "Cluster API has yet to act on the last change of its replicas"
            return f"it has {self.counted} Machines for {self.target} replicas"
        if self.owner.key.kind == DEPLOYMENT and sum(one.replicas for one in self.sets) < self.owner.replicas:
            return "its MachineSet has not reached its size"
        return ""

    @property
    def _honours_marks(self) -> bool:
        owner = self.owner
        if owner.key.kind != POOL or owner.annotations.get(HONOURS_MARKS) == "true":
            return True
        return self._pool_kind in _POOLS_THAT_HONOUR_MARKS

    @cached_property
    def _tied_with_marked(self) -> list[Machine]:
        """The unhealthy Machines that Cluster API before 1.9 is as likely to delete as a marked one."""
        if not all(machine.old_style for machine in self.machines):
            return []
        return [machine for machine in self.live if not (machine.healthy or machine.mark)]

    def tie_hold(self, victims: Sequence[Machine]) -> str:
        """Names an unhealthy Machine that Cluster API might delete instead of a victim. Empty if there is none.

        Cluster API breaks ties by name, so unhealthy Machines can still be removed one by one in name order.
        """
        for tied in self._tied_with_marked:
            if tied not in victims and any(one.healthy or tied.key < one.key for one in victims):
                return f"Cluster API before 1.9 might end {tied.key.name} instead, which is unhealthy or has no Node"
        return ""

    def _instance(self, machine: Machine) -> Instance:
        if machine.key in self._holding_replicas:
            return replace(machine.instance, holds_replica=True)
        hold = self.tie_hold([machine])
        return replace(machine.instance, removal_hold=hold) if hold else machine.instance

    @property
    def _why_left_alone(self) -> str:
        owner = self.owner
        if self.cluster_is_ambiguous:
            return (
                "the groups belong to several Clusters and no Node says which is this one; name it with "
                "--node-group-auto-discovery=clusterapi:namespace=NAMESPACE,clusterName=NAME"
            )
        if self.cluster and (owner.key.kind, owner.topology_name) in self.cluster.pinned:
            return f"the topology of Cluster {owner.cluster.name} sets its replicas"
        if owner.key.kind == POOL and owner.annotations.get(MANAGED_BY, "false") != "false":
            return f"with the annotation {MANAGED_BY}, its provider ignores and overwrites its replicas"
        return ""

    @property
    def group(self) -> NodeGroup | None:
        return self._group_and_mistakes[0]

    @property
    def problems(self) -> tuple[Problem, ...]:
        return tuple(Problem(str(self.owner.key), mistake) for mistake in self._group_and_mistakes[1])

    @cached_property
    def _group_and_mistakes(self) -> tuple[NodeGroup | None, list[str]]:
        owner, annotations = self.owner, Annotations(self.owner.annotations)
        mistakes = annotations.mistakes
        least, most = (
            annotations.read(self.scope.key(f"cluster-api-autoscaler-node-group-{end}-size"), count) or 0
            for end in ("min", "max")
        )
        if not mistakes and least > most:
            mistakes.append(f"the min-size annotation ({least}) is above the max-size annotation ({most or 'none'})")
        if mistakes or not most:
            return None, mistakes
        template_owner = self.template_owner
        described = Annotations(template_owner.annotations)
        template = read_template(template_owner, self.infrastructure, described, self.scope.arch)
        mistakes += described.mistakes
        if self.awaits_infrastructure:
            template = None
        elif not template and not mistakes and not owner.replicas:
            mistakes.append(
                f"it cannot grow from zero: neither the annotations {CAPACITY}/cpu and /memory nor a readable machine "
                "template give its size"
            )
        pause = annotated_pause = Pause.parse(owner.annotations.get(PAUSE_ANNOTATION, ""))
        if owner.rollouts_paused and not pause:
            pause = Pause.SCALE_DOWN
        if self._why_left_alone:
            mistakes.append(f"it is left alone, because {self._why_left_alone}")
        if self._why_left_alone or owner.paused or (self.cluster and self.cluster.paused):
            pause = Pause.ALL
        failures = (one.failure for one in (owner, *self.sets) if one.failure and one.replicas)
        lacks_machines = self.counted + len(self._holding_replicas) < self.target
        recipe = msgspec.json.encode(
            (template_owner.launch, template_owner.node_labels, template_owner.taints, template), order="sorted"
        )
        lifecycle, bad_values = read_lifecycle(owner.annotations)
        mistakes += (f"annotation {key}: {mistake}" for key, mistake in bad_values.items())
        group = NodeGroup(
            id=str(owner.key),
            min=least,
            max=most,
            target=self.target,
            instances=(
                *map(self._instance, self.machines),
                *(Instance(provider_id, provider_id=provider_id) for provider_id in self.bare_provider_ids),
            ),
            template=template,
            template_revision=hashlib.sha256(recipe).hexdigest()[:12],
            price=annotations.read(PRICE_ANNOTATION, number),
            options=read_options(annotations, self.scope),
            lifecycle=lifecycle,
            pause=pause,
            withdraws_while_paused=pause is Pause.SCALE_DOWN and not annotated_pause,
            removal_hold=self.removal_hold,
            launch_failure=next(failures, None) if lacks_machines else None,
            gpu_label=GPU_LABEL,
            identity_labels=IDENTITY_LABELS,
        )
        return group, mistakes
