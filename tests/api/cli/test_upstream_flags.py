"""A Deployment of the Cluster Autoscaler must start unchanged, whichever flags it has."""

from pathlib import Path

from api.cli.flag_values import APPENDING
from api.cli.options import KINDS
from autoscaler.settings import ValueType
from tests.api.cli.parsing import parse

READS_AS = {
    "Bool": {ValueType.BOOL},
    "Duration": {ValueType.DURATION},
    "Int": {ValueType.INT, ValueType.COUNT},
    "Float64": {ValueType.NUMBER, ValueType.SHARE},
    "String": {ValueType.TEXT, ValueType.PATH, ValueType.CHAIN, ValueType.BOUNDS, ValueType.STAGES},
    "StringArray": APPENDING,
    "StringSlice": {ValueType.NAMES},
}


def test_each_of_upstreams_flags_is_known_and_takes_the_same_kind_of_value():
    _, *lines = Path(__file__).with_name("upstream-flags.txt").read_text().splitlines()
    go_types = dict(line.split() for line in lines)
    assert [name for name, go_type in go_types.items() if KINDS.get(name) not in READS_AS[go_type]] == []


def test_the_static_instance_list_is_answered_with_the_permission_that_replaces_it():
    (warning,) = parse("--aws-use-static-instance-list")[1]
    assert "ec2:DescribeInstanceTypes" in warning
