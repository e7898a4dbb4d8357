import pytest

from autoscaler.model.nodes import Taint
from autoscaler.model.pods import Toleration


@pytest.mark.parametrize(
    ("operator", "value", "tolerated"),
    [
        ("Gt", "1000", True),
        ("Gt", "900", False),
        ("Gt", "0950", False),
        ("Gt", "high", False),
        ("Gt", "9" * 19, False),
        ("Lt", "0", True),
        ("Lt", "900", False),
        ("Lt", "", False),
        ("Near", "900", False),
    ],
)
def test_a_numeric_toleration_compares_the_taints_value_with_its_own(operator, value, tolerated):
    assert Toleration("uptime", operator, "900").tolerates(Taint("uptime", value)) == tolerated


@pytest.mark.parametrize("taint", [Taint("other", "1000"), Taint("uptime", "1000", "NoExecute")])
def test_a_numeric_toleration_still_needs_its_key_and_effect(taint):
    assert not Toleration("uptime", "Gt", "900", "NoSchedule").tolerates(taint)
