import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.groups import GroupOptions
from autoscaler.model.nodes import Taint
from providers.aws.tags import read_tags
from tests.providers.aws.account import TEMPLATE_TAG


@pytest.mark.parametrize("text", [":NoSchedule", ":NO_SCHEDULE", "NoSchedule", " :NoSchedule "])
def test_a_taint_needs_no_value(text):
    assert read_tags({f"{TEMPLATE_TAG}taint/a/b": text}).taints == [Taint("a/b")]


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "0,5", "$1"])
def test_a_bad_price_is_reported_and_not_used(text):
    declared = read_tags({"nodetide.io/hourly-price": text})
    assert (declared.price, len(declared.problems), declared.template_unreadable) == (None, 1, False)


@pytest.mark.parametrize("option", GroupOptions.__struct_fields__)
def test_every_option_of_a_group_has_a_tag(option):
    text = "1s" if option.endswith("time") else "1"
    assert read_tags({f"{TEMPLATE_TAG}autoscaling-options/{option.replace('_', '')}": text}).options == {option: 1}


@given(st.sampled_from(["taint/a", "resources/cpu", "autoscaling-options/scaledownunneededtime"]), st.text())
def test_any_value_is_either_used_or_reported(key, text):
    declared = read_tags({TEMPLATE_TAG + key: text})
    assert bool(declared.taints or declared.taints_without_effect or declared.resources or declared.options) != bool(
        declared.problems
    )
