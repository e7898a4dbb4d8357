"""Whatever is in the stored state, the priorities, a selector or a node's marks, planning goes on for everyone else."""

import json
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.model.nodes import (
    CANDIDATE_TAINT,
    CORDONED,
    DELETION_TAINT,
    MARKED_BY,
    REMOVING,
    UNNEEDED_SINCE,
    UPSTREAM,
)
from autoscaler.reporting.report import Report
from autoscaler.reporting.status_config_map import StatusText
from autoscaler.state import format
from tests.autoscaler.planning.rules import ranking
from tests.damage import damaged
from tests.rig.builders import pdb, taint
from tests.world import World

STATE = json.loads((Path(__file__).parent / "state/format-1.json").read_text())
TEXTS = st.text(st.characters(codec="utf-8")) | st.text("0159-+e.\u0663\u00b2") | st.integers(0, 10**12).map(str)
YAML_PIECES = st.sampled_from([*"-:[]{}&*!?|>'\"\\(), \n\t\0", "10", "9" * 5000, "\u0663", "  - ", ": ", ".*", "a"])
EXPRESSIONS = st.fixed_dictionaries(
    {
        "key": st.sampled_from(["app", "pool", "metadata.name", ""]),
        "operator": st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", ""]),
        "values": st.none() | st.lists(TEXTS | st.just("odd"), max_size=2),
    }
)


def with_a_bystander(**options):
    world = World(**options)
    world.group("bystander")
    world.pods("web", pool="bystander")
    return world


def goes_on(world):
    for seconds in (0, 10, 600, 10):
        world.wait(seconds)
        outcome = world.step()
        world.join("bystander")
        StatusText(world.settings).render(Report(world.now, world.now, plan=outcome.plan, memory=world.memory))
        world.restart()
    return world.groups["bystander"].target == 1


@settings(max_examples=400)
@given(damaged(STATE))
def test_a_damaged_state_is_refused_or_stops_no_other_group(state):
    try:
        stored = format.decode(json.dumps(state))
    except format.UnreadableState as error:
        assert "\n" not in str(error)
        return
    world = with_a_bystander(consolidate=True, enable_provisioning_requests=True, max_evictions_per_namespace=5)
    world.group("MachineDeployment/default/workers")
    world.change("MachineDeployment/default/workers", target=3)
    world.pods("batch", 5, cpu=3, pool="MachineDeployment/default/workers")
    world.memory, world.eviction_records = stored.memory, stored.eviction_records
    assert goes_on(world)


@given(st.lists(YAML_PIECES, max_size=12).map("".join), st.sampled_from(["{}", "10: [{}]", "{}: [a]", "1:\n- '{}'"]))
def test_any_priorities_are_used_or_named_in_one_line(text, frame):
    world = with_a_bystander(expander=("priority",))
    world.group("other")
    world.add(ranking(frame.replace("{}", text)))
    outcome = world.step()
    assert outcome.grown == {"bystander": 1}
    assert all("\n" not in problem.message for problem in outcome.plan.problems)


@given(st.lists(EXPRESSIONS, max_size=3), st.lists(EXPRESSIONS, max_size=1))
def test_no_selector_stops_another_group(expressions, fields):
    world, selector = with_a_bystander(), {"matchExpressions": expressions}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    near = {"nodeAffinity": {required: {"nodeSelectorTerms": [selector | {"matchFields": fields}]}}}
    term = {"labelSelector": selector, "namespaceSelector": selector, "topologyKey": "kubernetes.io/hostname"}
    spread = term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    world.pods("odd", node=world.group("odd", 2)[0], affinity={"podAntiAffinity": {required: [term]}})
    world.pods("odd", 2, pool="odd", affinity=near, topologySpreadConstraints=[spread])
    world.add(pdb("odd", selector=selector, minAvailable=1))
    assert goes_on(world)


@given(
    st.dictionaries(
        st.sampled_from([CORDONED, MARKED_BY, REMOVING, UNNEEDED_SINCE, f"delay-deletion.{UPSTREAM}a"]), TEXTS
    ),
    st.dictionaries(st.sampled_from([DELETION_TAINT, CANDIDATE_TAINT]), TEXTS),
)
def test_no_mark_on_a_node_stops_another_group_or_costs_its_pod(annotations, taints):
    world = with_a_bystander(node_deletion_candidate_ttl=3600)
    world.group("odd")
    world.change("odd", target=2)
    used, _ = world.join("odd", annotations=annotations, taints=[taint(*pair) for pair in taints.items()])
    world.pods("bare", node=used, kind=None)
    assert goes_on(world)
    assert ("Node", used) in world.objects
