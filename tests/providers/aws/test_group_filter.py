import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.provider import BadConfig
from providers.aws.group_filter import GroupFilter


@pytest.mark.parametrize(
    ("nodes", "discovery", "cause"),
    [
        ([], [], "needs --nodes"),
        (["workers"], [], "not MIN:MAX:NAME"),
        (["-1:2:workers"], [], "not MIN:MAX:NAME"),
        (["3:2:workers"], [], "minimum above"),
        (["0:2:workers", "0:3:workers"], [], "two different"),
        ([], ["asg:tag="], "is not asg:tag="),
        ([], ["clusterapi:clusterName=a"], "is not asg:tag="),
        ([], ["asg:tag=a=1", "asg:tag=a=2"], "two values"),
    ],
)
def test_a_bad_flag_is_refused_with_its_cause(nodes, discovery, cause):
    with pytest.raises(BadConfig, match=cause):
        GroupFilter.parse(nodes, discovery)


def test_names_may_hold_colons_and_a_bare_key_does_not_loosen_a_value():
    group_filter = GroupFilter.parse(["0:2:a:b"], ["asg:tag=team=x=y", "asg:tag=team"])
    assert (group_filter.named, group_filter.tags) == ({"a:b": (0, 2)}, {"team": "x=y"})


@given(st.integers(1, 450))
def test_every_name_is_asked_for_once_within_the_limit_of_a_call(count):
    names = [f"group-{index}" for index in range(count)]
    queries = list(GroupFilter.parse([f"0:1:{name}" for name in names], []).queries())
    assert [name for query in queries for name in query["AutoScalingGroupNames"]] == names
    assert all(len(query["AutoScalingGroupNames"]) <= query["MaxRecords"] <= 100 for query in queries)
