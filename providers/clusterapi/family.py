"""One scalable object with all that belongs to it, and the node group that they amount to. No I/O and no clock."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
from msgspec.structs import replace

from autoscaler.model.groups import PAUSE_ANNOTATION, PRICE_ANNOTATION, Instance, NodeGroup, Pause
from autoscaler.model.health import Problem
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
"""A pool's provider chooses what to end. That of an AWSMachinePool has Machines, yet leaves the choice to the cloud."""
_POOL_WITH_FINAL_MARKS = "AzureMachinePool"


def blueprint_of(owner: Scalable, sets: Sequence[Scalable]) -> Scalable:
    """The object that describes a group's next Machine.

    While rollouts are paused, an edited template gets no MachineSet, and the one that is in use grows instead.
    """
    in_use = [one for one in sets if one.replicas] or sets
    if not owner.rollouts_paused or any(one.launch == owner.launch for one in in_use):
        return owner
    return max(in_use, key=lambda one: one.revision, default=owner)


@dataclass(frozen=True)
class Family:
    scope: Scope
    owner: Scalable
    sets: tuple[Scalable, ...] = ()
    machines: tuple[Machine, ...] = ()
    cluster: Cluster | None = None
    infrastructure: Infrastructure | None = None
    """That of the blueprint."""
    awaits_infrastructure: bool = False
    """Its kind is still being listed."""
    unreadable: Key | None = None
    """A Machine or MachineSet that could not be read, and may belong here."""
    cluster_in_doubt: bool = False
    """The groups belong to several Clusters, and nothing says which of them is ours."""

    @property
    def blueprint(self) -> Scalable:
        return blueprint_of(self.owner, self.sets)

    @cached_property
    def live(self) -> list[Machine]:
        """The Machines that Cluster API has not begun to delete."""
        return [machine for machine in self.machines if not machine.deleting]

    @cached_property
    def marked(self) -> list[Machine]:
        """The live Machines that carry our mark."""
        return [machine for machine in self.live if machine.mark]

    @cached_property
    def undecided(self) -> list[Machine]:
        """Those of them whose decrement has not been made, but still could be."""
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
    def nameless(self) -> tuple[str, ...]:
        """The provider ids of a pool without Machines. Where there are Machines, that list lags behind them."""
        return () if self.machines else tuple(dict.fromkeys(self.owner.provider_ids))

    @property
    def counted(self) -> int:
        """How much of the target has an instance."""
        return len(self.live) - len(self.marked) + len(self.nameless)

    @property
    def most_instances(self) -> int:
        """Like `counted`, but a pool may have instances whose Machines are still to come."""
        ending = {machine.instance.provider_id for machine in self.machines if machine.deleting or machine.mark}
        return max(self.counted, len(set(self.owner.provider_ids) - ending))

    @property
    def catching_up(self) -> bool:
        """Whether a controller above our marked Machines has yet to act on the latest spec of its object.

        Until it has, it may still act on an earlier one, such as a decrement that a scale-up has since undone.
        """
        parents = {machine.parent for machine in self.marked}
        above = (self.owner, *(one for one in self.sets if one.key in parents))
        return any(one.observed_generation < one.generation for one in above)

    @property
    def shrinking(self) -> bool:
        """Whether Cluster API may be about to end a Machine. Taking a mark off now would let it choose another."""
        ordered = sum(one.replicas for one in self.sets) if self.sets else self.owner.replicas
        # A MachineSet that has yet to hear of a decrement replaces a Machine that it loses, and then ends one.
        unheard = ordered > self.owner.replicas and not self.rolling_out
        return self.catching_up or unheard or len(self.live) > min(self.owner.replicas, ordered)

    @property
    def marks_are_final(self) -> bool:
        """Azure's provider copies a mark to an object of its own, and ends the Machine even if the mark comes off."""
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
        """The Machines that are being deleted, and in whose place no Machine is made until they are gone.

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
            or (newest.infrastructure is not None and newest.launch != self.blueprint.launch)
        )

    @property
    def choice_hold(self) -> str:
        """Why lowering replicas could end a Machine that we did not mean."""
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
        """Why a request without a Machine cannot be given up.

        Its Machine may appear at the same moment. Cluster API then ends one that has no Node or is unhealthy, so no
        Machine with a Node may rank among those.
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
        if self.nameless:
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
    def _rivals(self) -> list[Machine]:
        """Before 1.9, Cluster API ranks the unhealthy level with the marked."""
        if not all(machine.old_style for machine in self.machines):
            return []
        return [machine for machine in self.live if not (machine.healthy or machine.mark)]

    def rivalry(self, victims: Sequence[Machine]) -> str:
        """Names an unhealthy Machine that Cluster API might end in place of one of these.

        It breaks ties by name. Going by that among the unhealthy lets their group be rid of them, one after another.
        """
        for rival in self._rivals:
            if rival not in victims and any(one.healthy or rival.key < one.key for one in victims):
                return f"Cluster API before 1.9 might end {rival.key.name} instead, which is unhealthy or has no Node"
        return ""

    def _instance(self, machine: Machine) -> Instance:
        if machine.key in self._holding_replicas:
            return replace(machine.instance, holds_replica=True)
        hold = self.rivalry([machine])
        return replace(machine.instance, removal_hold=hold) if hold else machine.instance

    @property
    def _why_left_alone(self) -> str:
        owner = self.owner
        if self.cluster_in_doubt:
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
        return self._reading[0]

    @property
    def problems(self) -> tuple[Problem, ...]:
        return tuple(Problem(str(self.owner.key), mistake) for mistake in self._reading[1])

    @cached_property
    def _reading(self) -> tuple[NodeGroup | None, list[str]]:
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
        blueprint = self.blueprint
        described = Annotations(blueprint.annotations)
        template = read_template(blueprint, self.infrastructure, described, self.scope.arch)
        mistakes += described.mistakes
        if self.awaits_infrastructure:
            template = None
        elif not template and not mistakes and not owner.replicas:
            mistakes.append(
                f"it cannot grow from zero: neither the annotations {CAPACITY}/cpu and /memory nor a readable machine "
                "template give its size"
            )
        pause = brake = Pause.parse(owner.annotations.get(PAUSE_ANNOTATION, ""))
        if owner.rollouts_paused and not pause:
            pause = Pause.SCALE_DOWN
        if self._why_left_alone:
            mistakes.append(f"it is left alone, because {self._why_left_alone}")
        if self._why_left_alone or owner.paused or (self.cluster and self.cluster.paused):
            pause = Pause.ALL
        failures = (one.failure for one in (owner, *self.sets) if one.failure and one.replicas)
        lacks_machines = self.counted + len(self._holding_replicas) < self.target
        recipe = msgspec.json.encode(
            (blueprint.launch, blueprint.node_labels, blueprint.taints, template), order="sorted"
        )
        group = NodeGroup(
            id=str(owner.key),
            min=least,
            max=most,
            target=self.target,
            instances=(
                *map(self._instance, self.machines),
                *(Instance(provider_id, provider_id=provider_id) for provider_id in self.nameless),
            ),
            template=template,
            template_revision=hashlib.sha256(recipe).hexdigest()[:12],
            price=annotations.read(PRICE_ANNOTATION, number),
            options=read_options(annotations, self.scope),
            pause=pause,
            withdraws_while_paused=pause is Pause.SCALE_DOWN and not brake,
            removal_hold=self.removal_hold,
            launch_failure=next(failures, None) if lacks_machines else None,
            gpu_label=GPU_LABEL,
            identity_labels=IDENTITY_LABELS,
        )
        return group, mistakes
