from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.selectors import Requirement, matches
from autoscaler.scheduling.masks import from_flags, mask_of, members, to_flags
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode, SimulatedNodes

keys, values = st.sampled_from("ab"), st.sampled_from(["", "1", "2", "10", "x"])
operators = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Unheard"])
requirements = st.builds(Requirement, keys, operators, st.lists(values, max_size=2).map(tuple))
node_terms = st.lists(st.lists(requirements, max_size=3).map(tuple), max_size=3).map(tuple)


@given(st.lists(st.integers(0, 9) | st.lists(st.dictionaries(keys, values), max_size=5), max_size=8), node_terms)
def test_the_label_index_agrees_with_each_nodes_labels_as_nodes_come_and_go(steps, terms):
    nodes = SimulatedNodes()
    for step in steps:
        if isinstance(step, int):
            nodes.truncate(min(step, len(nodes)))
        else:
            nodes.extend([SimulatedNode("any", Role.OPEN, labels, (), {}, (), {}, {}) for labels in step])
        expected = [index for index, node in enumerate(nodes) if any(matches(term, node.labels) for term in terms)]
        assert list(members(nodes.matching(terms))) == expected


@given(st.sets(st.integers(0, 199)))
def test_a_set_of_nodes_survives_each_of_its_forms(indexes):
    assert list(members(from_flags(to_flags(mask_of(indexes), 200)))) == sorted(indexes)
