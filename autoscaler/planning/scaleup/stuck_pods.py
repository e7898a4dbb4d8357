"""Sets aside the pending pods that no node has room for and no group can grow for.

Such pods may stay for weeks. Estimating for them in every loop would cost CPU, and would delay the pods that can be
helped. So they are found in bulk, and why the groups refuse them is remembered until the groups change.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod, Shape
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.scaleup.estimator import Estimator
from autoscaler.planning.scaleup.expansion_options import ExpansionOption
from autoscaler.planning.scaleup.refusals import Refusals
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import Mask, mask_of
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.room import without_room
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role


@dataclass(frozen=True)
class Triage:
    stuck: Sequence[Verdict] = ()
    others: Sequence[Pod] = ()
    """The pods that need an estimate. It may still refuse some of them."""


def set_aside_stuck(
    context: PlanningContext,
    estimator: Estimator,
    options: Sequence[ExpansionOption],
    pods: Sequence[Pod],
    minimums: Mapping[str, int],
) -> Triage:
    simulation = estimator.simulation
    # Volumes, devices and affinity depend on more than a pod's shape, so such pods are left to the estimate.
    candidates = [
        pod
        for pod in pods
        if not (pod.claims or pod.shape.disks or pod.shape.affinity or simulation.needs_devices(pod))
    ]
    full = _full_groups(context, estimator, options, minimums)
    templates = simulation.nodes.roles[Role.TEMPLATE]
    shapes = without_room(simulation, {pod.shape for pod in candidates}, simulation.destinations | templates & ~full)
    if shapes:
        shapes = without_room(SimulatedCluster(context.cluster, estimator.empty_nodes), shapes, -1)
    if not shapes:
        return Triage(others=pods)

    # For a pod that a full group's node would hold, other pods may be the better reason. The estimate finds that.
    fitting_no_group = without_room(simulation, shapes, full)
    stuck: defaultdict[Shape, list[Pod]] = defaultdict(list)
    for pod in sorted(candidates, key=lambda pod: (pod.created, pod.name)):
        if pod.shape in fitting_no_group or (pod.shape in shapes and not _depends_on_other_pods(simulation, pod)):
            stuck[pod.shape].append(pod)
    set_aside = {id(pod) for alike in stuck.values() for pod in alike}
    return Triage(_verdicts(context, estimator, options, stuck), [pod for pod in pods if id(pod) not in set_aside])


def _full_groups(
    context: PlanningContext, estimator: Estimator, options: Sequence[ExpansionOption], minimums: Mapping[str, int]
) -> Mask:
    """The groups that cannot grow, except those with a new or empty node, which may show a scale-up as ineffective."""
    full = {option.state.id: index for index, option in enumerate(options) if estimator.limits.why_full(option.state)}
    if not full:
        return 0
    unsettled = {node.group for node in estimator.empty_nodes}
    unsettled.update(state.id for names in context.new_nodes for state in map(context.group_of.get, names) if state)
    unsettled.update(group for group in full if context.groups[group].awaited or minimums.get(group))
    return mask_of(index for group, index in full.items() if group not in unsettled)


def _depends_on_other_pods(simulation: SimulatedCluster, pod: Pod) -> bool:
    return bool(
        pod.shape.anti_affinity or pod.shape.spread or any(simulation.anti_affinity_index.repelling(pod.identity))
    )


def _verdicts(
    context: PlanningContext, estimator: Estimator, options: Sequence[ExpansionOption], stuck: Mapping[Shape, list[Pod]]
) -> list[Verdict]:
    simulation, refusals = estimator.simulation, Refusals(context, options, estimator.limits, avoided=0)
    about_groups = (simulation.nodes.all[: len(options)], refusals.about_groups)
    known = context.memory.caches.refusals.get(about_groups, dict)
    for shape in known.keys() - stuck.keys():
        del known[shape]
    for shape, alike in stuck.items():
        pods = tuple(alike)
        if (verdict := known.get(shape)) is None:
            known[shape] = refusals.verdict(Fit(simulation, PodGroup(pods)), barred=0)
        elif verdict.pods != pods:
            known[shape] = Verdict(pods, verdict.reason, verdict.ruled_out)
    return [known[shape] for shape in stuck]
